"""Operations as functions. The Tensor methods and the primitive classes share their code."""

from typing import TYPE_CHECKING

from cellnet.ops.function import array_func, math_func, nn_func
from cellnet.ops.function.array_func import *  # noqa: F403
from cellnet.ops.function.math_func import *  # noqa: F403
from cellnet.ops.function.nn_func import *  # noqa: F403

if not TYPE_CHECKING:  # Type checkers follow the star imports, but not a computed list.
    __all__ = [*array_func.__all__, *math_func.__all__, *nn_func.__all__]
