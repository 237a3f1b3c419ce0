"""Operations as functions. The Tensor methods and the primitive classes share their code."""

from typing import TYPE_CHECKING

from cellnet import _messages
from cellnet.ops.function._other_names import *  # noqa: F403
from cellnet.ops.function.array_func import *  # noqa: F403
from cellnet.ops.function.clip_func import *  # noqa: F403
from cellnet.ops.function.creation_func import *  # noqa: F403
from cellnet.ops.function.image_func import *  # noqa: F403
from cellnet.ops.function.linalg_func import *  # noqa: F403
from cellnet.ops.function.loss_func import *  # noqa: F403
from cellnet.ops.function.math_func import *  # noqa: F403
from cellnet.ops.function.nn_func import *  # noqa: F403
from cellnet.ops.function.random_func import *  # noqa: F403
from cellnet.ops.function.state_func import *  # noqa: F403

if not TYPE_CHECKING:  # Type checkers follow the star imports, but not a computed list.
    __all__ = [name for name, value in globals().items() if callable(value)]
    __getattr__ = _messages.explain_lacking(__name__)
