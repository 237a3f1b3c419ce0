"""The groups that this rank has joined, how many collectives it has begun in each, and what it is doing now."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from torch.distributed import Store

    from cellnet.communication._communicator import Communicator

NCCL_WORLD_COMM_GROUP = "nccl_world_group"
MCCL_WORLD_COMM_GROUP = "mccl_world_group"
HCCL_WORLD_COMM_GROUP = "hccl_world_group"
WORLD = NCCL_WORLD_COMM_GROUP

#: A number of collectives for each group's key, and for each `pair`.
Tally = Counter[str]


class Wait(NamedTuple):
    """A collective or a message that this rank is in."""

    what: str
    key: str
    ranks: Sequence[int]


groups: dict[str, "Communicator"] = {}
#: The world ranks of each group that `create_group` was told of, whether or not this rank is in it.
members: dict[str, tuple[int, ...]] = {}
#: Where the members of a new group meet. It outlives `release`, since others may still need the one that rank 0 serves.
store: "Store | None" = None
#: A rank that has left with a lower count than ours will never answer.
begun = Tally()
#: Called before a process group is destroyed, to free what holds on to it.
before_release: list[Callable[[], None]] = []
#: For the watchdog: what this rank waits in, whether it is tracing or compiling, and the train steps that it has begun.
waiting: Wait | None = None
building = False
steps = 0
#: Those of the steps that send nothing. Other ranks may wait long for a rank that takes them.
local_steps = 0
#: What the waits of this moment are for, if their own descriptions do not tell.
purpose = ""
#: While collectives are captured and do not run: for each, what its host must do whenever it is replayed.
captured: list[Callable[[], object]] | None = None


def communicator(group: str = WORLD) -> "Communicator":
    if not groups:
        raise RuntimeError("This process is in no job. Call cellnet.communication.init() first.")
    name = WORLD if group in (MCCL_WORLD_COMM_GROUP, HCCL_WORLD_COMM_GROUP) else group
    if name in groups:
        return groups[name]
    if name in members:
        raise ValueError(
            f"Rank {groups[WORLD].rank} is not in the group {group!r}, whose ranks are {list(members[name])}. "
            "Use a group on its members alone."
        )
    raise ValueError(
        f"There is no group {group!r}. This rank's groups are {', '.join(map(repr, groups))}. "
        "Make it with create_group first."
    )


def by_key(key: str) -> "Communicator":
    """The group that a graph was traced with, and never a later one that has its name and other ranks."""
    for group in groups.values():
        if group.key == key:
            return group
    raise RuntimeError(f"This graph uses the group {key}, which is gone. Call destroy_group or release after its use.")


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
    global building
    outer, building = building, True
    try:
        yield
    finally:
        building = outer


@contextmanager
def deferred() -> Iterator[list[Callable[[], object]]]:
    """Collect the hosts' parts of the collectives of a block that captures them and does not run them."""
    global captured
    captured = []
    try:
        yield captured
    finally:
        captured = None
