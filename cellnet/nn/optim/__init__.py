"""Optimizers."""

from typing import TYPE_CHECKING

from cellnet import _messages
from cellnet.nn.optim import (
    ada_grad,
    adafactor,
    adam,
    adamax,
    asgd,
    ftrl,
    lamb,
    lars,
    momentum,
    optimizer,
    rmsprop,
    rprop,
    sgd,
)
from cellnet.nn.optim.ada_grad import *  # noqa: F403
from cellnet.nn.optim.adafactor import *  # noqa: F403
from cellnet.nn.optim.adam import *  # noqa: F403
from cellnet.nn.optim.adamax import *  # noqa: F403
from cellnet.nn.optim.asgd import *  # noqa: F403
from cellnet.nn.optim.ftrl import *  # noqa: F403
from cellnet.nn.optim.lamb import *  # noqa: F403
from cellnet.nn.optim.lars import *  # noqa: F403
from cellnet.nn.optim.momentum import *  # noqa: F403
from cellnet.nn.optim.optimizer import *  # noqa: F403
from cellnet.nn.optim.rmsprop import *  # noqa: F403
from cellnet.nn.optim.rprop import *  # noqa: F403
from cellnet.nn.optim.sgd import *  # noqa: F403

if not TYPE_CHECKING:  # Type checkers follow the star imports, but not a computed list.
    _modules = (ada_grad, adafactor, adam, adamax, asgd, ftrl, lamb, lars, momentum, optimizer, rmsprop, rprop, sgd)
    __all__ = [name for module in _modules for name in module.__all__]
    __getattr__ = _messages.explain_lacking(__name__)
