"""Reads the binary versions of CIFAR-10 and CIFAR-100."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cellnet._io.data_error import DataError


class _Version(NamedTuple):
    name: str
    #: The classes of each label. A record has a byte for each label, and then the red, green and blue planes.
    classes: tuple[int, ...]
    patterns: dict[str, str]
    #: The folder that the archive unpacks into, and what gives the pickled version away.
    folder: str
    pickled: tuple[str, ...]

    @property
    def advice(self) -> str:
        return f"Get the binary version, {self.name.lower()}-binary.tar.gz, and unpack it."


TEN = _Version(
    "CIFAR-10",
    (10,),
    {"train": "data_batch_*.bin", "test": "test_batch.bin"},
    "cifar-10-batches-bin",
    ("data_batch_1", "test_batch", "cifar-10-batches-py", "cifar-10-python.tar.gz"),
)
HUNDRED = _Version(
    "CIFAR-100",
    (20, 100),
    {"test": "test.bin", "train": "train.bin"},
    "cifar-100-binary",
    ("meta", "cifar-100-python", "cifar-100-python.tar.gz"),
)


def read_splits(folder: Path, splits: Sequence[str], version: _Version = TEN) -> tuple[np.ndarray, ...]:
    """The images (count, 32, 32, 3) and each label of those of `splits`, ``train`` and ``test``, that are there."""
    if not folder.is_dir():
        raise DataError(f"{folder} is not a folder. Name the folder that holds {version.name}'s .bin files.")
    patterns, labels = [pattern for split, pattern in version.patterns.items() if split in splits], len(version.classes)
    for place in (folder, folder / version.folder):
        if files := [path for pattern in patterns for path in _files(place, pattern)]:
            records = np.concatenate([_records(path, version) for path in files])
            images = records[:, labels:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
            return np.ascontiguousarray(images), *records[:, :labels].T
    for name in version.pickled:
        if (folder / name).exists():
            raise DataError(
                f"{folder / name} belongs to {version.name}'s Python version. That is pickled, and loading a pickle "
                f"can run any code. {version.advice}"
            )
    raise DataError(f"{folder} has no {' and no '.join(patterns)}. {version.advice}")


def _files(folder: Path, pattern: str) -> list[Path]:
    # Not a copy such as "data_batch_1 (1).bin", whose samples would count twice.
    paths = sorted(folder.glob(pattern))
    return [path for path in paths if "*" not in pattern or path.stem.removeprefix("data_batch_").isdigit()]


def _records(path: Path, version: _Version) -> np.ndarray:
    record = len(version.classes) + 3 * 32 * 32
    try:
        size = path.stat().st_size
        with path.open("rb") as file:
            if file.read(1) == b"\x80":
                raise DataError(f"{path} begins like a pickle, as the files of the Python version do. {version.advice}")
        if size == 0 or size % record:
            raise DataError(
                f"{path} is cut off or is no {version.name} file: its {size} bytes are not one or more records of "
                f"{record}. Download it again."
            )
        # Mapped, so that a huge file of another kind is refused before it is read.
        records = np.memmap(path, np.uint8, "r").reshape(-1, record)
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror}.") from None
    for column, classes in enumerate(version.classes):
        if (label := records[:, column].max()) >= classes:
            raise DataError(
                f"{path} is damaged or is no {version.name} file: it has the label {label}. Download it again."
            )
    return np.asarray(records)
