"""The path of the datasets in programs for MindSpore 0.x and 1.x."""

from cellnet import _messages
from cellnet.dataset import *  # noqa: F403
from cellnet.dataset import __all__ as __all__
from cellnet.dataset import zip as zip

__getattr__ = _messages.explain_lacking(__name__)
