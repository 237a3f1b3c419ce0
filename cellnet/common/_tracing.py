"""What code below the compiler needs to know about the call that it is running in."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

#: A reason for `refuse`.
SHAPE_FROM_VALUES = "gives a shape that depends on a tensor's values"
#: What stands for a size that changes, and for a number that is computed from one.
SYMBOLS = (torch.SymInt, torch.SymFloat)


@dataclass
class Tape:
    """The first-order gradient that is being taken."""

    #: The Parameters that it is taken by.
    weights: Sequence[Any]
    #: Empty tensors, if there are messages. Each takes the last one and gives the next, and the gradient of the last by
    #: the first is taken too. So the backward pass meets all messages, in reverse, whatever the loss depends on.
    tokens: tuple[torch.Tensor, torch.Tensor] | None = None


class _State(threading.local):
    #: Tensors are fake and have no values.
    tracing = False
    #: An outer call has already decided how all of this runs, so `jit` just calls its function.
    inline = False
    #: A gradient is being taken of what runs now.
    differentiating = False
    #: In a trace: gives the truth value that a tensor has on the path that is being traced.
    decide: Callable[[torch.Tensor], bool] | None = None
    #: In a trace: some sizes are symbols, of the types in `SYMBOLS`.
    has_symbols = False
    tape: Tape | None = None
    #: In a trace: what has been raised to end it.
    ends: list[BaseException] | None = None


class _Deferred(threading.local):
    def __init__(self) -> None:
        #: By id, the Tensors that were written while a gradient is taken, each with its memory from before.
        self.writes: dict[int, tuple[Any, torch.Tensor]] = {}


state = _State()
deferred = _Deferred()


class _End(BaseException):
    """Ends a trace. It passes through the program's ``except Exception``, and counts even if the program catches it."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        note_end(self)


class Untraceable(_End):
    """Ends a trace; the call then runs op by op."""


class NeedsSetUp(Untraceable):
    """Ends a trace at what happens only once. This call runs op by op, and the next is traced."""


class InPieces(Untraceable):
    """Ends a trace at code that is meant to run between graphs. What the call calls then gets graphs of its own."""


class RunFirst(_End):
    """Ends a trace so that `action` can run on real tensors; the call is then traced again."""

    def __init__(self, action: Callable[[], None]) -> None:
        super().__init__()
        self.action = action


def note_end(error: BaseException) -> None:
    """Make the trace, if there is one, fail with `error` whatever the program does about it."""
    if state.ends is not None:
        state.ends.append(error)


@contextmanager
def uncatchable() -> Iterator[None]:
    """This block fails with the first error that `note_end` is given in it."""
    outer, state.ends = state.ends, []
    try:
        yield
    except (Exception, SystemExit, _End):
        if not state.ends:
            raise
    finally:
        ends, state.ends = state.ends, outer
    if ends:
        raise ends[0]


def refuse(reason: str) -> None:
    """End the trace, if there is one. `reason` continues the sentence "This line ..."."""
    if state.tracing:
        raise Untraceable(reason)


def truth(data: torch.Tensor) -> bool:
    """``bool(data)`` for a tensor with one element. A trace follows both outcomes."""
    return bool(data) if state.decide is None else state.decide(data)


@contextmanager
def deciding(decide: Callable[[torch.Tensor], bool]) -> Iterator[None]:
    """In this block `truth` asks `decide`."""
    outer, state.decide = state.decide, decide
    try:
        yield
    finally:
        state.decide = outer


@contextmanager
def with_symbols(has_symbols: bool) -> Iterator[None]:
    """In this block ``state.has_symbols`` is `has_symbols`."""
    outer, state.has_symbols = state.has_symbols, has_symbols
    try:
        yield
    finally:
        state.has_symbols = outer


@contextmanager
def taping(tape: Tape | None) -> Iterator[None]:
    """In this block ``state.tape`` is `tape`."""
    outer, state.tape = state.tape, tape
    try:
        yield
    finally:
        state.tape = outer


@contextmanager
def differentiable(parameters: Sequence[Any]) -> Iterator[None]:
    """In this block, torch's autograd records what is computed from the trainable ones of `parameters`."""
    tracked = []
    try:
        for parameter in parameters:
            if parameter.requires_grad and parameter._data.is_floating_point() and not parameter._data.requires_grad:
                tracked.append(parameter)
                parameter._data = parameter._storage.detach().requires_grad_()
        yield
    finally:
        for parameter in tracked:
            parameter._data = parameter._storage


@contextmanager
def deferred_writes() -> Iterator[None]:
    """Goes round a gradient. After the outermost, the writes reach the memory of Tensors, which may outlive it."""
    if state.differentiating:
        yield
        return
    try:
        yield
        for tensor, memory in deferred.writes.values():
            memory.copy_(tensor._data.detach())
    finally:
        for tensor, memory in deferred.writes.values():
            tensor._data = memory
        deferred.writes.clear()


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
