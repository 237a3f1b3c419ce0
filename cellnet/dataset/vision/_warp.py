"""Rotation and the other affine transforms. Arrays are sampled as OpenCV does it, and Pillow's images by Pillow."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from cellnet import _checks
from cellnet.dataset import _random
from cellnet.dataset.vision._base import ImageTransform, cast, checked_fill, checked_mode, interval, numbers
from cellnet.dataset.vision.utils import Inter

__all__ = ["Affine", "RandomAffine", "RandomRotation", "Rotate"]

Fill = int | Sequence[int]
Range = float | Sequence[float]

_CUBIC = (Inter.BICUBIC, Inter.PILCUBIC, Inter.ANTIALIAS)


class _Warp(ImageTransform):
    def __init__(self, resample: Inter, fill_value: Fill) -> None:
        owner = type(self).__name__
        self._mode, self._fill = checked_mode(owner, resample), checked_fill(owner, fill_value)

    def _pillow_settings(self, picture: Any) -> dict[str, Any]:
        from PIL.Image import Resampling

        name = "NEAREST" if self._mode is Inter.NEAREST else "BICUBIC" if self._mode in _CUBIC else "BILINEAR"
        bands = len(picture.getbands())
        return {"resample": Resampling[name], "fillcolor": self._fill if bands == 3 else self._fill[:1] * bands}


class RandomRotation(_Warp):
    """Turn an image anticlockwise.

    Args:
        degrees: The least and the most angle, or how far it may be from 0.
        resample: An `Inter`.
        expand: Make the result large enough to hold the whole image.
        center: The (x, y) to turn around; by default the middle.
        fill_value: For the new corners: a grey value, or (red, green, blue).
    """

    _draws = True

    def __init__(
        self,
        degrees: Range,
        resample: Inter = Inter.NEAREST,
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill_value: Fill = 0,
    ) -> None:
        super().__init__(resample, fill_value)
        owner = type(self).__name__
        self._degrees, self._expand = _around_zero(owner, "degrees", degrees), _checks.flag(owner, "expand", expand)
        self._center = None if center is None else _pair(owner, "center", center)

    def _column(self, column: Any, keys: Any) -> Any:
        # With `expand` the images come out in several sizes.
        return super()._column(list(column) if self._expand and not isinstance(column, list) else column, keys)

    def _images(self, images: np.ndarray, keys: np.ndarray) -> np.ndarray:
        angles = _drawn([self._degrees], keys)[:, 0]
        return np.stack([self._turned(image, angle) for image, angle in zip(images, angles, strict=True)])

    def _turned(self, image: np.ndarray, angle: float) -> np.ndarray:
        size, linear = np.array(image.shape[1::-1]), _linear_map(-angle)
        new_size = np.abs(linear) @ size if self._expand else size
        inverse = _inverse_map(linear, self._center or (size - 1) / 2, (new_size - size) / 2)
        return _sampled(image, inverse, self._mode, self._fill, np.rint(new_size[::-1]).astype(int).tolist())

    def _picture(self, picture: Any, keys: np.ndarray) -> Any:
        angle, settings = _drawn([self._degrees], keys).item(), self._pillow_settings(picture)
        return picture.rotate(angle, expand=self._expand, center=self._center, **settings)


class Rotate(RandomRotation):
    """Turn an image anticlockwise by `degrees`. The other arguments are as for `RandomRotation`."""

    _draws = _keeps_pictures = False

    def __init__(
        self,
        degrees: float,
        resample: Inter = Inter.NEAREST,
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill_value: Fill = 0,
    ) -> None:
        super().__init__((degrees, degrees), resample, expand, center, fill_value)


class RandomAffine(_Warp):
    """Shear, scale and turn an image about its middle, and then shift it.

    Args:
        degrees: The least and the most clockwise angle, or how far it may be from 0.
        translate: The least and the most shift to the right, as parts of the width, and optionally two more for the
            shift down. For one of Pillow's images, the first two are the most shift either way across, and down.
        scale: The least and the most factor.
        shear: Angles along x, as for `degrees`, and optionally two more for y.
        resample: An `Inter`.
        fill_value: For what the image no longer covers: a grey value, or (red, green, blue).
    """

    _draws = True

    def __init__(
        self,
        degrees: Range,
        translate: Sequence[float] | None = None,
        scale: Sequence[float] | None = None,
        shear: Range | None = None,
        resample: Inter = Inter.NEAREST,
        fill_value: Fill = 0,
    ) -> None:
        super().__init__(resample, fill_value)
        owner = type(self).__name__
        listed = shear if isinstance(shear, list | tuple) else _around_zero(owner, "shear", shear or 0)
        shears = _four(owner, "shear", listed)
        shifts = _four(owner, "translate", (0, 0) if translate is None else translate)
        scales = interval(owner, "scale", (1, 1) if scale is None else scale, 1e-9)
        self._ranges = np.array([_around_zero(owner, "degrees", degrees), scales, *shears, *shifts])

    def _images(self, images: np.ndarray, keys: np.ndarray) -> np.ndarray:
        size = np.array(images.shape[2:0:-1])
        for image, amounts in zip(images, _drawn(self._ranges, keys), strict=True):
            inverse = _inverse_map(_linear_map(*amounts[:4]), (size - 1) / 2, amounts[4:] * size)
            image[...] = _sampled(image, inverse, self._mode, self._fill)
        return images

    def _picture(self, picture: Any, keys: np.ndarray) -> Any:
        """MindSpore has other conventions for these: a shear turns one axis, and shifts are whole pixels."""
        from PIL.Image import Transform

        ranges, size = np.concatenate([self._ranges[:4], self._ranges[4, :, None] * (-1, 1)]), np.array(picture.size)
        degrees, scale, shear_x, shear_y, *shift = _drawn(ranges, keys)[0]
        axes = _linear_map(degrees + shear_y, scale)[:, 0], _linear_map(degrees + shear_x, scale)[:, 1]
        inverse = _inverse_map(np.column_stack(axes), (size + 1) / 2, np.rint(size * shift)).ravel().tolist()
        return picture.transform(picture.size, Transform.AFFINE, inverse, **self._pillow_settings(picture))


class Affine(RandomAffine):
    """As `RandomAffine`, with one angle, one shift (right, down), one factor, and a shear along x, or (x, y)."""

    _draws = _keeps_pictures = False

    def __init__(
        self,
        degrees: float,
        translate: Sequence[float],
        scale: float,
        shear: Range,
        resample: Inter = Inter.NEAREST,
        fill_value: Fill = 0,
    ) -> None:
        right, down = _pair("Affine", "translate", translate)
        x, y = _pair("Affine", "shear", shear if isinstance(shear, list | tuple) else (shear, 0))
        super().__init__(
            (degrees, degrees), (right, right, down, down), (scale, scale), (x, x, y, y), resample, fill_value
        )


def _drawn(ranges: Any, keys: np.ndarray) -> np.ndarray:
    """For each key, a number from each of `ranges`."""
    first, last = np.transpose(ranges)
    return first + _random.uniform(keys, len(ranges)).T * (last - first)


def _linear_map(degrees: float, scale: float = 1, shear_x: float = 0, shear_y: float = 0) -> np.ndarray:
    """The 2 x 2 matrix for (x, y) that shears along x, then along y, turns clockwise and scales."""
    angle, along_x, along_y = map(math.radians, (degrees, shear_x, shear_y))
    turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
    return scale * turn @ np.array([[1, 0], [-math.tan(along_y), 1]]) @ np.array([[1, -math.tan(along_x)], [0, 1]])


def _inverse_map(linear: np.ndarray, center: Any, shift: Any) -> np.ndarray:
    """The 2 x 3 matrix that gives each output pixel's place in the input."""
    inverse = np.linalg.inv(linear)
    return np.column_stack([inverse, center - inverse @ np.add(center, shift)])


def _sampled(
    image: np.ndarray, inverse: np.ndarray, mode: Inter, fill: Sequence[int], shape: Sequence[int] | None = None
) -> np.ndarray:
    """Sample `image`, which is (height, width, channels), at the places that `inverse` gives."""
    height, width, channels = image.shape
    rows, columns = map(np.arange, shape or (height, width))
    border = np.array(fill if channels == 3 else [fill[0]] * channels)
    # OpenCV adds in 1024ths of a pixel, and rounds the sum to whole pixels, or to 32nds if it interpolates.
    nearest = mode is Inter.NEAREST
    shift = 10 if nearest else 5
    x, y = ((_fixed(a * columns) + (_fixed(b * rows + c)[:, None] + (1 << shift - 1))) >> shift for a, b, c in inverse)
    if nearest:
        pixels = np.concatenate([image.reshape(-1, channels), border[None].astype(image.dtype)])
        inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
        return pixels.take(np.where(inside, y * width + x, height * width), 0)

    import torch

    dtype = np.result_type(image.dtype, np.float32)
    grid = [(place + 16).astype(dtype) / (16 * size) - 1 for place, size in ((x, width), (y, height))]
    planes = np.subtract(image.transpose(2, 0, 1), border[:, None, None], dtype=dtype, order="C")
    source, places = torch.from_numpy(planes[None]), torch.from_numpy(np.stack(grid, 2)[None])
    result = torch.nn.functional.grid_sample(
        source, places, "bicubic" if mode in _CUBIC else "bilinear", "zeros", False
    )
    return cast(result[0].numpy() + border[:, None, None].astype(dtype), image.dtype).transpose(1, 2, 0)


def _fixed(places: np.ndarray) -> np.ndarray:
    return np.rint(places * 1024).clip(-(1 << 29), 1 << 29).astype(np.int32)


def _around_zero(owner: str, name: str, value: Any) -> tuple[float, float]:
    if isinstance(value, list | tuple):
        return interval(owner, name, value, -math.inf)
    return -_checks.number(owner, name, value), value


def _pair(owner: str, name: str, value: Any) -> tuple[float, float]:
    if len(found := numbers(owner, name, value)) != 2:
        raise ValueError(f"{owner}: {name} must be (x, y), but got {value!r}.")
    return found[0], found[1]


def _four(owner: str, name: str, value: Any) -> np.ndarray:
    if len(found := numbers(owner, name, value)) not in (2, 4):
        raise ValueError(f"{owner}: {name} must be two numbers for x, or those and two for y, but got {value!r}.")
    return np.reshape([*found, 0, 0][:4], (2, 2))
