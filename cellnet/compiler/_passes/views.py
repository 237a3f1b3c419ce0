"""Rewrites of views. Autograd leaves some that change nothing, and they hide patterns from other passes."""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node

from cellnet.compiler._support import graph_writes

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


def for_any_strides(module: torch.fx.GraphModule) -> Callable[..., Any]:
    """The function of `module`, in which each view that is only read becomes a reshape.

    A kernel, or torch's compiler, may give a result other strides than the trace did, and the view then be impossible.
    """
    as_reshapes(module.graph)
    return torch.fx.GraphModule(module, module.graph).forward


def as_reshapes(graph: torch.fx.Graph) -> None:
    written = graph_writes.written_nodes(graph)
    for node in graph.nodes:
        if node.target in (aten.view.default, aten._unsafe_view.default) and node not in written:
            node.target = aten.reshape.default


def _source(node: Node) -> Any:
    first: Any = node.args[0] if node.args else None
    if node.target in (aten.detach.default, aten.alias.default):
        return first
    if node.target is aten.t.default and first.target is aten.t.default:
        return first.args[0]
    if node.target in _SAME_SHAPE and "val" in node.meta and "val" in first.meta:
        return first if node.meta["val"].shape == first.meta["val"].shape else None
    return None
