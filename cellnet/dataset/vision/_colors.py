"""Transforms of an image's colours and sharpness."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from cellnet import _checks
from cellnet.dataset import _random
from cellnet.dataset._choices import RandomApply
from cellnet.dataset.vision._base import ImageTransform, cast, interval
from cellnet.dataset.vision._values import RandomColorAdjust, _luma
from cellnet.dataset.vision.utils import ConvertMode

__all__ = [
    "AdjustBrightness", "AdjustContrast", "AdjustHue", "AdjustSaturation", "AdjustSharpness", "AutoContrast",
    "ConvertColor", "Equalize", "GaussianBlur", "Grayscale", "Invert", "Posterize", "RandomAdjustSharpness",
    "RandomAutoContrast", "RandomColor", "RandomEqualize", "RandomGrayscale", "RandomInvert", "RandomPosterize",
    "RandomSharpness", "RandomSolarize", "Solarize",
]  # fmt: skip

_LEVELS = np.arange(256)


class AdjustBrightness(RandomColorAdjust):
    """Multiply by `brightness_factor`."""

    def __init__(self, brightness_factor: float) -> None:
        super().__init__(brightness=(brightness_factor, brightness_factor))


class AdjustContrast(RandomColorAdjust):
    """Scale each value's distance from the mean grey by `contrast_factor`."""

    def __init__(self, contrast_factor: float) -> None:
        super().__init__(contrast=(contrast_factor, contrast_factor))


class AdjustSaturation(RandomColorAdjust):
    """Scale each pixel's distance from its grey by `saturation_factor`."""

    def __init__(self, saturation_factor: float) -> None:
        super().__init__(saturation=(saturation_factor, saturation_factor))


class AdjustHue(RandomColorAdjust):
    """Turn the hue by a part of the colour circle, from -0.5 to 0.5."""

    def __init__(self, hue_factor: float) -> None:
        super().__init__(hue=(hue_factor, hue_factor))


class RandomColor(RandomColorAdjust):
    """`AdjustSaturation` by a factor between the two `degrees`."""

    def __init__(self, degrees: Sequence[float] = (0.1, 1.9)) -> None:
        super().__init__(saturation=interval("RandomColor", "degrees", degrees))


class RandomSharpness(ImageTransform):
    """`AdjustSharpness` by a factor between the two `degrees`."""

    _draws = True

    def __init__(self, degrees: Sequence[float] = (0.1, 1.9)) -> None:
        self._least, self._most = interval(type(self).__name__, "degrees", degrees)

    def _images(self, images: np.ndarray, keys: np.ndarray) -> np.ndarray:
        factors = (self._least + _random.uniform(keys, 1)[0] * (self._most - self._least))[:, None, None, None]
        values = images.astype(np.float32)
        inner, rows = values[:, 1:-1, 1:-1], values[:, :-2] + values[:, 1:-1] + values[:, 2:]
        smooth = cast((rows[:, :, :-2] + rows[:, :, 1:-1] + rows[:, :, 2:] + 4 * inner) / 13, images.dtype)
        images[:, 1:-1, 1:-1] = cast(smooth + factors.astype(np.float32) * (inner - smooth), images.dtype)
        return images


class AdjustSharpness(RandomSharpness):
    """Blur an image with 0, keep it with 1, and sharpen it with more. Its outermost pixels stay."""

    _keeps_pictures = False

    def __init__(self, sharpness_factor: float) -> None:
        super().__init__((sharpness_factor, sharpness_factor))


class GaussianBlur(ImageTransform):
    """Blur with an odd `kernel_size` and with `sigma`, each one number or (x, y). By default sigma follows the size."""

    _keeps_pictures = False

    def __init__(self, kernel_size: int | Sequence[int], sigma: float | Sequence[float] | None = None) -> None:
        sizes = _checks.integers("GaussianBlur", "kernel_size", kernel_size, 2)
        sigmas = sigma if isinstance(sigma, list | tuple) else (sigma, sigma)
        if len(sigmas) != 2 or not sizes[0] % 2 == sizes[1] % 2 == 1:
            raise ValueError(
                f"GaussianBlur needs an odd kernel_size and one or two sigmas, but got {kernel_size} and {sigma}."
            )
        self._kernels = []
        for size, given in zip(sizes, sigmas, strict=True):
            width = _checks.number("GaussianBlur", "sigma", given or 0.15 * sizes[0] + 0.35)
            weights = np.exp(-0.5 * ((np.arange(size) - size // 2) / width) ** 2)
            self._kernels.append((weights / weights.sum()).astype(np.float32))

    def _images(self, images: np.ndarray, keys: np.ndarray) -> np.ndarray:
        result: Any = images
        for axis, kernel in zip((2, 1), self._kernels, strict=True):
            length = images.shape[axis]
            places = np.pad(np.arange(length), len(kernel) // 2, "reflect")
            result = sum(weight * result.take(places[n : n + length], axis) for n, weight in enumerate(kernel))
        return cast(result, images.dtype)


class Invert(ImageTransform):
    """``255 - image``."""

    def _images(self, images: np.ndarray, keys: np.ndarray) -> np.ndarray:
        return 255 - images


class RandomPosterize(ImageTransform):
    """Keep the highest bits of each value of a uint8 image. `bits` is their number, or the least and the most."""

    _keeps_pictures = False
    _draws = True

    def __init__(self, bits: int | Sequence[int] = (8, 8)) -> None:
        owner = type(self).__name__
        self._least, self._most = interval(owner, "bits", _checks.integers(owner, "bits", bits, 2, 0), 0, 8)

    def _images(self, images: np.ndarray, keys: np.ndarray) -> np.ndarray:
        bits = (self._least + _random.uniform(keys, 1)[0] * (self._most - self._least + 1)).astype(int)
        return _bytes(self, images) & (0xFF00 >> bits).astype(np.uint8)[:, None, None, None]


class Posterize(RandomPosterize):
    """Keep the highest `bits` bits of each value of a uint8 image."""

    def __init__(self, bits: int) -> None:
        super().__init__((bits, bits))


class Solarize(ImageTransform):
    """Invert the values that lie in the range `threshold`, or that are at least one number."""

    _keeps_pictures = False

    def __init__(self, threshold: float | Sequence[float]) -> None:
        ends = threshold if isinstance(threshold, list | tuple) else (threshold, 255)
        self._least, self._most = interval(type(self).__name__, "threshold", ends, 0, 255)

    def _ranges(self, keys: np.ndarray) -> Any:
        return self._least, self._most

    def _images(self, images: np.ndarray, keys: np.ndarray) -> np.ndarray:
        least, most = self._ranges(keys)
        return np.where((images >= least) & (images <= most), 255 - images, images)


class RandomSolarize(Solarize):
    """Invert the values between two levels that are drawn from `threshold`. If those are equal, all from there up."""

    _draws = True

    def __init__(self, threshold: Sequence[int] = (0, 255)) -> None:
        super().__init__(threshold)

    def _ranges(self, keys: np.ndarray) -> Any:
        levels = np.floor(self._least + _random.uniform(keys, 2) * (self._most - self._least + 1))
        least, most = np.sort(levels, 0).astype(np.uint8)[..., None, None, None]
        return least, np.where(least == most, np.uint8(255), most)


class _ByHistogram(ImageTransform):
    def _images(self, images: np.ndarray, keys: np.ndarray) -> np.ndarray:
        for image in _bytes(self, images):
            for plane in image.transpose(2, 0, 1):
                plane[...] = self._table(np.bincount(plane.ravel(), minlength=256)).astype(np.uint8).take(plane)
        return images

    def _table(self, counts: np.ndarray) -> np.ndarray:
        """The new value of each level of a channel, from how many pixels have it."""
        raise NotImplementedError


class AutoContrast(_ByHistogram):
    """Stretch each channel of a uint8 image to the range 0 to 255.

    Args:
        cutoff: The percentage of the darkest pixels, and of the brightest, to leave out of the old range.
        ignore: Levels to leave out, such as the background's.
    """

    def __init__(self, cutoff: float = 0.0, ignore: int | Sequence[int] | None = None) -> None:
        self._cutoff = _checks.number("AutoContrast", "cutoff", cutoff, 0, math.nextafter(50, 0))
        levels = () if ignore is None else ignore if isinstance(ignore, list | tuple) else (ignore,)
        self._ignored = [int(_checks.number("AutoContrast", "ignore", level, 0, 255)) for level in levels]

    def _table(self, counts: np.ndarray) -> np.ndarray:
        counts[self._ignored] = 0
        cut = counts.sum() * self._cutoff // 100
        low, high = (counts.cumsum() > cut).argmax(), 255 - (counts[::-1].cumsum() > cut).argmax()
        return _LEVELS if high <= low else ((_LEVELS - low) * 255 // (high - low)).clip(0, 255)


class Equalize(_ByHistogram):
    """Flatten the histogram of each channel of a uint8 image."""

    def _table(self, counts: np.ndarray) -> np.ndarray:
        above_darkest = (counts.cumsum() - counts[counts.nonzero()[0][0]]).clip(0).astype(np.float32)
        return np.rint(above_darkest * (255 / above_darkest[-1])) if above_darkest[-1] else _LEVELS

    def _picture(self, picture: Any, keys: np.ndarray) -> Any:
        from PIL import ImageOps

        return ImageOps.equalize(picture)


class Grayscale(ImageTransform):
    """An RGB image's grey values, with no axis for channels, or with three equal channels."""

    def __init__(self, num_output_channels: int = 1) -> None:
        self._channels = _checks.choice("Grayscale", "num_output_channels", num_output_channels, (1, 3))

    def _grey(self, images: np.ndarray, keys: np.ndarray) -> np.ndarray:
        return images if self._channels == 1 else images[..., None].repeat(3, 3)

    def _images(self, images: np.ndarray, keys: np.ndarray) -> np.ndarray:
        return self._grey(images[..., 0] if images.shape[3] < 3 else _grey_of(images), keys)


class RandomGrayscale(ImageTransform):
    """With the probability `prob`, make an RGB image grey. It keeps its channels."""

    _draws = True

    def __init__(self, prob: float = 0.1) -> None:
        self._probability = _checks.number("RandomGrayscale", "prob", prob, 0, 1)

    def _images(self, images: np.ndarray, keys: np.ndarray) -> np.ndarray:
        if images.shape[3] >= 3:
            chosen = _random.uniform(keys, 1)[0] < self._probability
            images[chosen, ..., :3] = _grey_of(images[chosen])[..., None]
        return images


class ConvertColor(ImageTransform):
    """Reorder, add or drop channels, as a `ConvertMode` says. A grey result has no axis for channels."""

    _keeps_pictures = False

    def __init__(self, convert_mode: ConvertMode) -> None:
        if not isinstance(convert_mode, ConvertMode):
            raise TypeError(f"ConvertColor takes a mode such as ConvertMode.COLOR_BGR2RGB, but got {convert_mode!r}.")
        # One letter for each channel.
        self._old, self._new = convert_mode.name.removeprefix("COLOR_").replace("GRAY", "Y").split("2")

    def _grey(self, images: np.ndarray, keys: np.ndarray) -> np.ndarray:
        return self._images(images[..., None], keys)

    def _images(self, images: np.ndarray, keys: np.ndarray) -> np.ndarray:
        if (channels := images.shape[3]) not in (1, len(self._old)):
            raise ValueError(f"ConvertColor: this mode takes {len(self._old)} channel(s), but got {images.shape[1:]}.")
        result = images.take([max(0, self._old.find(name)) for name in self._new.replace("Y", "RGB")], 3, mode="clip")
        if "A" in self._new and channels < 4:
            result[..., 3] = 1 if images.dtype.kind == "f" else np.iinfo(images.dtype).max
        return _grey_of(result) if self._new == "Y" else result


class RandomAdjustSharpness(RandomApply):
    """`AdjustSharpness` by `degree`, with the probability `prob`."""

    def __init__(self, degree: float, prob: float = 0.5) -> None:
        super().__init__([AdjustSharpness(degree)], prob)


class RandomAutoContrast(RandomApply):
    """`AutoContrast`, with the probability `prob`."""

    def __init__(self, cutoff: float = 0.0, ignore: int | Sequence[int] | None = None, prob: float = 0.5) -> None:
        super().__init__([AutoContrast(cutoff, ignore)], prob)


class RandomEqualize(RandomApply):
    """`Equalize`, with the probability `prob`."""

    def __init__(self, prob: float = 0.5) -> None:
        super().__init__([Equalize()], prob)


class RandomInvert(RandomApply):
    """`Invert`, with the probability `prob`."""

    def __init__(self, prob: float = 0.5) -> None:
        super().__init__([Invert()], prob)


def _grey_of(images: np.ndarray) -> np.ndarray:
    return cast(_luma(images[..., :3])[..., 0], images.dtype)


def _bytes(owner: ImageTransform, images: np.ndarray) -> np.ndarray:
    if images.dtype != np.uint8:
        raise TypeError(
            f"{type(owner).__name__} takes uint8 images, but got {images.dtype}. Apply it before you rescale."
        )
    return images
