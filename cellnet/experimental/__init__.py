"""What MindSpore offers as experimental."""

from typing import TYPE_CHECKING

from cellnet import _messages
from cellnet._compat.map_parameter import MapParameter
from cellnet.experimental import optim

__all__ = ["MapParameter", "optim"]

if not TYPE_CHECKING:
    __getattr__ = _messages.explain_lacking(__name__)
