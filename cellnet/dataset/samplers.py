"""Which samples of a source an epoch takes, and in which order."""

import numpy as np

from cellnet import _checks
from cellnet.dataset import _random

__all__ = ["DistributedSampler", "RandomSampler", "SequentialSampler"]


class _Sampler:
    """Puts all samples in one order, the same on every rank, and takes every `shards`-th from `first` on."""

    def __init__(self, shuffle: bool, num_samples: int | None, first: int = 0, shards: int = 1) -> None:
        self._shuffle, self._first, self._shards = shuffle, first, shards
        # MindSpore takes 0 for all.
        self._limit = (
            None if num_samples is None else _checks.integer("A dataset", "num_samples", num_samples, 0) or None
        )

    def _count(self, total: int, once: bool) -> int:
        """How many samples an epoch has. With `once`, none of them pads a shard."""
        padded = self._shards > 1 and not once
        count = -(-total // self._shards) if padded else len(range(self._first, total, self._shards))
        return min(count, self._limit or count)

    def _indices(self, total: int, once: bool, key: int | None) -> np.ndarray:
        places = (self._first + self._shards * np.arange(self._count(total, once))) % max(total, 1)
        return _random.stream(key).permutation(total)[places] if self._shuffle and key is not None else places


class SequentialSampler(_Sampler):
    """At most `num_samples` samples in their stored order, from `start_index` on."""

    def __init__(self, start_index: int | None = None, num_samples: int | None = None) -> None:
        super().__init__(False, num_samples, _checks.integer("SequentialSampler", "start_index", start_index or 0, 0))


class RandomSampler(_Sampler):
    """At most `num_samples` samples, in a new random order each epoch."""

    def __init__(self, replacement: bool = False, num_samples: int | None = None) -> None:
        _checks.only("RandomSampler", "replacement", replacement, False)
        super().__init__(True, num_samples)


class DistributedSampler(_Sampler):
    """Every `num_shards`-th sample from `shard_id` on, and at most `num_samples` of them.

    Shards that would be one short wrap around to the epoch's first samples.
    """

    def __init__(
        self, num_shards: int, shard_id: int, shuffle: bool = True, num_samples: int | None = None, offset: int = -1
    ) -> None:
        owner = "A sharded dataset"
        _checks.only("DistributedSampler", "offset", offset, -1)
        if _checks.integer(owner, "num_shards", num_shards) <= _checks.integer(owner, "shard_id", shard_id, 0):
            raise ValueError(f"{owner}: shard_id must be from 0 to {num_shards - 1}, but got {shard_id}.")
        super().__init__(_checks.flag(owner, "shuffle", shuffle), num_samples, int(shard_id), int(num_shards))


def _from_arguments(
    owner: str,
    num_samples: int | None,
    shuffle: bool | None,
    sampler: _Sampler | None,
    num_shards: int | None,
    shard_id: int | None,
) -> _Sampler:
    if sampler is not None:
        if any(value is not None for value in (num_samples, shuffle, num_shards, shard_id)):
            raise ValueError(f"{owner}: with a sampler, give it num_samples, shuffle, num_shards and shard_id instead.")
        if not isinstance(sampler, _Sampler):
            raise NotImplementedError(
                f"{owner}: a {type(sampler).__name__} as sampler is not implemented. Use one of {', '.join(__all__)}."
            )
        return sampler
    shuffle = shuffle is None or _checks.flag(owner, "shuffle", shuffle)
    if num_shards is None and shard_id is None:
        return _Sampler(shuffle, num_samples)
    if num_shards is None or shard_id is None:
        raise ValueError(
            f"{owner}: give both num_shards and shard_id, or neither, but got {num_shards} and {shard_id}."
        )
    return DistributedSampler(num_shards, shard_id, shuffle, num_samples)
