"""What the transforms of images share."""

import math
from typing import Any

import numpy as np

from cellnet import _checks
from cellnet.dataset import _rows
from cellnet.dataset._transform import Transform
from cellnet.dataset.vision.utils import Inter


class ImageTransform(Transform):
    """Takes (height, width) or (..., height, width, channels), and gives one of Pillow's images for another."""

    _keeps_pictures = True

    def _row(self, value: Any, keys: np.ndarray) -> Any:
        if not (self._keeps_pictures and _rows.is_picture(value)):
            return super()._row(value, keys)
        return self._picture(value, keys.reshape(-1)[:1])

    def _picture(self, picture: Any, keys: np.ndarray) -> Any:
        from PIL import Image

        result = Image.fromarray(self._samples(np.array(picture)[None], keys)[0])
        if picture.mode == "P":
            result.putpalette(picture.getpalette())
        return result

    def _samples(self, samples: np.ndarray, keys: np.ndarray) -> np.ndarray:
        shape = samples.shape[1:]
        if len(shape) < 2 or 0 in shape or samples.dtype.kind not in "biuf":
            hint = " If that is a file's bytes, put Decode() first." if len(shape) == 1 else " Check input_columns."
            raise ValueError(
                f"{type(self).__name__} takes an image of (height, width, channels), but got {samples.dtype} of shape "
                f"{shape}.{hint}"
            )
        if len(shape) == 2:
            return self._grey(samples, keys)
        # The frames of a clip get the same draws.
        images = self._images(samples.reshape(-1, *shape[-3:]), np.repeat(keys, math.prod(shape[:-3])))
        return images.reshape(*samples.shape[:-3], *images.shape[1:])

    def _grey(self, images: np.ndarray, keys: np.ndarray) -> np.ndarray:
        return self._images(images[..., None], keys)[..., 0]

    def _images(self, images: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """Transform (count, height, width, channels), in place if that is quicker."""
        raise NotImplementedError


def numbers(owner: str, name: str, values: Any, minimum: float = -math.inf) -> list[float]:
    if not isinstance(values, list | tuple | np.ndarray) or not len(values):
        raise TypeError(f"{owner}: {name} must be a list of numbers, but got {values!r}.")
    return [_checks.number(owner, name, value, minimum) for value in values]


def interval(owner: str, name: str, value: Any, minimum: float = 0.0, maximum: float = math.inf) -> tuple[float, float]:
    ends = [_checks.number(owner, name, end, minimum, maximum) for end in numbers(owner, name, value)]
    if len(ends) != 2 or ends[0] > ends[1]:
        raise ValueError(f"{owner}: {name} must be (least, most), but got {value!r}.")
    return ends[0], ends[1]


def checked_mode(owner: str, mode: Any) -> Inter:
    if not isinstance(mode, Inter):
        raise TypeError(f"{owner}: interpolation must be an Inter, such as Inter.BILINEAR, but got {mode!r}.")
    return mode


def checked_fill(owner: str, value: Any) -> tuple[int, ...]:
    """(red, green, blue), for which one grey value may stand."""
    fill = _checks.integers(owner, "fill_value", value, 3, minimum=0)
    _checks.number(owner, "fill_value", max(fill), 0, 255)
    return fill


def cast(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """`values` as `dtype`. For integers they are rounded and kept in range."""
    if dtype.kind in "iu":
        values = np.rint(values).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return values.astype(dtype, copy=False)
