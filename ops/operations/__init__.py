"""Operations as classes, usually imported as ``P``. Each calls the function of the same meaning."""

from typing import TYPE_CHECKING

from cellnet import _messages
from cellnet.ops.operations import (
    _other_names,
    array_ops,
    comm_ops,
    loss_ops,
    math_ops,
    nn_ops,
    optimizer_ops,
    other_ops,
)
from cellnet.ops.operations._other_names import *  # noqa: F403
from cellnet.ops.operations.array_ops import *  # noqa: F403
from cellnet.ops.operations.comm_ops import *  # noqa: F403
from cellnet.ops.operations.loss_ops import *  # noqa: F403
from cellnet.ops.operations.math_ops import *  # noqa: F403
from cellnet.ops.operations.nn_ops import *  # noqa: F403
from cellnet.ops.operations.optimizer_ops import *  # noqa: F403
from cellnet.ops.operations.other_ops import *  # noqa: F403
from cellnet.ops.primitive import Primitive, PrimitiveWithInfer, prim_attr_register

if not TYPE_CHECKING:  # Type checkers follow the star imports, but not a computed list.
    __all__ = [
        "Primitive",
        "PrimitiveWithInfer",
        "prim_attr_register",
        *_other_names.__all__,
        *array_ops.__all__,
        *comm_ops.__all__,
        *loss_ops.__all__,
        *math_ops.__all__,
        *nn_ops.__all__,
        *optimizer_ops.__all__,
        *other_ops.__all__,
    ]
    __getattr__ = _messages.explain_lacking(__name__)
