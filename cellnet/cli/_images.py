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
    places, inner = {}, {}
    for name, files in found.items():
        # An archive is often unpacked into a folder of its own name.
        is_doubled = _subfolders(folder / name, files) == {name}
        places[name] = folder / name / name if is_doubled else folder / name
        inner[name] = _subfolders(places[name], files)
    train_name, test_name = _splits(folder, inner)
    train_folder, train = (places[train_name], classes_in(places[train_name])) if train_name else (folder, found)
    if len(train) < 2:
        raise DataError(
            f"{train_folder} has {len(train)} folder(s) of images. It needs one for each of 2 or more classes."
            + "".join(f" If they are inside {train_folder / name}, name that." for name in train)
        )
    if test_name is None:
        return _hold_out(_decoded(train_folder, train, list(train)))
    test = classes_in(test_folder := places[test_name])
    for name in sorted(test.keys() - train.keys()):
        raise DataError(f"{test_folder / name} is a class that {train_folder} lacks. Rename or remove it.")
    return _decoded(train_folder, train, list(train)), _decoded(test_folder, test, list(train))


def _subfolders(place: Path, files: list[Path]) -> set[str]:
    """Those folders in `place` that hold any of `files`."""
    depth = len(place.parts)
    return {file.parts[depth] for file in files if len(file.parts) > depth + 1}


def _splits(folder: Path, inner: dict[str, set[str]]) -> tuple[str | None, str | None]:
    """The names of the training and the test folder, if any. `inner` has the subfolders of each folder in `folder`."""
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
        return trains[0], next(iter(tests), None)
    # Splits under other names are few, and have the same subfolders, though one may lack some.
    most, *others = sorted(filter(None, inner.values()), key=len, reverse=True) or [set()]
    is_alike = all(other == most for other in others) or (len(inner) <= 4 and any(other <= most for other in others))
    if others and len(most) > 1 and is_alike and not all(map(_role, most)):
        raise DataError(
            f"{folder} has {_some(inner)}, which share the folders {_some(most)}, so it is not clear which are the "
            f"classes. {layout} Or move each class's images straight into its folder."
        )
    return None, None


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
