"""Turns one call of a function into a graph, or finds why it cannot be one."""

import traceback
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import torch

from cellnet import _torch_private
from cellnet.common import Parameter, Tensor, Type, _tracing
from cellnet.common._row_gradient import RowGradient
from cellnet.common._tracing import InPieces, RunFirst, Untraceable
from cellnet.compiler import _arguments, _errors, _masking
from cellnet.compiler._guards import Guards
from cellnet.compiler._observer import LOGS, Observer
from cellnet.compiler._paths import Paths
from cellnet.compiler._places import PLAIN, Memo, Slot, Whole
from cellnet.compiler._reach import Reach
from cellnet.compiler._rehearsal import Scripts
from cellnet.compiler._stages import Stage, stages


@dataclass
class Graph:
    """A traced call. `first` takes the call's tensors, then those in `slots`, then `state`."""

    first: Stage
    guards: Guards
    #: Places whose tensor the program may replace between calls.
    slots: list[Slot]
    #: Tensors that stay at one address, such as Parameters. The graph may write to them.
    state: list[torch.Tensor]


@dataclass
class Refusal:
    """A call that must run op by op."""

    guards: Guards
    #: ``file:line``, where it is known.
    line: str | None
    reason: str
    #: The function only filled places that were empty, so its next call may well be traceable.
    set_up_only: bool = False
    #: The cause may not come again, as with a warning that a library logs once.
    may_pass: bool = False


@dataclass
class _Call:
    function: Callable[..., Any]
    #: Positional and keyword arguments.
    arguments: tuple[tuple[Any, ...], dict[str, Any]]
    tensors: list[torch.Tensor]
    suspect: str | None = None
    paths: Paths = field(default_factory=Paths)
    reach: Reach = field(default_factory=Reach)
    result: Any = None
    set_up_only: bool = False
    filled_a_memo: bool = False
    culprit: str | None = None


def trace(function: Callable[..., Any], arguments: tuple[Any, Any], tensors: list[torch.Tensor]) -> Graph | Refusal:
    """Trace ``function(*arguments[0], **arguments[1])``, whose tensors are `tensors`. It leaves no side effect."""
    while True:
        call = _Call(function, arguments, tensors)
        try:
            return _attempt(call)
        except RunFirst as request:
            action = request.action
        action()


def _attempt(call: _Call) -> Graph | Refusal:
    try:
        module, changes = _record(call)
        while not changes:
            if not call.paths.add(module, call.result):
                return _build(call)
            module, changes = _record(call)
    except InPieces:
        raise
    except (Untraceable, Exception, SystemExit) as error:
        # A mistake in the program comes back from the op-by-op run, with no frame of the tracer in its traceback.
        reason = str(error) if isinstance(error, Untraceable) else f"cannot be traced ({_first_line(error)})"
        line = _errors.user_line(traceback.walk_tb(error.__traceback__))
        return Refusal(Guards(call.reach, []), line, reason, may_pass=reason == LOGS or call.filled_a_memo)
    first = changes[0]
    reason = (first.reason if isinstance(first, Whole) else Whole.reason).format(first.label)
    if call.set_up_only:
        return Refusal(Guards(call.reach, []), None, reason, set_up_only=True)
    again = _Call(call.function, call.arguments, call.tensors, suspect=first.label, paths=call.paths)
    with suppress(Untraceable, Exception):
        _record(again)
    return Refusal(Guards(call.reach, []), again.culprit, reason)


def _record(call: _Call) -> tuple[torch.fx.GraphModule, list[Slot | Whole]]:
    """The graph of the present path, and the places that tracing it changed. They are changed back."""

    def flat(*fakes: torch.Tensor) -> list[torch.Tensor]:
        counts = list(map(_torch_private.write_count, fakes))
        result = _run_observed(call, *_arguments.replace_tensors(call.arguments, iter(fakes)))
        if counts != list(map(_torch_private.write_count, fakes)):
            raise Untraceable("writes to a tensor argument")
        return _outputs(call, result)

    def attempt(tracer: Callable[..., torch.fx.GraphModule]) -> tuple[torch.fx.GraphModule, list[Slot | Whole]]:
        call.paths.rewind()
        try:
            with torch.no_grad(), torch.autograd.set_multithreading_enabled(False), _tracing.scope(tracing=True):
                module = tracer(flat)
            changes = call.reach.changes()
            call.set_up_only = all(place.was_unset() for place in changes)
            return module, changes
        finally:
            call.filled_a_memo |= any(isinstance(whole, Memo) and whole.changed() for whole in call.reach.wholes)
            call.reach.undo()

    scripts = Scripts(call.function, call.tensors)
    if scripts:
        # Whatever goes wrong, the trace on fake tensors meets it again and knows what it means.
        with suppress(Untraceable, Exception):
            return attempt(scripts.rehearse)
    return attempt(scripts.trace)


def _run_observed(call: _Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    call.reach.add_root(call.function, "self")
    for position, value in [*enumerate(args), *kwargs.items()]:
        call.reach.add_root(value, f"argument {position}")
    observer = Observer(call.reach, call.paths.decide, call.suspect)
    with observer.watching():
        result = call.function(*args, **kwargs)
    call.culprit = observer.culprit
    return result


def _outputs(call: _Call, result: Any) -> list[torch.Tensor]:
    outputs: list[torch.Tensor] = []

    def take(leaf: Any) -> Any:
        if isinstance(leaf, RowGradient):
            return RowGradient(take(leaf._data), take(leaf._rows))
        if isinstance(leaf, Tensor | torch.Tensor):
            # The copy keeps a result apart from the state that later steps update. The compiler drops needless ones.
            outputs.append((leaf._data if isinstance(leaf, Tensor) else leaf).detach().clone())
            return _STAND_IN if isinstance(leaf, Tensor) else _STAND_IN._data
        if not isinstance(leaf, (*PLAIN, Type)):
            raise Untraceable(f"returns a {type(leaf).__name__}, where a graph has tensors, tuples, lists and dicts")
        return leaf

    call.result = _arguments.map_leaves(take, result)
    return outputs


_STAND_IN = Tensor(0)


def _build(call: _Call) -> Graph:
    """Make every real tensor that the traces touched an input, and join the paths."""
    graph = call.paths.graph
    readers: dict[int, list[torch.fx.Node]] = {}
    tensors: dict[int, torch.Tensor] = {}
    for node in graph.find_nodes(op="get_attr"):
        value = call.paths.attributes[node.target]
        if isinstance(value, torch.Tensor):
            readers.setdefault(id(value), []).append(node)
            tensors[id(value)] = value
    replaceable = _replaceable_tensors(call.reach)
    from_slots = [key for key in tensors if key in replaceable]
    fixed = [key for key in tensors if key not in replaceable]
    inputs = {key: graph.placeholder(f"state{n}") for n, key in enumerate(from_slots + fixed)}
    for key, placeholder in inputs.items():
        placeholder.meta = dict(readers[key][0].meta)
        for node in readers[key]:
            aliases = [user for user in node.users if user.target is torch.ops.aten.alias.default]
            for stand_in in (*aliases, node):
                stand_in.replace_all_uses_with(placeholder)
                graph.erase_node(stand_in)
    placeholders = [node for node in graph.nodes if node.op == "placeholder"]
    moving = len(placeholders) - len(fixed)
    tree = _masking.merged(call.paths.tree())
    first = stages(tree, placeholders[:moving], placeholders[moving:], call.paths.attributes)
    guards = Guards(call.reach, list(replaceable.values()))
    slots, state = [replaceable[key] for key in from_slots], [tensors[key] for key in fixed]
    return Graph(first, guards, slots, state)


def _replaceable_tensors(reach: Reach) -> dict[int, Slot]:
    """The slots whose tensor is plain data: the only way to it, and never written. Keyed by that tensor's id."""
    held = [
        (slot.value._data if isinstance(slot.value, Tensor) else slot.value, slot)
        for slot in reach.slots
        if isinstance(slot.value, Tensor | torch.Tensor)
        and not isinstance(slot.value, Parameter | torch.nn.Parameter | RowGradient)
    ]
    ways = Counter(id(data) for data, _ in held)
    return {
        id(data): slot
        for data, slot in held
        if ways[id(data)] == 1 and reach.write_counts[id(data)] == _torch_private.write_count(data)
    }


def _first_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0]
