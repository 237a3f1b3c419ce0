"""Transforms of images."""

from cellnet import _messages
from cellnet.dataset.vision import c_transforms as c_transforms
from cellnet.dataset.vision import py_transforms as py_transforms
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
from cellnet.dataset.vision._values import HWC2CHW, Decode, Normalize, RandomColorAdjust, Rescale, ToPIL, ToTensor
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
    "ToPIL",
    "ToTensor",
]  # fmt: skip

__getattr__ = _messages.explain_lacking(__name__)
