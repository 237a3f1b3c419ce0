"""Optimizers with PyTorch's arguments and ``param_groups``, and its learning-rate schedulers."""

from typing import TYPE_CHECKING

from cellnet import _messages
from cellnet.experimental.optim import _optimizers
from cellnet.experimental.optim import lr_scheduler as lr_scheduler
from cellnet.experimental.optim._optimizers import *  # noqa: F403
from cellnet.experimental.optim.optimizer import Optimizer as Optimizer

if not TYPE_CHECKING:  # Type checkers follow the star imports, but not a computed list.
    __all__ = [*_optimizers.__all__, "Optimizer", "lr_scheduler"]
    __getattr__ = _messages.explain_lacking(__name__)
