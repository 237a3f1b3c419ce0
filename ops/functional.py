"""MindSpore's import path for the functions, usually imported as ``F``."""

from typing import TYPE_CHECKING

from cellnet.ops import function
from cellnet.ops.composite import grad, value_and_grad
from cellnet.ops.function import *  # noqa: F403

if not TYPE_CHECKING:  # Type checkers follow the star imports, but not a computed list.
    __all__ = ["grad", "value_and_grad", *function.__all__]
