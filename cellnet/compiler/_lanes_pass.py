"""Runs thin convolutions on cellnet's own CPU kernels, which put a sample in each vector lane.

A tensor in that layout is the *twin* of an ordinary one. ReLU, max pooling and their gradients pass twins on, so a
stack of such layers changes layout only at its ends: the conversions between them are dead code.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch.fx import Node

from cellnet.compiler import _graph_effects, _kernels
from cellnet.compiler._kernels import LANES

aten = torch.ops.aten
# With more channels the library fills its vectors from them, and is as fast.
_MAX_IN_CHANNELS, _MAX_OUT_CHANNELS = 15, 32
# At least this share of the lanes must hold samples.
_MIN_FILL = 0.6


def batch_in_lanes(graph: torch.fx.Graph) -> None:
    rewriter = _Rewriter(graph)
    rules: dict[Any, Callable[..., None]] = {
        aten.convolution.default: rewriter.convolution,
        aten.convolution_backward.default: rewriter.convolution_backward,
        aten.max_pool2d_with_indices.default: rewriter.max_pool,
        aten.max_pool2d_with_indices_backward.default: rewriter.max_pool_backward,
        aten.relu.default: rewriter.element_wise,
        aten.threshold_backward.default: rewriter.element_wise,
        aten.detach.default: rewriter.element_wise,
        aten.alias.default: rewriter.element_wise,
    }
    for node in list(graph.nodes):
        if node.target in rules and not node.kwargs:
            with graph.inserting_before(node):
                rules[node.target](node, *node.args)
    _kernels.build(rewriter.kernels)


class _Rewriter:
    def __init__(self, graph: torch.fx.Graph) -> None:
        self.kernels: list[str] = []
        self._graph = graph
        self._twins: dict[Node, Node] = {}
        # A twin would not see a write to its tensor.
        self._written = _graph_effects.written_nodes(graph)

    def convolution(self, node: Node, x: Node, weight: Node, bias: Node | None, *settings: Any) -> None:
        if sizes := _thin_sizes(x, weight, *settings):
            padded = self._call(_pad, self._twin(x), tuple(settings[1]))
            result = self._kernel("Convolution", sizes, "forward", _twin_shape(_shape(node)), padded, weight)
            self._replace(node, result if bias is None else self._call(_add_bias, result, bias))

    def convolution_backward(self, node: Node, grad: Node, x: Node, weight: Node, _: Any, *settings: Any) -> None:
        if not (sizes := _thin_sizes(x, weight, *settings[:-1])):
            return
        padding, dy = tuple(settings[1]), self._twin(grad)
        for index, output in _outputs(node):
            if not settings[-1][index]:
                continue
            if index == 0:
                dx = self._kernel("Convolution", sizes, "input_gradient", _twin_shape(sizes[:4]), dy, weight)
                self._replace(output, self._call(_pad, dx, tuple(-cells for cells in padding)))
            elif index == 1:
                padded = self._call(_pad, self._twin(x), padding)
                self._substitute(
                    output, self._kernel("Convolution", sizes, "weight_gradient", _shape(weight), dy, padded)
                )
            else:
                self._substitute(output, self._call(_bias_gradient, dy, sizes[0]))

    def max_pool(self, node: Node, x: Node, *settings: Any) -> None:
        if x in self._twins and (sizes := _pool_sizes(x, *settings)):
            for index, output in _outputs(node):
                if index == 0:
                    twin = self._twins[x]
                    self._replace(
                        output, self._kernel("MaxPool", sizes, "forward", _twin_shape(_shape(output)), twin, twin)
                    )

    def max_pool_backward(self, node: Node, grad: Node, x: Node, *settings: Any) -> None:
        # It finds the maxima again, which is cheaper than keeping their places.
        if x in self._twins and (sizes := _pool_sizes(x, *settings[:-1])):
            shape = _twin_shape(_shape(x))
            self._replace(
                node, self._kernel("MaxPool", sizes, "input_gradient", shape, self._twin(grad), self._twins[x])
            )

    def element_wise(self, node: Node, *args: Any) -> None:
        tensors = [arg for arg in args if isinstance(arg, Node)]
        if tensors[-1] in self._twins and all(_is_image(arg) and _shape(arg) == _shape(node) for arg in tensors):
            twins = (self._twin(arg) if isinstance(arg, Node) else arg for arg in args)
            self._replace(node, self._call(node.target, *twins))

    def _twin(self, node: Node) -> Node:
        twin = self._twins.get(node) or self._call(_to_lanes, node)
        if node not in self._written:
            self._twins[node] = twin
        return twin

    def _replace(self, node: Node, twin: Node) -> None:
        plain = self._substitute(node, self._call(_from_lanes, twin, _shape(node)[0]))
        if plain not in self._written:
            self._twins[plain] = twin

    def _substitute(self, node: Node, new: Node) -> Node:
        # Later views rely on the strides that the trace saw.
        example = node.meta["val"]
        if not example.is_contiguous():
            new = self._call(_with_strides, new, tuple(example.stride()))
        new.meta = dict(node.meta)
        if node in self._written:
            self._written.add(new)
        node.replace_all_uses_with(new)
        return new

    def _kernel(self, template: str, sizes: Sequence[int], function: str, shape: Sequence[int], *inputs: Node) -> Node:
        self.kernels.append(_kernels.name(template, sizes, function))
        return self._call(torch.ops.cellnet.kernel.default, self.kernels[-1], list(shape), *inputs)

    def _call(self, function: Any, *args: Any) -> Node:
        return self._graph.call_function(function, args)


def _thin_sizes(
    x: Node,
    weight: Node,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    _: Any,
    groups: int,
) -> tuple[int, ...] | None:
    """The arguments of the Convolution template, if it suits this layer."""
    if not _is_image(x) or transposed or groups != 1 or {*stride, *dilation} != {1}:
        return None
    (samples, channels, height, width), (out_channels, _, *window) = _shape(x), _shape(weight)
    if (
        channels > _MAX_IN_CHANNELS
        or out_channels > _MAX_OUT_CHANNELS
        or samples < _MIN_FILL * LANES * _blocks(samples)
    ):
        return None
    return samples, channels, height + 2 * padding[0], width + 2 * padding[-1], out_channels, *window


def _pool_sizes(
    x: Node,
    window: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    ceil_mode: bool = False,
) -> tuple[int, ...] | None:
    """The arguments of the MaxPool template, if it suits this layer."""
    if set(padding) != {0} or set(dilation) != {1} or ceil_mode:
        return None
    (samples, channels, height, width), stride = _shape(x), stride or window
    return _blocks(samples) * channels, height, width, window[0], window[-1], stride[0], stride[-1]


def _is_image(node: Node) -> bool:
    example = node.meta["val"]
    return example.is_cpu and example.dtype == torch.float32 and example.ndim == 4 and example.numel() > 0


def _outputs(node: Node) -> list[tuple[Any, Node]]:
    return [(user.args[1], user) for user in node.users if user.target is operator.getitem and user.users]


def _shape(node: Node) -> tuple[int, ...]:
    return tuple(node.meta["val"].shape)


def _blocks(samples: int) -> int:
    return -(-samples // LANES)


def _twin_shape(shape: Sequence[int]) -> tuple[int, ...]:
    return _blocks(shape[0]), *shape[1:], LANES


# The functions below become part of the graph.


def _to_lanes(x: torch.Tensor) -> torch.Tensor:
    filled = F.pad(x, (0, 0, 0, 0, 0, 0, 0, -len(x) % LANES))
    return filled.unflatten(0, (-1, LANES)).movedim(1, -1).contiguous()


def _from_lanes(twin: torch.Tensor, samples: int) -> torch.Tensor:
    return twin.movedim(-1, 1).flatten(0, 1)[:samples].clone(memory_format=torch.contiguous_format)


def _with_strides(x: torch.Tensor, strides: tuple[int, ...]) -> torch.Tensor:
    return x.new_empty_strided(x.shape, strides).copy_(x)


def _pad(twin: torch.Tensor, cells: tuple[int, ...]) -> torch.Tensor:
    return F.pad(twin, (0, 0, cells[-1], cells[-1], cells[0], cells[0])) if any(cells) else twin


def _add_bias(twin: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return twin + bias.view(-1, 1, 1, 1)


def _bias_gradient(twin: torch.Tensor, samples: int) -> torch.Tensor:
    return twin.sum((2, 3)).movedim(-1, 1).flatten(0, 1)[:samples].sum(0)
