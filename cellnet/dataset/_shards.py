"""The shards that `scatter_dataset` hands out, and how the root reads the dataset that they are cut from."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from cellnet import _messages
from cellnet.common import Tensor
from cellnet.dataset import _loading, _random, _rows, _source_stages
from cellnet.dataset._dataset import Dataset, Source
from cellnet.dataset._pipeline_stages import Epoch, Stage
from cellnet.dataset.samplers import _Sampler

_PROBED_ROWS = 16


def spans_of(count: int, ranks: int, equal: bool) -> Iterator[tuple[int, int, int]]:
    """For each rank: where its items begin and end, and how many of the last ones belong to a later rank."""
    size, longer = divmod(count, ranks)
    for rank in range(ranks):
        if equal:
            start = count * rank // ranks
            stop = start + size + bool(longer)
            yield start, stop, stop - count * (rank + 1) // ranks
        else:
            start = size * rank + min(rank, longer)
            yield start, start + size + (rank < longer), 0


class Shard(Sequence[Any]):
    """One rank's items."""

    def __init__(self, items: list[Any], padding: int) -> None:
        self._items = items
        #: How many of the last items a later rank holds too. An evaluation leaves them out.
        self._padding = padding

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: Any) -> Any:
        return self._items[index]

    def __repr__(self) -> str:
        return f"Shard of {len(self)} items"


def read_sequence(dataset: Any) -> tuple[int, Callable[[np.ndarray], list[Any]]]:
    if not _source_stages.is_indexed(dataset) or isinstance(dataset, str | bytes | Mapping):
        raise TypeError(
            "scatter_dataset: the root must pass a sequence, a torch Dataset with a length or a cellnet dataset, but "
            f"got {type(dataset).__name__}."
        )
    if type(dataset) is tuple and dataset and all(isinstance(x, np.ndarray | Tensor | torch.Tensor) for x in dataset):
        raise TypeError(
            "scatter_dataset: a tuple of arrays may be columns or samples. For columns pass "
            "NumpySlicesDataset(arrays) or list(zip(*arrays)), and for samples list(arrays)."
        )

    def pick(indices: np.ndarray) -> list[Any]:
        states = [(generator, generator.get()) for generator in _random._globals()]
        items = [dataset[index] for index in indices.tolist()]
        if any(generator.moved_from(state) for generator, state in states):
            _warn_of_fixed_draws()
        return items

    return len(dataset), pick


class Table(NamedTuple):
    """Rows of a cellnet dataset."""

    names: tuple[str, ...]
    columns: list[_rows.Column]
    shuffled: bool
    classes: dict[str, int]


def read_pipeline(dataset: Dataset) -> tuple[int, Callable[[np.ndarray], Table]]:
    stage, facts = dataset._stage, dataset._stage.facts
    if facts.sharded or facts.endless:
        cause = "is sharded already. Scatter the whole" if facts.sharded else "repeats for ever. Repeat the shard"
        raise ValueError(f"scatter_dataset: this dataset {cause} instead.")

    rows = _rows.joined(list(_loading.chunks(stage, stage.epoch(0))))
    if facts.indexed and len(rows) and _first_rows(stage, 0) != _first_rows(stage, 1):
        _warn_of_fixed_draws()
    # A source's sampler counts among the shuffles even if it keeps the order.
    shuffled = facts.shuffled or facts.shuffles > facts.has_sampler

    def pick(indices: np.ndarray) -> Table:
        return Table(facts.names, rows.pick(indices).columns, shuffled, dataset.get_class_indexing())

    return len(rows), pick


def _first_rows(stage: Stage, epoch: int) -> list[bytes]:
    """The first rows in the stored order, which only random transforms can change from epoch to epoch."""
    read = stage.open(replace(stage.epoch(epoch), fixed_order=False))
    rows = read(np.arange(min(stage.length(), _PROBED_ROWS)))
    return [np.asarray(cell).tobytes() for column in rows.columns for cell in column]


def _warn_of_fixed_draws() -> None:
    _messages.warn(
        "scatter_dataset reads each item once, so this dataset's random transforms would be the same in every epoch. "
        "Scatter it without them, and apply them to the shard."
    )


class Place(NamedTuple):
    """Where a shard lies in the whole."""

    samples: int
    ranks: int
    equal: bool
    rank: int
    padding: int


class ShardStore(_source_stages.Arrays):
    def __init__(self, table: Table, place: Place) -> None:
        super().__init__(table.names, table.columns, None)
        self.facts, self.place = replace(self.facts, sharded=True), place

    def size(self, once: bool = False) -> int:
        return super().size() - (self.place.padding if once else 0)

    def rest(self, order: Callable[[int], np.ndarray], taken: Sequence[Sequence[int]]) -> np.ndarray:
        """This shard's indices of the samples that jobs with other shards left. `order` is a shard's in a pass."""
        place = self.place
        seen = np.zeros(place.samples, bool)

        def dealt(ranks: int) -> list[np.ndarray]:
            spans = list(spans_of(place.samples, ranks, place.equal))
            shards = [start + order(stop - start) for start, stop, _ in spans]
            if not seen.any():
                return shards
            left = [~seen[own] & (own < stop - padding) for own, (_, stop, padding) in zip(shards, spans, strict=True)]
            longest = max(map(np.count_nonzero, left))
            # What is left comes first, and samples that were seen make up the length.
            return [
                np.resize(own[np.argsort(~new, kind="stable")], longest) for own, new in zip(shards, left, strict=True)
            ]

        for ranks, samples in taken:
            seen[np.concatenate([own[:samples] for own in dealt(ranks)])] = True
        return dealt(place.ranks)[place.rank] - list(spans_of(place.samples, place.ranks, place.equal))[place.rank][0]

    def open(self, epoch: Epoch) -> _rows.Reader:
        # Each rank has other samples under the same indices, and they need draws of their own.
        return super().open(replace(epoch, seed=_random.key_of(epoch.seed, self.place.rank)))


class DatasetShard(Source):
    """One rank's rows of a cellnet dataset. It is shuffled in each epoch if that dataset was."""

    def __init__(self, table: Table, place: Place) -> None:
        super().__init__(ShardStore(table, place), _Sampler(table.shuffled, None))
        self._table, self._padding = table, place.padding

    def __getitem__(self, index: int) -> tuple[np.ndarray, ...]:
        """A row, by its place in the stored order."""
        return tuple(np.array(column[index]) for column in self._table.columns)

    def get_class_indexing(self) -> dict[str, int]:
        return dict(self._table.classes)
