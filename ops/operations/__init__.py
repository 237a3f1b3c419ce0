"""Operations as classes, usually imported as ``P``. Each calls the function of the same meaning."""

from typing import TYPE_CHECKING

from cellnet.ops.operations import array_ops, comm_ops, math_ops, nn_ops
from cellnet.ops.operations.array_ops import *  # noqa: F403
from cellnet.ops.operations.comm_ops import *  # noqa: F403
from cellnet.ops.operations.math_ops import *  # noqa: F403
from cellnet.ops.operations.math_ops import Add as TensorAdd
from cellnet.ops.operations.nn_ops import *  # noqa: F403
from cellnet.ops.primitive import Primitive

if not TYPE_CHECKING:  # Type checkers follow the star imports, but not a computed list.
    __all__ = [*comm_ops.__all__, "Primitive", "TensorAdd", *array_ops.__all__, *math_ops.__all__, *nn_ops.__all__]
