"""The groups that this rank has joined, and how many collectives it has begun in each."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cellnet.communication._communicator import Communicator

NCCL_WORLD_COMM_GROUP = "nccl_world_group"
MCCL_WORLD_COMM_GROUP = "mccl_world_group"
HCCL_WORLD_COMM_GROUP = "hccl_world_group"
WORLD = NCCL_WORLD_COMM_GROUP

#: A number of collectives for each group's name.
Tally = Counter[str]

groups: dict[str, "Communicator"] = {}
#: A rank that has left with a lower count than ours will never answer.
begun = Tally()
#: Called before the process group is destroyed.
before_release: list[Callable[[], None]] = []
_deferred: Tally | None = None


def communicator(group: str = WORLD) -> "Communicator":
    if not groups:
        raise RuntimeError("This process is in no job. Call cellnet.communication.init() first.")
    name = WORLD if group in (MCCL_WORLD_COMM_GROUP, HCCL_WORLD_COMM_GROUP) else group
    if name not in groups:
        raise ValueError(f"There is no group {group!r}. This rank's groups are {', '.join(map(repr, groups))}.")
    return groups[name]


def count(group: str) -> None:
    """Note that a collective of `group` begins."""
    (begun if _deferred is None else _deferred)[group] += 1


@contextmanager
def deferred() -> Iterator[Tally]:
    """Count apart the collectives of a block that captures them and does not run them."""
    global _deferred
    _deferred = Tally()
    try:
        yield _deferred
    finally:
        _deferred = None


def announce(collectives: Tally) -> None:
    """Note that captured collectives are about to be replayed."""
    begun.update(collectives)
