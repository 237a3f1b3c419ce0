"""Turns one call of a function into a graph, or finds why it cannot be one."""

import gc
import sys
import traceback
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from cellnet import _config, _imports, _torch_private
from cellnet.common import Parameter, Tensor, Type, _tracing, _tree
from cellnet.common._tracing import InPieces, NeedsSetUp, RunFirst, Untraceable
from cellnet.compiler._guards.check import Guards
from cellnet.compiler._guards.objects import data_in
from cellnet.compiler._guards.read_set import Opaque, ReadSet
from cellnet.compiler._guards.saved_values import PLAIN, Slot, Whole
from cellnet.compiler._support import error_sites, graph_writes, memory_overlap, origins, quick_trace
from cellnet.compiler._trace import branch_masking, call_arguments
from cellnet.compiler._trace.branch_splitting import Stage, stages
from cellnet.compiler._trace.branch_tracing import DIFFERS, Paths
from cellnet.compiler._trace.observer import LOGS, Observer
from cellnet.compiler._trace.symbolic_sizes import Symbols
from cellnet.compiler._trace.trace_cache import Scripts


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
    #: No call has run op by op for it yet.
    is_new: bool = True


@dataclass
class _Call:
    function: Callable[..., Any]
    #: Positional and keyword arguments.
    arguments: tuple[tuple[Any, ...], dict[str, Any]]
    tensors: list[torch.Tensor]
    objects: bool
    symbols: Symbols | None
    imported: set[str]
    #: Whether the quick ways to trace may be tried.
    quick: bool
    suspect: str | None = None
    paths: Paths = field(default_factory=Paths)
    read_set: ReadSet = field(default_factory=ReadSet)
    result: Any = None
    set_up_only: bool = False
    culprit: str | None = None


def trace(
    function: Callable[..., Any],
    arguments: tuple[Any, Any],
    tensors: list[torch.Tensor],
    objects: bool = False,
    symbols: Symbols | None = None,
) -> Graph | Refusal:
    """Trace ``function(*arguments[0], **arguments[1])``, whose tensors are `tensors`. It leaves no side effect.

    With `objects` the result may hold objects that the call builds. With `symbols` the tensors have their shapes.
    """
    imported: set[str] = set()
    quick = symbols is None
    while True:
        # A collection's callbacks and finalizers would count as the step's side effects.
        with _imports.collection_paused():
            try:
                outcome = _attempt(_Call(function, arguments, tensors, objects, symbols, imported, quick))
                if not (quick and isinstance(outcome, Refusal) and outcome.reason == DIFFERS):
                    return outcome
                # One path may have needed fake tensors, whose trace of the shared beginning has other nodes.
                quick = False
                continue
            except RunFirst as request:
                action = request.action
            finally:
                gc.collect(0)  # torch's tracer leaves cycles, which hold the network's tensors.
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
        reason = str(error) if isinstance(error, Untraceable) else f"cannot be traced ({error_sites.first_line(error)})"
        line = error_sites.user_line(traceback.walk_tb(error.__traceback__))
        return Refusal(Guards(call.read_set, []), line, reason, isinstance(error, NeedsSetUp), may_pass=reason == LOGS)
    first = changes[0]
    reason = (first.reason if isinstance(first, Whole) else Whole.reason).format(first.label)
    if call.set_up_only:
        return Refusal(Guards(call.read_set, []), None, reason, set_up_only=True)
    again = replace(call, suspect=first.label, read_set=ReadSet(), culprit=None)
    with suppress(Untraceable, Exception):
        _record(again)
    return Refusal(Guards(call.read_set, []), again.culprit, reason)


def _record(call: _Call) -> tuple[torch.fx.GraphModule, list[Slot | Whole]]:
    """The graph of the present path, and the places that tracing it changed. They are changed back."""

    def flat(*fakes: torch.Tensor) -> list[torch.Tensor]:
        counts = list(map(_torch_private.write_count, fakes))
        result = _run_observed(call, *call_arguments.stand_ins(call.arguments, fakes))
        if counts != list(map(_torch_private.write_count, fakes)):
            raise Untraceable("writes to a tensor argument")
        return _outputs(call, result)

    def attempt(tracer: Callable[..., torch.fx.GraphModule]) -> tuple[torch.fx.GraphModule, list[Slot | Whole]]:
        call.paths.rewind()
        try:
            with torch.no_grad(), torch.autograd.set_multithreading_enabled(False), _tracing.scope(tracing=True):
                module = tracer(flat)
            changes = call.read_set.changes()
            call.set_up_only = all(place.was_unset() for place in changes)
            return module, changes
        finally:
            call.read_set.undo()

    scripts = Scripts(call.function, call.tensors, call.symbols)
    # Whatever goes wrong in the quick ways, the trace on fake tensors meets it again and knows what it means.
    if scripts and call.quick:
        with suppress(Untraceable, Exception):
            return attempt(scripts.rehearse)
    if _config.device().type == "cpu" and call.quick:
        with suppress(Untraceable, Exception):
            return attempt(lambda function: scripts.trace(function, quick_trace.trace))
    return attempt(lambda function: scripts.trace(function, _torch_private.trace_on_fake_tensors))


def _run_observed(call: _Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    call.read_set.note(call.function, "self")
    for position, value in [*enumerate(args), *kwargs.items()]:
        call.read_set.note(value, f"argument {position}")
        if type(value) in (list, tuple, dict):
            call.read_set.release(value)

    def decide(flag: torch.Tensor) -> bool:
        # A library such as transformers leaves out its branches on values when it sees fake tensors.
        if isinstance(flag, _torch_private.Hollow) and origins.is_in_a_library(sys._getframe()):
            raise Untraceable("branches inside a library")
        return call.paths.decide(flag)

    observer = Observer(call.read_set, decide, call.imported, call.suspect)
    with observer.watching(), _tracing.with_symbols(call.symbols is not None):
        result = call.function(*args, **kwargs)
    call.culprit = observer.culprit
    return result


def _outputs(call: _Call, result: Any) -> list[torch.Tensor]:
    outputs: list[torch.Tensor] = []
    built: set[int] = set()

    def take(leaf: Any) -> Any:
        if isinstance(leaf, _tree.Tagged):
            return type(leaf)(take(leaf._data), take(leaf._tag))
        if isinstance(leaf, Tensor | torch.Tensor):
            # The copy keeps a result apart from the state that later steps update. The compiler drops needless ones.
            outputs.append((leaf._data if isinstance(leaf, Tensor) else leaf).detach().clone())
            return _STAND_IN if isinstance(leaf, Tensor) else _STAND_IN._data
        if call.objects and call_arguments.is_record(leaf) and not (call.read_set.has(leaf) or id(leaf) in built):
            built.add(id(leaf))
            return call_arguments.Instance(type(leaf), _tree.map_leaves(take, vars(leaf)))
        if not isinstance(leaf, (*PLAIN, Type, type, Opaque)):
            raise Untraceable(f"returns a {type(leaf).__name__}, where a graph has tensors, tuples, lists and dicts")
        return leaf

    call.result = _tree.map_leaves(take, result)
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
    written = graph_writes.written_nodes(graph)
    _refuse_writes_to_arrays(written, call.paths.attributes)
    updated = memory_overlap.Memory(tensors[key] for key, nodes in readers.items() if not written.isdisjoint(nodes))
    replaceable = _replaceable_tensors(call.read_set, {key for key, data in tensors.items() if updated.meets([data])})
    from_slots = [key for key in tensors if key in replaceable]
    bases = memory_overlap.bases({key: data for key, data in tensors.items() if key not in replaceable})
    fixed = list(dict.fromkeys(bases.values()))
    inputs = {key: graph.placeholder(f"state{n}") for n, key in enumerate(from_slots + fixed)}
    for key, data in tensors.items():
        if key not in inputs:
            with graph.inserting_before(next(iter(graph.nodes))):
                view = inputs[bases[key]], list(data.shape), list(data.stride()), data.storage_offset()
                inputs[key] = graph.call_function(torch.ops.aten.as_strided.default, view)
        inputs[key].meta = dict(readers[key][0].meta)
        for node in readers[key]:
            aliases = [user for user in node.users if user.target is torch.ops.aten.alias.default]
            for stand_in in (*aliases, node):
                stand_in.replace_all_uses_with(inputs[key])
                graph.erase_node(stand_in)
    placeholders = [node for node in graph.nodes if node.op == "placeholder"]
    moving = len(placeholders) - len(fixed)
    tree = branch_masking.merged(call.paths.tree())
    first = stages(tree, placeholders[:moving], placeholders[moving:], call.paths.attributes)
    guards = Guards(call.read_set, list(replaceable.values()))
    slots, state = [replaceable[key] for key in from_slots], [tensors[key] for key in fixed]
    return Graph(first, guards, slots, state)


def _replaceable_tensors(read_set: ReadSet, updated: set[int]) -> dict[int, Slot]:
    """The slots whose tensor is plain data: the only way to it, and not `updated`. Keyed by that tensor's id."""
    held = [
        (data, slot)
        for slot in read_set.slots
        if (data := data_in(slot.value)) is not None
        and not isinstance(slot.value, Parameter | torch.nn.Parameter | _tree.Tagged)
    ]
    ways = Counter(id(data) for data, _ in held)
    return {
        id(data): slot
        for data, slot in held
        if ways[id(data)] == 1 and id(data) not in read_set.pinned and id(data) not in updated
    }


def _refuse_writes_to_arrays(written: set[torch.fx.Node], attributes: dict[str, Any]) -> None:
    """A trace takes a copy of a tensor from ``from_numpy``, which is the one kind of literal that cannot be resized."""
    for node in written:
        is_literal = node.target is torch.ops.aten.lift_fresh_copy.default
        if is_literal and not attributes[str(node.all_input_nodes[0].target)].untyped_storage().resizable():
            raise Untraceable("writes to a NumPy array through a tensor")
