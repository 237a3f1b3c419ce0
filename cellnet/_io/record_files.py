"""What the files that hold many records share: finding them, and reading any of their records."""

import contextlib
import glob
import itertools
import operator
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np

from cellnet._io.data_error import DataError

T = TypeVar("T")
FileNames = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
#: One array whose first axis counts the records or, where they differ in shape or dtype, a list of them.
Column = np.ndarray | list[Any]

#: The bytes of one record.
SPAN = np.dtype([("start", np.int64), ("size", np.uint32)])


def find(names: FileNames) -> list[Path]:
    """The files that a name or a pattern stands for, or a list of them. They are sorted, as in MindSpore."""
    listed: Any = names if isinstance(names, list | tuple) else [names]
    if not listed or not all(isinstance(name, str | os.PathLike) for name in listed):
        raise TypeError(f"dataset_files must be a file's name or a list of them, but got {names!r:.80}.")
    paths: list[str] = []
    for name in map(os.path.expanduser, listed):
        found = [name] if os.path.isfile(name) else list(filter(os.path.isfile, glob.glob(name, recursive=True)))
        if not found:
            cause = "is a folder. Name the files in it" if os.path.isdir(name) else "matches no file. Check the path"
            raise DataError(f"{name} {cause}.")
        paths += found
    return [Path(path).absolute() for path in sorted(paths)]


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """A block in which the system's errors name the file."""
    try:
        yield
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror or error}.") from None


class Spans:
    """The records of some files, numbered through.

    No file stays open between reads, so there may be any number of them, and a forked process shares no position.
    With `unpacked`, the spans are those in that copy of the files' content.
    """

    def __init__(self, paths: Sequence[Path], spans: Sequence[np.ndarray], unpacked: IO[bytes] | None = None) -> None:
        self._paths, self._spans, self._unpacked = paths, np.concatenate(spans), unpacked
        self._file_sizes = [path.stat().st_size for path in paths]
        self.counts, self.nbytes = [len(own) for own in spans], int(self._spans["size"].sum())
        self._firsts = np.cumsum([0, *self.counts])

    def paths_of(self, indices: np.ndarray) -> list[Path]:
        return [self._paths[file] for file in self._files_of(indices).tolist()]

    def read(self, indices: np.ndarray) -> list[bytes]:
        places, records = np.argsort(indices), [b""] * len(indices)
        wanted = zip(
            self._files_of(indices[places]).tolist(),
            places.tolist(),
            self._spans[indices[places]].tolist(),
            strict=True,
        )
        for file, own in itertools.groupby(wanted, operator.itemgetter(0)):
            with reading(path := self._paths[file]):
                descriptor = os.dup(self._unpacked.fileno()) if self._unpacked else os.open(path, os.O_RDONLY)
                try:
                    for _, place, (start, size) in own:
                        records[place] = os.pread(descriptor, size, start)
                    if not self._unpacked and os.lseek(descriptor, 0, os.SEEK_END) != self._file_sizes[file]:
                        raise DataError(f"{path} has changed since it was opened. Create the dataset again.")
                finally:
                    os.close(descriptor)
        return records

    def decoded(self, indices: np.ndarray, decode: Callable[[list[bytes]], T]) -> T:
        """What `decode` makes of these records. Its ValueError becomes one that names the file and the record."""
        records = self.read(indices)
        try:
            return decode(records)
        except ValueError:
            for index, record in zip(indices.tolist(), records, strict=True):
                try:
                    decode([record])
                except ValueError as error:
                    file = self._files_of(index)
                    raise DataError(f"{self._paths[file]}, record {index - self._firsts[file] + 1}: {error}") from None
            raise

    def _files_of(self, indices: Any) -> Any:
        return self._firsts.searchsorted(indices, "right") - 1


def column_from(flat: np.ndarray, counts: Sequence[int], name: str, shape: Sequence[int]) -> Column:
    """`flat` cut into records of `counts` elements, each in `shape`, which may have a -1."""
    try:
        if len(set(counts)) == 1:
            return flat.reshape(len(counts), *flat[: counts[0]].reshape(shape).shape)
        return [part.reshape(shape) for part in np.split(flat, np.cumsum(counts[:-1]))]
    except ValueError:
        raise ValueError(
            f"{name!r} has {counts[0]} values, which do not fit the schema's shape {list(shape)}."
        ) from None


def is_shape(shape: Any) -> bool:
    """Whether this is a list of sizes, of which one may be -1."""
    return (
        isinstance(shape, list | tuple)
        and all(isinstance(size, int | np.integer) and (0 < size < 1 << 31 or size == -1) for size in shape)
        and list(shape).count(-1) <= 1
    )
