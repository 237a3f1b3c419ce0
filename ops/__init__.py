"""Operations on tensors: functions, MindSpore's primitive classes, and gradients."""

from typing import TYPE_CHECKING

from cellnet.ops import composite, function, functional, operations
from cellnet.ops.composite import *  # noqa: F403
from cellnet.ops.function import *  # noqa: F403
from cellnet.ops.operations import *  # noqa: F403

if not TYPE_CHECKING:  # Type checkers follow the star imports, but not a computed list.
    __all__ = ["composite", "functional", "operations", *composite.__all__, *function.__all__, *operations.__all__]
