"""Losses."""

from typing import TYPE_CHECKING

from cellnet import _messages
from cellnet.nn.loss import loss
from cellnet.nn.loss.loss import *  # noqa: F403

if not TYPE_CHECKING:  # Type checkers follow the star imports, but not a computed list.
    __all__ = [*loss.__all__]
    __getattr__ = _messages.explain_lacking(__name__)
