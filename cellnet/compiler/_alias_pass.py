"""Removes the views that change nothing. Autograd leaves them behind, and they hide patterns from other passes."""

from typing import Any

import torch
from torch.fx import Node

aten = torch.ops.aten
_SAME_SHAPE = (aten.view.default, aten._unsafe_view.default, aten.expand.default)


def drop_aliases(graph: torch.fx.Graph) -> None:
    # An operation such as ``t_`` changes one alias and not the others.
    if any(torch.Tag.inplace_view in getattr(node.target, "tags", ()) for node in graph.nodes):
        return
    for node in list(graph.nodes):
        if (source := _source(node)) is not None:
            node.replace_all_uses_with(source)
            graph.erase_node(node)


def _source(node: Node) -> Any:
    first: Any = node.args[0] if node.args else None
    if node.target in (aten.detach.default, aten.alias.default):
        return first
    if node.target is aten.t.default and first.target is aten.t.default:
        return first.args[0]
    if node.target in _SAME_SHAPE and "val" in node.meta and "val" in first.meta:
        return first if node.meta["val"].shape == first.meta["val"].shape else None
    return None
