"""Follows the Python code that runs during a trace."""

import importlib
import logging
import os
import random
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from cellnet import _torch_private
from cellnet.common import _tracing
from cellnet.common._tracing import RunFirst, Untraceable, refuse
from cellnet.compiler._guards.line_reads import Reads
from cellnet.compiler._guards.lookup import Lookup
from cellnet.compiler._guards.read_set import ReadSet
from cellnet.compiler._support import origins
from cellnet.compiler._support.error_sites import first_line, user_line
from cellnet.compiler._support.origins import Origin

LOGS = "logs a message"

Tracer = Callable[[FrameType, str, Any], Any]

_IMPORT = "_find_and_load"
_FX = os.path.dirname(torch.fx.__file__)
# The functions in these read all attributes of an object that they are given.
_REFLECTING_MODULES = ("copy", "dataclasses", "argparse")
_NAMING_A_SYMBOL = {method.__code__ for kind in _tracing.SYMBOLS for method in (kind.__repr__, kind.__hash__)}


class Observer:
    """Tells `read_set` what each line reads before it runs, and ends the trace at what a graph cannot repeat.

    Args:
        reach: Receives the reads.
        decide: Gives the truth value of a tensor with one element.
        imported: The modules that an earlier attempt has stopped for, to import them.
        suspect: The label of a place. The observer then finds the line that changes it, which is slow.
    """

    def __init__(
        self, read_set: ReadSet, decide: Callable[[torch.Tensor], bool], imported: set[str], suspect: str | None = None
    ) -> None:
        self.culprit: str | None = None
        self._read_set, self._decide, self._imported, self._suspect = read_set, decide, imported, suspect
        self._lookup = Lookup(read_set)
        self._last_line: str | None = None
        #: The import or the tensor operation that is running. What that calls is no part of the program's step.
        self._aside: FrameType | None = None
        self._aside_is_programs_import = self._rewound = False

    @contextmanager
    def watching(self) -> Iterator[None]:
        outer, tracer = sys.gettrace(), self._on_call
        with _NoRawValues(), _tracing.deciding(self._decide), _tracing.uncatchable():
            sys.settrace(tracer)
            try:
                yield
                if sys.gettrace() is not tracer:
                    raise Untraceable("starts a debugger or a profiler")
            finally:
                sys.settrace(outer)

    def _on_call(self, frame: FrameType, event: str, arg: Any) -> Tracer | None:
        code = frame.f_code
        if self._aside is not None:
            if code.co_name == "<module>" and self._aside_is_programs_import:
                self._import_first(frame)
            return None
        origin = origins.origin(code.co_filename)
        if code.co_name == "__torch_dispatch__" or code.co_name == _IMPORT:
            self._aside, frame.f_trace_lines = frame, False
            self._aside_is_programs_import = code.co_name == _IMPORT
            # As in ``torch.utils.checkpoint``, which would then differentiate another dropout mask than it had used.
            if self._rewound and _torch_private.draws(frame.f_locals.get("func"), frame.f_locals.get("args", ()), {}):
                raise Untraceable("draws random numbers after setting the state of torch's generator")
            return self._until_return
        if origin is Origin.MACHINERY:
            return self._on_library_call(frame)
        with _failing_the_trace():
            self._read_set.run(code)
            caller = getattr(frame.f_back and frame.f_back.f_trace, "reads", None)
            reads = Reads(self._lookup, code, origin is Origin.USER, caller)

        def on_event(frame: FrameType, event: str, arg: Any) -> None:
            if event == "line":
                try:
                    reads.follow(frame)
                except Exception:
                    with _failing_the_trace():
                        raise
            elif event == "exception" and origin is Origin.USER:
                _note_tracers_error(arg[1], arg[2])
            if self._suspect and self.culprit is None and origin is Origin.USER:
                self._look_for_culprit(frame, event)

        on_event.reads = reads  # type: ignore[attr-defined]
        return on_event

    def _on_library_call(self, frame: FrameType) -> Tracer | None:
        code = frame.f_code
        # Seeding from the system's entropy, as a fresh ``default_rng()`` does, goes through this class.
        if code.co_qualname.startswith("SystemRandom.") or (
            code is random.Random.seed.__code__ and frame.f_locals["a"] is None
        ):
            raise Untraceable("draws random numbers from the system")
        if frame.f_globals is vars(torch.random) and code.co_name in ("manual_seed", "seed"):
            raise Untraceable("sets a seed")
        if code in _NAMING_A_SYMBOL and frame.f_back and origins.origin(frame.f_back.f_code.co_filename) is Origin.USER:
            raise Untraceable("uses a size as text or as a key")
        if code.co_name == "set_rng_state":
            self._rewound = True
        elif code is logging.Logger.handle.__code__:
            if origins.origin(frame.f_locals["record"].pathname) is Origin.USER:
                raise Untraceable(LOGS)
        elif code is importlib.import_module.__code__:
            return self._on_import_module
        elif frame.f_globals.get("__name__") in _REFLECTING_MODULES and code.co_name != "__contains__":
            with _failing_the_trace():
                for value in frame.f_locals.values():
                    if not callable(value) and self._read_set.has(value):
                        self._read_set.open(value)
        return None

    def _on_import_module(self, frame: FrameType, event: str, arg: Any) -> None:
        if event == "return" and arg is not None:
            self._lookup.module(arg.__name__)

    def _until_return(self, frame: FrameType, event: str, arg: Any) -> None:
        if event == "return":
            self._aside = None

    def _import_first(self, frame: FrameType) -> None:
        """Have a module of the program's imported outside the trace, where its tensors are real."""
        name = frame.f_globals.get("__name__", "")
        self._aside_is_programs_import = False  # To stop an import that another has begun would break that one.
        if origins.origin(frame.f_code.co_filename) is Origin.USER and name not in self._imported:
            self._imported.add(name)
            raise RunFirst(lambda: _try_to_import(name))

    def _look_for_culprit(self, frame: FrameType, event: str) -> None:
        if self._read_set.changes(self._suspect):
            self.culprit = self._last_line
        running = frame.f_back if event == "return" and frame.f_back else frame
        self._last_line = user_line([(running, running.f_lineno)]) or self._last_line


@contextmanager
def _failing_the_trace() -> Iterator[None]:
    """An error in this block would reach the program as its own, and Python would stop reporting its lines."""
    try:
        yield
    except Exception as error:
        raise Untraceable(f"cannot be traced ({first_line(error)})") from error


def _note_tracers_error(error: BaseException, trail: Any) -> None:
    """torch may fail on fake tensors and not on real ones, so a program must not go on from such an error."""
    codes = (frame.f_code for frame, _ in traceback.walk_tb(trail))
    if isinstance(error, RuntimeError | AssertionError) and any(
        code.co_name in ("__torch_function__", "__torch_dispatch__") or code.co_filename.startswith(_FX)
        for code in codes
    ):
        _tracing.note_end(error)


def _try_to_import(name: str) -> None:
    with suppress(Exception):  # The program meets the error itself.
        importlib.import_module(name)


class _NoRawValues(TorchFunctionMode):
    """Ends the trace when torch code reads a value, which a real tensor would give and the graph would then keep."""

    _READERS = frozenset(
        getattr(torch.Tensor, name)
        for name in ("item", "tolist", "numpy", "__array__", "__int__", "__float__", "__index__")
    )

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.__bool__:
            return _tracing.truth(args[0])
        if func in self._READERS:
            refuse("needs a tensor's value")
        if kwargs and kwargs.get("generator") is not None:
            refuse("draws random numbers from a torch.Generator of its own")
        return func(*args, **kwargs or {})
