"""Rows of a dataset, held by column so that a transform can take many at once."""

import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cellnet import _checks
from cellnet.dataset import _random

#: One array whose first axis counts the rows or, where the rows differ in shape, a list of them.
Column = np.ndarray | list[Any]


@dataclass
class Rows:
    """Whoever gets these owns the arrays, and may change them in place."""

    columns: list[Column]
    #: The random key of each sample. In a batched dataset a row has as many as it has samples.
    keys: Column

    def __len__(self) -> int:
        return len(self.keys)

    def each(self, function: Callable[[Column], Column]) -> "Rows":
        return Rows([function(column) for column in self.columns], function(self.keys))

    def pick(self, positions: np.ndarray) -> "Rows":
        return self.each(
            lambda column: [column[n] for n in positions] if isinstance(column, list) else column[positions]
        )

    @property
    def nbytes(self) -> int:
        parts = (column if isinstance(column, list) else [column] for column in self.columns)
        return sum(array.nbytes for part in parts for array in part)


#: Gives the rows at some positions of an epoch. If the dataset is not indexed, the positions are consecutive and later
#: than any before, and fewer rows than were asked for mean the end.
Reader = Callable[[np.ndarray], Rows]


def nothing() -> Rows:
    return Rows([], np.empty(0, np.uint64))


def cells(column: Column) -> list[Any]:
    """Each row's value. A scalar is an array with no axes."""
    if isinstance(column, list):
        return column
    return list(column) if column.ndim > 1 else [column[n, ...] for n in range(len(column))]


def column_of(values: list[Any]) -> Column:
    """`values` as one array, if they are plain arrays that are alike."""
    first = values[0]
    if all(type(value) is np.ndarray and value.shape == first.shape and value.dtype == first.dtype for value in values):
        return np.array(values)
    return values


def rows_of(records: Sequence[Sequence[Any]], keys: Column) -> Rows:
    return Rows([column_of(list(values)) for values in zip(*records, strict=True)], keys)


def joined(parts: Sequence[Rows]) -> Rows:
    parts = [part for part in parts if len(part)]
    if len(parts) < 2:
        return parts[0] if parts else nothing()
    columns = [_joined(pieces) for pieces in zip(*(part.columns for part in parts), strict=True)]
    return Rows(columns, _joined([part.keys for part in parts]))


def by_group(groups: np.ndarray, make: Callable[[int, np.ndarray], Rows]) -> Rows:
    """A row for each item of `groups`. `make` gets a group's number and its places, and gives those rows."""
    parts = [make(group, np.flatnonzero(groups == group)) for group in np.unique(groups).tolist()]
    rows = joined(parts)
    return rows if len(parts) == 1 else rows.pick(np.argsort(np.argsort(groups, kind="stable")))


def salted(keys: Column, number: int) -> Column:
    """Other keys of the same shape."""
    if isinstance(keys, list):
        return [_random.derive(row[None], number)[0, ...] for row in keys]
    return _random.derive(keys, number)


def first_keys(keys: Column) -> np.ndarray:
    """One key for each row. That of a batch is its first sample's."""
    if isinstance(keys, list):
        return np.array([row.flat[0] for row in keys], np.uint64)
    return keys.reshape(len(keys), -1)[:, 0]


def _joined(pieces: Sequence[Any]) -> Column:
    if all(isinstance(piece, np.ndarray) for piece in pieces) and len({(p.shape[1:], p.dtype) for p in pieces}) == 1:
        return np.concatenate(pieces)
    return [cell for piece in pieces for cell in cells(piece)]


def in_batches(column: Column, size: int, name: str | None) -> Column:
    """`column` with each `size` rows made into one. That of the keys has no `name`."""
    if isinstance(column, np.ndarray) and len(column) % size == 0:
        return column.reshape(len(column) // size, size, *column.shape[1:])
    batches = [column[start : start + size] for start in range(0, len(column), size)]
    if isinstance(column, np.ndarray):
        return batches
    return [stacked(batch, name) for batch in batches]


def stacked(values: Any, name: str | None) -> np.ndarray:
    shapes = list(dict.fromkeys(value.shape for value in values))
    if len(shapes) > 1 and name is None:  # Batches of several sizes, which a function has made alike.
        return np.array([keys.flat[0] for keys in values])
    if len(shapes) > 1:
        raise ValueError(
            f"batch: the column {name!r} has rows of shape {shapes[0]} and of shape {shapes[1]}. "
            "Give them one shape first, as Decode and then Resize((height, width)) do for images."
        )
    return np.array(values)


def records(read: Reader, count: int) -> Iterator[tuple[Any, ...]]:
    """Each row of a dataset that is not indexed, with its keys last. It is read `count` rows at a time."""
    for start in itertools.count(0, count):
        rows = read(np.arange(start, start + count))
        yield from each_record(rows)
        if len(rows) < count:
            return


def each_record(rows: Rows) -> Iterator[tuple[Any, ...]]:
    # Copies, since a row that waits in a buffer would keep its whole chunk alive.
    return (tuple(cell.copy() for cell in row) for row in zip(*map(cells, (*rows.columns, rows.keys)), strict=True))


def from_records(found: Sequence[tuple[Any, ...]]) -> Rows:
    return rows_of([row[:-1] for row in found], column_of([row[-1] for row in found])) if found else nothing()


def in_turn(items: Iterator[Any]) -> Callable[[np.ndarray], list[Any]]:
    """Gives the items at consecutive positions, and passes over those before them."""
    reached = 0

    def take(positions: np.ndarray) -> list[Any]:
        nonlocal reached
        skipped, reached = int(positions[0]) - reached, int(positions[-1]) + 1
        return list(itertools.islice(items, skipped, skipped + len(positions)))

    return take


def reader_of(items: Iterator[tuple[Any, ...]]) -> Reader:
    """The reverse of `records`."""
    take = in_turn(items)
    return lambda positions: from_records(take(positions))


def checked_shape(owner: str, shape: Any) -> list[int | None] | None:
    """A shape to pad to, in which a length may be None."""
    if shape is not None and not isinstance(shape, list | tuple):
        raise TypeError(f"{owner}: the shape to pad to must be a list, such as [128], but got {shape!r}.")
    return None if shape is None else [n if n is None else _checks.integer(owner, "a padded length", n) for n in shape]


def padded(owner: str, array: np.ndarray, shape: Sequence[int | None], value: Any) -> np.ndarray:
    """`array` with each axis cut or filled to `shape`, where None keeps one. By default with 0, or an empty string."""
    if len(shape) != array.ndim:
        raise ValueError(
            f"{owner}: a row of shape {array.shape} cannot be padded to {list(shape)}, which has other axes."
        )
    sizes = [have if wanted is None else wanted for have, wanted in zip(array.shape, shape, strict=True)]
    result, kept = filled(owner, array, sizes, value), tuple(map(slice, map(min, sizes, array.shape)))
    result[kept] = array[kept]
    return result


def filled(owner: str, like: np.ndarray, shape: Sequence[int], value: Any) -> np.ndarray:
    """An array of `value`, whose dtype is that of `like`, or for strings a wide enough one."""
    if value is None:
        return np.zeros(shape, like.dtype)
    if isinstance(value, str | bytes) != (like.dtype.kind in "SU"):
        raise TypeError(f"{owner}: a column of {like.dtype} cannot be filled with {value!r}. Give a value of its kind.")
    dtype = np.result_type(like, np.array(value, like.dtype.kind)) if like.dtype.kind in "SU" else like.dtype
    return np.full(shape, np.array(value).astype(dtype))


def is_picture(value: Any) -> bool:
    """Whether `value` is one of Pillow's images."""
    return isinstance(value, getattr(sys.modules.get("PIL.Image"), "Image", ()))


def as_array(value: Any, owner: str) -> np.ndarray:
    """A copy of a value from a user's code, which may write to the same buffer again."""
    if type(value) is not np.ndarray:
        if hasattr(value, "asnumpy"):
            value = value.asnumpy()
        elif hasattr(value, "detach"):
            value = value.detach().cpu().numpy()
    try:
        array = np.array(value)
    except ValueError:
        array = np.array(None)
    if array.dtype.kind not in "biufSU":
        raise TypeError(
            f"{owner} gave a {type(value).__name__} that is no array of numbers or strings: {value!r:.80}. "
            "Give an array, a number or a string for each column, and several columns as a tuple."
        )
    return array
