"""Probability distributions. This package loads on first use."""

from typing import TYPE_CHECKING

from cellnet import _messages
from cellnet.nn.probability import distribution

__all__ = ["distribution"]

if not TYPE_CHECKING:
    __getattr__ = _messages.explain_lacking(__name__)
