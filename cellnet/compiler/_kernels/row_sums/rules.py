"""Takes the sums of a bias's gradient, of layer normalization and of cross-entropy on cellnet's own CPU kernels.

Inductor sums over rows a few columns at a time, which reads a wide matrix against the grain of the caches.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from cellnet.compiler._kernels import statistics
from cellnet.compiler._kernels.launch import Result
from cellnet.compiler._kernels.rewriting import Kernel, Rewriter, is_float, outputs, shape

aten = torch.ops.aten
# A smaller matrix stays in the cache, and Inductor joins its sum to other work.
_MIN_SIZE = 2**14


def sums_by_rows(graph: torch.fx.Graph) -> None:
    rows = _Rows(graph)
    rows.apply(
        {
            aten.sum.dim_IntList: rows.sum,
            aten.native_layer_norm.default: rows.layer_norm,
            aten.native_layer_norm_backward.default: rows.layer_norm_backward,
            aten._log_softmax.default: rows.log_softmax,
            aten._log_softmax_backward_data.default: rows.log_softmax_backward,
        }
    )


class _Rows(Rewriter):
    def __init__(self, graph: torch.fx.Graph) -> None:
        super().__init__(graph)
        # By a log-softmax: its input, and each row's maximum and the logarithm of its sum.
        self._softmaxes: dict[Node, tuple[Node, ...]] = {}

    def sum(self, node: Node, x: Node, axes: Sequence[int] | None, keep: bool = False, dtype: Any = None) -> None:
        if not (axes and dtype is None and _suits(x)):
            return
        leading = sorted(axis % len(shape(x)) for axis in axes)
        if leading == list(range(len(axes))) and (sizes := _as_matrix(x, len(axes)))[1] >= 16:
            self.substitute(node, *self.launch(Kernel("Rows", sizes, "column_sums", [Result(shape(node))], [x])))

    def layer_norm(self, node: Node, x: Node, row: Sequence[int], gamma: Any, beta: Any, epsilon: float) -> None:
        if not (_suits(x) and all(value is None or is_float(value) for value in (gamma, beta))):
            return
        sizes = _as_matrix(x, -len(row))
        each_row = (*shape(x)[: -len(row)], *[1] * len(row))
        mean, variance = self.launch(Kernel("Rows", sizes, "moments", [Result(each_row)] * 2, [x]))
        scale = self.call(statistics.inverse_deviation, variance, epsilon)
        results = self.call(_normalized, x, mean, scale, gamma, beta), mean, scale
        for index, output in outputs(node):
            self.substitute(output, results[index])

    def layer_norm_backward(self, node: Node, dy: Node, x: Node, row: Sequence[int], *rest: Any) -> None:
        mean, scale, *_, wanted = rest
        if not (_suits(x) and _suits(dy) and all(wanted[1:]) and all(map(is_float, rest[:4]))):
            return
        sizes = _as_matrix(x, -len(row))
        gradients = self.launch(Kernel("Rows", sizes, "scale_gradients", [Result(row)] * 2, [dy, x, mean, scale]))
        for index, output in outputs(node):
            if index > 0:
                self.substitute(output, gradients[index - 1])
        node.update_arg(len(node.args) - 1, [wanted[0], False, False])

    def log_softmax(self, node: Node, x: Node, axis: int, _: bool) -> None:
        if _suits(x) and axis in (-1, len(shape(x)) - 1) and shape(x)[-1] >= 16 and x not in self.written:
            each_row = [Result((*shape(x)[:-1], 1))] * 2
            terms = x, *self.launch(Kernel("Rows", _as_matrix(x, -1), "log_sums", each_row, [x]))
            self._softmaxes[self.substitute(node, self.call(_log_softmax, *terms))] = terms

    def log_softmax_backward(self, node: Node, grad: Node, output: Node, *_: Any) -> None:
        if output in self._softmaxes and grad.target is aten.nll_loss_backward.default and len(shape(node)) == 2:
            given: Any = grad.args
            dy, _, labels, *rest = given
            if self.written.isdisjoint(grad.all_input_nodes):
                inputs = *self._softmaxes[output], self.call(_row_weights, dy, labels, *rest), labels
                kernel = Kernel("Rows", shape(node), "cross_entropy_gradient", [Result(shape(node))], inputs)
                self.substitute(node, *self.launch(kernel))
                self.removable.add(grad)


def _suits(x: Node) -> bool:
    return is_float(x) and x.meta["val"].is_contiguous() and x.meta["val"].numel() >= _MIN_SIZE


def _as_matrix(x: Node, split: int) -> tuple[int, int]:
    return math.prod(shape(x)[:split]), math.prod(shape(x)[split:])


# The functions below become part of the graph.


def _log_softmax(x: Tensor, top: Tensor, log_sum: Tensor) -> Tensor:
    return x - top - log_sum


def _row_weights(
    dy: Tensor, labels: Tensor, weights: Tensor | None, reduction: int, ignored: int, total: Tensor
) -> Tensor:
    """The gradient by each row's loss. A `reduction` of 1 is the mean."""
    counted, dy = labels != ignored, dy / total if reduction == 1 else dy
    return torch.where(counted, dy if weights is None else dy * weights[labels * counted], 0)


def _normalized(x: Tensor, mean: Tensor, scale: Tensor, gamma: Tensor | None, beta: Tensor | None) -> Tensor:
    result = (x - mean) * scale
    result = result if gamma is None else result * gamma
    return result if beta is None else result + beta
