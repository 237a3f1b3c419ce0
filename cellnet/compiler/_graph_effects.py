"""Which values of a traced graph are written in place."""

import operator
from typing import Any

import torch
from torch.fx import Node


def written_nodes(graph: torch.fx.Graph) -> set[Node]:
    """The nodes whose memory some operation of `graph` writes, through a view too."""
    bases: dict[Node, Node] = {}
    written: set[Node] = set()
    for node in graph.nodes:
        schema = getattr(node.target, "_schema", None)
        is_view = node.target is operator.getitem and bases.get(node.args[0], node.args[0]) is not node.args[0]
        is_view |= node.target is torch.ops.aten._unsafe_view.default
        is_view |= schema is not None and any(result.alias_info for result in schema.returns)
        bases[node] = bases[node.args[0]] if is_view and node.args and isinstance(node.args[0], Node) else node
        for index, argument in enumerate(schema.arguments if schema else ()):
            if argument.alias_info and argument.alias_info.is_write:
                value: Any = node.args[index] if index < len(node.args) else node.kwargs.get(argument.name)
                torch.fx.map_arg(value, lambda target: written.add(bases[target]))
    return {node for node, base in bases.items() if base in written}
