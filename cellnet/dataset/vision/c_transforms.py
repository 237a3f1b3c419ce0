"""The path and the spellings of MindSpore 1.x, for transforms of arrays."""

from cellnet import _checks
from cellnet.dataset.vision import _colors, _geometry, _mixing, _policies, _values, _warp, utils
from cellnet.dataset.vision._colors import *  # noqa: F403
from cellnet.dataset.vision._geometry import *  # noqa: F403
from cellnet.dataset.vision._mixing import *  # noqa: F403
from cellnet.dataset.vision._policies import *  # noqa: F403
from cellnet.dataset.vision._values import HWC2CHW, Normalize, RandomColorAdjust, Rescale
from cellnet.dataset.vision._warp import *  # noqa: F403
from cellnet.dataset.vision.utils import *  # noqa: F403

__all__ = ["HWC2CHW", "Decode", "Normalize", "RandomColorAdjust", "Rescale"]
__all__ += [name for module in (_colors, _geometry, _mixing, _policies, _warp, utils) for name in module.__all__]


class Decode(_values.Decode):
    """The bytes of an image file as uint8 (height, width, 3)."""

    def __init__(self, rgb: bool = True) -> None:
        _checks.only("Decode", "rgb", rgb, True)
        super().__init__()
