"""Operations as functions. The Tensor methods and the primitive classes share their code."""

from typing import TYPE_CHECKING

from cellnet import _messages
from cellnet.ops.function import (
    _other_names,
    array_func,
    clip_func,
    creation_func,
    loss_func,
    math_func,
    nn_func,
    random_func,
    state_func,
)
from cellnet.ops.function._other_names import *  # noqa: F403
from cellnet.ops.function.array_func import *  # noqa: F403
from cellnet.ops.function.clip_func import *  # noqa: F403
from cellnet.ops.function.creation_func import *  # noqa: F403
from cellnet.ops.function.loss_func import *  # noqa: F403
from cellnet.ops.function.math_func import *  # noqa: F403
from cellnet.ops.function.nn_func import *  # noqa: F403
from cellnet.ops.function.random_func import *  # noqa: F403
from cellnet.ops.function.state_func import *  # noqa: F403

if not TYPE_CHECKING:  # Type checkers follow the star imports, but not a computed list.
    __all__ = [
        *_other_names.__all__,
        *array_func.__all__,
        *clip_func.__all__,
        *creation_func.__all__,
        *loss_func.__all__,
        *math_func.__all__,
        *nn_func.__all__,
        *random_func.__all__,
        *state_func.__all__,
    ]
    __getattr__ = _messages.explain_lacking(__name__)
