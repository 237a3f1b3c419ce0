"""Transforms that mix the images of a batch, and their one-hot labels in the same proportions."""

import numpy as np

from cellnet import _checks
from cellnet.dataset import _random, _rows
from cellnet.dataset._rows import Column
from cellnet.dataset._transform import Transform
from cellnet.dataset.vision._base import cast
from cellnet.dataset.vision.utils import ImageBatchFormat

__all__ = ["CutMixBatch", "MixUp", "MixUpBatch"]

Pair = tuple[np.ndarray, np.ndarray]


class _Mix(Transform):
    _draws = True

    def __init__(self, alpha: float) -> None:
        self._alpha = _checks.number(type(self).__name__, "alpha", alpha, 1e-9)

    def _apply(self, columns: list[Column], keys: Column) -> list[Column]:
        owner, results = type(self).__name__, []
        if len(columns) != 2:
            raise ValueError(f"{owner} takes two columns, but got {len(columns)}. Map it over ['image', 'label'].")
        for images, labels, key in zip(*map(_rows.cells, columns), _rows.first_keys(keys).tolist(), strict=True):
            if images.ndim != 4 or labels.ndim < 2 or len(images) != len(labels):
                raise ValueError(
                    f"{owner} takes a batch of images and their one-hot labels, but got the shapes {images.shape} and "
                    f"{labels.shape}. Put OneHot and then batch before it."
                )
            results.append(self._mixed(images, labels, _random.stream(key)))
        return _rows.rows_of(results, keys).columns

    def _mixed(self, images: np.ndarray, labels: np.ndarray, random: np.random.RandomState) -> Pair:
        raise NotImplementedError


class MixUpBatch(_Mix):
    """Blend each image with a random one of its batch. One share, from Beta(alpha, alpha), holds for the whole batch.

    Images keep their dtype, and labels become float32.
    """

    def __init__(self, alpha: float = 1.0) -> None:
        super().__init__(alpha)

    def _mixed(self, images: np.ndarray, labels: np.ndarray, random: np.random.RandomState) -> Pair:
        shares, others = random.beta(self._alpha, self._alpha, 1).astype(np.float32), random.permutation(len(images))
        return cast(_blend(images, others, shares), images.dtype), _blend(labels, others, shares).astype(np.float32)


class MixUp(_Mix):
    """Blend each image with the next of its batch, by a share of its own from Beta(alpha, alpha). Gives float64."""

    def __init__(self, batch_size: int, alpha: float, is_single: bool = True) -> None:
        super().__init__(alpha)
        _checks.integer("MixUp", "batch_size", batch_size)
        _checks.only("MixUp", "is_single", is_single, True)

    def _mixed(self, images: np.ndarray, labels: np.ndarray, random: np.random.RandomState) -> Pair:
        shares, others = random.beta(self._alpha, self._alpha, len(images)), np.roll(np.arange(len(images)), -1)
        return _blend(images, others, shares), _blend(labels, others, shares)


class CutMixBatch(_Mix):
    """With the probability `prob`, replace a box of each image with that of a random one of its batch.

    The box's share of the area is from Beta(alpha, alpha), before the edges cut it. Labels become float32.
    """

    def __init__(self, image_batch_format: ImageBatchFormat, alpha: float = 1.0, prob: float = 1.0) -> None:
        super().__init__(alpha)
        self._format = _checks.choice("CutMixBatch", "image_batch_format", image_batch_format, tuple(ImageBatchFormat))
        self._probability = _checks.number("CutMixBatch", "prob", prob, 0, 1)

    def _mixed(self, images: np.ndarray, labels: np.ndarray, random: np.random.RandomState) -> Pair:
        view = images if self._format == ImageBatchFormat.NHWC else np.moveaxis(images, 1, 3)
        if view.shape[3] not in (1, 3):
            raise ValueError(f"CutMixBatch needs 1 or 3 channels, but got {images.shape}. Check image_batch_format.")
        others, shares, size = random.permutation(len(images)), np.ones(len(images), np.float32), view.shape[1:3]
        sources = view[others]
        for n in np.flatnonzero(random.random_sample(len(images)) < self._probability):
            halves = (np.sqrt(random.beta(self._alpha, self._alpha)) * np.array(size)).astype(int) // 2
            middle = random.randint(0, np.add(size, 1))
            (top, left), (bottom, right) = (middle - halves).clip(0), middle + halves
            box = np.s_[n, top:bottom, left:right]
            view[box] = sources[box]
            shares[n] = 1 - view[box].size / view[n].size
        return images, _blend(labels, others, shares).astype(np.float32)


def _blend(values: np.ndarray, others: np.ndarray, shares: np.ndarray) -> np.ndarray:
    shares = shares.reshape(-1, *(1,) * (values.ndim - 1))
    return shares * values + (1 - shares) * values[others]
