"""Where graph mode reports its calls, and steps the time of each kernel, while someone listens."""

import time
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

_KEPT_CALLS = 100
# By then a graph has been built, and on a GPU captured.
_PROFILED_CALL = 5


class Span(NamedTuple):
    """Something that ran, in nanoseconds."""

    name: str
    start: int
    end: int


class Call(NamedTuple):
    span: Span
    kernels: list[Span]


@dataclass
class Calls:
    """The calls of one function that ran in one way."""

    first: Call
    count: int = 1
    #: The latest, without the first.
    latest: deque[Call] = field(default_factory=lambda: deque(maxlen=_KEPT_CALLS))
    #: The one that ran under torch's profiler, where the kernels do not report their own times.
    profiled: Call | None = None


class Recorder:
    """Times calls. `after_call` gets the number of times that the function has been called."""

    def __init__(self, after_call: Callable[[int], None] | None = None) -> None:
        #: By the function's cache, and then by its graph. The calls that ran op by op are under None.
        self.calls: dict[Any, dict[Hashable, Calls]] = {}
        self._after_call = after_call
        self._kernels: list[Span] = []

    def note(self, name: str, start: int, end: int) -> None:
        self._kernels.append(Span(name, start, end))

    def watch(self, cache: Any, run: Callable[[], Any]) -> Any:
        """``run()``, which is a call of `cache`."""
        ways = self.calls.setdefault(cache, {})
        likely = ways.get(cache.last_program)
        is_profiled = likely is not None and likely.count == _PROFILED_CALL - 1 and not likely.first.kernels
        is_profiled &= not is_profiling
        kernels: list[Span] = []
        self._kernels = kernels
        start = time.perf_counter_ns()
        result = _profiled(run, kernels) if is_profiled else run()
        call = Call(Span(cache.name, start, time.perf_counter_ns()), kernels)
        if (calls := ways.get(cache.last_program)) is None:
            ways[cache.last_program] = Calls(call)
        else:
            calls.count += 1
            if is_profiled:
                calls.profiled = call
            else:
                calls.latest.append(call)
        if self._after_call:
            self._after_call(sum(calls.count for calls in ways.values()))
        return result


@contextmanager
def torch_profile() -> Iterator[Any]:
    """torch's profiler, of which only one can run at a time."""
    global is_profiling
    is_profiling = True
    try:
        with torch.profiler.profile() as profile:
            yield profile
    finally:
        is_profiling = False


def _profiled(run: Callable[[], Any], kernels: list[Span]) -> Any:
    with torch_profile() as profile:
        start = time.perf_counter_ns()
        result = run()
    events = list(profile.events() or ())
    on_gpu = [event for event in events if event.device_type == torch.autograd.DeviceType.CUDA]
    for event in on_gpu or [event for event in events if event.cpu_parent is None]:
        first, last = (start + int(1000 * micros) for micros in (event.time_range.start, event.time_range.end))
        kernels.append(Span(event.name, first, last))
    return result


recorder: Recorder | None = None
is_profiling = False
