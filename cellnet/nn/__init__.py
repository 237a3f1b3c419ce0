"""Cells: layers, losses, optimizers, and the wrappers that make a train step of them."""

from typing import TYPE_CHECKING

from cellnet import _messages
from cellnet.nn import cell, dynamic_lr, layer, learning_rate_schedule, loss, optim, wrap
from cellnet.nn.cell import *  # noqa: F403
from cellnet.nn.dynamic_lr import *  # noqa: F403
from cellnet.nn.layer import *  # noqa: F403
from cellnet.nn.learning_rate_schedule import *  # noqa: F403
from cellnet.nn.loss import *  # type: ignore[no-redef]  # noqa: F403
from cellnet.nn.optim import *  # noqa: F403
from cellnet.nn.wrap import *  # noqa: F403

if not TYPE_CHECKING:  # Type checkers follow the star imports, but not a computed list.
    __all__ = [
        *dynamic_lr.__all__,
        *learning_rate_schedule.__all__,
        *cell.__all__,
        *layer.__all__,
        *loss.__all__,
        *optim.__all__,
        *wrap.__all__,
    ]
    __getattr__ = _messages.explain_lacking(__name__)
