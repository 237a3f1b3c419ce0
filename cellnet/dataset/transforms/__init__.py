"""Transforms for any kind of column. Those for images are in `cellnet.dataset.vision`."""

from cellnet import _messages
from cellnet.dataset.transforms import c_transforms as c_transforms
from cellnet.dataset.transforms import py_transforms as py_transforms
from cellnet.dataset.transforms.transforms import *  # noqa: F403
from cellnet.dataset.transforms.transforms import __all__ as __all__

__getattr__ = _messages.explain_lacking(__name__)
