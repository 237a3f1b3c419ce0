"""Cuts a call at the branches that are left, into graphs between which the host reads one flag."""

import operator
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node

from cellnet import _torch_private
from cellnet.common._tracing import Untraceable
from cellnet.compiler._trace.branch_tracing import Block


@dataclass
class Stage:
    """One graph. It takes the call's tensors, or else what the stage before it handed on, and then the state."""

    module: torch.fx.GraphModule
    #: At a branch: what comes next if the first output is true and if it is false. Both take the other outputs.
    following: "tuple[Stage, Stage] | None" = None
    #: At the end: the function's result, with stand-ins where the outputs go.
    result: Any = None


def stages(block: Block, moving: list[Node], state: list[Node], attributes: dict[str, Any]) -> Stage:
    """The first stage of `block`, whose inputs are `moving` and `state`."""
    graph = torch.fx.Graph()
    copies: dict[Node, Node] = {}
    for number, node in enumerate(moving + state):
        copies[node] = graph.placeholder(f"input{number}")
        copies[node].meta = dict(node.meta)

    def copy(node: Node) -> Node:
        if node not in copies:
            base = _base(node)
            copies[node] = (
                copy(base) if base and _torch_private.written_arguments(node.target) else graph.node_copy(node, copy)
            )
        return copies[node]

    for node in block.nodes:
        copies[node] = graph.node_copy(node, copy)
    if block.fork is None:
        graph.output([copy(node) for node in block.outputs])
        return Stage(_torch_private.uncompiled_module(attributes, graph), result=block.result)
    flag, yes, no = block.fork
    handed_on = [node for node in {**_needs(yes), **_needs(no)} if node not in set(state)]
    if not all(isinstance(node.meta.get("val"), torch.Tensor) for node in handed_on):
        raise Untraceable("branches after an operation whose shape depends on a tensor's value")
    graph.output([copy(node) for node in (flag, *handed_on)])
    following = stages(yes, handed_on, state, attributes), stages(no, handed_on, state, attributes)
    return Stage(_torch_private.uncompiled_module(attributes, graph), following)


def _needs(block: Block) -> dict[Node, None]:
    """The earlier tensors that `block` and what follows it read. A view is never one of them, but its base is.

    Each stage makes its views anew, so that its inputs share no memory and a write is seen through all of them.
    """
    read = [*(argument for node in block.nodes for argument in node.all_input_nodes), *block.outputs]
    if block.fork is not None:
        flag, yes, no = block.fork
        read += [flag, *_needs(yes), *_needs(no)]
    own = set(block.nodes)
    return dict.fromkeys(root for root in map(_root, read) if root not in own and root.op != "get_attr")


def _root(node: Node) -> Node:
    while base := _base(node):
        if any(map(_reshapes_in_place, base.users)):
            raise Untraceable("branches after changing the shape of a tensor in place")
        node = base
    return node


def _base(node: Node) -> Node | None:
    """The value whose memory `node` shares."""
    first = node.args[0] if node.args else None
    if not isinstance(first, Node) or _reshapes_in_place(node):
        return None
    if node.target is operator.getitem:
        return first if getattr(first.target, "is_view", False) else None
    returns_first = _torch_private.written_arguments(node.target) == (0,) and _in_place(node.target)
    return first if returns_first or getattr(node.target, "is_view", False) else None


def _in_place(op: Any) -> bool:
    return op.namespace == "aten" and op.__name__.partition(".")[0].endswith("_")


def _reshapes_in_place(node: Node) -> bool:
    return torch.Tag.inplace_view in getattr(node.target, "tags", ())
