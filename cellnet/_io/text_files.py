"""Reads files of lines and CSV files, which must be UTF-8."""

import csv
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cellnet import _messages
from cellnet._io.data_error import DataError
from cellnet._io.record_files import SPAN, Column, Spans, reading

_SEPARATORS, _SAMPLE_LINES = ",;\t|", 20


class Lines:
    """A file's lines with their endings, and where the last one that was given ends."""

    def __init__(self, path: Path, newline: str = "") -> None:
        self._path, self._newline = path, newline
        self.number = self.end = 0

    def __iter__(self) -> Iterator[str]:
        # Bad bytes are let through to `encode`, which then shows the very line that has them.
        with reading(self._path), self._path.open("r", -1, "utf-8", "surrogateescape", self._newline) as file:
            for self.number, line in enumerate(file, 1):
                try:
                    self.end += len(line.encode())
                except UnicodeEncodeError:
                    raise self._not_text("") from None
                if "\0" in line:
                    raise self._not_text(", or has a NUL byte")
                yield _without_mark(line)

    def _not_text(self, otherwise: str) -> DataError:
        return DataError(f"{self._path}, line {self.number}: this is not UTF-8 text{otherwise}. Save it as UTF-8 text.")


def _without_mark(text: str) -> str:
    # Files that were joined have a byte-order mark in the middle too.
    return text.removeprefix("\ufeff")


def index_lines(paths: Sequence[Path]) -> Spans:
    """The lines that are not empty."""

    def spans(path: Path) -> Iterator[tuple[int, int]]:
        with reading(path), path.open("rb") as file:
            # As in MindSpore, a stray carriage return ends no line, which would put two parallel files out of step.
            lines, start = Lines(path, "\n" if b"\n" in file.read(1 << 20) else ""), 0
        for line in lines:
            if line.rstrip("\r\n"):
                yield start, lines.end - start
            start = lines.end

    return Spans(paths, [np.fromiter(spans(path), SPAN) for path in paths])


def lines_in(records: Sequence[bytes]) -> list[Column]:
    return [[np.array(_without_mark(record.decode()).rstrip("\r\n")) for record in records]]


def _integer(text: str) -> int:
    # Data frames write 3.0 for 3. But 3.000 may be three thousand.
    if abs((value := int(text.rstrip().removesuffix(".0"))) + 0.5) > 1 << 31:
        raise ValueError(text)
    return value


_PARSERS: dict[str, Callable[[str], Any]] = {"int32": _integer, "float32": float}


class Tables:
    """CSV files with the same columns. They are checked whole, so that no error waits for the middle of an epoch.

    Args:
        names: None if each file has a header.
        dtypes: For each of the first columns ``int32``, ``float32`` or None for text.
    """

    def __init__(
        self, paths: Sequence[Path], separator: str, names: Sequence[str] | None, dtypes: Sequence[str | None]
    ) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), (1 << 31) - 1))  # The default is too small for a document.
        self._numbers = {column: dtype for column, dtype in enumerate(dtypes) if dtype}
        self._tables, spans = dict[Path, _Table](), []
        for path in paths:
            self._tables[path] = table = _Table(path, separator, names, dtypes)
            spans.append(np.fromiter(table.scan(), SPAN))
            self.names = self._tables[paths[0]].names
            if table.names != self.names:
                raise DataError(
                    f"{path} has the columns {table.names}, but {paths[0]} has {self.names}. Give them the same header."
                )
        self.spans = Spans(paths, spans)

    def read(self, indices: np.ndarray) -> list[Column]:
        tables = [self._tables[path] for path in self.spans.paths_of(indices)]
        rows = list(map(_Table.split, tables, self.spans.read(indices)))
        columns: list[Column] = []
        for column in range(len(self.names)):
            if dtype := self._numbers.get(column):
                columns.append(np.array([_PARSERS[dtype](row[column]) for row in rows], dtype))
            else:
                columns.append([np.array(row[column]) for row in rows])
        return columns


class _Table:
    """One CSV file."""

    def __init__(self, path: Path, separator: str, names: Sequence[str] | None, dtypes: Sequence[str | None]) -> None:
        self._path, self._dtypes, self._has_header, self.names = path, dtypes, names is None, list(names or ())
        self._sample = list(itertools.islice((line for line in Lines(path) if line.strip()), _SAMPLE_LINES))
        # Excel's way to name the separator.
        self._declared = re.fullmatch(r'"?sep=([^"\r\n])["\s,;]*', self._sample[0], re.I) if self._sample else None
        self._sample = self._sample[bool(self._declared) :]
        self._separator = self._declared[1] if self._declared else separator
        first = next(csv.reader(self._sample, delimiter=self._separator), [])
        self._spaced = self._has_header and len(first) > 1 and all(name.startswith(" ") for name in first[1:])
        self._dialect = self._reader([]).dialect

    def split(self, record: bytes) -> list[str]:
        return next(csv.reader([_without_mark(record.decode())], self._dialect))

    def scan(self) -> Iterator[tuple[int, int]]:
        """The span of each row. Afterwards `names` is known."""
        rows = self._rows()
        if self._has_header:
            self._read_header(rows)
        width, names = len(self.names), self.names
        numbers = [(column, dtype) for column, dtype in enumerate(self._dtypes[:width]) if dtype]
        for line, row, span in rows:
            if len(row) < width or (len(row) > width and "".join(row[width:]).strip()):
                raise self._error(line, self._wrong_width(row))
            if row[0].strip() == names[0] and width > 1 and [cell.strip() for cell in row[:width]] == names:
                if self._has_header:  # Files were joined.
                    continue
                _messages.warn(f"{self._path}: with column_names, its header is read as a row. Leave them out.")
            for column, dtype in numbers:
                try:
                    _PARSERS[dtype](row[column])
                except ValueError:
                    raise self._error(
                        line,
                        f"{names[column]!r} is {row[column]!r:.60}, but column_defaults makes it {dtype}. Write it as "
                        f'{"1234" if dtype == "int32" else "1234.5"}, or give "" as the default to read it as text.',
                    ) from None
            yield span
        if len(self._dtypes) > width:  # Only now, since the likelier cause is a title, which the rows show.
            raise self._error(0, f"column_defaults has {len(self._dtypes)} values for the columns {names}.")

    def _reader(self, lines: Any) -> Any:
        return csv.reader(lines, delimiter=self._separator, skipinitialspace=self._spaced, strict=True)

    def _rows(self) -> Iterator[tuple[int, list[str], tuple[int, int]]]:
        """The first line, the values and the span of each row that is not empty."""
        lines = Lines(self._path)
        texts = iter(lines)
        if self._declared:
            next(text for text in texts if text.strip())
        line, start = lines.number + 1, lines.end
        try:
            for row in self._reader(texts):
                if "".join(row).strip():
                    yield line, row, (start, lines.end - start)
                line, start = lines.number + 1, lines.end
        except csv.Error as error:
            fix = 'Put the value between " and ", and write each " inside it twice.'
            raise self._error(line, f"a quoted value does not end where it should ({error}). {fix}") from None

    def _read_header(self, rows: Iterator[tuple[int, list[str], Any]]) -> None:
        line, row, _ = next(rows, (0, [], None))
        if not row:
            raise self._error(0, "it has no header and no rows. Remove it from dataset_files.")
        self.names, self._header_line = [name.strip() for name in row], line
        while not self.names[-1]:  # A spreadsheet saves the empty columns that were once used.
            self.names.pop()
        if len(set(self.names)) < len(self.names) or "" in self.names[1:]:
            fix = "Name each column differently, or delete it if it is a title. With no header, pass column_names."
            raise self._error(line, f"the header is {self.names!r:.200}. {fix}")
        if len(self.names) == 1 and self._other_separator():
            raise self._error(line, "the header has only one column.")
        # A title with a comma can pass for a header, but its space gives it away.
        second = next(csv.reader(self._sample[1:], delimiter=self._separator), [])
        if self._spaced and len(second) > 1 and all(re.fullmatch(r"[^\W\d][\w ]*", name) for name in second):
            fix = "Delete it or, if it is the header, the spaces after its separators."
            raise self._error(line, f"this seems to be a title above the header {second!r:.200}. {fix}")

    def _wrong_width(self, row: list[str]) -> str:
        source = f"the header in line {self._header_line}" if self._has_header else "column_names"
        problem = f"it has {len(row)} value(s), but {source} has {len(self.names)}: {self.names!r:.200}."
        quote = f' Put a value that has a {self._separator!r} between " and ".' if len(row) > len(self.names) else ""
        return f"{problem} Delete any title or note above or below the table.{quote}"

    def _other_separator(self) -> str | None:
        """One that gives the first lines as many values as each other, and more than the present one does."""

        def width(separator: str) -> int:
            widths = [len(row) for row in csv.reader(self._sample, delimiter=separator)]
            later = set(widths[len(widths) // 3 :])  # There may be a title.
            return min(later) if len(later) == 1 else 1

        best = max(_SEPARATORS, key=width)
        return best if width(best) > width(self._separator) else None

    def _error(self, line: int, problem: str) -> DataError:
        if other := self._other_separator():
            problem += f" Its values seem to be separated by {other!r}, so pass field_delim={other!r}."
        return DataError(f"{self._path}{f', line {line}' if line else ''}: {problem}")
