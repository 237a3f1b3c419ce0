"""The path of MindSpore 1.x."""

from cellnet.dataset.transforms.transforms import *  # noqa: F403
from cellnet.dataset.transforms.transforms import __all__ as __all__
