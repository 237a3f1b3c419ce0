"""Finds attention that was written out as matmul, scaling and masks, softmax and matmul, and its backward pass."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from cellnet.compiler._kernels import half
from cellnet.compiler._kernels.rewriting import shape

aten = torch.ops.aten
_RESHAPES = (aten.view.default, aten._unsafe_view.default)
_SCALES = {aten.mul.Tensor: "mul", aten.mul.Scalar: "mul", aten.div.Tensor: "div", aten.div.Scalar: "div"}


class Step(NamedTuple):
    """What is done to the scores: "mul" or "div" by one value, "add", or a "fill" where a mask is `when`."""

    kind: str
    operand: Any
    when: bool = True
    fill: Any = None


@dataclass
class Match:
    #: The matmuls: of the queries and the transposed keys, and of the weights and the values.
    scores: Node
    result: Node
    steps: list[Step]
    #: The scores' shape where they are masked.
    shape: tuple[int, ...]
    #: All that the kernels replace.
    nodes: list[Node]
    #: The result's gradient, and by "q", "k" and "v" the matmuls that give theirs. The keys' is transposed.
    given: Node | None = None
    gradients: dict[str, Node] = field(default_factory=dict)


class _Mismatch(Exception):
    pass


def found(softmax: Node) -> Match | None:
    """The attention around `softmax`, if nothing else reads its scores, its weights or their gradients."""
    try:
        match = _forward(softmax)
        _backward(match, softmax)
    except _Mismatch:
        return None
    inner = set(match.nodes) - {match.result, *match.gradients.values()}
    return match if all(user in match.nodes for node in inner for user in node.users) else None


def _forward(softmax: Node) -> Match:
    nodes, steps = _from_a_matmul(softmax.args[0]) or ([], [])
    results = [node for node in _readers(softmax, nodes) if _multiplies(node, 0, softmax)]
    masked = {
        shape(node) for node, step in zip(nodes[1:], steps, strict=False) if step and step.kind in ("add", "fill")
    }
    if not nodes or len(results) != 1 or len(masked) > 1:
        raise _Mismatch
    nodes += [softmax, *_passing_on(softmax), *results]
    return Match(nodes[0], results[0], list(filter(None, steps)), masked.pop() if masked else shape(softmax), nodes)


def _backward(match: Match, softmax: Node) -> None:
    (q, k), v = match.scores.args, match.result.args[1]
    for node in _readers(softmax, match.nodes):
        if node.target is aten._softmax_backward_data.default and _origin(node.args[1]) is softmax:
            of_weights = _origin(node.args[0])
            if not (of_weights.target is aten.bmm.default and _is_turned(of_weights.args[1], v)):
                raise _Mismatch
            _take(match, of_weights.args[0])
            match.nodes += [of_weights, *_passing_on(of_weights)]
            of_scores = _undone(match, node)
            for user in _readers(of_scores, match.nodes):
                if _multiplies(user, 0, of_scores) and _is_turned(user.args[1], k):
                    _take(match, None, q=user)
                elif _multiplies(user, 1, of_scores) and _is_turned(user.args[0], q):
                    _take(match, None, k=user)
        elif _is_turned(node, match.result.args[0]):
            match.nodes.append(node)
            for user in node.users:
                if user.target is aten.bmm.default and user.args[0] is node:
                    _take(match, user.args[1], v=user)


def _take(match: Match, given: Any, **gradients: Node) -> None:
    """A second backward pass through the same attention is left to torch."""
    if gradients.keys() & match.gradients.keys() or (given and match.given not in (None, given)):
        raise _Mismatch
    # The program's own product of the transposed weights can look like the values' gradient.
    if any(node < match.result for node in gradients.values()) or (given and shape(given) != shape(match.result)):
        raise _Mismatch
    match.given = given or match.given
    match.gradients |= gradients
    match.nodes += gradients.values()


def _undone(match: Match, node: Node) -> Node:
    """The scores' gradient, if it follows from `node`, the softmax's, by the steps in reverse."""
    for step in reversed([step for step in match.steps if step.kind != "add"]):
        match.nodes += [node, *_passing_on(node)]
        wanted = step._replace(fill=0) if step.kind == "fill" else step
        links = [(user, link) for user in _readers(node, []) for link in _links(user)]
        following = [user for user, (source, seen) in links if _origin(source) is node and seen == wanted]
        if len(following) != 1:
            raise _Mismatch
        node = following[0]
    match.nodes += [node, *_passing_on(node)]
    return node


def _from_a_matmul(node: Any) -> tuple[list[Node], list[Step | None]] | None:
    """The nodes from a batched matmul to `node`, and the step that gives each after the first."""
    if not isinstance(node, Node) or len(node.users) > 1:
        return None
    if node.target is aten.bmm.default:
        return [node], []
    for source, step in [(node.args[0], None)] if _passes_on(node) else _links(node):
        if before := _from_a_matmul(source):
            return [*before[0], node], [*before[1], step]
    return None


def _links(node: Node) -> list[tuple[Any, Step]]:
    """Each way to read `node` as a step on one of its arguments."""
    args: Any = node.args
    ways = []
    if node.kwargs:
        return []
    if node.target in _SCALES:
        ways = [(args[0], Step(_SCALES[node.target], args[1]))]
        ways += [(args[1], Step("mul", args[0]))] * (_SCALES[node.target] == "mul")
        ways = [way for way in ways if _is_one_value(way[1].operand)]
    elif node.target is aten.add.Tensor and isinstance(args[1], Node):
        ways = [(args[0], Step("add", args[1])), (args[1], Step("add", args[0]))]
    elif node.target in (aten.masked_fill.Scalar, aten.masked_fill.Tensor):
        ways = [(args[0], Step("fill", args[1], True, _number(args[2])))]
    elif node.target is aten.where.self:
        ways = [(args[2], Step("fill", args[0], True, _number(args[1])))]
        ways += [(args[1], Step("fill", args[0], False, _number(args[2])))]
    return [(source, step) for source, step in ways if isinstance(source, Node) and shape(source) == shape(node)]


def _is_one_value(value: Any) -> bool:
    return not isinstance(value, Node) or value.meta["val"].numel() == 1


def _number(value: Any) -> Any:
    return value.args[0] if getattr(value, "target", None) is aten.scalar_tensor.default else value


def _passes_on(node: Node) -> bool:
    """Whether `node` has its argument's matrices, in other leading axes or rounded to half precision."""
    if node.target is half.rounded:
        return True
    return node.target in _RESHAPES and shape(node)[-2:] == shape(node.all_input_nodes[0])[-2:]


def _origin(node: Any) -> Any:
    return _origin(node.args[0]) if _passes_on(node) else node


def _passing_on(node: Node) -> list[Node]:
    return [later for user in node.users if _passes_on(user) for later in (user, *_passing_on(user))]


def _readers(node: Node, known: list[Node]) -> list[Node]:
    users = (user for source in (node, *_passing_on(node)) for user in source.users)
    return [user for user in dict.fromkeys(users) if not _passes_on(user) and user not in known]


def _multiplies(node: Node, place: int, factor: Node) -> bool:
    return node.target is aten.bmm.default and _origin(node.args[place]) is factor


def _is_turned(node: Any, original: Any) -> bool:
    return node.target is aten.transpose.int and node.args == (original, 1, 2)
