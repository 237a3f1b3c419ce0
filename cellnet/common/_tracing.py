"""What code below the compiler needs to know about the call that it is running in."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class _State(threading.local):
    #: Tensors are fake and have no values.
    tracing = False
    #: An outer call has already decided how all of this runs, so `jit` just calls its function.
    inline = False
    #: A gradient is being taken of what runs now.
    differentiating = False


state = _State()


class Untraceable(BaseException):
    """Ends a trace; the call then runs op by op. It passes through the program's ``except Exception``."""


class RunFirst(BaseException):
    """Ends a trace so that `action` can run on real tensors; the call is then traced again."""

    def __init__(self, action: Callable[[], None]) -> None:
        self.action = action


def refuse(reason: str) -> None:
    """End the trace, if there is one. `reason` continues the sentence "This line ..."."""
    if state.tracing:
        raise Untraceable(reason)


def run_untraced(action: Callable[[], None]) -> None:
    """Run one-time set-up that must not be in a graph. The caller must not ask again once it has run."""
    if state.tracing:
        raise RunFirst(action)
    action()


@contextmanager
def scope(*, tracing: bool = False, differentiating: bool = False) -> Iterator[None]:
    """Run a block with inner `jit` calls inlined, and with the given flags switched on."""
    outer = state.inline, state.tracing, state.differentiating
    state.inline = True
    state.tracing |= tracing
    state.differentiating |= differentiating
    try:
        yield
    finally:
        state.inline, state.tracing, state.differentiating = outer
