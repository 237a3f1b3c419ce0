"""Resizes many images at once, to the values that MindSpore gets from OpenCV."""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from cellnet.dataset.vision._base import cast
from cellnet.dataset.vision.utils import Inter

if TYPE_CHECKING:
    from PIL.Image import Image

#: For each of a few taps and each output position: the input position, and its weight.
Taps = tuple[np.ndarray, np.ndarray]

#: 8-bit images are weighted in fixed point, with this many bits after it.
_BITS = 11
#: Short lines are resized quickest by a matrix. BLAS gives a product of this size no threads, which would spin.
_MATRIX_CELLS, _LINES_A_PRODUCT = 2048, 128


def resize(images: np.ndarray, height: int, width: int, mode: Inter) -> np.ndarray:
    """`images`, which are (count, height, width, channels), at another size."""
    _, old_height, old_width, _ = images.shape
    if (height, width) == (old_height, old_width):
        return images
    if mode in (Inter.ANTIALIAS, Inter.PILCUBIC):
        return _with_pillow(images, height, width, mode)
    if mode is Inter.NEAREST:
        return images.take(_nearest(old_height, height), 1).take(_nearest(old_width, width), 2)
    shrinks = height <= old_height and width <= old_width
    taps = _cubic if mode is Inter.BICUBIC else _linear if mode is Inter.BILINEAR else _box if shrinks else _box_linear
    if images.dtype == np.uint8 and taps in (_linear, _box_linear):
        return _fixed_point(taps, images.shape[1:], height, width)(images)
    result = _weighted(_weighted(images, taps(old_width, width), 2), taps(old_height, height), 1)
    return cast(result, images.dtype)


def resize_picture(picture: "Image", height: int, width: int, mode: Inter) -> "Image":
    from PIL.Image import Resampling

    names = {Inter.ANTIALIAS: "LANCZOS", Inter.PILCUBIC: "BICUBIC", Inter.AREA: "BOX"}
    return picture.resize((width, height), Resampling[names.get(mode, mode.name)])


def _with_pillow(images: np.ndarray, height: int, width: int, mode: Inter) -> np.ndarray:
    from PIL import Image

    if images.dtype != np.uint8:
        raise TypeError(f"Inter.{mode.name} takes uint8 images, but got {images.dtype}. Resize before you rescale.")
    planes = [
        [resize_picture(Image.fromarray(p), height, width, mode) for p in image] for image in np.moveaxis(images, 3, 1)
    ]
    return np.moveaxis(np.array(planes), 1, 3)


def _nearest(old: int, new: int) -> np.ndarray:
    return np.minimum((np.arange(new) * (1 / (new / old))).astype(np.intp), old - 1)


def _centres(old: int, new: int) -> tuple[np.ndarray, np.ndarray]:
    """The input position before each output's centre, and how far past it that lies."""
    centres = ((np.arange(new) + 0.5) * (1 / (new / old)) - 0.5).astype(np.float32)
    return np.floor(centres).astype(np.intp), centres - np.floor(centres)


def _pair(before: np.ndarray, past: np.ndarray, old: int) -> Taps:
    return np.stack([before, before + 1]).clip(0, old - 1), np.stack([1 - past, past])


@functools.lru_cache(256)
def _linear(old: int, new: int) -> Taps:
    return _pair(*_centres(old, new), old)


@functools.lru_cache(256)
def _cubic(old: int, new: int) -> Taps:
    """Keys's kernel with a = -0.75."""
    before, past = _centres(old, new)
    offsets = np.arange(-1, 3)[:, None]
    d = np.abs(offsets - past)
    weights = np.where(d <= 1, (1.25 * d - 2.25) * d * d + 1, -0.75 * (((d - 5) * d + 8) * d - 4))
    return (before + offsets).clip(0, old - 1), weights.astype(np.float32)


@functools.lru_cache(256)
def _box(old: int, new: int) -> Taps:
    """Each input counts by how much of it the output covers."""
    edges = np.arange(new + 1) * old / new
    places = edges[:-1].astype(np.intp) + np.arange(-(-old // new) + 1)[:, None]
    covered = (np.minimum(places + 1, edges[1:]) - np.maximum(places, edges[:-1])).clip(0)
    return places.clip(0, old - 1), (covered * new / old).astype(np.float32)


@functools.lru_cache(256)
def _box_linear(old: int, new: int) -> Taps:
    """`_box` with two taps, for an image that grows."""
    before = _nearest(old, new)
    past = (np.arange(1, new + 1) - (before + 1) * (new / old)).astype(np.float32)
    return _pair(before, np.where(past > 0, past - np.floor(past), np.float32(0)), old)


def _weighted(images: np.ndarray, taps: Taps, axis: int) -> np.ndarray:
    shape = (-1,) + (1,) * (3 - axis)
    return functools.reduce(
        np.add, (images.take(at, axis) * weight.reshape(shape) for at, weight in zip(*taps, strict=True))
    )


def _whole_weights(weights: np.ndarray) -> tuple[np.ndarray, int]:
    """Fixed-point weights without the zero bits that they all end in, and how many bits are left after the point."""
    whole = np.rint(weights * (1 << _BITS)).astype(np.int32)
    common = int(np.bitwise_or.reduce(whole, axis=None))
    zeros = (common & -common).bit_length() - 1
    return whole >> zeros, _BITS - zeros


class _FixedPoint:
    """Weights two columns and keeps 7 bits after the point, weights two rows and keeps 2 bits of each, and rounds.

    NumPy is quick along long axes alone, so a line of pixels with their channels is one axis here.
    """

    def __init__(self, rows: Taps, columns: Taps, old_width: int, channels: int) -> None:
        (across, across_bits), (down, down_bits) = _whole_weights(columns[1]), _whole_weights(rows[1])
        # Simple ratios, such as 28 to 32, have short weights. Half the width is twice the speed.
        self._dtype: Any = np.uint16 if across_bits + down_bits <= 8 else np.uint32
        surplus = min(across_bits, 7) + down_bits - 2
        self._across_shift, self._down_shift = max(across_bits - 7, 0), max(surplus, 0)
        self._rows, self._columns = rows[0], (columns[0][..., None] * channels + np.arange(channels)).reshape(2, -1)
        self._across = np.repeat(across.astype(self._dtype), channels, 1)
        self._down = (down << max(-surplus, 0)).astype(self._dtype)[..., None]
        self._matrix, length = None, self._columns.shape[1]
        if old_width * channels * length <= _MATRIX_CELLS:
            # The sums stay under 2 ** 24, so float32 holds them exactly.
            self._matrix = np.zeros((old_width * channels, length), np.float32)
            np.add.at(self._matrix, (self._columns, np.arange(length)), self._across)
        if self._down.size * length <= _MATRIX_CELLS:
            self._down = np.repeat(self._down, length, 2)

    def __call__(self, images: np.ndarray) -> np.ndarray:
        count, height, _, channels = images.shape
        wide = self._widened(images.reshape(count * height, -1)).reshape(count, height, -1)
        if self._across_shift:
            wide >>= self._across_shift
        upper, lower = (wide.take(places, 1) for places in self._rows)
        del wide
        for part, weights in zip((upper, lower), self._down, strict=True):
            part *= weights
            part >>= self._down_shift
        upper += lower
        upper += 2
        upper >>= 2
        return upper.astype(np.uint8).reshape(*upper.shape[:2], -1, channels)

    def _widened(self, lines: np.ndarray) -> np.ndarray:
        if self._matrix is not None:
            blocks = lines.reshape(-1, math.gcd(len(lines), _LINES_A_PRODUCT), lines.shape[1])
            return (blocks.astype(np.float32) @ self._matrix).astype(self._dtype)
        left, right = (lines.take(places, 1).astype(self._dtype) for places in self._columns)
        left *= self._across[0]
        right *= self._across[1]
        left += right
        return left


@functools.lru_cache(256)
def _fixed_point(taps: Callable[[int, int], Taps], old_shape: tuple[int, ...], height: int, width: int) -> _FixedPoint:
    old_height, old_width, channels = old_shape
    return _FixedPoint(taps(old_height, height), taps(old_width, width), old_width, channels)
