"""Transforms of images."""

from cellnet import _messages
from cellnet.dataset._transform import TypeCast as ToType
from cellnet.dataset.vision import c_transforms as c_transforms
from cellnet.dataset.vision import py_transforms as py_transforms
from cellnet.dataset.vision._colors import *  # noqa: F403
from cellnet.dataset.vision._geometry import *  # noqa: F403
from cellnet.dataset.vision._mixing import *  # noqa: F403
from cellnet.dataset.vision._policies import *  # noqa: F403
from cellnet.dataset.vision._values import (
    HWC2CHW,
    Decode,
    Normalize,
    RandomColorAdjust,
    Rescale,
    ToNumpy,
    ToPIL,
    ToTensor,
    read_image,
)
from cellnet.dataset.vision._warp import *  # noqa: F403
from cellnet.dataset.vision.utils import *  # noqa: F403

__all__ = [
    "HWC2CHW", "Decode", "Normalize", "RandomColorAdjust", "Rescale", "ToNumpy", "ToPIL", "ToTensor", "ToType",
    "read_image",
]  # fmt: skip
__all__ += [name for name in c_transforms.__all__ if name not in __all__]

__getattr__ = _messages.explain_lacking(__name__)
