"""Starts each bucket's all-reduce once its gradients are ready, so that it overlaps the rest of the backward pass.

A traced graph still writes in place, so a node needs more than its inputs: it must stay behind whatever writes the
memory that it uses, and behind whatever reads the memory that it writes. Every collective writes one `order` tensor,
so collectives keep their order, which the other ranks rely on.
"""

import operator
from collections.abc import Hashable

import torch
from torch.fx import Node
from torch.fx.operator_schemas import get_signature_for_torch_op

from cellnet.communication import _graph_ops  # noqa: F401 (it defines the operators)

# The graph's inputs may share memory with each other, so they count as one place.
_INPUTS = "inputs"
_RANDOM_STREAM = "random stream"
_STARTS = (torch.ops.cellnet.start_all_reduce.default, torch.ops.cellnet.start_reduce_scatter.default)
_SIZES = (torch.SymInt, torch.SymFloat, torch.SymBool)

Places = set[Hashable]


def overlap_all_reduce(graph: torch.fx.Graph) -> None:
    """Put off, until after each start of a sum, everything before it that it does not need."""
    starts = [node for node in graph.nodes if node.target in _STARTS]
    if not starts:
        return
    memory = _memory(graph, order=starts[0].args[2])
    for start in starts:
        needed: set[Node] = {start}
        read: Places = set()
        written: Places = set()
        node = start
        while node.op == "call_function" and (writes := _writes(node, memory)) is not None:
            reads = {place for source in node.all_input_nodes for place in memory[source]}
            previous = node.prev
            if node in needed or _is_check(node) or writes & (read | written) or reads & written:
                needed.update(node.all_input_nodes)
                read |= reads
                written |= writes
            else:
                start.append(node)
            node = previous


def _memory(graph: torch.fx.Graph, order: object) -> dict[Node, Places]:
    """For each node, the places that its value may be a view of."""
    memory: dict[Node, Places] = {}
    for node in graph.nodes:
        memory[node] = {_INPUTS if node.op in ("placeholder", "get_attr") and node is not order else node}
        schema = _schema(node)
        if schema is None or "unsafe_" in schema.name or any(result.alias_info for result in schema.returns):
            memory[node].update(*(memory[source] for source in node.all_input_nodes))
    return memory


def _writes(node: Node, memory: dict[Node, Places]) -> Places | None:
    """The places that `node` writes, or None if there is no telling."""
    schema = _schema(node)
    if schema is None:
        return set() if node.target is operator.getitem or isinstance(node.meta.get("val"), _SIZES) else None
    places: Places = set()
    values = dict(zip((argument.name for argument in schema.arguments), node.args, strict=False)) | dict(node.kwargs)
    # Batch normalization updates its statistics, though its schema does not say so.
    undeclared = ("running_mean", "running_var") if "backward" not in schema.name else ()
    for argument in schema.arguments:
        if argument.is_write or argument.name in undeclared:
            torch.fx.map_arg(values.get(argument.name), lambda target: places.update(memory[target]))
    if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
        places.add(_RANDOM_STREAM)
    return places


def _is_check(node: Node) -> bool:
    """Whether `node` is an assertion, which must come before the operations that it protects."""
    schema = _schema(node)
    return schema is not None and not schema.returns and not schema.is_mutable


def _schema(node: Node) -> torch.FunctionSchema | None:
    if not (callable(node.target) and hasattr(node.target, "overloadpacket")):
        return None
    _, schemas = get_signature_for_torch_op(node.target, return_schemas=True)
    return schemas[0] if schemas else None
