"""Cells that wrap a network for training."""

from typing import TYPE_CHECKING

from cellnet import _messages
from cellnet.nn.wrap import cell_wrapper, grad_reducer, loss_scale
from cellnet.nn.wrap.cell_wrapper import *  # noqa: F403
from cellnet.nn.wrap.grad_reducer import *  # noqa: F403
from cellnet.nn.wrap.loss_scale import *  # noqa: F403

if not TYPE_CHECKING:  # Type checkers follow the star imports, but not a computed list.
    __all__ = [*loss_scale.__all__, *cell_wrapper.__all__, *grad_reducer.__all__]
    __getattr__ = _messages.explain_lacking(__name__)
