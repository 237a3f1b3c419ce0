"""Runs narrow convolutions on cellnet's own CPU kernels, which put a sample in each vector lane.

A tensor in that layout is *packed*. Element-wise operations, pooling, batch normalization and their gradients pass
packed tensors on, so a network changes layout only at its ends: the conversions between are dead code.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Node

from cellnet import _torch_private
from cellnet.compiler._kernels import launch, statistics
from cellnet.compiler._kernels.batch_lanes import formulas
from cellnet.compiler._kernels.launch import Result
from cellnet.compiler._kernels.rewriting import Kernel, Rewriter, is_element_wise, is_float, outputs, shape

aten = torch.ops.aten
# With more, the weights leave the second cache and the library is as fast.
_MAX_CHANNELS, _MAX_WEIGHTS = 128, 80_000
_THIN = 32


def batch_in_lanes(graph: torch.fx.Graph) -> None:
    if not _suits(graph):
        return
    lanes = _Lanes(graph)
    targets = {node.target for node in graph.nodes}
    rules: dict[Any, Callable[..., None]] = dict.fromkeys(filter(is_element_wise, targets), lanes.element_wise)
    rules |= {
        aten.convolution.default: lanes.convolution,
        aten.convolution_backward.default: lanes.convolution_backward,
        aten.max_pool2d_with_indices.default: lanes.max_pool,
        aten.max_pool2d_with_indices_backward.default: lanes.max_pool_backward,
        aten.avg_pool2d.default: lanes.average_pool,
        aten.avg_pool2d_backward.default: lanes.average_pool_backward,
        aten.native_batch_norm.default: lanes.batch_norm,
        aten.native_batch_norm_backward.default: lanes.batch_norm_backward,
        aten.constant_pad_nd.default: lanes.pad,
        aten.mean.dim: lanes.mean,
    }
    lanes.apply(rules)


class _Lanes(Rewriter):
    def __init__(self, graph: torch.fx.Graph) -> None:
        super().__init__(graph)
        self._packed: dict[Node, Node] = {}

    def convolution(self, node: Node, x: Node, weight: Node, bias: Node | None, *settings: Any) -> None:
        if sizes := self._convolution_sizes(x, weight, *settings):
            options, extras = {"bias": bias is not None, "add": 0, "relu": 0}, {"bias": bias, "add": None}
            inputs = self._pack(x), weight
            self._replace(node, Kernel("Convolution", sizes, "forward", _packed_like(node), inputs, options, extras))

    def convolution_backward(self, node: Node, grad: Node, x: Node, weight: Node, _: Any, *settings: Any) -> None:
        if not (sizes := self._convolution_sizes(x, weight, *settings[:-1])):
            return
        dy = self._pack(grad)
        for index, output in outputs(node):
            if not settings[-1][index]:
                continue
            if index == 0:
                options, extras = {"add": 0, "gradient": 0}, dict.fromkeys(("add", "gradient"))
                inputs = dy, weight
                self._replace(
                    output, Kernel("Convolution", sizes, "input_gradient", _packed_like(x), inputs, options, extras)
                )
            elif index == 1:
                way = _way_to_sum(*sizes[:7])
                kernel = Kernel("WeightGradient", sizes, way, [Result(shape(weight))], (dy, self._pack(x)))
                self.substitute(output, *self.launch(kernel))
            else:
                self.substitute(output, self._images(grad, "sums", [Result(shape(output))] * 2, dy, products=False)[0])

    def max_pool(self, node: Node, x: Node, *settings: Any) -> None:
        if sizes := self._max_pool_sizes(x, *settings):
            for index, output in outputs(node):
                if index == 0:
                    self._replace(output, Kernel("Pooling", sizes, "maximum", _packed_like(output), [self._packed[x]]))

    def max_pool_backward(self, node: Node, grad: Node, x: Node, *settings: Any) -> None:
        if sizes := self._max_pool_sizes(x, *settings[:-1]):
            inputs = self._pack(grad), self._packed[x]
            self._replace(node, Kernel("Pooling", sizes, "maximum_gradient", _packed_like(x), inputs, {"own_relu": 0}))

    def average_pool(self, node: Node, x: Node, *settings: Any) -> None:
        if sizes := self._pool_sizes(x, *settings[:4]):
            options = _divisor(*settings)
            self._replace(node, Kernel("Pooling", sizes, "average", _packed_like(node), [self._packed[x]], options))

    def average_pool_backward(self, node: Node, grad: Node, x: Node, *settings: Any) -> None:
        if sizes := self._pool_sizes(x, *settings[:4]):
            options, extras = _divisor(*settings) | {"gradient": 0}, dict.fromkeys(["gradient"])
            inputs = [self._pack(grad)]
            self._replace(node, Kernel("Pooling", sizes, "average_gradient", _packed_like(x), inputs, options, extras))

    def batch_norm(self, node: Node, x: Node, gamma: Any, beta: Any, *settings: Any) -> None:
        *moving, training, momentum, epsilon = settings
        if x not in self._packed:
            return
        packed, channels = self._packed[x], shape(x)[1]
        mean, variance = moving
        if training:
            mean, variance = self._images(x, "moments", [Result([channels])] * 2, packed)
            if moving[0] is not None:
                count = math.prod(shape(x)) // channels
                self.graph.call_function(statistics.move, (*moving, mean, variance, momentum, count))
        scale = self.call(statistics.inverse_deviation, variance, epsilon)
        for index, output in outputs(node):
            if index == 0:
                self._replace(output, self.call(formulas.normalized, packed, mean, scale, gamma, beta))
            elif training:
                self.substitute(output, mean if index == 1 else scale)
        self.removable.add(node)

    def batch_norm_backward(self, node: Node, grad: Node, x: Node, gamma: Any, *settings: Any) -> None:
        moving_mean, moving_variance, mean, scale, training, epsilon, wanted = settings
        if x not in self._packed:
            return
        dy, packed, channels = self._pack(grad), self._packed[x], shape(x)[1]
        if not training:
            mean, scale = moving_mean, self.call(statistics.inverse_deviation, moving_variance, epsilon)
        sums, products = self._images(x, "sums", [Result([channels])] * 2, dy, packed, mean, products=True)
        count = math.prod(shape(x)) // channels if training else None
        for index, output in outputs(node):
            if index == 0 and wanted[0]:
                arguments = dy, packed, mean, scale, gamma, sums, products, count
                self._replace(output, self.call(formulas.normalized_gradient, *arguments))
            elif wanted[index]:
                self.substitute(output, self.call(operator.mul, products, scale) if index == 1 else sums)

    def pad(self, node: Node, x: Node, cells: Sequence[int], value: float = 0) -> None:
        if x in self._packed and is_float(node) and not any(cells[6:]):
            left, right, top, bottom, front, back = [*cells, 0, 0, 0, 0, 0, 0][:6]
            self._replace(
                node, self.call(node.target, self._packed[x], [0, 0, front, back, left, right, top, bottom], value)
            )

    def mean(self, node: Node, x: Node, axes: Sequence[int] | None, keep: bool = False, dtype: Any = None) -> None:
        if x in self._packed and dtype is None and {axis % 4 for axis in axes or ()} == {2, 3}:
            self.substitute(node, self.call(formulas.image_means, self._packed[x], shape(node)))

    def element_wise(self, node: Node, *args: Any, **kwargs: Any) -> None:
        tensors = node.all_input_nodes
        if not (is_float(node, 4) and all(map(is_float, tensors))) or "memory_format" in kwargs:
            return
        if not any(tensor in self._packed and shape(tensor) == shape(node) for tensor in tensors):
            return

        def converted(tensor: Node) -> Node:
            has_samples = len(shape(tensor)) == 4 and shape(tensor)[0] > 1
            return self._pack(tensor) if has_samples else self.call(formulas.for_every_sample, tensor)

        args, kwargs = torch.fx.map_arg((args, kwargs), converted)
        self._replace(node, self.call(node.target, *args, **kwargs))

    def _pack(self, node: Node) -> Node:
        packed = self._packed.get(node) or self._images(node, "to_lanes", _packed_like(node), node)[0]
        # A packed copy would not see a write to its tensor.
        if node not in self.written:
            self._packed[node] = packed
        return packed

    def _replace(self, node: Node, result: Node | Kernel) -> None:
        packed = self.launch(result)[0] if isinstance(result, Kernel) else result
        packed.meta["val"] = _torch_private.Hollow(_packed_shape(node), torch.float32)
        plain = self.substitute(node, *self._images(node, "from_lanes", [Result(shape(node))], packed))
        if plain not in self.written:
            self._packed[plain] = packed

    def _images(self, like: Node, function: str, results: list[Result], *inputs: Node, **options: int) -> list[Node]:
        samples, channels, height, width = shape(like)
        return self.launch(Kernel("Images", (samples, channels, height * width), function, results, inputs, options))

    def _convolution_sizes(
        self, x: Node, weight: Node, stride: Any, padding: Any, dilation: Any, transposed: bool, _: Any, groups: int
    ) -> tuple[int, ...] | None:
        """The arguments of the Convolution template, if it suits this layer."""
        if not (is_float(x, 4) and is_float(weight, 4)) or transposed or groups != 1 or set(dilation) != {1}:
            return None
        (samples, channels, *image), (out_channels, _, *window) = shape(x), shape(weight)
        if max(channels, out_channels) > _MAX_CHANNELS or math.prod(shape(weight)) > _MAX_WEIGHTS:
            return None
        # From 16 channels on the library fills its vectors too, so a change of layout needs fuller lanes to pay.
        if x not in self._packed and (channels > 32 or _fill(samples) < (0.5 if channels < 16 else 0.75)):
            return None
        return samples, channels, *image, out_channels, *window, stride[0], stride[-1], padding[0], padding[-1]

    def _max_pool_sizes(
        self, x: Node, window: Any, stride: Any = (), padding: Any = (0,), dilation: Any = (1,), ceil_mode: bool = False
    ) -> tuple[int, ...] | None:
        return self._pool_sizes(x, window, stride, padding, ceil_mode) if set(dilation) == {1} else None

    def _pool_sizes(
        self, x: Node, window: Any, stride: Any = (), padding: Any = (0,), ceil_mode: bool = False
    ) -> tuple[int, ...] | None:
        """The arguments of the Pooling template, if it suits this layer."""
        if x not in self._packed or ceil_mode:
            return None
        blocks, height, width, channels, _ = _packed_shape(x)
        pairs = [(setting[0], setting[-1]) for setting in (window, stride or window, padding)]
        return blocks, channels, height, width, *pairs[0], *pairs[1], *pairs[2]


def _suits(graph: torch.fx.Graph) -> bool:
    """Whether the graph's convolutions are thin, on the whole. One layout for all of them saves the conversions."""
    thin = 0
    for node in graph.nodes:
        if node.target in (aten.convolution.default, aten.convolution_backward.default):
            args: Any = node.args
            image, weight, groups = (node, args[1], args[8]) if len(args) == 9 else (args[0], args[2], args[9])
            if groups > 1:
                return False
            work = math.prod(shape(weight)) * math.prod(shape(image)[2:])
            thin += work if min(shape(weight)[:2]) <= _THIN else -work
    return thin > 0


def _divisor(
    window: Any,
    stride: Any = (),
    padding: Any = (),
    ceil_mode: Any = False,
    with_padding: bool = True,
    given: Any = None,
) -> dict[str, int]:
    return {"divisor": given or (window[0] * window[-1] if with_padding else 0)}


def _way_to_sum(samples: int, channels: int, _: int, __: int, out_channels: int, height: int, width: int) -> str:
    """The weight gradient's kernel that wastes less, by estimates that were fitted to timings."""
    taps, vectors = channels * height * width, -(-out_channels // launch.LANES)
    by_channels = _fill(2 * out_channels) * taps / (taps + 24) * min(1, channels * width * vectors / 12)
    by_samples = _fill(samples) * (0.72 if out_channels * taps <= 8192 else 0.36)
    return "by_channels" if by_channels > by_samples else "by_samples"


def _fill(count: int) -> float:
    """The share of the lanes that `count` values use."""
    return count / (count + -count % launch.LANES)


def _packed_like(node: Node) -> list[Result]:
    """One result, which is `node` packed."""
    return [Result(_packed_shape(node))]


def _packed_shape(node: Node) -> tuple[int, ...]:
    samples, channels, height, width = shape(node)
    return -(-samples // launch.LANES), height, width, channels, launch.LANES
