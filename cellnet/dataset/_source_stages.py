"""The first stages of pipelines, which hold samples in their stored order."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cellnet._io import image_files
from cellnet._job import launchers
from cellnet.dataset import _random, _rows
from cellnet.dataset._pipeline_stages import Epoch, Facts, Stage
from cellnet.dataset._rows import Column, Reader, Rows

_ARRAY_GRAIN, _PYTHON_GRAIN, _FILE_GRAIN = 1024, 128, 4


class Arrays(Stage):
    def __init__(self, names: Sequence[str], columns: Sequence[Column], workers: int | None) -> None:
        self.facts = Facts(tuple(names), _ARRAY_GRAIN, workers=workers)
        self._columns = columns

    def size(self, once: bool = False) -> int:
        return len(self._columns[0])

    def open(self, epoch: Epoch) -> Reader:
        key = epoch.sample_key()
        return lambda indices: Rows(
            [_copied(column, indices) for column in self._columns], _random.derive(key, indices)
        )


class ImageFiles(Stage):
    def __init__(self, paths: Sequence[Path], labels: np.ndarray, decode: bool, workers: int | None) -> None:
        self.facts = Facts(("image", "label"), _FILE_GRAIN, workers=workers, may_wait=True)
        self._paths, self._labels, self._decode = paths, labels, decode

    def size(self, once: bool = False) -> int:
        return len(self._paths)

    def open(self, epoch: Epoch) -> Reader:
        key = epoch.sample_key()

        def read(indices: np.ndarray) -> Rows:
            files = [image_files.read_file(self._paths[index]) for index in indices]
            images = [np.array(image_files.decode(file)) for file in files] if self._decode else files
            return Rows([images, self._labels[indices]], _random.derive(key, indices))

        return read


class _Python(Stage):
    """Samples that a user's object gives."""

    def __init__(self, source: Any, facts: Facts, dtypes: Sequence[Any] | None) -> None:
        self.facts, self._source, self._dtypes = facts, source, dtypes

    def _record(self, item: Any) -> list[np.ndarray]:
        names = self.facts.names
        if isinstance(item, dict) and all(name in item for name in names):
            item = [item[name] for name in names]
        values = tuple(item) if isinstance(item, tuple | list | Generator) else (item,)
        if len(values) != len(names):
            raise ValueError(
                f"GeneratorDataset: the source gave {len(values)} value(s) for the columns {list(names)}. "
                "Give a tuple with one value for each of column_names."
            )
        record = [_rows.as_array(value, "GeneratorDataset's source") for value in values]
        for name, array, dtype in zip(names, record, self._dtypes or (), strict=False):
            if array.dtype != dtype:
                raise TypeError(f"GeneratorDataset: column_types says {dtype} for {name!r}, but it is {array.dtype}.")
        return record


class Indexed(_Python):
    """An object with ``__getitem__`` and ``__len__``."""

    def __init__(self, source: Any, names: Sequence[str], dtypes: Sequence[Any] | None, workers: int | None) -> None:
        facts = Facts(tuple(names), _PYTHON_GRAIN, sharded=hasattr(source, "_padding"), may_wait=True)
        plain = type(source) in (list, tuple, range, np.ndarray)
        super().__init__(source, facts.given(workers, not plain and workers is None), dtypes)
        self._calls = None if plain else _random.SeededCalls()

    def size(self, once: bool = False) -> int:
        return len(self._source) - (getattr(self._source, "_padding", 0) if once else 0)

    def open(self, epoch: Epoch) -> Reader:
        # Each rank may hold other samples under the same indices.
        key = epoch.sample_key(0 if epoch.dealt else launchers.discover().rank)

        def fetch(index: int) -> list[np.ndarray]:
            return self._record(self._source[index])

        def read(indices: np.ndarray) -> Rows:
            keys, wanted = _random.derive(key, indices), indices.tolist()
            records = self._calls(fetch, wanted, keys.tolist()) if self._calls else list(map(fetch, wanted))
            return _rows.rows_of(records, keys)

        return read


class Stream(_Python):
    """An iterable, or a function that returns one."""

    def __init__(self, source: Any, names: Sequence[str], dtypes: Sequence[Any] | None) -> None:
        super().__init__(source, Facts(tuple(names), _PYTHON_GRAIN, indexed=False), dtypes)
        self._items = Restarted("GeneratorDataset", source)

    def size(self, once: bool = False) -> int | None:
        try:
            return len(self._source)
        except TypeError:
            return None

    def open(self, epoch: Epoch) -> Reader:
        key = epoch.sample_key(launchers.discover().rank)
        generators = _random.OwnGlobals(key, epoch.shared, lambda seed: replace(epoch, seed=seed).sample_key())
        take = _rows.in_turn(map(self._record, self._items))

        def read(positions: np.ndarray) -> Rows:
            with generators.active():
                records = take(positions)
            return _rows.rows_of(records, _random.derive(key, positions[: len(records)]))

        return read


class Restarted:
    """The items of an iterable or of a generator function, with an error if it cannot give them a second time."""

    def __init__(self, owner: str, source: Any) -> None:
        self._owner, self._source, self._gave_items = owner, source, False

    def __iter__(self) -> Iterator[Any]:
        again, empty = self._gave_items, True
        if again and isinstance(self._source, Iterator) and hasattr(self._source, "reset"):
            self._source.reset()
        # A generator that is half used would silently give the rest.
        if not (again and hasattr(self._source, "gi_frame")):
            for item in self._source if isinstance(self._source, Iterable) else self._source():
                self._gave_items, empty = True, False
                yield item
        if again and empty:
            raise RuntimeError(
                f"{self._owner}: the source, a {type(self._source).__name__}, is used up and cannot give another "
                "epoch. Pass a list, or give GeneratorDataset the generator function itself without calling it."
            )


def _copied(column: Column, indices: np.ndarray) -> Column:
    if isinstance(column, list):
        return [column[index].copy() for index in indices]
    # The quicker way would first copy the whole of an array with gaps.
    return np.asarray(column.take(indices, 0) if column.flags.c_contiguous else column[indices])


def is_indexed(source: Any) -> bool:
    import torch

    # torch's IterableDataset inherits a __getitem__ that raises.
    sized = hasattr(source, "__getitem__") and hasattr(source, "__len__")
    return sized and not isinstance(source, torch.utils.data.IterableDataset)
