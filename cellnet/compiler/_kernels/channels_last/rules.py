"""Runs convolutions and batch normalization on cellnet's own CPU kernels, with the channels last in memory.

Each image in that layout has a *twin* with the strides that the trace saw, on which later views may rely. Operations
that take any layout read the image itself, so twins are dead code except at a network's ends.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from cellnet import _torch_private
from cellnet.compiler._kernels import launch, statistics
from cellnet.compiler._kernels.channels_last import convolutions, formulas
from cellnet.compiler._kernels.channels_last.formulas import Call, Formula, Normalized
from cellnet.compiler._kernels.launch import Result
from cellnet.compiler._kernels.rewriting import Kernel, Rewriter, is_element_wise, is_float, outputs, shape

aten = torch.ops.aten
_ANY_LAYOUT = (
    aten.avg_pool2d.default, aten.avg_pool2d_backward.default, aten.cat.default, aten.constant_pad_nd.default,
    aten.mean.dim, aten.slice.Tensor, aten.sum.dim_IntList, aten.upsample_nearest2d.default,
)  # fmt: skip


def winograd(graph: torch.fx.Graph) -> None:
    """Lets `channels_last` use Winograd's method."""
    for target in (aten.convolution.default, aten.convolution_backward.default):
        for node in graph.find_nodes(op="call_function", target=target):
            node.meta["winograd"] = True


def channels_last(graph: torch.fx.Graph) -> None:
    images = _Images(graph)
    targets = {node.target for node in graph.nodes}
    rules: dict[Any, Callable[..., None]] = dict.fromkeys(filter(is_element_wise, targets), images.element_wise)
    rules |= dict.fromkeys(_ANY_LAYOUT, images.any_layout)
    rules |= {
        aten.convolution.default: images.convolution,
        aten.convolution_backward.default: images.convolution_backward,
        aten.max_pool2d_with_indices.default: images.max_pool,
        aten.max_pool2d_with_indices_backward.default: images.max_pool_backward,
        aten.native_batch_norm.default: images.batch_norm,
        aten.native_batch_norm_backward.default: images.batch_norm_backward,
    }
    images.apply(rules)


class _Images(Rewriter):
    def __init__(self, graph: torch.fx.Graph) -> None:
        super().__init__(graph)
        # By twin: the image, and how it follows from a normalization.
        self._images: dict[Node, Node] = {}
        self._trees: dict[Node, Normalized | Call] = {}
        # By what its gradient knows of it: the input, gamma, epsilon and the statistics.
        self._normalizations: dict[tuple[Any, ...], Normalized] = {}

    def convolution(self, node: Node, x: Node, weight: Node, bias: Node | None, *settings: Any) -> None:
        if way := self._way(node, x, weight, *settings):
            self._replace(node, self.call(_channels_first, way.forward(self._pixels(x), weight, bias)))
        else:
            self.any_layout(node, *node.args)

    def convolution_backward(self, node: Node, grad: Node, x: Node, weight: Node, _: Any, *settings: Any) -> None:
        if not (way := self._way(node, x, weight, *settings[:-1])):
            return self.any_layout(node, *node.args)
        dy, wanted = self._pixels(grad), {index: output for index, output in outputs(node) if settings[-1][index]}
        # The input's gradient comes last, so that it can take the input's memory.
        if 2 in wanted:
            sizes = math.prod(shape(grad)) // shape(grad)[1], shape(grad)[1]
            self.substitute(wanted[2], *self.launch(Kernel("Rows", sizes, "column_sums", [Result(sizes[1:])], [dy])))
        if 1 in wanted:
            self.substitute(wanted[1], way.weight_gradient(dy, self._pixels(x), shape(weight)))
        if 0 in wanted:
            self._replace(wanted[0], self.call(_channels_first, way.input_gradient(dy, weight)))

    def max_pool(self, node: Node, x: Node, *settings: Any) -> None:
        if not (sizes := self._pool_sizes(x, *settings)):
            return self.any_layout(node, x, *settings)
        for index, output in outputs(node):
            if index == 0:
                self._pool(output, sizes, "maximum", x)

    def max_pool_backward(self, node: Node, grad: Node, x: Node, *settings: Any) -> None:
        if not (sizes := self._pool_sizes(x, *settings[:-1])):
            return self.any_layout(node, grad, x, *settings)
        self._pool(node, sizes, "maximum_gradient", grad, x, own_relu=0)

    def batch_norm(self, node: Node, x: Node, gamma: Any, beta: Any, *settings: Any) -> None:
        *moving, training, momentum, epsilon = settings
        if x not in self._images or not all(given is None or is_float(given) for given in (x, gamma, beta, *moving)):
            return
        pixels, (rows, channels), (mean, variance) = self._pixels(x), _as_matrix(x), moving
        if training:
            mean, variance = self.launch(
                Kernel("Normalization", (rows, channels), "moments", [Result([channels])] * 2, [pixels])
            )
            if moving[0] is not None:
                self.graph.call_function(statistics.move, (*moving, mean, variance, momentum, rows))
        scale = self.call(statistics.inverse_deviation, variance, epsilon)
        result = Normalized(pixels, self.call(_terms, mean, scale, gamma, beta))
        self._normalizations[x, gamma, epsilon, mean, scale if training else variance] = result
        for index, output in outputs(node):
            if index == 0:
                self._replace_by_tree(output, result)
            elif training:
                self.substitute(output, mean if index == 1 else scale)
        self.removable.add(node)

    def batch_norm_backward(self, node: Node, grad: Node, x: Node, gamma: Any, *settings: Any) -> None:
        *known, training, epsilon, wanted = settings
        if not (own := self._normalizations.get((x, gamma, epsilon, *(known[2:] if training else known[:2])))):
            return
        tree = self._tree(grad, own) or grad
        results = [Result(_pixels_shape(x)), *[Result([shape(x)[1]])] * 2]
        gradients = self._launch(x, own, "gradients", results, tree, training=training)
        for index, output in outputs(node):
            if index == 0 and wanted[0]:
                self._replace(output, self.call(_channels_first, gradients[0]))
            elif wanted[index]:
                self.substitute(output, gradients[index])

    def element_wise(self, node: Node, *args: Any, **kwargs: Any) -> None:
        tree = None if kwargs else self._tree_of(node, args)
        if tree is None:
            self.any_layout(node, *args, **kwargs)
        elif is_float(node):
            self._replace_by_tree(node, tree)
        elif twin := self.any_layout(node, *args):
            self._trees[twin] = tree

    def any_layout(self, node: Node, *args: Any, **kwargs: Any) -> Any:
        """Let `node` read the images in place of their twins."""
        if self._images.keys().isdisjoint(node.all_input_nodes) or "memory_format" in kwargs:
            return None
        args, kwargs = torch.fx.map_arg((args, kwargs), lambda given: self._images.get(given, given))
        new = self.call(node.target, *args, **kwargs)
        if isinstance(node.meta["val"], Tensor):
            return self._replace(node, new)
        for index, output in outputs(node):
            if output.meta.get("val") is not None:
                self._replace(output, self.call(operator.getitem, new, index))
        return None

    def _tree_of(self, node: Node, args: Any) -> Call | None:
        """`node` as a formula, if it is one of a normalization's output."""
        own = next((formulas.source(tree) for given in node.all_input_nodes if (tree := self._tree(given))), None)
        if own is None or node.target not in formulas.OPERATORS:
            return None
        if node.target in (aten.hardtanh.default, aten.leaky_relu.default):  # A trace leaves out default values.
            args = _torch_private.arguments_by_name(node.target, args, {}).values()
        parts = []
        for place, given in enumerate(args):
            if getattr(given, "target", None) is aten.scalar_tensor.default and is_float(given):
                given = given.args[0]
            elif isinstance(given, Node):
                is_condition = place == formulas.CONDITIONS.get(node.target)
                has_its_type = self._tree(given, own) if is_condition else is_float(given)
                if not has_its_type or shape(given) != shape(node) or given in self.written:
                    return None
                given = self._tree(given, own) or given
            parts.append(given)
        tree = Call(node.target, parts)
        is_small = len(formulas.inputs(tree)) <= formulas.MOST_INPUTS
        return tree if is_small and len(formulas.leaves(tree)) <= formulas.MOST_STEPS else None

    def _tree(self, twin: Node, own: Normalized | None = None) -> Normalized | Call | None:
        """The formula for `twin`, unless reading its values is cheaper or it has another normalization than `own`."""
        tree = self._trees.get(twin)
        if tree is None or own not in (None, formulas.source(tree)):
            return None
        return None if formulas.inputs(tree) and len(twin.users) > 1 else tree

    def _replace_by_tree(self, node: Node, tree: Normalized | Call) -> None:
        (pixels,) = self._launch(node, formulas.source(tree), "apply", [Result(_pixels_shape(node))], tree)
        twin = self._replace(node, self.call(_channels_first, pixels))
        if twin in self._images:
            self._trees[twin] = tree

    def _launch(
        self, like: Node, own: Any, function: str, results: list[Result], tree: Any, **flags: int
    ) -> list[Node]:
        inputs = [own.x, own.terms, *map(self._pixels, formulas.inputs(tree))]
        options = {"formula": Formula(tree), **flags}
        return self.launch(Kernel("Normalization", _as_matrix(like), function, results, inputs, options))

    def _pool_sizes(
        self, x: Node, window: Any, stride: Any = (), padding: Any = (0,), dilation: Any = (1,), ceil_mode: bool = False
    ) -> tuple[int, ...] | None:
        """The arguments of the lanes layout's Pooling template, to which each vector of channels is one channel."""
        if x not in self._images or not is_float(x) or shape(x)[1] % launch.LANES or ceil_mode or set(dilation) != {1}:
            return None
        samples, channels, *image = shape(x)
        pairs = (setting[axis] for setting in (window, stride or window, padding) for axis in (0, -1))
        return samples, channels // launch.LANES, *image, *pairs

    def _pool(self, node: Node, sizes: tuple[int, ...], function: str, *inputs: Node, **options: int) -> None:
        kernel = Kernel(
            "Pooling", sizes, function, [Result(_pixels_shape(node))], list(map(self._pixels, inputs)), options
        )
        self._replace(node, self.call(_channels_first, *self.launch(kernel)))

    def _way(self, node: Node, x: Node, weight: Node, *settings: Any) -> convolutions.Direct | None:
        layer = is_float(x) and is_float(weight) and convolutions.layer(x, weight, *settings)
        return convolutions.chosen(self, layer, "winograd" in node.meta) if layer else None

    def _pixels(self, twin: Node) -> Node:
        return self.call(_pixels, self._images.get(twin, twin))

    def _replace(self, node: Node, image: Node) -> Node:
        twin = self.substitute(node, image, contiguous=False)
        if len(shape(twin)) == 4 and twin not in self.written:
            self._images[twin] = image
        return twin


def _as_matrix(x: Node) -> tuple[int, int]:
    return math.prod(shape(x)) // shape(x)[1], shape(x)[1]


def _pixels_shape(x: Node) -> tuple[int, ...]:
    samples, channels, height, width = shape(x)
    return samples, height, width, channels


# The functions below become part of the graph.


def _pixels(image: Tensor) -> Tensor:
    return image.permute(0, 2, 3, 1).contiguous()


def _channels_first(pixels: Tensor) -> Tensor:
    return pixels.permute(0, 3, 1, 2)


def _terms(mean: Tensor, scale: Tensor, gamma: Tensor | None, beta: Tensor | None) -> Tensor:
    return torch.stack([mean, scale if gamma is None else scale * gamma, 0 * mean if beta is None else beta, scale])
