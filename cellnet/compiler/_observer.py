"""Follows the Python code that runs during a trace."""

import gc
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from cellnet.common import _tracing
from cellnet.common._tracing import Untraceable, refuse
from cellnet.compiler import _code
from cellnet.compiler._code import Origin
from cellnet.compiler._errors import user_line
from cellnet.compiler._reach import Reach

LOGS = "logs a message"


class Observer:
    """Tells `reach` of each piece of code before it runs, and ends the trace at what a graph cannot repeat.

    Args:
        reach: Receives the code.
        decide: Gives the truth value of a tensor with one element.
        suspect: The label of a place. The observer then finds the line that changes it, which is slow.
    """

    def __init__(self, reach: Reach, decide: Callable[[torch.Tensor], bool], suspect: str | None = None) -> None:
        self.culprit: str | None = None
        self._reach, self._decide, self._suspect = reach, decide, suspect
        self._announced: set[tuple[CodeType, int]] = set()
        self._last_line: str | None = None

    @contextmanager
    def watching(self) -> Iterator[None]:
        outer, collecting = sys.gettrace(), gc.isenabled()
        with _NoRawValues(), _tracing.deciding(self._decide):
            gc.disable()  # Its callbacks and finalizers would count as the step's side effects.
            sys.settrace(self._on_call)
            try:
                yield
            finally:
                sys.settrace(outer)
                if collecting:
                    gc.enable()

    def _on_call(self, frame: FrameType, event: str, arg: Any) -> Callable[..., Any] | None:
        code = frame.f_code
        origin = _code.origin(code.co_filename)
        if origin is Origin.MACHINERY:
            # Seeding from the system's entropy, as a fresh ``default_rng()`` does, goes through this class.
            if code.co_qualname.startswith("SystemRandom.") and not _called_by_torch(frame):
                raise Untraceable("draws random numbers from the system")
            if code.co_name == "manual_seed" and frame.f_globals is vars(torch.random) and not _called_by_torch(frame):
                raise Untraceable("sets a seed")
            if code is logging.Logger.handle.__code__ and _logged_by_program(frame):
                raise Untraceable(LOGS)
            return None
        names = _code.names(code)
        if (code, id(frame.f_globals)) not in self._announced:
            if _called_by_torch(frame):
                return None
            self._announced.add((code, id(frame.f_globals)))
            self._reach.add_code(names, frame.f_globals, origin)
        return self._on_line if origin is Origin.USER and (names.suspects or self._suspect) else None

    def _on_line(self, frame: FrameType, event: str, arg: Any) -> Callable[..., Any]:
        if event == "line" and (effect := _code.effect(frame)):
            raise Untraceable(effect)
        if self._suspect and self.culprit is None:
            if self._reach.changes(self._suspect):
                self.culprit = self._last_line
            running = frame.f_back if event == "return" and frame.f_back else frame
            self._last_line = user_line([(running, running.f_lineno)]) or self._last_line
        return self._on_line


def _called_by_torch(frame: FrameType | None) -> bool:
    """Whether `frame` runs for an import or beneath a tensor operation, and so is no part of the program's step."""
    while frame is not None and frame.f_code.co_name != "_run_observed":
        if frame.f_code.co_name == "__torch_dispatch__" or frame.f_code.co_filename.startswith("<frozen importlib"):
            return True
        frame = frame.f_back
    return False


def _logged_by_program(frame: FrameType) -> bool:
    return _code.origin(frame.f_locals["record"].pathname) is Origin.USER and not _called_by_torch(frame)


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
        return func(*args, **kwargs or {})
