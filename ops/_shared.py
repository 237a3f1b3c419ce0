"""The single private names that other packages use of ops. Modules that it shares whole are in pyproject.toml."""

from cellnet.ops._declaration import OPS, parse
from cellnet.ops.function.loss_func import (
    _REDUCTIONS,
    _bce,
    _bce_with_logits,
    _cross_entropy,
    _nll,
    _reduced,
    _smooth_l1,
    _softmax_cross_entropy,
    _wide,
)
from cellnet.ops.function.math_func import promoted as _promoted
from cellnet.ops.function.nn_func import (
    _avg_pool,
    _avg_pool_same,
    _bilinear,
    _conv_transposed,
    _max_pool_padded,
    _max_pool_same,
    _pad_with_itself,
)
from cellnet.ops.function.random_func import _stream, _streams
