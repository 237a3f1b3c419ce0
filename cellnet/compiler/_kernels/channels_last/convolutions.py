"""Chooses the kernel for a convolution, and writes its forward pass and its gradients into a graph."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from cellnet import _torch_private
from cellnet.compiler._kernels import launch
from cellnet.compiler._kernels.launch import Result
from cellnet.compiler._kernels.rewriting import Kernel, Rewriter, shape

aten = torch.ops.aten
# More rows of windows than this, over the size of the input and the output, cost more than the library's convolution.
_MOST_COPIES = 3


class Layer(NamedTuple):
    """The sizes of a convolution, each pair as (height, width)."""

    samples: int
    inputs: int
    image: Sequence[int]
    outputs: int
    window: Sequence[int]
    stride: Sequence[int]
    padding: Sequence[int]
    groups: int

    @property
    def result(self) -> list[int]:
        sides = zip(self.image, self.window, self.stride, self.padding, strict=True)
        return [(side + 2 * padding - window) // stride + 1 for side, window, stride, padding in sides]

    @property
    def pixels(self) -> int:
        return self.samples * math.prod(self.result)

    @property
    def depth(self) -> int:
        """The products in each output."""
        return self.inputs // self.groups * math.prod(self.window)

    @property
    def windows(self) -> tuple[int, ...]:
        return self.samples, self.inputs, *self.image, *self.window, *self.stride, *self.padding


def layer(x: Node, weight: Node, *settings: Any) -> Layer | None:
    """Those of a plain 2-D convolution with these arguments."""
    stride, padding, dilation, transposed, _, groups = settings
    if len(shape(x)) != 4 or transposed or set(dilation) != {1}:
        return None
    (samples, inputs, *image), (outputs, _, *window) = shape(x), shape(weight)
    return Layer(samples, inputs, image, outputs, window, (stride[0], stride[-1]), (padding[0], padding[-1]), groups)


class Direct:
    """A layer that one template computes. Images are nodes of shape (samples, height, width, channels)."""

    def __init__(self, rewriter: Rewriter, layer: Layer, template: str = "", sizes: Sequence[int] = ()) -> None:
        self._rewriter, self._layer, self._template, self._sizes = rewriter, layer, template, sizes
        self._input = layer.samples, *layer.image, layer.inputs
        self._output = layer.samples, *layer.result, layer.outputs

    def forward(self, x: Node, weight: Node, bias: Node | None) -> Node:
        return self._launch("forward", self._output, [x, weight], {"bias": bias is not None}, {"bias": bias})

    def input_gradient(self, dy: Node, weight: Node) -> Node:
        return self._launch("input_gradient", self._input, [dy, weight])

    def weight_gradient(self, dy: Node, x: Node, weights: Sequence[int]) -> Node:
        return self._launch("weight_gradient", weights, [dy, x])

    def _launch(self, function: str, result: Sequence[int], *rest: Any) -> Node:
        return self._rewriter.launch(Kernel(self._template, self._sizes, function, [Result(result)], *rest))[0]


class AsMatmul(Direct):
    """A layer as a matmul of its windows, which a later pass may take. A 1 x 1 layer's windows are its input."""

    def __init__(self, rewriter: Rewriter, layer: Layer) -> None:
        super().__init__(rewriter, layer, "Columns", layer.windows)
        self._is_pointwise = {*layer.window, *layer.stride} == {1} and not any(layer.padding)

    def forward(self, x: Node, weight: Node, bias: Node | None) -> Node:
        factors = self._rows(x), self._turned(self._matrix(weight))
        return self._rewriter.call(aten.view.default, self._product(*factors, bias), self._output)

    def input_gradient(self, dy: Node, weight: Node) -> Node:
        rows = self._product(self._flat(dy, self._layer.outputs), self._matrix(weight))
        if self._is_pointwise:
            return self._rewriter.call(aten.view.default, rows, self._input)
        return self._launch("scatter", self._input, [rows])

    def weight_gradient(self, dy: Node, x: Node, weights: Sequence[int]) -> Node:
        matrix = self._product(self._turned(self._flat(dy, self._layer.outputs)), self._rows(x))
        return self._rewriter.call(_as_weights, matrix, tuple(weights))

    def _rows(self, x: Node) -> Node:
        layer = self._layer
        return self._flat(
            x if self._is_pointwise else self._launch("gather", (layer.pixels, layer.depth), [x]), layer.depth
        )

    def _flat(self, x: Node, columns: int) -> Node:
        return self._call((self._layer.pixels, columns), None, aten.reshape.default, x, (-1, columns))

    def _matrix(self, weight: Node) -> Node:
        return self._call((self._layer.outputs, self._layer.depth), None, _as_matrix, weight)

    def _turned(self, matrix: Node) -> Node:
        rows, columns = shape(matrix)
        return self._call((columns, rows), (1, columns), aten.t.default, matrix)

    def _product(self, a: Node, b: Node, bias: Node | None = None) -> Node:
        call = (aten.mm.default,) if bias is None else (aten.addmm.default, bias)
        return self._call((shape(a)[0], shape(b)[1]), None, *call, a, b)

    def _call(self, result: Sequence[int], strides: Any, *call: Any) -> Node:
        node = self._rewriter.call(*call)
        node.meta["val"] = _torch_private.Hollow(result, torch.float32, strides)
        return node


def chosen(rewriter: Rewriter, layer: Layer, winograd: bool) -> Direct | None:
    """The quickest way for `layer`, or None for torch's library."""
    if layer.groups == layer.inputs == layer.outputs > 1 and max(*layer.window, *layer.stride, *layer.padding) <= 9:
        return Direct(rewriter, layer, "Depthwise", layer.windows)
    if layer.groups > 1:
        return None
    if winograd and winograd_gain(layer) > 1.1:
        sizes = layer.samples, layer.inputs, *layer.image, layer.outputs, *layer.window, *layer.padding
        return Direct(rewriter, layer, "Winograd", sizes)
    images = layer.samples * math.prod(layer.image) * layer.inputs + layer.pixels * layer.outputs
    return AsMatmul(rewriter, layer) if layer.pixels * layer.depth <= min(_MOST_COPIES * images, 2**30) else None


def winograd_gain(layer: Layer) -> float:
    """How many times as fast as a direct convolution Winograd's is, by an estimate that was fitted to timings."""
    sides = list(zip(layer.window, layer.padding, layer.result, strict=True))
    if layer.groups > 1 or set(layer.stride) != {1} or not all(2 <= k <= 5 and pad < k for k, pad, _ in sides):
        return 0
    tiles = layer.samples * math.prod(-(-side // (7 - window)) for window, _, side in sides)
    inputs, outputs = (count + -count % launch.LANES for count in (layer.inputs, layer.outputs))
    # In products: those of a tile, the transforms of its patch and its results, and those of the weights.
    cost = 36 * (tiles * (inputs * outputs + 14 * (inputs + outputs)) + 14 * inputs * outputs)
    return layer.pixels * layer.depth * layer.outputs / cost


# The functions below become part of the graph.


def _as_matrix(weight: torch.Tensor) -> torch.Tensor:
    return weight.permute(0, 2, 3, 1).reshape(len(weight), -1)


def _as_weights(matrix: torch.Tensor, weights: Sequence[int]) -> torch.Tensor:
    return matrix.view(weights[0], *weights[2:], weights[1]).permute(0, 3, 1, 2).contiguous()
