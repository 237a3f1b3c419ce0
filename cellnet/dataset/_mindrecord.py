"""MindRecord files as a dataset."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cellnet import _checks
from cellnet._io.image_files import FileBytes
from cellnet._io.mindrecord.reader import Shards
from cellnet._io.record_files import FileNames
from cellnet.dataset import _rows
from cellnet.dataset._dataset import Names, Source, checked_names, checked_workers
from cellnet.dataset._record_stages import Records, Shuffle, ordered, shuffle_mode
from cellnet.dataset.samplers import AnySampler, _from_arguments


class MindDataset(Source):
    """MindRecord files. A bytes field is an array of shape (1,) and a dtype such as ``S100``, which `Decode` takes.

    Args:
        dataset_files: One file, which stands for all shards that were written with it, or a list of just those to read.
        columns_list: The fields to read; by default all, in the order of their names.
        shuffle: False keeps the stored order. A `Shuffle` can also shuffle only the files, or only within them.
        padded_sample: A row, as a dict, that is added `num_padded` times so that the shards come out even.

    The other arguments are as for `MnistDataset`.
    """

    def __init__(
        self,
        dataset_files: FileNames,
        columns_list: Names | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | Shuffle | None = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        sampler: AnySampler | None = None,
        padded_sample: Mapping[str, Any] | None = None,
        num_padded: int | None = None,
        num_samples: int | None = None,
        cache: None = None,
    ) -> None:
        owner = "MindDataset"
        _checks.only(owner, "cache", cache, None)
        mode = shuffle_mode(owner, shuffle)
        shuffle = None if shuffle is None else mode is Shuffle.GLOBAL
        sampler = _from_arguments(owner, num_samples, shuffle, sampler, num_shards, shard_id)
        shards = Shards(dataset_files)
        names = shards.known(checked_names(owner, columns_list) if columns_list else None)
        padded = _checks.integer(owner, "num_padded", num_padded or 0, 0)
        if padded and (sum(shards.counts) + padded) % (num_shards or 1):
            raise ValueError(
                f"{owner}: {sum(shards.counts)} rows and num_padded={padded} do not divide into {num_shards} shards. "
                f"Use num_padded={-sum(shards.counts) % (num_shards or 1)}."
            )
        read = _Columns(shards, names, _padding(shards, names, padded_sample) if padded else None)
        nbytes, workers = shards.scalars.nbytes + shards.blobs.nbytes, checked_workers(owner, num_parallel_workers)
        super().__init__(ordered(Records(names, read, [*shards.counts, padded], nbytes, workers), mode), sampler)


class _Columns:
    """Reads rows by their index. Those after the last are `padding`."""

    def __init__(self, shards: Shards, names: Sequence[str], padding: list[np.ndarray] | None) -> None:
        self._shards, self._names, self._padding, self._count = shards, names, padding, sum(shards.counts)

    def __call__(self, indices: np.ndarray) -> list[_rows.Column]:
        stored = indices < self._count
        if self._padding is None or stored.all():
            return self._stored(indices)
        columns = self._stored(indices[stored]) if stored.any() else [[] for _ in self._names]
        return [
            [next(cells) if is_stored else padding.copy() for is_stored in stored]
            for cells, padding in zip((iter(_rows.cells(c)) for c in columns), self._padding, strict=True)
        ]

    def _stored(self, indices: np.ndarray) -> list[_rows.Column]:
        shards, found = self._shards, self._shards.read(indices, self._names)
        for name, values in found.items():
            kind = shards.fields.schema[name]["type"]
            if kind == "bytes":
                found[name] = list(map(_bytes_array, values, shards.blobs.paths_of(indices)))
            elif kind == "string":
                found[name] = list(map(np.array, values))
            elif name in shards.fields.scalars:
                with np.errstate(over="ignore"):
                    found[name] = np.array(values, kind)
        return [found[name] for name in self._names]


def _bytes_array(content: Any, path: Any = None) -> np.ndarray:
    array = FileBytes((1,), f"S{len(content) or 1}", bytearray(content or 1))
    array.path = path
    return array


def _padding(shards: Shards, names: Sequence[str], sample: Mapping[str, Any] | None) -> list[np.ndarray]:
    if not isinstance(sample, Mapping) or any(name not in sample for name in names):
        raise ValueError(f"MindDataset: with num_padded, padded_sample must be a dict with the keys {list(names)}.")
    row = []
    for name in names:
        try:
            value, kind = shards.fields.checked(name, sample[name]), shards.fields.schema[name]["type"]
        except ValueError as error:
            raise ValueError(f"MindDataset: in padded_sample, {error}.") from None
        row.append(_bytes_array(value) if kind == "bytes" else np.array(value, str if kind == "string" else kind))
    return row
