"""What the passes that bring in cellnet's kernels share."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from cellnet import _torch_private
from cellnet.compiler._kernels import launch
from cellnet.compiler._kernels.launch import Result
from cellnet.compiler._support import graph_writes

aten = torch.ops.aten
_KERNEL = "cellnet_kernel"
# The gradients of activations that lack the tag "pointwise".
_ALSO_ELEMENT_WISE = (
    aten.elu_backward.default, aten.hardsigmoid_backward.default, aten.hardswish.default,
    aten.hardswish_backward.default, aten.hardtanh_backward.default, aten.leaky_relu_backward.default,
)  # fmt: skip


class Kernel(NamedTuple):
    """A function of a C++ template, which computes `results` from `inputs`."""

    template: str
    sizes: Sequence[int]
    function: str
    results: Sequence[Result]
    inputs: Sequence[Node]
    #: The function's own template arguments, in their order.
    options: Mapping[str, Any] = {}
    #: The tensors that options bring with them, in their order after `inputs`.
    extras: Mapping[str, Node | None] = {}


class Rewriter:
    """Adds nodes to `graph`, and at the end removes those of them, and of the ones they replace, that nothing reads."""

    def __init__(self, graph: torch.fx.Graph) -> None:
        self.graph = graph
        self.written = graph_writes.written_nodes(graph)
        self.removable: set[Node] = set()

    def apply(self, rules: Mapping[Any, Callable[..., None]]) -> None:
        """Call each node's rule with the node and its arguments. What the rule adds goes before the node."""
        for node in list(self.graph.nodes):
            if node.target in rules:
                with self.graph.inserting_before(node):
                    rules[node.target](node, *node.args, **node.kwargs)
        for node in reversed(list(self.graph.nodes)):
            is_pure = node in self.removable or node.target in (operator.getitem, launch.OPERATOR)
            if is_pure and not node.users:
                self.graph.erase_node(node)

    def call(self, function: Any, *args: Any, **kwargs: Any) -> Node:
        """A node for a `function` that has no side effect."""
        node = self.graph.call_function(function, args, kwargs)
        self.removable.add(node)
        return node

    def launch(self, kernel: Kernel) -> list[Node]:
        """A node for each of its results."""
        name = launch.name(kernel.template, kernel.sizes, kernel.function, *kernel.options.values())
        extras = list(kernel.extras.values())
        while extras and extras[-1] is None:
            extras.pop()
        inputs = [*kernel.inputs, *(extra or kernel.inputs[0] for extra in extras)]
        node = self.call(launch.OPERATOR, name, launch.as_text(kernel.results), inputs)
        node.meta[_KERNEL] = kernel
        return [self.call(operator.getitem, node, index) for index in range(len(kernel.results))]

    def substitute(self, node: Node, new: Node, *, contiguous: bool = True) -> Node:
        """Let `new` stand for `node`, and return the node that does: a copy, unless both are `contiguous`."""
        # Later views rely on the strides that the trace saw.
        example = node.meta.get("val")
        if example is not None and not (contiguous and example.is_contiguous()):
            new = self.call(_with_strides, new, tuple(example.stride()))
        new.meta = node.meta | new.meta
        if node in self.written:
            self.written.add(new)
        node.replace_all_uses_with(new)
        self.removable.update([node, node.args[0]] if node.target is operator.getitem else [node])  # type: ignore[list-item]
        return new


def kernel_of(node: Any) -> Kernel | None:
    """The kernel that `node` launches, or whose only result it is, with the inputs that it has now."""
    if getattr(node, "target", None) is operator.getitem:
        kernel = kernel_of(node.args[0])
        return kernel if kernel and len(kernel.results) == 1 else None
    kernel = node.meta.get(_KERNEL) if isinstance(node, Node) else None
    if kernel is None:
        return None
    inputs, rest = node.args[2][: len(kernel.inputs)], iter(node.args[2][len(kernel.inputs) :])
    extras = {name: given if kernel.options[name] else None for name in kernel.extras for given in [next(rest, None)]}
    return kernel._replace(inputs=inputs, extras=extras)


def is_float(node: Any, ndim: int | None = None) -> bool:
    """Whether `node` is a float32 tensor on the CPU that has elements."""
    example = node.meta.get("val") if isinstance(node, Node) else None
    if not isinstance(example, torch.Tensor) or ndim not in (None, example.ndim):
        return False
    return example.is_cpu and example.dtype == torch.float32 and 0 < example.numel() < 2**31


def is_element_wise(op: Any) -> bool:
    tags = getattr(op, "tags", ())
    is_pure = torch.Tag.nondeterministic_seeded not in tags and not _torch_private.written_arguments(op)
    return op in _ALSO_ELEMENT_WISE or (torch.Tag.pointwise in tags and is_pure)


def shape(node: Node) -> tuple[int, ...]:
    return tuple(node.meta["val"].shape)


def outputs(node: Node) -> list[tuple[Any, Node]]:
    """The members of `node`'s tuple that are read, with their indices."""
    return [(user.args[1], user) for user in node.users if user.target is operator.getitem and user.users]


def _with_strides(x: torch.Tensor, strides: tuple[int, ...]) -> torch.Tensor:
    return x.new_empty_strided(x.shape, strides).copy_(x)
