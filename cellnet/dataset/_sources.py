"""The datasets that a pipeline begins with."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cellnet import _checks
from cellnet._io import cifar, image_files, mnist
from cellnet._io.data_error import DataError
from cellnet.dataset import _frames, _rows, _source_stages
from cellnet.dataset._dataset import Names, Source, checked_names, checked_workers
from cellnet.dataset._transform import numpy_dtype
from cellnet.dataset.samplers import AnySampler, _from_arguments

Folder = str | os.PathLike[str]


class _Standard(Source):
    """A data set with a training split and a test split, which is read into memory."""

    #: Gives the images and the labels of some of ``train`` and ``test``.
    _read: Callable[[Path, Sequence[str]], tuple[np.ndarray, ...]]
    _names: tuple[str, ...] = ("image", "label")

    def __init__(
        self,
        dataset_dir: Folder,
        usage: str | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        sampler: AnySampler | None = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: None = None,
    ) -> None:
        owner = type(self).__name__
        _checks.only(owner, "cache", cache, None)
        _checks.choice(owner, "usage", usage, (None, "train", "test", "all"))
        sampler = _from_arguments(owner, num_samples, shuffle, sampler, num_shards, shard_id)
        splits = (usage,) if usage in ("train", "test") else ("test", "train")
        images, *labels = self._read(Path(dataset_dir).expanduser(), splits)
        workers = checked_workers(owner, num_parallel_workers)
        columns = [images, *(label.astype(np.uint32) for label in labels)]
        super().__init__(_source_stages.Arrays(self._names, columns, workers), sampler)


class MnistDataset(_Standard):
    """A folder of MNIST's files, gzipped or not: ``image`` is uint8 (28, 28, 1), and ``label`` uint32.

    Args:
        dataset_dir: The folder.
        usage: ``"train"`` or ``"test"``. By default, or with ``"all"``, whichever of the two the folder holds.
        num_samples: The most samples in an epoch of this shard.
        num_parallel_workers: The most worker processes to use.
        shuffle: False keeps the stored order.
        sampler: In place of `num_samples`, `shuffle`, `num_shards` and `shard_id`.
        num_shards: How many ranks share each epoch.
        shard_id: Which of them this is.
    """

    _read = staticmethod(mnist.read_splits)


class FashionMnistDataset(MnistDataset):
    """Fashion-MNIST, whose files are like MNIST's."""


class Cifar10Dataset(_Standard):
    """CIFAR-10's binary version: ``image`` is uint8 (32, 32, 3), and ``label`` uint32. Arguments as `MnistDataset`."""

    _read = staticmethod(cifar.read_splits)


class Cifar100Dataset(_Standard):
    """CIFAR-100's binary version, with the columns ``image``, ``coarse_label`` and ``fine_label``."""

    _read = staticmethod(functools.partial(cifar.read_splits, version=cifar.HUNDRED))
    _names = ("image", "coarse_label", "fine_label")


class ImageFolderDataset(Source):
    """A folder with a folder of images for each class: ``image`` is a file's bytes, and ``label`` int32.

    Args:
        extensions: The endings of the files to take, in any case; by default those of the usual image formats.
        class_indexing: The folders to take, with their labels. By default all, numbered in the order of their names.
        decode: Give each image as uint8 (height, width, 3), as `vision.Decode` does.

    The other arguments are as for `MnistDataset`.
    """

    def __init__(
        self,
        dataset_dir: Folder,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        sampler: AnySampler | None = None,
        extensions: Sequence[str] | None = None,
        class_indexing: Mapping[str, int] | None = None,
        decode: bool = False,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: None = None,
        decrypt: None = None,
    ) -> None:
        owner = "ImageFolderDataset"
        _checks.only(owner, "cache", cache, None)
        _checks.only(owner, "decrypt", decrypt, None)
        sampler = _from_arguments(owner, num_samples, shuffle, sampler, num_shards, shard_id)
        folder = Path(dataset_dir).expanduser().absolute()
        classes = image_files.find_classes(folder, extensions, class_indexing)
        self._labels = {
            name: _checks.integer(owner, "each label", class_indexing[name], 0) if class_indexing else number
            for number, name in enumerate(classes)
        }
        paths = [path for files in classes.values() for path in files]
        if not paths:
            raise DataError(f"{folder} has no images in folders. Put each class in one, as in {folder / 'cat/1.jpg'}.")
        labels = np.repeat(np.array(list(self._labels.values()), np.int32), list(map(len, classes.values())))
        workers = checked_workers(owner, num_parallel_workers)
        super().__init__(
            _source_stages.ImageFiles(paths, labels, _checks.flag(owner, "decode", decode), workers), sampler
        )

    def get_class_indexing(self) -> dict[str, int]:
        return dict(self._labels)


class GeneratorDataset(Source):
    """Samples from Python. Each is a tuple with a value for each column, or one value.

    Args:
        source: An object with ``__getitem__`` and ``__len__``, such as a list or a torch ``Dataset``. Or an iterable
            or a generator function, which is read in its own order and cannot be sharded.
        column_names: The name of each value.
        column_types: If given, the dtype that each value must have.
        schema: A `Schema` or the path of its file, whose columns' names take the place of `column_names`.
        python_multiprocessing: False keeps `source` in this process.
        max_rowsize: Has no meaning here, since shared memory is allocated as needed.

    The other arguments are as for `MnistDataset`.
    """

    def __init__(
        self,
        source: Any,
        column_names: Names | None = None,
        column_types: Sequence[Any] | None = None,
        schema: Any = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = 1,
        shuffle: bool | None = None,
        sampler: AnySampler | None = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        python_multiprocessing: bool = True,
        max_rowsize: Any = None,
        batch_sampler: None = None,
        collate_fn: None = None,
    ) -> None:
        owner = "GeneratorDataset"
        for name, value in (("batch_sampler", batch_sampler), ("collate_fn", collate_fn)):
            _checks.only(owner, name, value, None)
        if schema is not None:
            from cellnet.dataset._schema import Schema

            column_names = [c["name"] for c in (schema if isinstance(schema, Schema) else Schema(schema)).columns]
        if _frames.is_frame(source):
            raise TypeError(f"{owner}: a DataFrame's items are columns, not samples. Use NumpySlicesDataset(frame).")
        names = checked_names(f"{owner}'s column_names", column_names)
        dtypes = None if column_types is None else [numpy_dtype(owner, dtype) for dtype in column_types]
        if dtypes is not None and len(dtypes) != len(names):
            raise ValueError(f"{owner}: column_types must have a dtype for each of {names}, but got {column_types}.")
        workers, indexed = checked_workers(owner, num_parallel_workers), _source_stages.is_indexed(source)
        if not (indexed or callable(source) or hasattr(source, "__iter__")):
            raise TypeError(
                f"{owner}: source must have __getitem__ and __len__, or be an iterable or a generator function, "
                f"but got {type(source).__name__}."
            )
        # As in MindSpore, whose programs often pass shuffle=True with a generator, that has no effect on one.
        shuffle = shuffle if indexed or sampler is not None else False
        sampler = _from_arguments(owner, num_samples, shuffle, sampler, num_shards, shard_id)
        workers = workers if python_multiprocessing and workers != 1 else None
        if indexed:
            super().__init__(_source_stages.Indexed(source, names, dtypes, workers), sampler)
        else:
            super().__init__(_source_stages.Stream(source, names, dtypes), sampler)


class NumpySlicesDataset(Source):
    """Arrays in memory, whose first axis counts the samples.

    Args:
        data: An array or a list for one column, or a tuple, a dict or a DataFrame for several. A DataFrame in a
            tuple, or with one name in `column_names`, is one matrix.
        column_names: By default the keys or the DataFrame's own, or ``column_0``, ``column_1`` and so on. Several of
            a DataFrame's own choose those columns.

    The other arguments are as for `MnistDataset`.
    """

    def __init__(
        self,
        data: Any,
        column_names: Names | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = 1,
        shuffle: bool | None = None,
        sampler: AnySampler | None = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
    ) -> None:
        owner = "NumpySlicesDataset"
        if isinstance(column_names, np.ndarray):
            raise TypeError(f"{owner}: the second argument is column_names. Pass the arrays as one tuple: ((x, y)).")
        if _frames.is_frame(data):
            chosen = None if column_names is None else checked_names(owner, column_names)
            if chosen is None or len(chosen) > 1:
                labels = _frames.columns_of(data, chosen)
                column_names = chosen or checked_names(owner, list(map(str, labels)))
                data = tuple(data[label] for label in labels)
        values = tuple(data.values()) if isinstance(data, Mapping) else data if isinstance(data, tuple) else (data,)
        if column_names is None:
            column_names = list(data) if isinstance(data, Mapping) else [f"column_{n}" for n in range(len(values))]
        names, columns = checked_names(owner, column_names), [_column(value) for value in values]
        if len(names) != len(columns):
            raise ValueError(
                f"{owner}: data has {len(columns)} column(s) for the names {names}. Pass several as a tuple."
            )
        lengths = dict(zip(names, map(len, columns), strict=True))
        if len(set(lengths.values())) > 1 or not len(columns[0]):
            raise ValueError(f"{owner}: the columns must have the same number of samples, not 0, but have {lengths}.")
        sampler = _from_arguments(owner, num_samples, shuffle, sampler, num_shards, shard_id)
        workers = checked_workers(owner, num_parallel_workers)
        super().__init__(_source_stages.Arrays(names, columns, None if workers == 1 else workers), sampler)


class PaddedDataset(NumpySlicesDataset):
    """Samples to append to a dataset, so that its shards come out even. Each is a dict with a value for each column."""

    def __init__(self, padded_samples: Sequence[Mapping[str, Any]]) -> None:
        samples = padded_samples if isinstance(padded_samples, list | tuple) else ()
        if not samples or not all(isinstance(s, Mapping) and s.keys() == samples[0].keys() for s in samples):
            raise ValueError(f"PaddedDataset takes a list of dicts with the same keys, but got {padded_samples!r:.80}.")
        super().__init__({name: [sample[name] for sample in samples] for name in samples[0]}, shuffle=False)


def _column(values: Any) -> _rows.Column:
    owner = "NumpySlicesDataset's data"
    if not hasattr(values, "__len__") or isinstance(values, str) or getattr(values, "ndim", 1) == 0:
        raise TypeError(f"{owner} must hold an array or a list for each column, but got {values!r:.80}.")
    if _frames.is_frame(values):
        values = _frames.matrix(values)
    elif _frames.is_series(values):
        values = _frames.column(values)
        values = values.tolist() if values.dtype == object else values
    if isinstance(values, np.ndarray) and values.dtype.kind in "biufSU":
        return values  # Not copied, since it may be a memory-mapped file.
    try:
        return _rows.as_array(values, owner)
    except TypeError:  # The samples may differ in shape.
        return [_rows.as_array(value, owner) for value in values]
