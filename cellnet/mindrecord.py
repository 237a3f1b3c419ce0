"""Writing and reading MindRecord files. To train on them, use `cellnet.dataset.MindDataset`."""

import contextlib
import copy
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from cellnet import _checks, _messages
from cellnet._io.mindrecord import reader, rows, writer
from cellnet._io.record_files import FileNames

__all__ = ["FileReader", "FileWriter"]

_CHUNK_BYTES, _MOST_INDEXED = 1 << 20, 100


class FileWriter:
    """Writes rows to one MindRecord file or several, each with an index in a ``.db`` file.

    Nothing appears, and no file is replaced, until `commit`.

    Args:
        file_name: The file. Several shards get their number appended: ``train.mindrecord0`` and so on.
        shard_num: How many files share the rows.
        overwrite: Whether files of these names may be replaced.
    """

    def __init__(self, file_name: str | os.PathLike[str], shard_num: int = 1, overwrite: bool = False) -> None:
        count, path = _checks.integer("FileWriter", "shard_num", shard_num), Path(file_name).expanduser().absolute()
        digits = len(str(count - 1))
        self._paths = [path] if count == 1 else [Path(f"{path}{number:0{digits}}") for number in range(count)]
        self._overwrite = _checks.flag("FileWriter", "overwrite", overwrite)
        self._fields: rows.Fields | None = None
        self._description, self._indexed, self._header_size, self._page_size = "", list[str](), 1 << 24, 1 << 25
        self._draft: writer.Draft | None = None
        self._committed, self._lock, self._process = False, threading.Lock(), os.getpid()

    @classmethod
    def open_for_append(cls, file_name: str | os.PathLike[str]) -> Self:
        """A writer that adds rows to this file and to the shards written with it. It works on a copy of them."""
        old, self = reader.Shards(file_name), cls(file_name, overwrite=True)
        if old.fields != rows.Fields(old.fields.schema, old.fields.blobs):
            raise NotImplementedError(f"{file_name} has an old version of the format. Write its rows to a new file.")
        self._paths = old.paths
        self._fields, self._description, self._indexed, self._header_size, self._page_size = old.layout
        with self._writing() as draft:
            start = 0
            for shard, count in zip(draft.shards, old.counts, strict=True):
                for indices in _chunks(old, start, start + count):
                    shard.add(list(zip(old.scalars.read(indices), old.blobs.read(indices), strict=True)))
                start += count
        return self

    def add_schema(self, content: Mapping[str, Mapping[str, Any]], desc: str | None = None) -> None:
        """Declare the fields, as in ``{"label": {"type": "int32"}, "boxes": {"type": "float32", "shape": [-1, 4]}}``.

        The types are int32, int64, float32, float64, string and bytes. A number with a shape is an array.
        """
        if self._fields is not None:
            raise RuntimeError("FileWriter: a file has one schema, and this one has been given it already.")
        try:
            self._fields, self._description = rows.Fields(content), str(desc or "")
        except ValueError as error:
            raise ValueError(f"add_schema: {error}.") from None

    def add_index(self, index_fields: Sequence[str]) -> None:
        """Choose the scalar fields that the index holds too; by default all."""
        scalars = self._schema().scalars
        if isinstance(index_fields, str) or not all(name in scalars for name in index_fields):
            raise ValueError(f"add_index takes a list of the scalar fields {scalars}, but got {index_fields!r}.")
        self._before_rows("add_index")
        self._indexed += index_fields

    def set_header_size(self, header_size: int) -> None:
        """Set the bytes kept for each file's header, from 16 KiB to 128 MiB. The default is 16 MiB."""
        self._header_size = self._size("header_size", header_size, reader.HEADER_SIZES)

    def set_page_size(self, page_size: int) -> None:
        """Set the bytes of a page, which a row must fit, from 32 KiB to 256 MiB. The default is 32 MiB."""
        self._page_size = self._size("page_size", page_size, reader.PAGE_SIZES)

    def write_raw_data(self, raw_data: Sequence[Mapping[str, Any]], parallel_writer: bool = False) -> None:
        """Add a list of rows, each a dict with the schema's fields. If one does not fit, none is added.

        `parallel_writer` has no meaning here.
        """
        if not isinstance(raw_data, list | tuple):
            raise TypeError(f"write_raw_data takes a list of dicts, but got a {type(raw_data).__name__}.")
        fields, encoded = self._schema(), []
        for number, row in enumerate(raw_data):
            try:
                encoded.append(fields.encode(row))
                if (size := max(map(len, encoded[-1]))) > self._page_size:
                    raise ValueError(f"it takes {size} bytes, and a page has {self._page_size}. Call set_page_size")
            except ValueError as error:
                raise ValueError(f"write_raw_data cannot write raw_data[{number}]: {error}.") from None
        with self._writing() as draft:
            draft.add(encoded)

    def commit(self) -> None:
        """Finish the files, and put them in place."""
        if not self._committed:
            with self._writing() as draft:
                self._check_targets()
                draft.publish()
                self._committed = True

    def _schema(self) -> rows.Fields:
        if self._fields is None:
            raise RuntimeError("FileWriter: call add_schema first.")
        return self._fields

    def _before_rows(self, method: str) -> None:
        if self._draft is not None:
            raise RuntimeError(f"FileWriter: call {method} before there are rows.")

    def _size(self, name: str, size: int, limits: tuple[int, int]) -> int:
        self._before_rows(f"set_{name}")
        if _checks.integer("FileWriter", name, size, limits[0]) > limits[1] or size % 4096:
            raise ValueError(f"FileWriter: {name} must be a multiple of 4096 up to {limits[1]}, but got {size}.")
        return int(size)

    def _check_targets(self) -> None:
        for path in (file for shard in self._paths for file in (shard, reader.index_of(shard))):
            if path.is_dir():
                raise IsADirectoryError(f"FileWriter: {path} is a folder. Name a file in it.")
            if path.exists() and not self._overwrite:
                raise FileExistsError(f"{path} exists. Remove it, or give FileWriter overwrite=True.")

    @contextlib.contextmanager
    def _writing(self) -> Iterator[writer.Draft]:
        """A block that changes the draft. If it fails, the draft may lack rows, and is dropped."""
        if self._process != os.getpid():  # Its rows would never reach the process that commits.
            raise RuntimeError("FileWriter: another process made this writer. Give each its own file and writer.")
        with self._lock:
            if self._draft is None:
                self._check_targets()
                fields = self._schema()
                # SQLite ignores the case of a column's name, and the index has its own INC_0.
                names = {name.upper(): name for name in self._indexed or fields.scalars if name in fields.scalars}
                indexed = [name for upper, name in names.items() if upper != "INC"][:_MOST_INDEXED]
                layout = reader.Layout(fields, self._description, indexed, self._header_size, self._page_size)
                self._draft = writer.Draft(self._paths, layout)
            if not self._draft.discard.alive:
                cause = "is committed. Use FileWriter.open_for_append" if self._committed else "has failed. Begin again"
                raise RuntimeError(f"FileWriter: the write of {self._paths[0]} {cause}.")
            try:
                yield self._draft
            except BaseException as error:
                self._draft.discard()
                error.add_note(f"{self._paths[0]} was not written.")
                raise


class FileReader:
    """Reads MindRecord files row by row.

    Args:
        file_name: One file, which stands for all shards that were written with it, or a list of just those to read.
        num_consumer: Has no meaning here.
        columns: The fields to give; by default all.
    """

    def __init__(
        self, file_name: FileNames, num_consumer: int = 4, columns: Sequence[str] | None = None, operator: None = None
    ) -> None:
        _checks.only("FileReader", "operator", operator, None)
        self._shards = reader.Shards(file_name)
        self._rows = _rows(self._shards, self._shards.known(columns))

    def get_next(self) -> Iterator[dict[str, Any]]:
        """The rows that have not been given yet, each a dict of numbers, strings, bytes and arrays."""
        return self._rows

    def schema(self) -> dict[str, dict[str, Any]]:
        """The fields, as `FileWriter.add_schema` takes them."""
        return copy.deepcopy(self._shards.fields.schema)

    def len(self) -> int:
        """The number of rows."""
        return sum(self._shards.counts)

    def close(self) -> None:
        """Does nothing, since no file stays open between reads."""


def _chunks(shards: reader.Shards, start: int, stop: int) -> Iterator[np.ndarray]:
    step = min(shards.rows_in(_CHUNK_BYTES), 1024)
    return (np.arange(first, min(first + step, stop)) for first in range(start, stop, step))


def _rows(shards: reader.Shards, names: Sequence[str]) -> Iterator[dict[str, Any]]:
    for indices in _chunks(shards, 0, sum(shards.counts)):
        columns = shards.read(indices, names)
        for values in zip(*columns.values(), strict=True):
            yield {name: bytes(x) if isinstance(x, memoryview) else x for name, x in zip(columns, values, strict=True)}


__getattr__ = _messages.explain_lacking(__name__)
