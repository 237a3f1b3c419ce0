"""Functions of functions, usually imported as ``C``."""

from typing import TYPE_CHECKING

from cellnet import _messages
from cellnet.ops.composite import _gradients, _maps, _transforms
from cellnet.ops.composite._gradients import *  # noqa: F403
from cellnet.ops.composite._maps import *  # noqa: F403
from cellnet.ops.composite._transforms import *  # noqa: F403
from cellnet.ops.function import clip_by_global_norm, clip_by_value, normal, ones_like, uniform, zeros_like

if not TYPE_CHECKING:  # Type checkers follow the star imports, but not a computed list.
    __all__ = [
        "clip_by_global_norm",
        "clip_by_value",
        "normal",
        "ones_like",
        "uniform",
        "zeros_like",
        *_gradients.__all__,
        *_maps.__all__,
        *_transforms.__all__,
    ]
    __getattr__ = _messages.explain_lacking(__name__)
