"""Transforms that change the values of pixels, or the form in which an image is held."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cellnet import _checks
from cellnet._io import image_files
from cellnet.dataset import _random, _rows
from cellnet.dataset._rows import Column
from cellnet.dataset._transform import Transform, numpy_dtype
from cellnet.dataset.vision._base import ImageTransform, interval, numbers
from cellnet.dataset.vision.utils import ImageReadMode

Amount = float | Sequence[float]


class Decode(Transform):
    """The bytes of an image file as RGB: uint8 (height, width, 3), or with `to_pil` one of Pillow's images."""

    def __init__(self, to_pil: bool = False) -> None:
        self._to_pil = _checks.flag("Decode", "to_pil", to_pil)

    def _column(self, column: Column, keys: Column) -> Column:
        pictures = map(image_files.decode, _rows.cells(column))
        return [picture if self._to_pil else np.array(picture) for picture in pictures]


class ToPIL(Transform):
    """A uint8 array as one of Pillow's images, which the later transforms of the same `map` resize with Pillow."""

    def _column(self, column: Column, keys: Column) -> Column:
        from PIL import Image

        def picture(array: np.ndarray) -> Any:
            return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)

        return [value if _rows.is_picture(value) else picture(value) for value in _rows.cells(column)]


class ToNumpy(Transform):
    """One of Pillow's images as an array."""

    def _samples(self, samples: np.ndarray, keys: np.ndarray) -> np.ndarray:
        return samples


def read_image(filename: str | os.PathLike[str], mode: ImageReadMode = ImageReadMode.UNCHANGED) -> np.ndarray:
    """An image file as uint8 (height, width, channels), with one channel or three."""
    _checks.choice("read_image", "mode", mode, tuple(ImageReadMode))
    picture = image_files.decode(image_files.read_file(Path(filename)), keep_grey=mode != ImageReadMode.COLOR)
    return np.atleast_3d(np.array(picture.convert("L") if mode == ImageReadMode.GRAYSCALE else picture))


class HWC2CHW(ImageTransform):
    """Put the channels first. An image with no axis for them stays as it is."""

    _keeps_pictures = False

    def _grey(self, images: np.ndarray, keys: np.ndarray) -> np.ndarray:
        return images

    def _images(self, images: np.ndarray, keys: np.ndarray) -> np.ndarray:
        return images.transpose(0, 3, 1, 2)


class ToTensor(ImageTransform):
    """Divide by 255 and put the channels first. The result is an array of `output_type`."""

    _keeps_pictures = False

    def __init__(self, output_type: Any = np.float32) -> None:
        self._dtype = numpy_dtype("ToTensor", output_type)

    def _grey(self, images: np.ndarray, keys: np.ndarray) -> np.ndarray:
        return self._images(images[..., None], keys)

    def _images(self, images: np.ndarray, keys: np.ndarray) -> np.ndarray:
        result = images.transpose(0, 3, 1, 2).astype(np.float32, order="C")
        result /= 255
        return result.astype(self._dtype, copy=False)


class Rescale(Transform):
    """``image * rescale + shift``, as float32."""

    def __init__(self, rescale: float, shift: float) -> None:
        self._factor = np.float32(_checks.number("Rescale", "rescale", rescale, -math.inf))
        self._shift = np.float32(_checks.number("Rescale", "shift", shift, -math.inf))

    def _samples(self, samples: np.ndarray, keys: np.ndarray) -> np.ndarray:
        samples = samples.astype(np.float32, copy=False)
        samples *= self._factor
        if self._shift:
            samples += self._shift
        return samples


class Normalize(ImageTransform):
    """``(image - mean) / std`` as float32, with a value for each channel or one for all.

    The channels are the last axis, or with ``is_hwc=False`` the first.
    """

    _keeps_pictures = False

    def __init__(self, mean: Sequence[float], std: Sequence[float], is_hwc: bool = True) -> None:
        self._mean = np.array(numbers("Normalize", "mean", mean), np.float32)
        self._std = np.array(numbers("Normalize", "std", std), np.float32)
        if len(mean) != len(std) or self._std.min() <= 0:
            raise ValueError(f"Normalize needs a positive std for each mean, but got mean={mean} and std={std}.")
        self._is_hwc = _checks.flag("Normalize", "is_hwc", is_hwc)

    def _grey(self, images: np.ndarray, keys: np.ndarray) -> np.ndarray:
        return self._images(np.expand_dims(images, 3 if self._is_hwc else 1), keys).reshape(images.shape)

    def _images(self, images: np.ndarray, keys: np.ndarray) -> np.ndarray:
        channels = images.shape[3 if self._is_hwc else 1]
        if len(self._mean) not in (1, channels):
            raise ValueError(
                f"Normalize has {len(self._mean)} means, but with is_hwc={self._is_hwc} an image of shape "
                f"{images.shape[1:]} has {channels} channel(s). After HWC2CHW or ToTensor, pass is_hwc=False."
            )
        images = images.astype(np.float32, order="C", copy=False)
        images -= self._spread(self._mean, images.shape[2])
        images /= self._spread(self._std, images.shape[2])
        return images

    def _spread(self, values: np.ndarray, width: int) -> np.ndarray:
        # Over a whole line, since NumPy is slow along an axis of three.
        return np.tile(values, (width, 1)) if self._is_hwc and len(values) > 1 else values[:, None, None]


class RandomColorAdjust(ImageTransform):
    """Change the brightness, contrast, saturation and hue of an RGB image by random amounts, in a random order.

    Each argument is (least, most), or how far the amount may be from no change. The first three are factors, and
    `hue` is a part of the colour circle, from -0.5 to 0.5.
    """

    _draws = True

    def __init__(
        self, brightness: Amount = (1, 1), contrast: Amount = (1, 1), saturation: Amount = (1, 1), hue: Amount = (0, 0)
    ) -> None:
        owner = type(self).__name__
        self._ranges = np.array([
            _amounts(owner, "brightness", brightness, 1, 0, math.inf),
            _amounts(owner, "contrast", contrast, 1, 0, math.inf),
            _amounts(owner, "saturation", saturation, 1, 0, math.inf),
            _amounts(owner, "hue", hue, 0, -0.5, 0.5),
        ])  # fmt: skip

    def _images(self, images: np.ndarray, keys: np.ndarray) -> np.ndarray:
        changes = [n for n, unchanged in enumerate((1, 1, 1, 0)) if (self._ranges[n] != unchanged).any()]
        if images.shape[3] != 3 and changes != [0]:  # Brightness alone needs no colours.
            raise ValueError(
                f"{type(self).__name__} takes RGB images of (height, width, 3), but got {images.shape[1:]}."
            )
        draws, least, most = _random.uniform(keys, 8), self._ranges[:, :1], self._ranges[:, 1:]
        amounts = (least + draws[:4] * (most - least)).astype(np.float32)[..., None, None, None]
        for turn in draws[4:][changes].argsort(axis=0):
            for place, change in enumerate(changes):
                if len(chosen := np.flatnonzero(turn == place)):
                    result = _COLOR_CHANGES[change](images[chosen].astype(np.float32), amounts[change, chosen])
                    images[chosen] = result if images.dtype.kind == "f" else np.rint(result).clip(0, 255)
        return images


def _amounts(
    owner: str, name: str, value: Any, unchanged: float, minimum: float, maximum: float
) -> tuple[float, float]:
    if not isinstance(value, list | tuple):
        reach = _checks.number(owner, name, value, 0, maximum)
        value = max(minimum, unchanged - reach), unchanged + reach
    return interval(owner, name, value, minimum, maximum)


def _luma(images: np.ndarray) -> np.ndarray:
    return 0.299 * images[..., :1] + 0.587 * images[..., 1:2] + 0.114 * images[..., 2:]


def _contrast(images: np.ndarray, factors: np.ndarray) -> np.ndarray:
    means = _luma(images).reshape(len(images), -1).mean(axis=1, dtype=np.float64).astype(np.float32)
    return images * factors + means[:, None, None, None] * (1 - factors)


def _saturation(images: np.ndarray, factors: np.ndarray) -> np.ndarray:
    return images * factors + _luma(images) * (1 - factors)


def _hue(images: np.ndarray, turns: np.ndarray) -> np.ndarray:
    red, green, blue = np.moveaxis(images, 3, 0)
    top = np.maximum(np.maximum(red, green), blue)
    spread = top - np.minimum(np.minimum(red, green), blue)
    sixths = np.where(
        top == red, green - blue, np.where(top == green, blue - red + 2 * spread, red - green + 4 * spread)
    )
    sixths = sixths / np.where(spread, spread, 1) + 6 * turns[..., 0]
    places = [(sixths + offset) % 6 for offset in (5, 3, 1)]
    return np.stack([top - spread * np.minimum(place, 4 - place).clip(0, 1) for place in places], axis=3)


_COLOR_CHANGES: tuple[Any, ...] = (np.multiply, _contrast, _saturation, _hue)
