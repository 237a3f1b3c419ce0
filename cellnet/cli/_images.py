"""The data of ``cellnet train``. Loading it needs no torch, so a bad file is reported at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cellnet._io import cifar, image_files
from cellnet._io.data_error import DataError
from cellnet._io.mnist import read_split
from cellnet.cli import CommandError

#: The height and width of the images that the networks get.
SIDE = 32
_TEST_FOLDERS = ("test", "val", "valid", "validation")


@dataclass(frozen=True)
class Split:
    #: (count, height, width), or in colour (count, 32, 32, 3), from 0 to 255.
    images: np.ndarray
    labels: np.ndarray
    #: Whether a shift or a mirror image is known to keep the label.
    augmented: bool = False

    @property
    def channels(self) -> int:
        return 1 if self.images.ndim == 3 else 3

    def __len__(self) -> int:
        return len(self.labels)


def load(folder: Path | None, out: Path | None = None) -> tuple[Split, Split]:
    """The training set and the test set. `out`, the folder of results, is no class of images."""
    if folder is None:
        return _digits()
    try:
        if not folder.is_dir():
            raise DataError(f"{folder} is not a folder. Name the one that holds the data, unpacked.")
        if any(folder.glob("*-ubyte*")):
            return _mnist(folder)
        if any(any(folder.glob(pattern)) for pattern in ("data_batch_*", "test_batch*", "cifar-10-*")):
            return _cifar_10(folder)
        return _image_folder(folder, out)
    except DataError as error:
        raise CommandError(error) from None


def _digits() -> tuple[Split, Split]:
    from sklearn.datasets import load_digits

    digits = load_digits()
    return _hold_out(Split((digits.images * (255 / 16)).astype(np.uint8), digits.target.astype(np.uint8)))


def _hold_out(split: Split) -> tuple[Split, Split]:
    held = np.arange(len(split)) % 5 == 0
    return Split(split.images[~held], split.labels[~held]), Split(split.images[held], split.labels[held])


def _mnist(folder: Path) -> tuple[Split, Split]:
    train_images, train_labels, train_file = read_split(folder, "train")
    test_images, test_labels, test_file = read_split(folder, "t10k")
    if train_images.shape[1:] != test_images.shape[1:]:
        raise DataError(
            f"{train_file} has images of {train_images.shape[1:]} pixels, but {test_file} has "
            f"{test_images.shape[1:]}. Use files of the same data set."
        )
    return Split(train_images, train_labels), Split(test_images, test_labels)


def _cifar_10(folder: Path) -> tuple[Split, Split]:
    train, test = cifar.read_splits(folder, ["train"]), cifar.read_splits(folder, ["test"])
    for name in (f"data_batch_{number}.bin" for number in range(1, 6)):
        if not any(folder.glob(name)) and not any(folder.glob(f"*/{name}")):
            raise DataError(f"{folder / name} is missing. Unpack all of cifar-10-binary.tar.gz.")
    return Split(train[0], train[1], augmented=True), Split(test[0], test[1])


def _image_folder(folder: Path, out: Path | None) -> tuple[Split, Split]:
    def classes_in(place: Path) -> dict[str, list[Path]]:
        found = image_files.find_classes(place, None, None).items()
        return {
            name: files for name, files in found if files and not (out and (place / name).resolve() == out.resolve())
        }

    parts = {name.lower(): folder / name for name in classes_in(folder)}
    if not parts:
        raise DataError(
            f"{folder / 'train-images-idx3-ubyte'} is missing, and that folder has neither CIFAR-10's .bin files nor "
            "folders of images. Name one that holds one of these."
        )
    train_folder = parts.get("train", folder)
    # "train" may be a class, next to "car" and "ship".
    if train_folder != folder and not classes_in(train_folder) and parts.keys().isdisjoint(_TEST_FOLDERS):
        train_folder, parts = folder, {}
    train = classes_in(train_folder)
    if len(train) < 2:
        raise DataError(
            f"{train_folder} has {len(train)} folder(s) of images. It needs one for each of 2 or more classes."
        )
    # A test folder without classes holds images without labels.
    tests = (parts[name] for name in _TEST_FOLDERS if "train" in parts and name in parts and classes_in(parts[name]))
    if (test_folder := next(tests, None)) is None:
        return _hold_out(_decoded(train, list(train)))
    test = classes_in(test_folder)
    for name in sorted(test.keys() - train.keys()):
        raise DataError(f"{test_folder / name} is a class that {train_folder} lacks. Rename or remove it.")
    return _decoded(train, list(train)), _decoded(test, list(train))


def _decoded(classes: dict[str, list[Path]], names: Sequence[str]) -> Split:
    def read(path: Path) -> np.ndarray:
        return np.asarray(image_files.decode(image_files.read_file(path)).resize((SIDE, SIDE), reducing_gap=3.0))

    labels = np.repeat([names.index(name) for name in classes], list(map(len, classes.values())))
    return Split(np.stack([read(path) for files in classes.values() for path in files]), labels)
