"""The path that MindSpore defines the transforms of images in."""

from cellnet.dataset.vision import *  # noqa: F403
from cellnet.dataset.vision import __all__ as __all__
