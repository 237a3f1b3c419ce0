"""Lets the ranks' streams and samplers draw alike from the generators that the program seeded alike."""

from typing import Any

import torch

from cellnet import _messages
from cellnet._io.stored_tensors import checksum
from cellnet.common._tree import tensors_in
from cellnet.dataset._shared import Feed, Shared, Step, seedings
from cellnet.train._rank_group import RankGroup

#: With fewer rows than this, one column such as the labels may be equal by chance.
_TELLING_ROWS = 16


def agree(team: RankGroup, feed: Feed) -> None:
    """Every member calls it. Those generators then give all the draws that they give the first."""
    if team.group is None:
        feed.shared = Shared.by_seeding()
        return
    seeds, everyones = zip(*team.gather((feed.seed, seedings())), strict=True)
    feed.shared = Shared([seeds[0] if len(set(each)) == 1 else None for each in zip(*everyones, strict=True)])


def check_first(team: RankGroup, feed: Feed, batch: Step) -> None:
    """Every member calls it with its first batch."""
    if team.group is None:
        return
    own: Any = [(checksum(data), _tells(data)) for data in tensors_in(tuple(batch))] if feed.shared.used else []
    everyones = team.gather(own)
    same = [len(set(each)) == 1 for each in zip(*everyones, strict=False)]
    # Each rank has its own augmentation, so the same samples may differ in some columns.
    is_equal = all(same) or any(equal and tells for equal, (_, tells) in zip(same, own, strict=False))
    if same and is_equal and team.rank == 0:
        _messages.warn(
            "All ranks get identical batches, since their data draws from a generator that they seeded alike. Let "
            "each take its own part, as with a DistributedSampler, or seed that generator by rank."
        )


def _tells(data: torch.Tensor) -> bool:
    return data.ndim > 0 and len(data) >= _TELLING_ROWS and bool((data != data[0]).any())
