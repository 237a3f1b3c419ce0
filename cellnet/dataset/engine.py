"""The path of the datasets in programs for MindSpore 0.x and 1.x."""

from cellnet.dataset import *  # noqa: F403
from cellnet.dataset import __all__ as __all__
