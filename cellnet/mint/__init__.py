"""MindSpore's PyTorch-style API: torch's functions and layers, on Tensors and Cells."""

from typing import TYPE_CHECKING

from cellnet import _messages
from cellnet.mint import _functions
from cellnet.mint import distributed as distributed
from cellnet.mint import linalg as linalg
from cellnet.mint import nn as nn
from cellnet.mint import optim as optim
from cellnet.mint import special as special
from cellnet.mint._functions import *  # noqa: F403
from cellnet.mint.nn import functional as functional

if not TYPE_CHECKING:  # Type checkers follow the star imports, but not a computed list.
    __all__ = [*_functions.__all__, "distributed", "linalg", "nn", "optim", "special"]
    __getattr__ = _messages.explain_lacking(__name__)
