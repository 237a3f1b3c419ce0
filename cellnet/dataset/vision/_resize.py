"""Resizes many images at once, to the values that MindSpore gets from OpenCV."""

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from cellnet.dataset.vision.utils import Inter

if TYPE_CHECKING:
    from PIL.Image import Image

#: For each of a few taps and each output position: the input position, and its weight.
Taps = tuple[np.ndarray, np.ndarray]

#: 8-bit images are weighted in fixed point, with this many bits after it.
_BITS = 11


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
    rows, columns = taps(old_height, height), taps(old_width, width)
    if images.dtype == np.uint8 and taps in (_linear, _box_linear):
        return _fixed_point(images, rows, columns)
    result = _weighted(_weighted(images, columns, 2), rows, 1)
    if images.dtype.kind in "iu":
        result = np.rint(result).clip(np.iinfo(images.dtype).min, np.iinfo(images.dtype).max)
    return result.astype(images.dtype, copy=False)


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


def _fixed_point(images: np.ndarray, rows: Taps, columns: Taps) -> np.ndarray:
    """Weight two columns and keep 7 bits after the point, weight two rows and keep 2 bits of each, and round."""
    count, _, _, channels = images.shape
    (across, across_bits), (down, down_bits) = _whole_weights(columns[1]), _whole_weights(rows[1])
    # Simple ratios, such as 28 to 32, have short weights. Half the width is twice the speed.
    dtype: Any = np.uint16 if across_bits + down_bits <= 8 else np.uint32
    surplus = min(across_bits, 7) + down_bits - 2
    # NumPy is quick along long axes alone. So the images become the last axis, and a line of them all is one axis.
    lines = np.ascontiguousarray(images.transpose(1, 2, 3, 0)).reshape(*images.shape[1:3], -1)
    across = np.repeat(across.astype(dtype), channels * count, 1)
    wide, right = (_columns(lines, at).astype(dtype) for at in columns[0])
    wide *= across[0]
    right *= across[1]
    wide += right
    del lines, right
    if across_bits > 7:
        wide >>= across_bits - 7
    upper, lower = wide[rows[0][0]], wide[rows[0][1]]
    del wide
    for part, weights in zip((upper, lower), (down << max(-surplus, 0)).astype(dtype), strict=True):
        part *= weights[:, None]
        part >>= max(surplus, 0)
    upper += lower
    upper += 2
    upper >>= 2
    return upper.astype(np.uint8).reshape(len(upper), -1, channels, count).transpose(3, 0, 1, 2).copy()


def _columns(lines: np.ndarray, places: np.ndarray) -> np.ndarray:
    height, _, depth = lines.shape
    if depth >= 8:
        return lines.take(places, 1).reshape(height, -1)
    return lines.reshape(height, -1).take((places[:, None] * depth + np.arange(depth)).ravel(), 1)
