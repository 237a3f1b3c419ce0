"""Reads the header of each shard and its SQLite index, and then any of their rows."""

import contextlib
import json
import os
import sqlite3
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cellnet._io.data_error import DataError
from cellnet._io.mindrecord.rows import PREFIX, Fields
from cellnet._io.record_files import SPAN, Column, FileNames, Spans, reading

HEADER_SIZES, PAGE_SIZES = (1 << 14, 1 << 27), (1 << 15, 1 << 28)
VERSION = "3.0"


class Layout(NamedTuple):
    """What the shards of one write have in common."""

    fields: Fields
    description: str
    indexed: list[str]
    header_size: int
    page_size: int


class Shards:
    """The rows of a list of shards, or of all that were written together with a single one."""

    def __init__(self, names: FileNames) -> None:
        listed = isinstance(names, list | tuple)
        given: Any = names if listed else [names]
        if not given or not all(isinstance(name, str | os.PathLike) for name in given):
            raise TypeError(f"MindRecord files are named by a path or a list of paths, but got {names!r:.80}.")
        self.paths = [Path(name).expanduser().absolute() for name in given]
        self.layout, addresses, _ = _header(first := self.paths[0])
        siblings = [str(address).rpartition("/")[2] for address in addresses]
        if not listed and len(siblings) > 1:
            if len(set(siblings)) < len(siblings) or "\0" in "".join(siblings):
                raise DataError(f"{first} has a damaged list of its shards. Pass a list of the files.")
            if first.name not in siblings:
                raise DataError(
                    f"{first} has been renamed: it is one of {len(siblings)} shards, {siblings[0]} to {siblings[-1]}. "
                    "Give them these names again, or pass a list of the files."
                )
            self.paths = [first.parent / name for name in siblings]
        self.fields, indexes = self.layout.fields, []
        for path in self.paths:
            layout, others, count = _header(path)
            if layout.fields != self.fields:
                raise DataError(f"{path} has the schema {layout.fields.schema}, but {first} has {self.fields.schema}.")
            if not listed and others != addresses:
                raise DataError(f"{path} was not written together with {first}. Pass a list of the files to read.")
            indexes.append(_index(path, layout, count))
        self.scalars, self.blobs = (Spans(self.paths, spans) for spans in zip(*indexes, strict=True))
        self.counts = self.scalars.counts

    def known(self, names: Sequence[str] | None) -> list[str]:
        """`names`, or by default those of all fields."""
        for name in names or ():
            if name not in self.fields.schema:
                raise DataError(f"{self.paths[0]} has no field {name!r}. Its fields are {list(self.fields.schema)}.")
        return list(names or self.fields.schema)

    def read(self, indices: np.ndarray, names: Sequence[str]) -> dict[str, Column]:
        """These fields of some rows, as `Fields.scalars_of` and `Fields.blobs_of` give them."""
        fields, found = self.fields, dict[str, Column]()
        if scalars := [name for name in fields.scalars if name in names]:
            found |= self.scalars.decoded(indices, lambda records: fields.scalars_of(records, scalars))
        if len(scalars) < len(names):
            found |= self.blobs.decoded(indices, lambda records: fields.blobs_of(records, names))
        return found

    def rows_in(self, nbytes: int) -> int:
        """About how many rows take that much of the files."""
        return max(1, nbytes * sum(self.counts) // max(self.scalars.nbytes + self.blobs.nbytes, 1))


def index_of(path: Path) -> Path:
    return path.with_name(path.name + ".db")


def _header(path: Path) -> tuple[Layout, list[str], int]:
    """The layout, the paths of all shards of the write, and this one's number of rows."""
    with reading(path), path.open("rb") as file:
        size, start = os.fstat(file.fileno()).st_size, file.read(PREFIX + 1)
        length = int.from_bytes(start[:PREFIX], "little")
        if start.startswith(b"SQLite"):
            raise DataError(f"{path} is the index of a MindRecord file. Name that file, without the .db.")
        if start[PREFIX:] != b"{" or not 0 < length <= min(size - PREFIX, HEADER_SIZES[1]):
            raise DataError(f"{path} is cut off, damaged or no MindRecord file: it does not begin with a whole header.")
        text = b"{" + file.read(length - 1)
    try:
        header = json.loads(text)
        (schema,), pages = header["schema"], header["page"] or []
        layout = Layout(
            Fields(schema["schema"], schema["blob_fields"] or [], header.get("version", "") >= VERSION),
            schema["desc"],
            [field["index_field"] for field in header["index_fields"] or []],
            _size(header["header_size"], HEADER_SIZES),
            _size(header["page_size"], PAGE_SIZES),
        )
        addresses = list(header["shard_addresses"])
        count = sum(page["end_row_id"] - page["start_row_id"] for page in pages if page["page_type"] == "BLOB_DATA")
        ends = [layout.header_size + page["page_id"] * layout.page_size + page["page_size"] for page in pages]
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise DataError(f"{path} has a damaged header ({error}). Copy or write it again.") from None
    if size < max(ends, default=0):
        raise DataError(f"{path} is cut off: it has {size} of {max(ends)} bytes. Copy or write it again.")
    return layout, addresses, count


def _size(value: Any, limits: tuple[int, int]) -> int:
    if not isinstance(value, int) or not limits[0] <= value <= limits[1]:
        raise ValueError(f"{value!r:.40} is no size of a header or a page")
    return value


def _index(path: Path, layout: Layout, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The spans of each row's scalars and of its blob."""
    index, size = index_of(path), path.stat().st_size
    if not index.is_file():
        raise DataError(f"{index} is missing. It is the index of {path.name}, so copy the two together.")
    spans = ", ".join(
        f"{layout.header_size} + PAGE_ID_{part} * {layout.page_size} + PAGE_OFFSET_{part}, "
        f"PAGE_OFFSET_{part}_END - PAGE_OFFSET_{part}"
        for part in ("RAW", "BLOB")
    )
    try:
        # Immutable, so that it needs no lock, which some shared file systems lack.
        with contextlib.closing(sqlite3.connect(f"{index.as_uri()}?mode=ro&immutable=1", uri=True)) as database:
            found = database.execute(f"SELECT {spans} FROM INDEXES ORDER BY ROW_ID")
            both = np.fromiter(found, [("", SPAN[n]) for n in (0, 1, 0, 1)]).view(SPAN).reshape(-1, 2)
    except (sqlite3.Error, ValueError, TypeError, OverflowError) as error:
        raise DataError(f"{index} is cut off or damaged ({error}). Copy it or write {path.name} again.") from None
    starts, sizes = both["start"].ravel(), both["size"].ravel()
    inside = (starts >= layout.header_size).all() and (starts <= size - sizes.astype(np.int64)).all()
    if len(both) != count or not inside or (np.sort(starts)[1:] < np.sort(starts + sizes)[:-1]).any():
        raise DataError(f"{index} is damaged, or is not the index of this {path.name}. Copy or write both again.")
    return both[:, 0], both[:, 1]
