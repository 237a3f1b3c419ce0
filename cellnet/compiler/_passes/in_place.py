"""Removes what keeps other passes from seeing a pattern: in-place operations, copies and unused results."""

import operator
from typing import Any

import torch
from torch.fx import Node

from cellnet import _torch_private
from cellnet.compiler._support import graph_writes

aten = torch.ops.aten
_FUNCTIONAL = {
    aten.add_.Tensor: aten.add.Tensor,
    aten.div_.Scalar: aten.div.Scalar,
    aten.div_.Tensor: aten.div.Tensor,
    aten.hardswish_.default: aten.hardswish.default,
    aten.hardtanh_.default: aten.hardtanh.default,
    aten.leaky_relu_.default: aten.leaky_relu.default,
    aten.masked_fill_.Scalar: aten.masked_fill.Scalar,
    aten.mul_.Tensor: aten.mul.Tensor,
    aten.relu_.default: aten.relu.default,
    aten.silu_.default: aten.silu.default,
}


def out_of_place(graph: torch.fx.Graph) -> None:
    for node in reversed(list(graph.nodes)):
        if not node.users and _is_pure(node):
            graph.erase_node(node)
    for node in graph.nodes:
        if node.target in _FUNCTIONAL and _ends_its_target(node):
            node.target = _FUNCTIONAL[node.target]
    written = graph_writes.written_nodes(graph)
    for node in list(graph.nodes):
        if _is_plain_copy(node) and written.isdisjoint([node, node.args[0]]) and all(map(_is_new, node.users)):
            node.replace_all_uses_with(node.all_input_nodes[0])
            graph.erase_node(node)


def _is_pure(node: Node) -> bool:
    op: Any = node.target
    if op is operator.getitem:
        return True
    is_arithmetic = getattr(op, "namespace", None) == "aten" and node.meta.get("val") is not None
    has_effect = _torch_private.written_values(op, node.args, node.kwargs)
    return is_arithmetic and not has_effect and torch.Tag.nondeterministic_seeded not in op.tags


def _ends_its_target(node: Node) -> bool:
    """Whether nothing but `node`'s own users can see the write, and a new tensor would have the same layout."""
    target, *others = node.all_input_nodes
    example = target.meta.get("val")
    if example is None or not example.is_contiguous() or not _is_new(target):
        return False
    is_alike = all(other.meta["val"].dtype in (example.dtype, torch.bool) for other in others)
    return is_alike and all(user is node or (user < node and _is_new(user)) for user in target.users)


def _is_new(node: Any) -> bool:
    return _torch_private.gives_new_memory((node.args[0] if node.target is operator.getitem else node).target)


def _is_plain_copy(node: Node) -> bool:
    if node.target not in (aten.clone.default, aten._to_copy.default):
        return False
    copy, source = (given.meta.get("val") for given in (node, node.all_input_nodes[0]))
    if copy is None or source is None:
        return False
    return (copy.dtype, copy.device, copy.stride()) == (source.dtype, source.device, source.stride())
