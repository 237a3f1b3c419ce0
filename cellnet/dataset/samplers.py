"""Which samples of a source an epoch takes, and in which order."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from cellnet import _checks, _messages
from cellnet.dataset import _random

__all__ = [
    "DistributedSampler", "RandomSampler", "Sampler", "SequentialSampler", "SubsetRandomSampler", "SubsetSampler",
    "WeightedRandomSampler",
]  # fmt: skip


class _Sampler:
    """Puts all samples in one order, the same on every rank, and takes every `shards`-th from `first` on."""

    #: False in a subclass that picks samples in another way.
    _permutes = True
    _child: "_Sampler | None" = None

    def __init__(self, shuffle: bool, num_samples: int | None, first: int = 0, shards: int = 1) -> None:
        self._shuffle, self._first, self._shards = shuffle, first, shards
        # MindSpore takes 0 for all.
        self._limit = (
            None if num_samples is None else _checks.integer("A dataset", "num_samples", num_samples, 0) or None
        )

    def add_child(self, sampler: "AnySampler") -> None:
        """Pick from the samples that `sampler` gives."""
        self._child = _checked("add_child", sampler)

    def _count(self, total: int, once: bool) -> int:
        """How many samples an epoch has. With `once`, none of them pads a shard."""
        padded = self._shards > 1 and not once
        count = -(-total // self._shards) if padded else len(range(self._first, total, self._shards))
        return min(count, self._limit or count)

    def _indices(self, total: int, once: bool, key: int | None) -> np.ndarray:
        places = (self._first + self._shards * np.arange(self._count(total, once))) % max(total, 1)
        return _random.stream(key).permutation(total)[places] if self._shuffle and key is not None else places


AnySampler = _Sampler | Iterable[int]


class SequentialSampler(_Sampler):
    """At most `num_samples` samples in their stored order, from `start_index` on."""

    def __init__(self, start_index: int | None = None, num_samples: int | None = None) -> None:
        super().__init__(False, num_samples, _checks.integer("SequentialSampler", "start_index", start_index or 0, 0))


class RandomSampler(_Sampler):
    """At most `num_samples` samples, in a new random order each epoch. With `replacement` some come several times."""

    def __init__(self, replacement: bool = False, num_samples: int | None = None) -> None:
        super().__init__(True, num_samples)
        self._permutes = not _checks.flag("RandomSampler", "replacement", replacement)

    def _indices(self, total: int, once: bool, key: int | None) -> np.ndarray:
        if self._permutes:
            return super()._indices(total, once, key)
        return _random.stream(key or 0).randint(0, max(total, 1), self._count(total, once))


class SubsetSampler(_Sampler):
    """The samples with these `indices`, in that order, and at most `num_samples` of them."""

    _permutes = False

    def __init__(self, indices: Iterable[int], num_samples: int | None = None) -> None:
        super().__init__(isinstance(self, SubsetRandomSampler), num_samples)
        listed = indices if isinstance(indices, Iterable) else [indices]
        self._subset = np.array([_checks.integer(type(self).__name__, "each index", n, 0) for n in listed], np.int64)

    def _count(self, total: int, once: bool) -> int:
        return len(self._subset[: self._limit])

    def _indices(self, total: int, once: bool, key: int | None) -> np.ndarray:
        return _within(type(self).__name__, self._subset, total)[super()._indices(len(self._subset), once, key)]


class SubsetRandomSampler(SubsetSampler):
    """As `SubsetSampler`, in a new random order each epoch."""


class WeightedRandomSampler(_Sampler):
    """Draws samples in proportion to their `weights`: `num_samples` of them, and at most as many as there are."""

    _permutes = False

    def __init__(self, weights: Sequence[float], num_samples: int | None = None, replacement: bool = True) -> None:
        super().__init__(True, num_samples)
        self._replacement = _checks.flag("WeightedRandomSampler", "replacement", replacement)
        self._weights = np.array(weights, np.float64, ndmin=1)
        if self._weights.ndim > 1 or not 0 < self._weights.sum() < np.inf or self._weights.min() < 0:
            raise ValueError(
                f"WeightedRandomSampler: weights must be numbers from 0 up, not all 0, but got {weights!r:.80}."
            )

    def _indices(self, total: int, once: bool, key: int | None) -> np.ndarray:
        weights, count = self._weights, self._count(total, once)
        if len(weights) > total:
            raise ValueError(f"WeightedRandomSampler has {len(weights)} weights for {total} samples. Give one each.")
        if not self._replacement and count > np.count_nonzero(weights):
            raise ValueError(
                f"WeightedRandomSampler cannot draw {count} samples without replacement, since only "
                f"{np.count_nonzero(weights)} have a weight. Lower num_samples."
            )
        return _random.stream(key or 0).choice(len(weights), count, self._replacement, weights / weights.sum())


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


class Sampler:
    """The base of your own sampler, whose ``__iter__`` gives an epoch's indices. At most `num_samples` are taken."""

    #: The number of samples to pick from. The dataset sets it.
    dataset_size = 0
    num_samples: int | None = None

    def __init__(self, num_samples: int | None = None) -> None:
        self.num_samples = num_samples

    def __iter__(self) -> Iterator[int]:
        raise NotImplementedError(f"{type(self).__name__} needs an __iter__ method that gives the indices of samples.")

    def reset(self) -> None:
        """Called after each epoch's indices have been taken."""


class _Own(_Sampler):
    """Holds a user's iterable of indices."""

    _permutes = False

    def __init__(self, source: Any, num_samples: int | None) -> None:
        super().__init__(False, num_samples)
        self._source = source


def _within(owner: str, indices: np.ndarray, total: int) -> np.ndarray:
    if (wrong := indices[(indices < 0) | (indices >= total)]).size:
        raise ValueError(f"{owner} gave the index {wrong[0]}, but the dataset's are from 0 to {total - 1}.")
    return indices


def _checked(owner: str, sampler: Any, num_samples: int | None = None) -> _Sampler:
    if isinstance(sampler, _Sampler):
        return sampler
    if not isinstance(sampler, Iterable) or isinstance(sampler, Generator):
        raise TypeError(
            f"{owner}: a sampler is one of cellnet.dataset's, a list of indices, or an object whose __iter__ gives "
            f"them for each epoch, but got {sampler!r:.80}."
        )
    return _Own(sampler, num_samples)


def _from_arguments(
    owner: str,
    num_samples: int | None,
    shuffle: bool | None,
    sampler: AnySampler | None,
    num_shards: int | None,
    shard_id: int | None,
) -> _Sampler:
    if isinstance(sampler, _Sampler) and any(v is not None for v in (num_samples, shuffle, num_shards, shard_id)):
        raise ValueError(f"{owner}: with a sampler, give it num_samples, shuffle, num_shards and shard_id instead.")
    if sampler is not None:
        if (num_shards or 1) > 1:  # MindSpore ignores them too, and programs pass both.
            _messages.warn(f"{owner}: num_shards has no effect beside a sampler. Let it pick this rank's samples.")
        return _checked(owner, sampler, num_samples)
    shuffle = shuffle is None or _checks.flag(owner, "shuffle", shuffle)
    if num_shards is None and shard_id is None:
        return _Sampler(shuffle, num_samples)
    if num_shards is None or shard_id is None:
        raise ValueError(
            f"{owner}: give both num_shards and shard_id, or neither, but got {num_shards} and {shard_id}."
        )
    return DistributedSampler(num_shards, shard_id, shuffle, num_samples)
