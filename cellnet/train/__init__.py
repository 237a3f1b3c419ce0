"""What trains a network."""

from typing import TYPE_CHECKING

from cellnet import _messages
from cellnet.train.loss_scale_manager import DynamicLossScaleManager, FixedLossScaleManager, LossScaleManager

__all__ = ["DynamicLossScaleManager", "FixedLossScaleManager", "LossScaleManager"]

if not TYPE_CHECKING:
    __getattr__ = _messages.explain_lacking(__name__)
