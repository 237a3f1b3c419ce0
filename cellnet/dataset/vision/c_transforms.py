"""The path and the spellings of MindSpore 1.x, for transforms of arrays."""

from cellnet import _checks
from cellnet.dataset.vision import _values
from cellnet.dataset.vision._geometry import (
    CenterCrop,
    CutOut,
    Pad,
    RandomCrop,
    RandomCropDecodeResize,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomVerticalFlip,
    Resize,
)
from cellnet.dataset.vision._values import HWC2CHW, Normalize, RandomColorAdjust, Rescale
from cellnet.dataset.vision.utils import Border, Inter

__all__ = [
    "HWC2CHW",
    "Border",
    "CenterCrop",
    "CutOut",
    "Decode",
    "Inter",
    "Normalize",
    "Pad",
    "RandomColorAdjust",
    "RandomCrop",
    "RandomCropDecodeResize",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomVerticalFlip",
    "Rescale",
    "Resize",
]  # fmt: skip


class Decode(_values.Decode):
    """The bytes of an image file as uint8 (height, width, 3)."""

    def __init__(self, rgb: bool = True) -> None:
        _checks.only("Decode", "rgb", rgb, True)
        super().__init__()
