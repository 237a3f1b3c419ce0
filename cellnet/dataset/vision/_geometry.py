"""Transforms that move pixels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cellnet import _checks, _messages
from cellnet._io import image_files
from cellnet.dataset import _random, _rows
from cellnet.dataset._choices import RandomChoice
from cellnet.dataset.vision._base import ImageTransform, checked_fill, checked_mode, interval, numbers
from cellnet.dataset.vision._resize import resize, resize_picture
from cellnet.dataset.vision.utils import Border, Inter

__all__ = [
    "CenterCrop", "Crop", "CutOut", "HorizontalFlip", "Pad", "RandomCrop", "RandomCropDecodeResize", "RandomErasing",
    "RandomHorizontalFlip", "RandomResize", "RandomResizedCrop", "RandomVerticalFlip", "Resize", "VerticalFlip",
]  # fmt: skip

Size = int | Sequence[int]


class Resize(ImageTransform):
    """Resize to `size`: (height, width), or the length of the shorter side. Bilinear resizing does not antialias."""

    def __init__(self, size: Size, interpolation: Inter = Inter.BILINEAR) -> None:
        size = size[0] if isinstance(size, list | tuple) and len(size) == 1 else size
        self._size, self._keeps_ratio = _checks.integers("Resize", "size", size, 2), not isinstance(size, list | tuple)
        self._mode = checked_mode("Resize", interpolation)

    def _target(self, height: int, width: int) -> tuple[int, int]:
        if not self._keeps_ratio:
            return self._size[0], self._size[1]
        shorter = min(height, width)
        return self._size[0] * height // shorter, self._size[0] * width // shorter

    def _images(self, images: np.ndarray, keys: np.ndarray) -> np.ndarray:
        return resize(images, *self._target(*images.shape[1:3]), self._mode)

    def _picture(self, picture: Any, keys: np.ndarray) -> Any:
        return resize_picture(picture, *self._target(picture.height, picture.width), self._mode)


class RandomResize(RandomChoice):
    """`Resize` with nearest, bilinear, bicubic or area interpolation."""

    def __init__(self, size: Size) -> None:
        super().__init__([Resize(size, mode) for mode in (Inter.NEAREST, Inter.BILINEAR, Inter.BICUBIC, Inter.AREA)])


class Crop(ImageTransform):
    """Cut out `size`, which is (height, width) or one length for both, from the `coordinates` (top, left) on."""

    _keeps_pictures = False

    def __init__(self, coordinates: Sequence[int], size: Size) -> None:
        self._corner = _checks.integers("Crop", "coordinates", coordinates, 2, minimum=0)
        self._size = _checks.integers("Crop", "size", size, 2)

    def _images(self, images: np.ndarray, keys: np.ndarray) -> np.ndarray:
        (top, left), (height, width) = self._corner, self._size
        if top + height > images.shape[1] or left + width > images.shape[2]:
            raise ValueError(f"Crop cannot cut {self._size} at {self._corner} out of {images.shape[1:3]} pixels.")
        return images[:, top : top + height, left : left + width]


class CenterCrop(ImageTransform):
    """Cut out the middle, of `size`: (height, width) or one length for both. A smaller image is padded with zeros."""

    def __init__(self, size: Size) -> None:
        self._size = _checks.integers("CenterCrop", "size", size, 2)

    def _images(self, images: np.ndarray, keys: np.ndarray) -> np.ndarray:
        height, width = self._size
        rows, columns = max(0, height - images.shape[1]), max(0, width - images.shape[2])
        images = _padded(images, ((columns + 1) // 2, (rows + 1) // 2, columns // 2, rows // 2))
        top, left = (images.shape[1] - height) // 2, (images.shape[2] - width) // 2
        return images[:, top : top + height, left : left + width]


class Pad(ImageTransform):
    """Add a border.

    Args:
        padding: Its width: one for all sides, (left and right, top and bottom), or (left, top, right, bottom).
        fill_value: For a constant border: a grey value, or (red, green, blue).
        padding_mode: A `Border`.
    """

    def __init__(self, padding: Size, fill_value: Size = 0, padding_mode: Border = Border.CONSTANT) -> None:
        owner = type(self).__name__
        padding = tuple(padding) * 2 if isinstance(padding, list | tuple) and len(padding) == 2 else padding
        self._padding = _checks.integers(owner, "padding", padding, 4, minimum=0)
        self._fill = checked_fill(owner, fill_value)
        self._border = _checks.choice(owner, "padding_mode", padding_mode, tuple(Border))

    def _images(self, images: np.ndarray, keys: np.ndarray) -> np.ndarray:
        return _padded(images, self._padding, self._fill, self._border)


class RandomCrop(Pad):
    """Pad as `Pad` does, and cut out `size` at a random place. `pad_if_needed` pads an image that is still smaller."""

    _draws = True

    def __init__(
        self,
        size: Size,
        padding: Size | None = None,
        pad_if_needed: bool = False,
        fill_value: Size = 0,
        padding_mode: Border = Border.CONSTANT,
    ) -> None:
        super().__init__(0 if padding is None else padding, fill_value, padding_mode)
        self._size = _checks.integers("RandomCrop", "size", size, 2)
        self._pad_if_needed = _checks.flag("RandomCrop", "pad_if_needed", pad_if_needed)

    def _images(self, images: np.ndarray, keys: np.ndarray) -> np.ndarray:
        images = super()._images(images, keys)
        rows, columns = np.maximum(0, np.subtract(self._size, images.shape[1:3])).tolist()
        if (rows or columns) and not self._pad_if_needed:
            raise ValueError(
                f"RandomCrop cannot cut {self._size} out of {images.shape[1:3]} pixels. "
                "Resize first, or pass pad_if_needed=True."
            )
        images = _padded(images, (columns, rows, columns, rows), self._fill, self._border)
        windows = np.lib.stride_tricks.sliding_window_view(images, (*self._size, images.shape[3]), (1, 2, 3))
        tops, lefts = (_random.uniform(keys, 2) * np.array(windows.shape[1:3])[:, None]).astype(np.intp)
        return windows[np.arange(len(images)), tops, lefts, 0]


class _RandomFlip(ImageTransform):
    _draws = True
    _axis: int

    def __init__(self, prob: float = 0.5) -> None:
        self._probability = _checks.number(type(self).__name__, "prob", prob, 0, 1)

    def _images(self, images: np.ndarray, keys: np.ndarray) -> np.ndarray:
        chosen = _random.uniform(keys, 1)[0] < self._probability
        images[chosen] = images[chosen].take(np.arange(images.shape[self._axis])[::-1], self._axis)
        return images


class RandomHorizontalFlip(_RandomFlip):
    """Swap left and right, with the probability `prob`."""

    _axis = 2


class RandomVerticalFlip(_RandomFlip):
    """Swap top and bottom, with the probability `prob`."""

    _axis = 1


class HorizontalFlip(RandomHorizontalFlip):
    """Swap left and right."""

    _draws = _keeps_pictures = False

    def __init__(self) -> None:
        super().__init__(1)


class VerticalFlip(RandomVerticalFlip):
    """Swap top and bottom."""

    _draws = _keeps_pictures = False

    def __init__(self) -> None:
        super().__init__(1)


class RandomResizedCrop(ImageTransform):
    """Cut out a random part, and resize it to `size`.

    Args:
        size: (height, width), or one length for both.
        scale: The least and the most of the image's area that the part has.
        ratio: The least and the most that its width is of its height.
        interpolation: An `Inter`.
        max_attempts: How often to draw a part that may not fit, before taking the largest one from the middle.
    """

    _draws = True

    def __init__(
        self,
        size: Size,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: Inter = Inter.BILINEAR,
        max_attempts: int = 10,
    ) -> None:
        owner = type(self).__name__
        self._height, self._width = _checks.integers(owner, "size", size, 2)
        self._scale, self._ratio = interval(owner, "scale", scale), interval(owner, "ratio", ratio, 1e-9)
        self._mode = checked_mode(owner, interpolation)
        self._attempts = _checks.integer(owner, "max_attempts", max_attempts)

    def _box(self, height: int, width: int, key: np.ndarray) -> tuple[int, int, int, int]:
        """Left, top, right and bottom."""
        (least, most), (narrowest, widest) = self._scale, self._ratio
        for size, shape, across, down in _random.uniform(key, 4 * self._attempts).reshape(-1, 4).tolist():
            area, ratio = height * width * (least + size * (most - least)), narrowest * (widest / narrowest) ** shape
            columns, rows = round((area * ratio) ** 0.5), round((area / ratio) ** 0.5)
            if 0 < columns <= width and 0 < rows <= height:
                left, top = int(across * (width - columns + 1)), int(down * (height - rows + 1))
                break
        else:
            columns, rows = min(width, max(1, round(height * widest))), min(height, max(1, round(width / narrowest)))
            left, top = (width - columns) // 2, (height - rows) // 2
        return left, top, left + columns, top + rows

    def _images(self, images: np.ndarray, keys: np.ndarray) -> np.ndarray:
        boxes = (self._box(images.shape[1], images.shape[2], key) for key in keys)
        parts = (images[n : n + 1, top:bottom, left:right] for n, (left, top, right, bottom) in enumerate(boxes))
        return np.concatenate([resize(part, self._height, self._width, self._mode) for part in parts])

    def _picture(self, picture: Any, keys: np.ndarray) -> Any:
        part = picture.crop(self._box(picture.height, picture.width, keys))
        return resize_picture(part, self._height, self._width, self._mode)


class RandomCropDecodeResize(RandomResizedCrop):
    """`Decode`, and then `RandomResizedCrop`."""

    def _column(self, column: Any, keys: Any) -> Any:
        return super()._column(list(_rows.cells(column)), keys)

    def _row(self, value: Any, keys: np.ndarray) -> Any:
        picture = image_files.decode(value)
        part = np.array(picture.crop(self._box(picture.height, picture.width, keys.reshape(-1)[:1])))
        return resize(part[None], self._height, self._width, self._mode)[0]


class CutOut(ImageTransform):
    """Set `num_patches` squares of side `length` to zero. Each lies at random, maybe partly or just outside."""

    _draws = True

    def __init__(self, length: int, num_patches: int = 1, is_hwc: bool = True) -> None:
        self._length = _checks.integer("CutOut", "length", length)
        self._patches = _checks.integer("CutOut", "num_patches", num_patches)
        self._is_hwc = _checks.flag("CutOut", "is_hwc", is_hwc)

    def _grey(self, images: np.ndarray, keys: np.ndarray) -> np.ndarray:
        return self._cut(images, keys)

    def _images(self, images: np.ndarray, keys: np.ndarray) -> np.ndarray:
        self._cut(images if self._is_hwc else np.moveaxis(images, 1, 3), keys)
        return images

    def _cut(self, images: np.ndarray, keys: np.ndarray) -> np.ndarray:
        size = images.shape[1:3]
        if self._length > min(size):
            raise ValueError(f"CutOut: length {self._length} does not fit {size} pixels. Check length and is_hwc.")
        ends = _random.uniform(keys, 2 * self._patches).T.reshape(len(keys), -1, 2) * np.add(size, self._length + 1)
        for image, corners in zip(images, (ends.astype(np.intp) - self._length).tolist(), strict=True):
            for top, left in corners:
                image[max(top, 0) : top + self._length, max(left, 0) : left + self._length] = 0
        return images


class RandomErasing(ImageTransform):
    """With the probability `prob`, fill a random box of an image whose channels come first.

    Args:
        scale: The least and the most of the image's area that the box has.
        ratio: The least and the most that its width is of its height.
        value: A number, one for each channel, or ``"random"`` for standard normal noise.
        inplace: Has no meaning here, since your array is never changed.
        max_attempts: How often to draw a box that may not fit, before leaving the image as it is.
    """

    _draws = True
    _keeps_pictures = False

    def __init__(
        self,
        prob: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: float | Sequence[float] | str = 0,
        inplace: bool = False,
        max_attempts: int = 10,
    ) -> None:
        owner = "RandomErasing"
        self._probability = _checks.number(owner, "prob", prob, 0, 1)
        self._scale, self._ratio = interval(owner, "scale", scale), interval(owner, "ratio", ratio, 1e-9)
        listed = value if isinstance(value, list | tuple) else [value]
        self._fill = None if value == "random" else np.array(numbers(owner, "value", listed))[:, None, None]
        self._attempts = _checks.integer(owner, "max_attempts", max_attempts)

    def _grey(self, images: np.ndarray, keys: np.ndarray) -> np.ndarray:
        return self._images(images[:, None], keys)[:, 0]

    def _images(self, images: np.ndarray, keys: np.ndarray) -> np.ndarray:
        _, channels, height, width = images.shape
        if self._fill is not None and len(self._fill) not in (1, channels):
            raise ValueError(f"RandomErasing has {len(self._fill)} values, but the first axis has {channels} channels.")
        if width in (1, 3) and channels > 4:
            _messages.warn_once(
                "RandomErasing takes the first axis for the channels. Put it after HWC2CHW or ToTensor."
            )
        (least, most), (narrowest, widest) = self._scale, self._ratio
        for n in np.flatnonzero(_random.uniform(keys, 1)[0] < self._probability):
            random = _random.stream(int(keys[n]))
            for _ in range(self._attempts):
                area, ratio = height * width * random.uniform(least, most), random.uniform(narrowest, widest)
                rows, columns = round((area / ratio) ** 0.5), round((area * ratio) ** 0.5)
                if rows < height and columns < width:
                    top, left = random.randint(height - rows + 1), random.randint(width - columns + 1)
                    box = images[n, :, top : top + rows, left : left + columns]
                    box[...] = random.standard_normal(box.shape) if self._fill is None else self._fill
                    break
        return images


def _padded(
    images: np.ndarray, padding: Sequence[int], fill: Sequence[int] = (0, 0, 0), border: Border = Border.CONSTANT
) -> np.ndarray:
    left, top, right, bottom = padding
    if not any(padding):
        return images
    if border is not Border.CONSTANT:
        return np.pad(images, ((0, 0), (top, bottom), (left, right), (0, 0)), border.value)
    count, height, width, channels = images.shape
    result = np.empty((count, top + height + bottom, left + width + right, channels), images.dtype)
    result[:] = np.tile(fill if channels == 3 else [fill[0]] * channels, (result.shape[2], 1)).astype(images.dtype)
    result[:, top : top + height, left : left + width] = images
    return result
