"""MindSpore's import path for the functions, usually imported as ``F``."""

from cellnet.ops import function
from cellnet.ops.composite import grad, value_and_grad
from cellnet.ops.function import *  # noqa: F403

__all__ = ["grad", "value_and_grad", *function.__all__]
