"""Follows both outcomes of each ``if tensor:``. The function is traced once for each path, and the traces are joined.

Each trace is the whole call, its backward pass included, so no gradient ever flows through a side that was not taken.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node

from cellnet import _imports, _torch_private
from cellnet.common._tracing import Untraceable

MAX_PATHS = 16
DIFFERS = "does not do the same each time that it runs"

_imports.introduce(__name__)
_library = torch.library.Library("cellnet", "FRAGMENT")
_library.define("branch(Tensor flag) -> ()")
torch.library.register_fake("cellnet::branch", lambda flag: None, lib=_library)
# These two only mark places in a trace, and never run.
_BRANCH = torch.ops.cellnet.branch.default


def _end(outputs: list[Node]) -> None:
    raise NotImplementedError


@dataclass
class Block:
    """Operations with no branch between them, and what comes after: a branch, or the end of the call."""

    nodes: list[Node]
    #: At a branch: the boolean scalar, and what runs if it is true and if it is false.
    fork: "tuple[Node, Block, Block] | None" = None
    #: At the end: the output tensors, and the function's result with stand-ins where they go.
    outputs: tuple[Node, ...] = ()
    result: Any = None


class Paths:
    """The paths through one call, depth first with the true side first."""

    def __init__(self) -> None:
        #: All paths' operations in the order in which they were found, each shared beginning once.
        self.graph = torch.fx.Graph()
        #: By name: the real tensors and other objects that ``get_attr`` nodes stand for.
        self.attributes: dict[str, Any] = {}
        self._results: list[Any] = []
        self._outcomes: list[bool] = []
        self._asked: dict[tuple[int, int], tuple[torch.Tensor, bool]] = {}
        self._previous: list[Node] = []
        self._count = 1

    def decide(self, data: torch.Tensor) -> bool:
        """The truth value that `data` has on the present path."""
        key = id(data), _torch_private.write_count(data)
        if key not in self._asked:
            if len(self._asked) == len(self._outcomes):
                self._count += 1
                if self._count > MAX_PATHS:
                    raise Untraceable(f"branches or loops on tensors' values in more than {MAX_PATHS} ways")
                self._outcomes.append(True)
            _BRANCH(data.detach().reshape(()).to(torch.bool, copy=True))
            self._asked[key] = data, self._outcomes[len(self._asked)]
        return self._asked[key][1]

    def rewind(self) -> None:
        """Get ready to trace the present path, for the first time or again."""
        self._asked = {}

    def add(self, module: torch.fx.GraphModule, result: Any) -> bool:
        """Take the trace of the present path and move on. Returns whether a path is left."""
        *nodes, output = module.graph.nodes
        shared = self._shared_length(nodes)
        copies = dict(zip(nodes[:shared], self._previous, strict=False))
        for node in nodes[shared:]:
            copies[node] = self.graph.node_copy(node, copies.__getitem__)
            if node.op == "get_attr":
                copies[node].target = name = f"constant{len(self.attributes)}"
                self.attributes[name] = getattr(module, node.target)
        self.graph.call_function(_end, ([copies[node] for node in output.args[0]],))
        self._previous = list(copies.values())
        self._results.append(result)
        while self._outcomes and not self._outcomes[-1]:
            self._outcomes.pop()
        if self._outcomes:
            self._outcomes[-1] = False
        return bool(self._outcomes)

    def tree(self) -> Block:
        """All of `graph` but its inputs."""
        return _block((node for node in self.graph.nodes if node.op != "placeholder"), iter(self._results))

    def _shared_length(self, nodes: list[Node]) -> int:
        """How many of `nodes` the previous path has too: those up to the branch at which the two part."""
        if not self._previous:
            return 0
        turn = max(depth for depth, outcome in enumerate(self._outcomes) if not outcome)
        length = [place for place, node in enumerate(self._previous) if node.target is _BRANCH][turn] + 1
        if _outline(nodes[:length]) != _outline(self._previous[:length]):
            raise Untraceable(DIFFERS)
        return length


def _outline(nodes: list[Node]) -> list[Any]:
    places = {node: place for place, node in enumerate(nodes)}
    return [
        (node.target, repr(torch.fx.map_arg((node.args, node.kwargs), places.__getitem__)))
        for node in nodes
        if node.op == "call_function"
    ]


def _block(nodes: Iterator[Node], results: Iterator[Any]) -> Block:
    body = []
    while (node := next(nodes)).target not in (_BRANCH, _end):
        body.append(node)
    argument: Any = node.args[0]
    if node.target is _end:
        return Block(body, outputs=tuple(argument), result=next(results))
    return Block(body, fork=(argument, _block(nodes, results), _block(nodes, results)))
