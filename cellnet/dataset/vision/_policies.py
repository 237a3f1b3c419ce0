"""Augmentation policies, which pick a few changes for each image."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from cellnet import _checks
from cellnet.dataset import _random
from cellnet.dataset._choices import Chooser, RandomApply, RandomChoice
from cellnet.dataset.vision import _colors, _warp
from cellnet.dataset.vision._base import ImageTransform, checked_fill, checked_mode
from cellnet.dataset.vision._warp import Fill
from cellnet.dataset.vision.utils import AutoAugmentPolicy, Inter

__all__ = ["AutoAugment", "RandAugment", "RandomSelectSubpolicy", "TrivialAugmentWide", "UniformAugment"]

_CHANGES = (
    "identity", "shear_x", "shear_y", "shift_x", "shift_y", "rotate", "brightness", "color", "contrast", "sharpness",
    "posterize", "solarize", "autocontrast", "equalize",
)  # fmt: skip
_BY_FACTOR = {
    "brightness": _colors.AdjustBrightness,
    "color": _colors.AdjustSaturation,
    "contrast": _colors.AdjustContrast,
    "sharpness": _colors.AdjustSharpness,
}
_PLAIN = {"autocontrast": _colors.AutoContrast, "equalize": _colors.Equalize, "invert": _colors.Invert}

#: From Cubuk et al., "AutoAugment" (2019). A sub-policy is two changes, each with its probability in tenths and its
#: magnitude from 0 to 9.
_POLICIES = {
    AutoAugmentPolicy.IMAGENET: """
        posterize 4 8 rotate 6 9, solarize 6 5 autocontrast 6 0, equalize 8 0 equalize 6 0, posterize 6 7 posterize 6 6,
        equalize 4 0 solarize 2 4, equalize 4 0 rotate 8 8, solarize 6 3 equalize 6 0, posterize 8 5 equalize 10 0,
        rotate 2 3 solarize 6 8, equalize 6 0 posterize 4 6, rotate 8 8 color 4 0, rotate 4 9 equalize 6 0,
        equalize 0 0 equalize 8 0, invert 6 0 equalize 10 0, color 6 4 contrast 10 8, rotate 8 8 color 10 2,
        color 8 8 solarize 8 7, sharpness 4 7 invert 6 0, shear_x 6 5 equalize 10 0, color 4 0 equalize 6 0,
        equalize 4 0 solarize 2 4, solarize 6 5 autocontrast 6 0, invert 6 0 equalize 10 0, color 6 4 contrast 10 8,
        equalize 8 0 equalize 6 0""",
    AutoAugmentPolicy.CIFAR10: """
        invert 1 0 contrast 2 6, rotate 7 2 shift_x 3 9, sharpness 8 1 sharpness 9 3, shear_y 5 8 shift_y 7 9,
        autocontrast 5 0 equalize 9 0, shear_y 2 7 posterize 3 7, color 4 3 brightness 6 7,
        sharpness 3 9 brightness 7 9, equalize 6 0 equalize 5 0, contrast 6 7 sharpness 6 5, color 7 7 shift_x 5 8,
        equalize 3 0 autocontrast 4 0, shift_y 4 3 sharpness 2 6, brightness 9 6 color 2 8, solarize 5 2 invert 0 0,
        equalize 2 0 autocontrast 6 0, equalize 2 0 equalize 6 0, color 9 9 equalize 6 0, autocontrast 8 0 solarize 2 8,
        brightness 1 3 color 7 0, solarize 4 5 autocontrast 9 0, shift_y 9 9 shift_y 7 9, autocontrast 9 0 solarize 8 3,
        equalize 8 0 invert 1 0, shift_y 7 9 autocontrast 9 0""",
    AutoAugmentPolicy.SVHN: """
        shear_x 9 4 invert 2 0, shear_y 9 8 invert 7 0, equalize 6 0 solarize 6 6, invert 9 0 equalize 6 0,
        equalize 6 0 rotate 9 3, shear_x 9 4 autocontrast 8 0, shear_y 9 8 invert 4 0, shear_y 9 5 solarize 2 6,
        invert 9 0 autocontrast 8 0, equalize 6 0 rotate 9 3, shear_x 9 4 solarize 3 3, shear_y 8 8 invert 7 0,
        equalize 9 0 shift_y 6 6, invert 9 0 equalize 6 0, contrast 3 3 rotate 8 4, invert 8 0 shift_y 0 2,
        shear_y 7 6 solarize 4 8, invert 6 0 rotate 8 4, shear_y 3 7 shift_x 9 3, shear_x 1 6 invert 6 0,
        solarize 7 2 shift_y 6 7, shear_y 8 4 invert 8 0, shear_x 7 9 shift_y 8 3, shear_y 8 5 autocontrast 7 0,
        shear_x 7 2 invert 1 0""",
}


class _Policy(ImageTransform):
    _draws = True
    _keeps_pictures = False
    #: At the greatest magnitude: the shear in radians, the angle, a factor's distance from 1, and the bits dropped.
    _shear, _degrees, _factor, _bits = 0.3, 30, 0.9, 4

    def __init__(self, bins: int, interpolation: Inter, fill_value: Fill) -> None:
        owner = type(self).__name__
        self._top = _checks.integer(owner, "num_magnitude_bins", bins, 2) - 1
        self._mode, self._fill = checked_mode(owner, interpolation), checked_fill(owner, fill_value)

    def _plan(self, draws: Iterator[float]) -> Iterator[tuple[str, int]]:
        """One image's changes, with their magnitudes."""
        raise NotImplementedError

    def _shift(self, length: int) -> float:
        """The greatest shift along an axis, in pixels."""
        return 150 / 331 * length

    def _images(self, images: np.ndarray, keys: np.ndarray) -> np.ndarray:
        if images.dtype != np.uint8 or images.shape[3] != 3:
            raise ValueError(
                f"{type(self).__name__} takes uint8 RGB images of (height, width, 3), but got {images.dtype} of shape "
                f"{images.shape[1:]}. Apply it straight after decoding and cropping."
            )
        for n, key in enumerate(keys):
            draws = (_random.uniform(key, count)[-1, 0] for count in range(1, 1 << 16))
            for name, magnitude in self._plan(draws):
                part, sign = magnitude / self._top, 1 if next(draws) < 0.5 else -1
                if name != "identity":
                    change = self._change(name, part, sign, *images.shape[1:3])
                    images[n] = change._images(images[n : n + 1], keys[:1])[0]
        return images

    def _change(self, name: str, part: float, sign: int, height: int, width: int) -> ImageTransform:
        affine = functools.partial(_warp.Affine, 0, scale=1, resample=self._mode, fill_value=self._fill)
        along = (1, 0) if name.endswith("_x") else (0, 1)
        if name.startswith("shear"):
            return affine((0, 0), shear=[math.degrees(sign * part * self._shear) * n for n in along])
        if name.startswith("shift"):
            length = width if along[0] else height
            return affine([int(sign * part * self._shift(length)) / length * n for n in along], shear=0)
        if name == "rotate":
            return _warp.Rotate(sign * part * self._degrees, self._mode, fill_value=self._fill)
        if name == "posterize":
            return _colors.Posterize(8 - round(part * self._bits))
        if name == "solarize":
            return _colors.Solarize(round(255 * (1 - part), 6))
        return _BY_FACTOR[name](1 + sign * part * self._factor) if name in _BY_FACTOR else _PLAIN[name]()


class RandAugment(_Policy):
    """Apply `num_ops` of 14 changes to a uint8 RGB image, each at `magnitude` out of ``num_magnitude_bins - 1``."""

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        interpolation: Inter = Inter.NEAREST,
        fill_value: Fill = 0,
    ) -> None:
        super().__init__(num_magnitude_bins, interpolation, fill_value)
        self._count = _checks.integer("RandAugment", "num_ops", num_ops, 0)
        self._magnitude = _checks.integer("RandAugment", "magnitude", magnitude, 0)
        _checks.number("RandAugment", "magnitude", magnitude, 0, self._top)

    def _plan(self, draws: Iterator[float]) -> Iterator[tuple[str, int]]:
        return ((_CHANGES[int(next(draws) * len(_CHANGES))], self._magnitude) for _ in range(self._count))


class TrivialAugmentWide(_Policy):
    """Apply one of 14 changes to a uint8 RGB image, at a random magnitude."""

    _shear, _degrees, _factor, _bits = 0.99, 135, 0.99, 6

    def __init__(
        self, num_magnitude_bins: int = 31, interpolation: Inter = Inter.NEAREST, fill_value: Fill = 0
    ) -> None:
        super().__init__(num_magnitude_bins, interpolation, fill_value)

    def _shift(self, length: int) -> float:
        return 32

    def _plan(self, draws: Iterator[float]) -> Iterator[tuple[str, int]]:
        yield _CHANGES[int(next(draws) * len(_CHANGES))], int(next(draws) * (self._top + 1))


class AutoAugment(_Policy):
    """Apply to a uint8 RGB image one of the 25 sub-policies that a search found for a data set."""

    def __init__(
        self,
        policy: AutoAugmentPolicy = AutoAugmentPolicy.IMAGENET,
        interpolation: Inter = Inter.NEAREST,
        fill_value: Fill = 0,
    ) -> None:
        super().__init__(10, interpolation, fill_value)
        _checks.choice("AutoAugment", "policy", policy, tuple(AutoAugmentPolicy))
        self._choices = [choice.split() for choice in _POLICIES[policy].split(",")]

    def _plan(self, draws: Iterator[float]) -> Iterator[tuple[str, int]]:
        words = self._choices[int(next(draws) * len(self._choices))]
        for name, tenths, magnitude in (words[:3], words[3:]):
            if next(draws) < int(tenths) / 10:
                yield name, int(magnitude)


class RandomSelectSubpolicy(RandomChoice):
    """Apply one of the lists in `policy`. Each holds pairs of a transform and the probability of applying it."""

    def __init__(self, policy: Sequence[Sequence[tuple[Any, float]]]) -> None:
        if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pairs in policy for pair in pairs):
            raise TypeError(f"RandomSelectSubpolicy takes lists of (transform, probability), but got {policy!r:.80}.")
        super().__init__([[RandomApply([transform], prob) for transform, prob in pairs] for pairs in policy])


class UniformAugment(Chooser):
    """Pick `num_ops` of `transforms`, and apply each of those half of the time."""

    def __init__(self, transforms: Sequence[Any], num_ops: int = 2) -> None:
        super().__init__(transforms)
        self._count = _checks.integer("UniformAugment", "num_ops", num_ops)
        _checks.number("UniformAugment", "num_ops", num_ops, 1, len(transforms))

    def _plan(self, draws: np.ndarray) -> np.ndarray:
        picked = np.sort(draws[0].argsort()[: self._count])
        return picked[draws[1, picked] < 0.5]
