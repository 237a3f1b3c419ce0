"""`jit`: the cache of a function's graphs, and the decision of how each call runs."""

import functools
import inspect
import weakref
from collections import Counter
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from types import CodeType, MethodType
from typing import Any

import torch

from cellnet import _checks, _config, _messages
from cellnet.common import _tracing, _tree
from cellnet.compiler import _verify
from cellnet.compiler._guards.read_set import Opaque
from cellnet.compiler._program import Program
from cellnet.compiler._support import build_lock, error_sites, nan_search, timing
from cellnet.compiler._trace import call_arguments, tracer
from cellnet.compiler._trace.tracer import Refusal

_DEFAULT_MAX_TRACES = 8
# So many retraces in a row for one cause are more than a last short batch and a switch to evaluation explain.
_RUN_OF_RETRACES = 3
_LARGE_ARRAY_BYTES = 2**25
#: The attribute in which an object keeps the graphs of its methods, so that they die with it.
CACHES = "_cellnet_graphs"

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
    #: Calls that ran op by op.
    op_by_op_calls: int
    #: Calls that were the replay of a CUDA graph.
    cuda_graph_replays: int
    #: How each graph runs: "finished step", "CUDA graph", "torch.compile", "traced", or "not run yet".
    rungs: tuple[str, ...] = ()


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
        self._entries: dict[Hashable, list[Program | Refusal]] = {}
        self._last: tuple[Hashable, Program | Refusal] | None = None
        self._causes: list[str] = []
        self._warned: set[Hashable] = set()
        self._excused: set[str | None] = set()
        #: The arguments of each trace, and of those of the run that this one resumes.
        self._traced: list[str] = []
        self.earlier: list[str] = []
        self._calls = self._op_by_op_calls = 0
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
        self._calls = call = self._calls + 1
        if call == 2 and self._code is not None:
            _used_once[self._code] = 0
        entry = self._find(key)
        if entry is None:
            with build_lock.alone():
                # Another thread may have traced it meanwhile.
                entry = self._find(key) or self._new_entry(key, call, function, (args, kwargs), tensors)
            if self._in_pieces:
                return function(*args, **kwargs)
            if isinstance(entry, Refusal) and entry.is_new:
                return self._fall_back(key, entry, function, args, kwargs)
        if not isinstance(entry, Program):
            return self._op_by_op(function, args, kwargs)
        if entry.writes_to_one_of(tensors):
            self._warn_once(
                "aliases",
                f"{self.name} runs op by op, which is slower, whenever an argument or a Tensor attribute shares memory "
                "with a tensor that the call updates. To have it compiled, pass a copy, or the Parameter itself.",
            )
            return self._op_by_op(function, args, kwargs)
        self.last_program = entry
        if self._verify_every and call % self._verify_every == 0 and self._is_whole_call:
            _verify.check(f"Call {call} of {self.name}", entry, function, (args, kwargs), tensors)
        return entry(tensors)

    def _find(self, key: Hashable) -> Program | Refusal | None:
        for entry in self._entries.get(key, ()):
            if entry.guards.hold():
                self._last = key, entry
                return entry
        return None

    def _new_entry(
        self, key: Any, call: int, function: Callable[..., Any], arguments: Any, tensors: list[torch.Tensor]
    ) -> Program | Refusal | None:
        """What a new trace gives, if there may be one."""
        if self._in_pieces or not self._may_trace(key, call):
            return None
        outcome = self._program(function, arguments, tensors)
        self._traced.append(call_arguments.show(key[0]))
        if isinstance(outcome, Program):
            self._add(key, outcome)
            size, label = outcome.guards.largest_array()
            if size > _LARGE_ARRAY_BYTES:
                self._warn_once(
                    label,
                    f"{self.name} compares {size / 2**20:.0f} MiB before each call, which is slow, because it may read "
                    f"the array {label}. Make that a Tensor, or read only what the call needs, by its key.",
                )
        return outcome

    def _program(
        self, function: Callable[..., Any], arguments: Any, tensors: list[torch.Tensor]
    ) -> Program | Refusal | None:
        """What a trace gives. None means that this call and all later ones run in pieces."""
        try:
            outcome = tracer.trace(function, arguments, tensors, objects=self._is_whole_call)
        except _tracing.InPieces as cause:
            self._in_pieces, self.last_program = True, None
            self.history.append(f"call {self._calls}: {self.name} runs as several graphs, because it {cause}.")
            if self._code is not None:
                _used_once[self._code] = 0
            return None
        return outcome if isinstance(outcome, Refusal) else self._runnable(outcome)

    def _runnable(self, graph: tracer.Graph) -> Program:
        return Program(graph, _config.settings.compile, self.name)

    def stats(self) -> JitStats:
        programs = [entry for entries in self._entries.values() for entry in entries if isinstance(entry, Program)]
        parts = [part for program in programs for part in program.first.walk()]
        return JitStats(
            traces=len(self._traced),
            graphs=tuple(part.module for part in parts),
            compiled=sum(part.compiled for part in parts),
            op_by_op_calls=self._op_by_op_calls,
            cuda_graph_replays=sum(part.backend.replays for part in parts if part.backend),
            rungs=tuple(part.rung for part in parts),
        )

    def _add(self, key: Hashable, entry: Program | Refusal) -> None:
        if (owner := self.owner()) is not None:
            entry.guards.let_go_of(owner)
        self._entries.setdefault(key, []).append(entry)
        self._last = key, entry

    def _op_by_op(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._op_by_op_calls += 1
        self.last_program = None
        with _tracing.scope():
            return function(*args, **kwargs)

    def _fall_back(
        self,
        key: Hashable,
        refusal: Refusal,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        try:
            result = self._op_by_op(function, args, kwargs)
        except BaseException:
            self._traced.pop()  # A call that fails must not use up the limit.
            raise
        if refusal.may_pass and refusal.line not in self._excused:
            self._excused.add(refusal.line)
        elif not refusal.set_up_only:
            refusal.guards.forget_changed()
            refusal.is_new = False
            self._add(key, refusal)
            self._warn_once(
                (refusal.line, refusal.reason),
                f"{self.name} runs op by op, which is slower, because {refusal.line or 'it'} {refusal.reason}. "
                "To have it compiled, do that outside and pass tensors in or out.",
            )
        return result

    def _may_trace(self, key: Any, call: int) -> bool:
        limit = _checks.environment_integer("CELLNET_MAX_TRACES", _DEFAULT_MAX_TRACES)
        # A resumed run compiles the same variants as an unbroken one, since op by op the bits differ.
        reserved = self._reserved()
        is_full = len(self._traced) + len(reserved) >= limit and call_arguments.show(key[0]) not in reserved
        if call == 1 and self._code is not None and not is_full:
            _used_once[self._code] = count = _used_once.get(self._code, 0) + 1
            if count == limit + 1:
                _messages.warn(
                    f"{self.name} has been built anew for each of {limit} calls, so further copies run op by op on "
                    "their first call. Build it once, outside the loop."
                )
            return count <= limit
        cause, change = self._what_changed(key)
        if is_full:
            self._warn_once(
                "limit",
                f"{self.name} has been traced {limit} times, so new variants run op by op. This time {change}. "
                "Pass changing values as tensors, pad batches to a few shapes, or raise CELLNET_MAX_TRACES.",
            )
            return False
        self._causes.append(cause)
        self.history.append(f"call {self._calls}: traced again, because {change}.")
        if self._causes[-_RUN_OF_RETRACES:] == [cause] * _RUN_OF_RETRACES:
            self._warn_once(
                "retraces",
                f"{self.name} is being traced and compiled again and again. This time {change}. "
                "Pass changing values as tensors or keep them in a Parameter, and pad batches to a few shapes.",
            )
        return True

    def _reserved(self) -> list[str]:
        return list((Counter(self.earlier) - Counter(self._traced)).elements())

    def _what_changed(self, key: Any) -> tuple[str, str]:
        if self._last is None:
            return f"call {self._calls}", "its arguments were new" if self.earlier else "it changed its own state"
        last_key: Any
        last_key, last_entry = self._last
        if last_key[0] != key[0]:
            return call_arguments.describe_change(last_key[0], key[0])
        if last_key[1] != key[1]:
            return "arguments", "the arguments that are one and the same tensor changed"
        return last_entry.guards.first_change() or ("context", "the context changed")

    def _warn_once(self, topic: Hashable, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            self.history.append(f"call {self._calls}: {message}")
            _messages.warn(message)


class Caches(dict[Hashable, GraphCache], Opaque):
    """An object's graph caches. A copy of the object starts with none."""

    def __init__(self) -> None:
        #: By a function's name: what `variants` gave in the run that this one resumes.
        self.earlier: dict[str, list[str]] = {}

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
        cache.earlier = caches.earlier.get(name, [])
        # The guards hold the owner's ``__dict__``, and so themselves. That cycle is cut when the owner goes.
        with suppress(TypeError):
            cache.owner = weakref.ref(owner, functools.partial(_drop, weakref.ref(caches), (id(owner), key)))
    return cache


def _drop(caches: Callable[[], Caches | None], key: Hashable, owner: Any) -> None:
    if held := caches():
        held.pop(key, None)


def variants(owner: Any) -> dict[str, list[str]]:
    """The arguments that `owner`'s functions have been traced for, which use up the limit of traces."""
    caches = vars(owner).get(CACHES, Caches())
    return caches.earlier | {cache.name: cache._traced + cache._reserved() for cache in caches.values()}


def reserve(owner: Any, earlier: dict[str, list[str]]) -> None:
    """Count the `variants` of an earlier run against the limit, and keep their places."""
    caches = vars(owner).setdefault(CACHES, Caches())
    caches.earlier = earlier
    for cache in caches.values():
        cache.earlier = earlier.get(cache.name, [])


class Jitted:
    """A function or method under `jit`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        vars(self)[CACHES] = Caches()
        self.__wrapped__ = function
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
        return cache_for(owner, None if owner is self else self, self.name, self.__wrapped__).run(
            function, args, kwargs
        )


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

    It is traced once for each set of tensor shapes and other arguments, and again when a Python value that it reads
    has changed. The Parameters that it touches are updated in place. `capture_mode`, `jit_level`, `dynamic`,
    `fullgraph` and `backend` tune MindSpore's compiler and change no result; they have no effect here.

    >>> from cellnet import Tensor
    >>> @jit
    ... def norm(x):
    ...     return (x * x).sum() ** 0.5
    >>> norm(Tensor([3.0, 4.0])).item()
    5.0
    """
    if function is None:
        return jit
    if not callable(function):
        raise TypeError(f"jit takes a function, but got {function!r}.")
    return Jitted(function)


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
    )
