"""MindSpore's import path for the functions, usually imported as ``F``."""

from typing import TYPE_CHECKING

from cellnet import _messages
from cellnet.ops import function
from cellnet.ops.composite import grad, jvp, value_and_grad, vjp, vmap
from cellnet.ops.function import *  # noqa: F403

if not TYPE_CHECKING:  # Type checkers follow the star imports, but not a computed list.
    __all__ = ["grad", "jvp", "value_and_grad", "vjp", "vmap", *function.__all__]
    __getattr__ = _messages.explain_lacking(__name__)
