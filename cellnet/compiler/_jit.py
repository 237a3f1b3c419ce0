"""`jit`: the cache of a function's graphs, and the decision of how each call runs."""

import functools
import inspect
import weakref
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from types import CodeType, MethodType
from typing import Any, NamedTuple

import torch

from cellnet import _checks, _config, _messages
from cellnet.common import _tracing, _tree
from cellnet.compiler import _census, _verify
from cellnet.compiler._backends.cpu import memory_plan
from cellnet.compiler._counts import Counts, Place, Signature
from cellnet.compiler._guards.read_set import Opaque
from cellnet.compiler._program import Program
from cellnet.compiler._support import build_lock, error_sites, nan_search, timing
from cellnet.compiler._trace import call_arguments, symbolic_sizes, tracer
from cellnet.compiler._trace.symbolic_sizes import Symbols
from cellnet.compiler._trace.tracer import Refusal

_DEFAULT_MAX_TRACES = 8
# So many retraces in a row for one cause are more than a last short batch and a switch to evaluation explain.
_RUN_OF_RETRACES = 3
_LARGE_ARRAY_BYTES = 2**25
#: The attribute in which an object keeps the graphs of its methods, so that they die with it.
CACHES = "_cellnet_graphs"
#: The method by which a Cell tells what `set_inputs` was given.
INPUTS = "_cellnet_declared_inputs"

# By code: how many of the functions or Cells that share it were traced and then never called again.
_used_once: "weakref.WeakKeyDictionary[CodeType, int]" = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class JitStats:
    """What graph mode has done for one Cell or function."""

    #: Calls that were traced, whether or not that gave a graph.
    traces: int
    #: The graphs, as traced. A call that reads a flag between graphs has one before it and one for each side.
    graphs: tuple[torch.fx.GraphModule, ...]
    #: How many of them ``torch.compile`` has built.
    compiled: int
    #: Calls that ran op by op because they cannot be a graph, or because of the limit of traces.
    op_by_op_calls: int
    #: Calls that were the replay of a CUDA graph.
    cuda_graph_replays: int
    #: How each graph runs: "finished step", "CUDA graph", "torch.compile", "traced", or "not run yet".
    rungs: tuple[str, ...] = ()
    #: Calls that ran op by op because their shapes had not yet come often enough to repay a compile.
    deferred_calls: int = 0
    #: How many of the graphs serve many sizes.
    dynamic: int = 0


class _Call(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    tensors: list[torch.Tensor]
    #: What selects its graph, apart from the guards. The key of its arguments comes first.
    key: tuple[Any, ...]
    number: int


class _Trace(NamedTuple):
    outcome: Program | Refusal
    key: tuple[Any, ...]
    place: Place


class GraphCache:
    """The graphs of one function, or of one object's method.

    Args:
        name: What warnings call it.
        source: The program's own function, which `run` calls in the end.
    """

    #: Its results go straight to the program, and no backward pass comes later.
    _is_whole_call = True

    def __init__(self, name: str, source: Callable[..., Any]) -> None:
        self.name = name
        #: Why each trace was made, and why calls run op by op.
        self.history: list[str] = []
        #: What ran the last call. None means op by op.
        self.last_program: Program | None = None
        self._code: CodeType | None = getattr(inspect.unwrap(source), "__code__", None)
        self.counts = Counts()
        #: Every size of its arguments may change.
        self.is_dynamic = False
        self._entries: dict[Hashable, list[_Trace]] = {}
        #: The places that this process has traced for. The others are kept for the traces of the run that it resumes.
        self._taken: set[Place] = set()
        self._last: _Trace | None = None
        self._causes: list[str] = []
        self._warned: set[Hashable] = set()
        self._excused: set[str | None] = set()
        self._calls = self._traces = self._op_by_op_calls = self._deferred_calls = 0
        self._in_pieces = False
        self._verify_every = _checks.environment_integer("CELLNET_VERIFY", 0, minimum=0)
        #: The object that keeps this cache.
        self.owner: Callable[[], Any] = lambda: None

    def run(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """``function(*args, **kwargs)``, through a graph where one can be had."""
        try:
            if timing.recorder:
                return timing.recorder.watch(self, lambda: self._dispatch(function, args, kwargs))
            return self._dispatch(function, args, kwargs)
        except Exception as error:
            error_sites.locate(error)
            error_sites.hide_compiler_frames(error)
            raise

    def _dispatch(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._in_pieces:
            return function(*args, **kwargs)
        tensors: list[torch.Tensor] = []
        layouts = call_arguments.split((args, kwargs), tensors)
        key = layouts, call_arguments.repeats(tensors), _config.settings.compile, _config.device()
        for census in _census.running:
            if self not in census.members and (saved := census.enrol(self, _outline(layouts))):
                self.counts, self._entries, self._taken = saved, {}, set()
        self._calls += 1
        self.counts.calls += 1
        call = _Call(function, args, kwargs, tensors, key, self._calls)
        if call.number == 2 and self._code is not None:
            _used_once[self._code] = 0
        trace = self._find(key) or self._choose(call)
        if self._in_pieces:
            return function(*args, **kwargs)
        if trace is None:
            return self._op_by_op(call)
        self._last, entry = trace, trace.outcome
        trace.place.calls, trace.place.last_call = trace.place.calls + 1, self.counts.calls
        if isinstance(entry, Refusal):
            return self._fall_back(call, trace, entry) if entry.is_new else self._op_by_op(call)
        if entry.writes_to_one_of(tensors):
            self._warn_once(
                "aliases",
                f"{self.name} runs op by op, which is slower, whenever an argument or a Tensor attribute shares memory "
                "with a tensor that the call updates. To have it compiled, pass a copy, or the Parameter itself.",
            )
            return self._op_by_op(call)
        self.last_program = entry
        if self._verify_every and call.number % self._verify_every == 0 and self._is_whole_call:
            _verify.check(f"Call {call.number} of {self.name}", entry, function, (args, kwargs), tensors)
        return entry(tensors)

    def _find(self, key: Hashable) -> _Trace | None:
        for trace in self._entries.get(key, ()):
            if trace.outcome.guards.hold():
                return trace
        return None

    def _choose(self, call: _Call) -> _Trace | None:
        """The graph for a call that has none of its own yet. None means that it runs op by op."""
        counts, price = self.counts, _config.settings.compile_after
        own = Signature(_outline(call.key[0]), tuple(tuple(data.shape) for data in call.tensors))
        if counts.has_graph(own):
            return self._traced(call, own, has_earned=False)
        covering = counts.covering(own)
        for signature in (signature for signature, is_usable in covering.items() if is_usable):
            if _serves(trace := self._traced(call, signature, has_earned=False), own):
                return trace
        declared = [] if covering else self._declared(own)
        symbolic = own._replace(axes=tuple((n, axis) for n, axis in declared if own.shapes[n][axis] > 1))
        # A size that was not declared, as in a short last batch, waits like any further shape.
        if symbolic.axes and not (price and counts.has_symbols(symbolic)):
            return self._traced(call, symbolic, has_earned=False)
        if not price or (counts.is_first() and not declared):
            return self._traced(call, own, has_earned=False)
        trace = None
        if counts.wait(own) >= price:
            trace = self._traced(call, own, has_earned=True)
        elif self._is_whole_call and all(covering.values()) and (changing := counts.changing(own, price)):
            trace = None if changing in covering else self._traced(call, changing, has_earned=True)
        if _serves(trace, own):
            return trace
        if not self._deferred_calls:
            change = self._what_changed(call.key)[1]
            self.history.append(f"call {call.number}: a shape runs op by op until it has come often. Here {change}.")
        self._deferred_calls += 1
        return None

    def _declared(self, call: Signature) -> list[tuple[int, int]]:
        """The axes that the program has said will change."""
        inputs = () if self.is_dynamic else getattr(type(owner := self.owner()), INPUTS, lambda _: None)(owner)
        return [] if inputs is None else symbolic_sizes.declared(inputs, call.shapes)

    def _traced(self, call: _Call, signature: Signature, has_earned: bool) -> _Trace | None:
        """The trace for `signature` whose guards hold, which is made now if there is none and there may be one."""
        key = (call_arguments.without_sizes(call.key[0]), *call.key[1:], signature) if signature.axes else call.key
        if (trace := self._find(key)) or not self._has_room(call, signature, has_earned):
            return trace
        with build_lock.alone():
            # Another thread may have traced it meanwhile.
            if (trace := self._find(key)) or self._in_pieces or not self._may_trace(call, signature, has_earned):
                return trace
            symbols = Symbols(signature.shapes, signature.axes) if signature.axes else None
            if (outcome := self._program(call.function, (call.args, call.kwargs), call.tensors, symbols)) is None:
                return None
            self._traces += 1
            served = [signature]
            if symbols and isinstance(outcome, Program):
                outcome.fits, waiting = symbols.test(), self.counts.alike(signature) * has_earned
                served = [other for other in waiting if signature.covers(other) and outcome.fits(other.shapes)]
                if symbols.are_all_numbers() or 2 * len(served) < len(waiting):
                    outcome, served = Refusal(outcome.guards, None, "needs a changing size as a number"), []
            elif isinstance(outcome, Program):
                self.counts.measure(outcome.first.module, signature.shapes)
            self.counts.stop_waiting(served)
            trace = _Trace(outcome, key, self._take_place(signature, has_earned))
            if isinstance(outcome, Program):
                self._add(trace)
            return trace

    def _kept_place(self, signature: Signature) -> Place | None:
        """A resumed run compiles the same calls as an unbroken one, since op by op the bits differ."""
        kept = [place for place in self.counts.places if place.signature == signature and place not in self._taken]
        return max(kept, key=lambda place: place.last_call, default=None)

    def _has_room(self, call: _Call, signature: Signature, has_earned: bool) -> bool:
        if len(self.counts.places) < _limit() or self._kept_place(signature) or self.counts.out_of_use(has_earned):
            return True
        if not has_earned and not signature.axes:
            self._warn_once(
                "limit",
                f"{self.name} has been traced {_limit()} times, so new variants run op by op. This time "
                f"{self._what_changed(call.key)[1]}. Pass changing values as tensors, pad batches to a few shapes, or "
                "raise CELLNET_MAX_TRACES.",
            )
        return False

    def _take_place(self, signature: Signature, has_earned: bool) -> Place:
        if (place := self._kept_place(signature)) is None:
            if len(self.counts.places) >= _limit() and (idle := self.counts.out_of_use(has_earned)):
                self.history.append(f"call {self._calls}: dropped the graph last used in call {idle.last_call}.")
                self._give_up(idle)
                memory_plan.release()
            self.counts.places.append(place := Place(signature, self.counts.calls))
        self._taken.add(place)
        return place

    def _give_up(self, place: Place) -> None:
        self.counts.places = [other for other in self.counts.places if other is not place]
        self._taken.discard(place)
        left = {key: [trace for trace in traces if trace.place is not place] for key, traces in self._entries.items()}
        self._entries = {key: traces for key, traces in left.items() if traces}

    def _program(
        self, function: Callable[..., Any], arguments: Any, tensors: list[torch.Tensor], symbols: Symbols | None
    ) -> Program | Refusal | None:
        """What a trace gives. None means that this call and all later ones run in pieces."""
        try:
            outcome = tracer.trace(function, arguments, tensors, self._is_whole_call, symbols)
        except _tracing.InPieces as cause:
            self._in_pieces, self.last_program, self.counts = True, None, Counts()
            self.history.append(f"call {self._calls}: {self.name} runs as several graphs, because it {cause}.")
            if self._code is not None:
                _used_once[self._code] = 0
            return None
        return outcome if isinstance(outcome, Refusal) else self._runnable(outcome)

    def _runnable(self, graph: tracer.Graph) -> Program:
        return Program(graph, _config.settings.compile, self.name)

    def stats(self) -> JitStats:
        outcomes = [trace.outcome for traces in self._entries.values() for trace in traces]
        programs = [outcome for outcome in outcomes if isinstance(outcome, Program)]
        parts = [part for program in programs for part in program.first.walk()]
        return JitStats(
            traces=self._traces,
            graphs=tuple(part.module for part in parts),
            compiled=sum(part.compiled for part in parts),
            op_by_op_calls=self._op_by_op_calls - self._deferred_calls,
            cuda_graph_replays=sum(part.backend.replays for part in parts if part.backend),
            rungs=tuple(part.rung for part in parts),
            deferred_calls=self._deferred_calls,
            dynamic=sum(1 for program in programs if program.fits for _ in program.first.walk()),
        )

    def _add(self, trace: _Trace) -> None:
        guards = trace.outcome.guards
        if (owner := self.owner()) is not None:
            guards.let_go_of(owner)
        self._entries.setdefault(trace.key, []).append(trace)
        size, label = guards.largest_array()
        if size > _LARGE_ARRAY_BYTES and isinstance(trace.outcome, Program):
            self._warn_once(
                label,
                f"{self.name} compares {size / 2**20:.0f} MiB before each call, which is slow, because it may read "
                f"the array {label}. Make that a Tensor, or read only what the call needs, by its key.",
            )

    def _op_by_op(self, call: _Call) -> Any:
        self._op_by_op_calls += 1
        self.last_program = None
        with _tracing.scope():
            return call.function(*call.args, **call.kwargs)

    def _fall_back(self, call: _Call, trace: _Trace, refusal: Refusal) -> Any:
        try:
            result = self._op_by_op(call)
        except BaseException:
            self._traces -= 1
            self._give_up(trace.place)  # A call that fails must not use up the limit.
            raise
        cause = f"{refusal.line or 'it'} {refusal.reason}"
        if refusal.may_pass and refusal.line not in self._excused:
            self._excused.add(refusal.line)
        elif refusal.set_up_only:
            pass
        elif trace.place.signature.axes:
            self._deferred_calls += 1
            self.history.append(f"call {call.number}: there is no one graph for many sizes, because {cause}.")
            for place in self.counts.places:
                place.is_usable &= place.signature != trace.place.signature
        else:
            refusal.guards.forget_changed()
            refusal.is_new = False
            self._add(trace)
            self._warn_once(
                (refusal.line, refusal.reason),
                f"{self.name} runs op by op, which is slower, because {cause}. "
                "To have it compiled, do that outside and pass tensors in or out.",
            )
        return result

    def _may_trace(self, call: _Call, signature: Signature, has_earned: bool) -> bool:
        if call.number == 1 and self._code is not None:
            _used_once[self._code] = count = _used_once.get(self._code, 0) + 1
            if count == _limit() + 1:
                _messages.warn(
                    f"{self.name} has been built anew for each of {_limit()} calls, so further copies run op by op on "
                    "their first call. Build it once, outside the loop."
                )
            return count <= _limit()
        cause, change = self._what_changed(call.key)
        if has_earned:
            often = "its sizes keep changing" if signature.axes else "these shapes have come often"
            cause, change = f"call {call.number}", f"{often}: {call_arguments.show(call.key[0][1])}"
        self._causes.append(cause)
        self.history.append(f"call {self._calls}: traced again, because {change}.")
        if self._causes[-_RUN_OF_RETRACES:] == [cause] * _RUN_OF_RETRACES:
            self._warn_once(
                "retraces",
                f"{self.name} is being traced and compiled again and again. This time {change}. "
                "Pass changing values as tensors or keep them in a Parameter, and pad batches to a few shapes.",
            )
        return True

    def _what_changed(self, key: Any) -> tuple[str, str]:
        if self._last is None:
            return f"call {self._calls}", "its arguments were new"
        outcome, last_key, place = self._last
        layouts = call_arguments.without_sizes(key[0]) if place.signature.axes else key[0]
        if last_key[0] != layouts:
            return call_arguments.describe_change(last_key[0], layouts)
        if last_key[1] != key[1]:
            return "arguments", "the arguments that are one and the same tensor changed"
        if isinstance(outcome, Refusal) and outcome.is_new:
            return f"call {self._calls}", "it changed its own state" if place.is_usable else "it needs fixed sizes"
        if change := outcome.guards.first_change():
            return change
        if place.signature.axes and last_key[2:4] == key[2:4]:
            return "sizes", f"the graph for many sizes does not cover {call_arguments.show(key[0][1])}"
        return "context", "the context changed"

    def _warn_once(self, topic: Hashable, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            self.history.append(f"call {self._calls}: {message}")
            _messages.warn(message)


def _limit() -> int:
    return _checks.environment_integer("CELLNET_MAX_TRACES", _DEFAULT_MAX_TRACES)


def _outline(layouts: Any) -> str:
    return call_arguments.show(call_arguments.without_sizes(layouts))


def _serves(trace: _Trace | None, call: Signature) -> bool:
    """Whether `trace` decides how `call` runs."""
    fits = trace and getattr(trace.outcome, "fits", None)
    return trace is not None and (not fits or (trace.place.signature.covers(call) and fits(call.shapes)))


class Caches(dict[Hashable, GraphCache], Opaque):
    """An object's graph caches. A copy of the object starts with none."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Caches, ()


def cache_for(owner: Any, key: Hashable, name: str, source: Callable[..., Any]) -> GraphCache:
    """The cache that `owner` keeps under `key`."""
    caches = vars(owner).get(CACHES)
    if caches is None:
        caches = vars(owner).setdefault(CACHES, Caches())
    # A shallow copy of the owner shares the dict, but must not share the graphs.
    cache = caches.get((id(owner), key))
    if cache is None:
        cache = caches.setdefault((id(owner), key), GraphCache(name, source))
        # The guards hold the owner's ``__dict__``, and so themselves. That cycle is cut when the owner goes.
        with suppress(TypeError):
            cache.owner = weakref.ref(owner, functools.partial(_drop, weakref.ref(caches), (id(owner), key)))
    return cache


def _drop(caches: Callable[[], Caches | None], key: Hashable, owner: Any) -> None:
    if held := caches():
        held.pop(key, None)


class Jitted:
    """A function or method under `jit`."""

    def __init__(self, function: Callable[..., Any], is_dynamic: bool = False) -> None:
        functools.update_wrapper(self, function, updated=())
        vars(self)[CACHES] = Caches()
        self.__wrapped__, self._is_dynamic = function, is_dynamic
        self.name = getattr(function, "__qualname__", type(function).__name__)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(self, self.__wrapped__, args, kwargs)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        return MethodType(self._as_method, instance)

    def _as_method(self, instance: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(instance, MethodType(self.__wrapped__, instance), args, kwargs)

    def _call(self, owner: Any, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        args, kwargs = _tree.arrays_to_tensors((args, kwargs))
        if _tracing.state.inline:
            return function(*args, **kwargs)
        if _config.settings.find_nan:
            return nan_search.find_nan(self.name, function, args, kwargs)
        cache = cache_for(owner, None if owner is self else self, self.name, self.__wrapped__)
        cache.is_dynamic = self._is_dynamic
        return cache.run(function, args, kwargs)


def jit(
    function: Callable[..., Any] | None = None,
    *,
    capture_mode: str = "ast",
    jit_level: str = "O0",
    dynamic: int = 0,
    fullgraph: bool = False,
    backend: str = "",
) -> Any:
    """Run a function or method as one compiled graph, in PyNative mode too.

    It is traced at its first call, for any other shape that comes often, and when another argument or a Python value
    that it reads has changed. The Parameters that it touches are updated in place. With ``dynamic=1`` its first graph
    serves all sizes that its code allows. `capture_mode`, `jit_level`, `fullgraph` and `backend` tune MindSpore's
    compiler and change no result; they have no effect here.

    >>> from cellnet import Tensor
    >>> @jit
    ... def norm(x):
    ...     return (x * x).sum() ** 0.5
    >>> norm(Tensor([3.0, 4.0])).item()
    5.0
    """
    if function is None:
        return functools.partial(jit, dynamic=dynamic)
    if not callable(function):
        raise TypeError(f"jit takes a function, but got {function!r}.")
    return Jitted(function, bool(dynamic))


def stats(target: Any) -> JitStats:
    """How the calls of a Cell or of a `jit` function have run so far."""
    owner = target.__self__ if isinstance(target, MethodType) else target
    parts = [cache.stats() for (holder, _), cache in vars(owner).get(CACHES, {}).items() if holder == id(owner)]
    return JitStats(
        traces=sum(part.traces for part in parts),
        graphs=tuple(graph for part in parts for graph in part.graphs),
        compiled=sum(part.compiled for part in parts),
        op_by_op_calls=sum(part.op_by_op_calls for part in parts),
        cuda_graph_replays=sum(part.cuda_graph_replays for part in parts),
        rungs=tuple(rung for part in parts for rung in part.rungs),
        deferred_calls=sum(part.deferred_calls for part in parts),
        dynamic=sum(part.dynamic for part in parts),
    )
