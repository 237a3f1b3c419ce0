"""The first stages of pipelines that read files of records, and the orders that such files can be read in."""

import enum
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cellnet import _checks
from cellnet.dataset import _random
from cellnet.dataset._pipeline_stages import Epoch, Facts, Stage
from cellnet.dataset._rows import Column, Reader, Rows

#: Records that are read at a time may be compressed images, which decoding makes many times larger.
_CHUNK_BYTES, _FEWEST_ROWS, _MOST_ROWS = 1 << 19, 4, 512


class Shuffle(enum.StrEnum):
    """What a dataset of record files shuffles: all rows, only the order of the ``FILES``, or the rows ``INFILE``.

    ``ADAPTIVE`` and ``PARTIAL`` save memory in MindSpore, and here are ``GLOBAL``.
    """

    FALSE = "false"
    ADAPTIVE = "adaptive"
    GLOBAL = "global"
    PARTIAL = "partial"
    FILES = "files"
    INFILE = "infile"


def shuffle_mode(owner: str, shuffle: Any) -> Shuffle:
    if not isinstance(shuffle, Shuffle):
        return Shuffle.GLOBAL if shuffle is None or _checks.flag(owner, "shuffle", shuffle) else Shuffle.FALSE
    return Shuffle.GLOBAL if shuffle in (Shuffle.ADAPTIVE, Shuffle.PARTIAL) else shuffle


class Records(Stage):
    """Files with `counts` records in `nbytes`, whose columns `read` gives. A `shard` has files that no other has."""

    def __init__(
        self,
        names: Sequence[str],
        read: Callable[[np.ndarray], list[Column]],
        counts: Sequence[int],
        nbytes: int,
        workers: int | None,
        shard: int | None = None,
    ) -> None:
        grain = min(max(_CHUNK_BYTES * sum(counts) // max(nbytes, 1), _FEWEST_ROWS), _MOST_ROWS)
        self.facts = Facts(tuple(names), grain, sharded=shard is not None, workers=workers, may_wait=True)
        self.counts, self._read, self._shard = counts, read, shard or 0

    def size(self, once: bool = False) -> int:
        return sum(self.counts)

    def open(self, epoch: Epoch) -> Reader:
        key = epoch.sample_key(self._shard)
        return lambda indices: Rows(self._read(indices), _random.derive(key, indices))


class _ByFile(Stage):
    """The files in a random order or, with `inside`, the rows of each."""

    def __init__(self, child: Records, inside: bool) -> None:
        super().__init__(child, shuffles=child.facts.shuffles + 1)
        self._counts, self._inside = child.counts, inside

    def open(self, epoch: Epoch) -> Reader:
        read, key = self.child.open(epoch), epoch.order_key(self.facts.shuffles)
        if key is None:
            return read
        stream, files = _random.stream(key), np.split(np.arange(self.length()), np.cumsum(self._counts[:-1], dtype=int))
        if self._inside:
            order = np.concatenate([stream.permutation(file) for file in files])
        else:
            order = np.concatenate([files[number] for number in stream.permutation(len(files))])
        return lambda positions: read(order[positions])


def ordered(store: Records, mode: Shuffle) -> Stage:
    """`store` with those shuffles that are not a sampler's job."""
    return _ByFile(store, mode is Shuffle.INFILE) if mode in (Shuffle.FILES, Shuffle.INFILE) else store


class Run(Stage):
    """One of `shards` equal runs of consecutive rows. The last ones wrap around to the first rows."""

    def __init__(self, child: Stage, shard: int, shards: int) -> None:
        super().__init__(child, sharded=True)
        self._shard, self._shards, self._count = shard, shards, -(-child.length() // shards)
        self._first = shard * self._count

    def size(self, once: bool = False) -> int:
        return min(max(self.child.length() - self._first, 0), self._count) if once else self._count

    def open(self, epoch: Epoch) -> Reader:
        read, total = self.child.open(replace(epoch, dealt=True)), self.child.length()
        return lambda positions: read((self._first + positions) % total)
