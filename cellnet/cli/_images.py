"""The data of ``cellnet train``. Loading it needs no torch, so a bad file is reported at once."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cellnet.cli import CommandError
from cellnet.dataset._mnist import DataError, read_split


@dataclass(frozen=True)
class Split:
    #: (count, height, width), from 0 to 255.
    images: np.ndarray
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)


def load(folder: Path | None) -> tuple[Split, Split]:
    """The training set and the test set."""
    if folder is None:
        return _digits()
    try:
        (*train, train_file), (*test, test_file) = read_split(folder, "train"), read_split(folder, "t10k")
    except DataError as error:
        raise CommandError(error) from None
    if train[0].shape[1:] != test[0].shape[1:]:
        raise CommandError(
            f"{train_file} has images of {train[0].shape[1:]} pixels, but {test_file} has {test[0].shape[1:]}. "
            "Use files of the same data set."
        )
    return Split(*train), Split(*test)


def _digits() -> tuple[Split, Split]:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images, labels = (digits.images * (255 / 16)).astype(np.uint8), digits.target.astype(np.uint8)
    held_out = np.arange(len(labels)) % 5 == 0
    return Split(images[~held_out], labels[~held_out]), Split(images[held_out], labels[held_out])
