"""The datasets of TFRecord, CSV and text files, and CelebA."""

import functools
import numbers
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cellnet import _checks
from cellnet._io import celeba, record_files, text_files, tfrecord
from cellnet._io.data_error import DataError
from cellnet._io.record_files import FileNames
from cellnet.dataset import _source_stages
from cellnet.dataset._dataset import Names, Source, checked_names, checked_workers
from cellnet.dataset._pipeline_stages import Stage
from cellnet.dataset._record_stages import Records, Run, Shuffle, ordered, shuffle_mode
from cellnet.dataset._schema import Schema
from cellnet.dataset.samplers import AnySampler, _from_arguments, _Sampler


class TextFileDataset(Source):
    """UTF-8 files with a sample in each line that is not empty. The column is ``text``.

    Args:
        dataset_files: A file or a pattern such as ``data/*.txt``, or a list of them. They are read in sorted order.
        shuffle: False keeps the stored order, and ``Shuffle.FILES`` shuffles only the files. Each shard is then a run
            of consecutive rows.

    The other arguments are as for `MnistDataset`.
    """

    def __init__(
        self,
        dataset_files: FileNames,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | Shuffle = Shuffle.GLOBAL,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: None = None,
    ) -> None:
        order = _Order("TextFileDataset", num_parallel_workers, shuffle, num_shards, shard_id, cache)
        spans = text_files.index_lines(record_files.find(dataset_files))
        read = functools.partial(spans.decoded, decode=text_files.lines_in)
        super().__init__(*order.of(["text"], read, spans, num_samples))


class CSVDataset(Source):
    """UTF-8 CSV files, whose header names the columns. Empty rows are skipped.

    Args:
        field_delim: The separator, unless the file begins with a line such as ``sep=;``.
        column_defaults: A value for each column, which gives only its type: ``0`` for int32, ``0.0`` for float32 and
            ``""`` for text. By default all are text.
        column_names: The names, for files that have no header.

    The other arguments are as for `TextFileDataset`.
    """

    def __init__(
        self,
        dataset_files: FileNames,
        field_delim: str = ",",
        column_defaults: Sequence[int | float | str] | None = None,
        column_names: Names | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | Shuffle = Shuffle.GLOBAL,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: None = None,
    ) -> None:
        owner = "CSVDataset"
        order = _Order(owner, num_parallel_workers, shuffle, num_shards, shard_id, cache)
        if not isinstance(field_delim, str) or len(field_delim) != 1 or field_delim in '"\r\n':
            raise ValueError(f"{owner}: field_delim must be one character, such as ';', but got {field_delim!r}.")
        defaults = [] if column_defaults is None else column_defaults
        if not isinstance(defaults, list | tuple) or not all(isinstance(x, numbers.Real | str) for x in defaults):
            raise TypeError(f"{owner}: column_defaults must be a list of numbers and strings, but got {defaults!r}.")
        dtypes = [
            None if isinstance(x, str) else "int32" if isinstance(x, numbers.Integral) else "float32" for x in defaults
        ]
        names = checked_names(owner, column_names) if column_names else None
        tables = text_files.Tables(record_files.find(dataset_files), field_delim, names, dtypes)
        super().__init__(*order.of(tables.names, tables.read, tables.spans, num_samples))


class TFRecordDataset(Source):
    """TFRecord files of ``tf.train.Example`` messages.

    Args:
        schema: A `Schema`, or the path of its JSON file. Without one, the columns are the first record's features,
            each with one axis: int64, float32, or uint8 for bytes.
        columns_list: The columns to read; by default all.
        shard_equal_rows: Give each shard as many rows. Otherwise it gets every `num_shards`-th file, however long.
        compression_type: ``"GZIP"`` or ``"ZLIB"``. Such files are unpacked into a temporary file first.

    The other arguments are as for `TextFileDataset`.
    """

    def __init__(
        self,
        dataset_files: FileNames,
        schema: Schema | str | os.PathLike[str] | None = None,
        columns_list: Names | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | Shuffle = Shuffle.GLOBAL,
        num_shards: int | None = None,
        shard_id: int | None = None,
        shard_equal_rows: bool = False,
        cache: None = None,
        compression_type: str | None = None,
    ) -> None:
        owner = "TFRecordDataset"
        order = _Order(owner, num_parallel_workers, shuffle, num_shards, shard_id, cache)
        _checks.choice(owner, "compression_type", compression_type, (None, "", "GZIP", "ZLIB"))
        schema, paths = schema if isinstance(schema, Schema) else Schema(schema), record_files.find(dataset_files)
        by_file = not _checks.flag(owner, "shard_equal_rows", shard_equal_rows) and (num_shards or 1) > 1
        if by_file and len(paths) < (num_shards or 1):
            raise ValueError(
                f"{owner}: {len(paths)} file(s) cannot make {num_shards} shards. Pass shard_equal_rows=True."
            )
        paths = paths[shard_id::num_shards] if by_file else paths
        spans = tfrecord.index(paths, compression_type or "")
        features = {c["name"]: tfrecord.Feature(c["type"], c.get("shape", [-1])) for c in schema.columns}
        if not features and any(spans.counts):
            features = spans.decoded(np.zeros(1, int), lambda records: tfrecord.features_in(*records))
        if not features:
            raise DataError(f"{paths[0]} has no record with features to take the columns from. Pass a schema.")
        names = checked_names(owner, columns_list) if columns_list else list(features)
        if unknown := [name for name in names if name not in features]:
            raise ValueError(f"{owner}: there is no column {unknown[0]!r}. The columns are {list(features)}.")
        decode = functools.partial(tfrecord.columns, features={name: features[name] for name in names})
        read = functools.partial(spans.decoded, decode=decode)
        super().__init__(*order.of(names, read, spans, num_samples or schema.num_rows, by_file))


class _Order:
    """The arguments that these datasets share. They are checked before the files are read, which takes long."""

    def __init__(
        self, owner: str, workers: int | None, shuffle: Any, shards: int | None, shard: int | None, cache: None
    ) -> None:
        _checks.only(owner, "cache", cache, None)
        _from_arguments(owner, None, None, None, shards, shard)
        self._owner, self._workers, self._mode = owner, checked_workers(owner, workers), shuffle_mode(owner, shuffle)
        self._shards, self._shard = shards or 1, shard or 0

    def of(
        self, names: Sequence[str], read: Any, spans: record_files.Spans, limit: int | None, own_files: bool = False
    ) -> tuple[Stage, _Sampler]:
        store = Records(names, read, spans.counts, spans.nbytes, self._workers, self._shard if own_files else None)
        stage, whole = ordered(store, self._mode), self._mode is Shuffle.GLOBAL
        if own_files or self._shards == 1:
            return stage, _from_arguments(self._owner, limit, whole, None, None, None)
        if whole:
            return stage, _from_arguments(self._owner, limit, True, None, self._shards, self._shard)
        return Run(stage, self._shard, self._shards), _from_arguments(self._owner, limit, False, None, None, None)


class CelebADataset(Source):
    """A folder with CelebA's images and ``list_attr_celeba.txt``: ``image`` is a file's bytes, ``attr`` uint32 (40,).

    Args:
        usage: ``"all"``, or ``"train"``, ``"valid"`` or ``"test"`` as ``list_eval_partition.txt`` has them.

    The other arguments are as for `ImageFolderDataset`.
    """

    def __init__(
        self,
        dataset_dir: str | os.PathLike[str],
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        usage: str = "all",
        sampler: AnySampler | None = None,
        decode: bool = False,
        extensions: Sequence[str] | None = None,
        num_samples: int | None = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: None = None,
        decrypt: None = None,
    ) -> None:
        owner = "CelebADataset"
        _checks.only(owner, "cache", cache, None)
        _checks.only(owner, "decrypt", decrypt, None)
        _checks.choice(owner, "usage", usage, ("all", "train", "valid", "test"))
        sampler = _from_arguments(owner, num_samples, shuffle, sampler, num_shards, shard_id)
        paths, attributes = celeba.read_split(Path(dataset_dir).expanduser().absolute(), usage, extensions)
        workers = checked_workers(owner, num_parallel_workers)
        store = _source_stages.ImageFiles(paths, attributes, _checks.flag(owner, "decode", decode), workers)
        store.facts = replace(store.facts, names=("image", "attr"))
        super().__init__(store, sampler)
