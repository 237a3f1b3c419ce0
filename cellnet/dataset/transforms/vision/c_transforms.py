"""The path of MindSpore 0.x."""

from cellnet.dataset.vision.c_transforms import *  # noqa: F403
from cellnet.dataset.vision.c_transforms import __all__ as __all__
