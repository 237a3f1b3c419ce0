"""What the watchdog reads: how many collectives and steps this rank has begun, and what it is doing now."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple


class Wait(NamedTuple):
    """A collective or a message that this rank is in."""

    what: str
    key: str
    ranks: Sequence[int]


#: The collectives of each group's key and of each `pair`. A rank that has left with fewer will never answer.
begun = Counter[str]()
#: What this rank waits in, whether it is tracing or compiling, and the train steps that it has begun.
waiting: Wait | None = None
building = False
steps = 0
seconds_building = 0.0
#: Those of the steps that send nothing. Other ranks may wait long for a rank that takes them.
local_steps = 0
#: What the waits of this moment are for, if their own descriptions do not tell.
purpose = ""


def pair(one: int, other: int) -> str:
    """The key for what two world ranks do together. No third rank counts under it."""
    return f"ranks {min(one, other)} and {max(one, other)}"


def count(key: str) -> None:
    """Note that a collective begins, of the group or the pair with this `key`."""
    begun[key] += 1


def count_step(is_local: bool = False) -> None:
    global steps, local_steps
    steps += 1
    local_steps += is_local


@contextmanager
def in_order_to(text: str) -> Iterator[None]:
    """If this rank is stuck in this block, the report says that it waits in order to `text`."""
    global purpose
    purpose = f" in order to {text}"
    try:
        yield
    finally:
        purpose = ""


@contextmanager
def compiling() -> Iterator[None]:
    """Time in this block does not count against the ranks that wait for this one."""
    global building, seconds_building
    outer, building, start = building, True, time.monotonic()
    try:
        yield
    finally:
        building = outer
        seconds_building += 0 if outer else time.monotonic() - start


@contextmanager
def waiting_in(wait: Wait) -> Iterator[None]:
    global waiting
    waiting = wait
    try:
        yield
    finally:
        waiting = None
