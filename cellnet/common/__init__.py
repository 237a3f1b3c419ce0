"""Tensors, parameters, dtypes, initializers and the seed."""

from typing import TYPE_CHECKING

from cellnet import _messages
from cellnet.common import _torch_fixes, dtype, initializer
from cellnet.common.dtype import *  # noqa: F403
from cellnet.common.parameter import Parameter, ParameterTuple
from cellnet.common.seed import get_seed, set_seed
from cellnet.common.tensor import Tensor

from_numpy = Tensor.from_numpy
_torch_fixes.install()

if not TYPE_CHECKING:  # Type checkers follow the star imports, but not a computed list.
    __all__ = ["Parameter", "ParameterTuple", "Tensor", "dtype", "from_numpy", "get_seed", "initializer", "set_seed"]
    __all__ += dtype.__all__
    __getattr__ = _messages.explain_lacking(__name__)
