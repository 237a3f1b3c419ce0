"""Optimizers."""

from typing import TYPE_CHECKING

from cellnet.nn.optim import momentum, optimizer
from cellnet.nn.optim.momentum import *  # noqa: F403
from cellnet.nn.optim.optimizer import *  # noqa: F403

if not TYPE_CHECKING:  # Type checkers follow the star imports, but not a computed list.
    __all__ = [*momentum.__all__, *optimizer.__all__]
