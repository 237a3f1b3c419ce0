"""Operations as classes, usually imported as ``P``. Each calls the function of the same meaning."""

from typing import TYPE_CHECKING

from cellnet import _messages
from cellnet.ops.operations._ascend_ops import *  # noqa: F403
from cellnet.ops.operations._other_names import *  # noqa: F403
from cellnet.ops.operations.array_ops import *  # noqa: F403
from cellnet.ops.operations.comm_ops import *  # noqa: F403
from cellnet.ops.operations.debug_ops import *  # noqa: F403
from cellnet.ops.operations.image_ops import *  # noqa: F403
from cellnet.ops.operations.loss_ops import *  # noqa: F403
from cellnet.ops.operations.math_ops import *  # noqa: F403
from cellnet.ops.operations.nn_ops import *  # noqa: F403
from cellnet.ops.operations.optimizer_ops import *  # noqa: F403
from cellnet.ops.operations.other_ops import *  # noqa: F403
from cellnet.ops.primitive import Primitive, PrimitiveWithInfer, prim_attr_register  # noqa: F401

if not TYPE_CHECKING:  # Type checkers follow the star imports, but not a computed list.
    __all__ = [name for name, value in globals().items() if callable(value)]
    __getattr__ = _messages.explain_lacking(__name__)
