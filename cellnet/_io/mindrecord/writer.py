"""Writes shards in a hidden folder, and moves them into place when all are whole."""

import contextlib
import json
import os
import shutil
import sqlite3
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from cellnet._io.mindrecord.reader import VERSION, Layout, index_of
from cellnet._io.mindrecord.rows import PREFIX

#: A row's scalars and its blob.
Row = tuple[bytes, bytes]

_PLACES = (
    "ROW_ID", "PAGE_ID_RAW", "PAGE_OFFSET_RAW", "PAGE_OFFSET_RAW_END", "ROW_GROUP_ID", "PAGE_ID_BLOB",
    "PAGE_OFFSET_BLOB", "PAGE_OFFSET_BLOB_END",
)  # fmt: skip
_SQL_TYPES = {"int32": "INTEGER", "int64": "INTEGER", "float32": "REAL", "float64": "REAL", "string": "TEXT"}


class Draft:
    """The shards that will be at `paths`, which are in one folder. If it is dropped, it leaves nothing behind."""

    def __init__(self, paths: Sequence[Path], layout: Layout) -> None:
        paths[0].parent.mkdir(parents=True, exist_ok=True)
        self._paths, self._folder = paths, Path(tempfile.mkdtemp(".tmp", ".mindrecord-", paths[0].parent))
        self._turn = 0
        self.discard = weakref.finalize(self, _remove, self._folder, os.getpid())
        for name in ("new", "old"):
            (self._folder / name).mkdir()
        self.shards = [_Shard(self._folder / "new" / path.name, number, layout) for number, path in enumerate(paths)]

    def add(self, rows: Sequence[Row]) -> None:
        """Give each shard an equal run of `rows`. The shards take turns at what is left over."""
        count, start = len(self.shards), 0
        each, spare = divmod(len(rows), count)
        longer = {(self._turn + n) % count for n in range(spare)}
        self._turn += spare
        for number in range(count) if each else sorted(longer):
            stop = start + each + (number in longer)
            self.shards[number].add(rows[start:stop])
            start = stop

    def publish(self) -> None:
        for shard in self.shards:
            shard.finish([path.name for path in self._paths])
        targets = [file for path in self._paths for file in (index_of(path), path)]
        # All old files go first, so that not even a kill can leave a mix that would be read as one set. The first
        # shard comes last, since that is what other ranks wait for.
        moves = [(file, self._folder / "old" / file.name) for file in targets if file.is_file()]
        moves += [(self._folder / "new" / file.name, file) for file in reversed(targets)]
        self.discard.detach()  # For now the folder holds the only copy of the old files.
        begun = []
        try:
            for source, target in moves:
                begun.append((source, target))
                os.replace(source, target)
        except BaseException:
            for source, target in reversed(begun):
                if not os.path.lexists(source):
                    os.replace(target, source)
            shutil.rmtree(self._folder, ignore_errors=True)
            raise
        shutil.rmtree(self._folder, ignore_errors=True)


def _remove(folder: Path, process: int) -> None:
    if os.getpid() == process:  # Not when a forked process ends.
        shutil.rmtree(folder, ignore_errors=True)


class _Shard:
    """One file. The blobs of a group of rows fill a page, and their scalars lie together in a page of scalars."""

    def __init__(self, path: Path, number: int, layout: Layout) -> None:
        self._path, self._number, self._layout = path, number, layout
        self._blob_pages: list[dict[str, Any]] = []
        self._scalar_pages: list[dict[str, Any]] = []
        path.touch()

    def add(self, rows: Sequence[Row]) -> None:
        with self._path.open("r+b", buffering=0) as file:
            for scalars, blob in rows:
                new_page = self._is_full(self._scalar_pages, scalars)
                if new_page or self._is_full(self._blob_pages, blob):
                    self._begin_group(new_page)
                for page, record in ((self._scalar_pages[-1], scalars), (self._blob_pages[-1], blob)):
                    done = 0
                    while done < len(record):  # A full disk first shows as a short write.
                        done += os.pwrite(file.fileno(), record[done:], self._start(page) + page["page_size"] + done)
                    page["page_size"] += len(record)
                self._blob_pages[-1]["end_row_id"] += 1

    def finish(self, siblings: Sequence[str]) -> None:
        layout = self._layout
        header = {
            "header_size": layout.header_size,
            "index_fields": [{"index_field": name, "schema_id": 0} for name in layout.indexed] or None,
            "page": sorted(self._blob_pages + self._scalar_pages, key=self._start) or None,
            "page_size": layout.page_size,
            "compression_size": 0,
            "schema": [
                {"blob_fields": layout.fields.blobs, "desc": layout.description, "schema": layout.fields.schema}
            ],
            "shard_addresses": siblings,
            "shard_id": self._number,
            "statistics": None,
            "version": VERSION,
        }
        text = json.dumps(header, separators=(",", ":")).encode()
        if PREFIX + len(text) > layout.header_size:
            raise ValueError(
                f"The header of {self._path.name} needs {PREFIX + len(text)} bytes, but has {layout.header_size}. "
                "Give set_header_size or set_page_size a larger size."
            )
        with self._path.open("r+b") as file:
            file.write(len(text).to_bytes(PREFIX, "little") + text)
            file.flush()
            os.fsync(file.fileno())
        self._write_index()

    def _is_full(self, pages: list[dict[str, Any]], record: bytes) -> bool:
        return not pages or pages[-1]["page_size"] + len(record) > self._layout.page_size

    def _start(self, page: dict[str, Any]) -> int:
        return self._layout.header_size + page["page_id"] * self._layout.page_size

    def _begin_group(self, new_page: bool) -> None:
        group, row = len(self._blob_pages), self._blob_pages[-1]["end_row_id"] if self._blob_pages else 0
        self._add_page(self._blob_pages, "BLOB_DATA", row, [{"id": 0, "offset": 0}])
        if new_page:
            self._add_page(self._scalar_pages, "RAW_DATA", 0, [])
        self._scalar_pages[-1]["row_group_ids"].append({"id": group, "offset": self._scalar_pages[-1]["page_size"]})

    def _add_page(self, pages: list[dict[str, Any]], kind: str, row: int, groups: list[dict[str, int]]) -> None:
        number = len(self._blob_pages) + len(self._scalar_pages)
        place = {"page_id": number, "page_type": kind, "page_type_id": len(pages), "shard_id": self._number}
        pages.append({**place, "page_size": 0, "start_row_id": row, "end_row_id": row, "row_group_ids": groups})

    def _write_index(self) -> None:
        schema, indexed = self._layout.fields.schema, self._layout.indexed
        columns = [f"{name} INT NOT NULL" for name in _PLACES]
        for number, name in enumerate(indexed):
            columns += [f"INC_{number} INT", f'"{name}_0" {_SQL_TYPES[schema[name]["type"]]}']
        key = ", ".join(["ROW_ID", *(f"INC_{number}" for number in range(len(indexed)))])
        with contextlib.closing(sqlite3.connect(index_of(self._path))) as database, self._path.open("rb") as file:
            database.executescript(
                f"PRAGMA journal_mode = OFF; BEGIN; CREATE TABLE INDEXES({', '.join(columns)}, PRIMARY KEY({key}));"
                "CREATE TABLE SHARD_NAME(NAME TEXT NOT NULL);"
            )
            database.execute("INSERT INTO SHARD_NAME VALUES(?)", [self._path.name])
            database.executemany(f"INSERT INTO INDEXES VALUES({', '.join('?' * len(columns))})", self._entries(file))
            database.commit()

    def _entries(self, file: BinaryIO) -> Iterator[list[Any]]:
        """The index's rows. They are read back from the file, so that a long write takes no more memory."""
        fields, indexed = self._layout.fields, self._layout.indexed

        def size_at(page: dict[str, Any], offset: int) -> int:
            return PREFIX + int.from_bytes(os.pread(file.fileno(), PREFIX, self._start(page) + offset), "little")

        for page in self._scalar_pages:
            for group in page["row_group_ids"]:
                blobs, start, blob_start = self._blob_pages[group["id"]], group["offset"], 0
                for row in range(blobs["start_row_id"], blobs["end_row_id"]):
                    end, blob_end = start + size_at(page, start), blob_start + size_at(blobs, blob_start)
                    entry = [row, page["page_id"], start, end, group["id"], blobs["page_id"], blob_start, blob_end]
                    record = os.pread(file.fileno(), end - start, self._start(page) + start)
                    for (value,) in fields.scalars_of([record], indexed).values():
                        entry += [0, value if value == value else "nan"]  # SQLite would store NULL.
                    yield entry
                    start, blob_start = end, blob_end
