"""The signals that ask a job to save and exit. Needs no torch."""

import signal
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

STOPS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT)

#: The number of the signal that has come while `noting`, or 0.
received = 0
_noted: list[Collection[int]] = []


@contextmanager
def noting(numbers: Collection[int] = STOPS) -> Iterator[None]:
    """In this block those signals only set `received`. A second Ctrl-C acts as usual."""
    global received
    # Only the main thread may handle signals.
    numbers = numbers if threading.current_thread() is threading.main_thread() else ()
    # A signal that an outer block has yet to answer stays noted.
    received = received if _noted else 0
    before = {number: signal.signal(number, _note) for number in numbers}
    _noted.append(numbers)
    try:
        yield
    finally:
        _noted.remove(numbers)
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)


@contextmanager
def sparing_children() -> Iterator[None]:
    """The processes that start in this block never get the signals that are being noted.

    A terminal and mpirun signal a whole process group. A compiler that died of it would leave the last step to run
    uncompiled, with other bits.
    """
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [number for numbers in _noted for number in numbers])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _note(number: int, frame: Any) -> None:
    global received
    if number == received == signal.SIGINT:
        raise KeyboardInterrupt
    received = number
