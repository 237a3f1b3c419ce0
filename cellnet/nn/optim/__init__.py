"""Optimizers."""

from typing import TYPE_CHECKING

from cellnet import _imports, _messages
from cellnet.nn.optim.ada_grad import *  # noqa: F403
from cellnet.nn.optim.adadelta import *  # noqa: F403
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
    __all__ = _imports.names_of_submodules(__name__)
    __getattr__ = _messages.explain_lacking(__name__)
