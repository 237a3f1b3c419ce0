"""Operations on tensors: functions, MindSpore's primitive classes, and gradients."""

from cellnet.ops import composite, function, functional, operations
from cellnet.ops.composite import *  # noqa: F403
from cellnet.ops.function import *  # noqa: F403
from cellnet.ops.operations import *  # noqa: F403

__all__ = ["composite", "functional", "operations", *composite.__all__, *function.__all__, *operations.__all__]
