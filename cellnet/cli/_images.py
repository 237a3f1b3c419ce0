"""The data of ``cellnet train``. Loading it needs no torch, so a bad file is reported at once."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from cellnet._io import cifar, image_files
from cellnet._io.data_error import DataError
from cellnet._io.mnist import read_split
from cellnet.cli import CommandError

#: The height and width of the images that the networks get.
SIDE = 32
_SPLITS = {
    "train": "train|training",
    "test": "test|testing",
    "val": "val|valid|validate|validation|dev|eval|evaluation",
}
_ENDINGS = "(s|set|data|dataset|images|imgs)?"


@dataclass(frozen=True)
class Split:
    #: (count, height, width), or in colour (count, 32, 32, 3), from 0 to 255.
    images: np.ndarray
    labels: np.ndarray
    #: Whether a shift or a mirror image is known to keep the label.
    augmented: bool = False
    #: Of folders of images: the name of each label, and the folder that has them.
    classes: Sequence[str] = ()
    folder: Path | None = None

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


def describe(train: Split, test: Split) -> str:
    """The classes with their numbers of training images, and where the test set is from."""
    counts = np.bincount(train.labels, minlength=len(train.classes)).tolist()
    names: Sequence[object] = train.classes or range(len(counts))
    listed = ", ".join(f"{name} ({count})" for name, count in zip(names, counts, strict=True))
    sources = f" in {train.folder}" * bool(train.folder), f" in {test.folder}" * bool(test.folder)
    return f"{len(counts)} classes{sources[0]}: {listed}. The test set has {len(test)} images{sources[1]}."


def _digits() -> tuple[Split, Split]:
    from sklearn.datasets import load_digits

    digits = load_digits()
    return _hold_out(Split((digits.images * (255 / 16)).astype(np.uint8), digits.target.astype(np.uint8)))


def _hold_out(split: Split) -> tuple[Split, Split]:
    held = np.arange(len(split)) % 5 == 0
    train = replace(split, images=split.images[~held], labels=split.labels[~held])
    return train, Split(split.images[held], split.labels[held])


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

    found = classes_in(folder)
    if not found:
        raise DataError(
            f"{folder / 'train-images-idx3-ubyte'} is missing, and that folder has neither CIFAR-10's .bin files nor "
            "folders of images. Name one that holds one of these."
        )
    # Each folder's own subfolders, if it has images in them.
    inner = {
        name: {file.parts[len(folder.parts) + 1] for file in files if file.parent != folder / name}
        for name, files in found.items()
    }
    train_folder, test_folder = _splits(folder, inner)
    train = found if train_folder == folder else classes_in(train_folder)
    if len(train) < 2:
        raise DataError(
            f"{train_folder} has {len(train)} folder(s) of images. It needs one for each of 2 or more classes."
        )
    if test_folder is None:
        return _hold_out(_decoded(train_folder, train, list(train)))
    test = classes_in(test_folder)
    for name in sorted(test.keys() - train.keys()):
        raise DataError(f"{test_folder / name} is a class that {train_folder} lacks. Rename or remove it.")
    return _decoded(train_folder, train, list(train)), _decoded(test_folder, test, list(train))


def _splits(folder: Path, inner: dict[str, set[str]]) -> tuple[Path, Path | None]:
    """The folders with the training and the test classes. `inner` has the subfolders of each folder in `folder`."""
    roles = {name: _role(name) for name in inner}
    trains = [name for name in inner if roles[name] == "train"]
    # A test folder without classes holds images without labels.
    tests = [name for role in ("test", "val") for name in inner if roles[name] == role and inner[name]]
    # "train" or "test_tube" may be a class, next to "car" and "ship".
    is_split = all(roles.values()) or sum(bool(roles[name] and inner[name]) for name in inner) > 1
    plain = [name for name in trains if name.lower() in ("train", "training")]
    is_split |= any(inner[name] for name in plain) or bool(plain and any(map(_is_plain_test, inner)))
    is_split |= any(inner[name] for name in trains) and any(role in ("test", "val") for role in roles.values())
    layout = "Put the training set's class folders under train, and those of a test set under test."
    if is_split:
        if len(trains := plain or trains) != 1:
            raise DataError(f"{folder} has the splits {_some(inner)}, but not exactly one for training. {layout}")
        return folder / trains[0], folder / tests[0] if tests else None
    first, *others = inner.values()
    if others and len(first) > 1 and all(other == first for other in others) and not all(map(_role, first)):
        raise DataError(
            f"{folder} has {_some(inner)}, each with the folders {_some(first)}, so it is not clear which are the "
            f"classes. {layout} Or move each class's images straight into its folder."
        )
    return folder, None


def _role(name: str) -> str | None:
    """The split that a name such as ``Training``, ``seg_test`` or ``ValSet`` stands for."""
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
    roles = (role for role, names in _SPLITS.items() for word in words if re.fullmatch(f"({names}){_ENDINGS}", word))
    return next(roles, None)


def _is_plain_test(name: str) -> bool:
    return re.fullmatch(f"{_SPLITS['test']}|{_SPLITS['val']}", name.lower()) is not None


def _some(names: Collection[str]) -> str:
    return ", ".join(sorted(names)[:5]) + ", ..." * (len(names) > 5)


def _decoded(folder: Path, classes: dict[str, list[Path]], names: Sequence[str]) -> Split:
    def read(path: Path) -> np.ndarray:
        return np.asarray(image_files.decode(image_files.read_file(path)).resize((SIDE, SIDE), reducing_gap=3.0))

    labels = np.repeat([names.index(name) for name in classes], list(map(len, classes.values())))
    return Split(np.stack([read(path) for files in classes.values() for path in files]), labels, False, names, folder)
