"""Lets a kernel apply the ReLU, ReLU gradient or addition that follows it, while its sums are in registers."""

from typing import Any

import torch
from torch.fx import Node

from cellnet import _torch_private
from cellnet.compiler._kernels.rewriting import Rewriter, is_float, kernel_of

aten = torch.ops.aten


def fuse_endings(graph: torch.fx.Graph) -> None:
    epilogues = _Epilogues(graph)
    epilogues.apply(
        {
            aten.relu.default: epilogues.relu,
            aten.threshold_backward.default: epilogues.relu_gradient,
            aten.add.Tensor: epilogues.add,
        }
    )


class _Epilogues(Rewriter):
    def relu(self, node: Node, x: Node) -> None:
        self._fuse(node, x, "relu")

    def relu_gradient(self, node: Node, grad: Node, output: Node, threshold: float) -> None:
        kernel = kernel_of(grad)
        if threshold != 0 or kernel is None:
            return
        if "own_relu" in kernel.options and kernel.inputs[-1] is output:
            self._fuse(node, grad, "own_relu")
        else:
            self._fuse(node, grad, "gradient", output)

    def add(self, node: Node, a: Any, b: Any, alpha: float = 1) -> None:
        if alpha == 1 and a is not b:
            _ = self._fuse(node, a, "add", b) or self._fuse(node, b, "add", a)

    def _fuse(self, node: Node, source: Any, option: str, *extra: Any) -> bool:
        kernel = kernel_of(source)
        if kernel is None or option not in kernel.options or len(source.users) > 1 or source in self.written:
            return False
        # A kernel applies its options in their order.
        names = list(kernel.options)
        if any(kernel.options[name] for name in names[names.index(option) :]) or _writes_between(source, node):
            return False
        if not all(_shape(tensor) == tuple(kernel.results[0].shape) for tensor in extra):
            return False
        options, extras = {**kernel.options, option: 1}, {**kernel.extras, **dict(zip([option], extra, strict=False))}
        self.substitute(node, *self.launch(kernel._replace(options=options, extras=extras)))
        return True


def _shape(node: Any) -> tuple[int, ...] | None:
    return tuple(node.meta["val"].shape) if is_float(node) else None


def _writes_between(first: Node, last: Node) -> bool:
    while (first := first.next) is not last:
        if _torch_private.written_arguments(first.target):
            return True
    return False
