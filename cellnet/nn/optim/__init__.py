"""Optimizers."""

from cellnet.nn.optim import momentum, optimizer
from cellnet.nn.optim.momentum import *  # noqa: F403
from cellnet.nn.optim.optimizer import *  # noqa: F403

__all__ = [*momentum.__all__, *optimizer.__all__]
