"""The part of ``mindspore.numpy`` that networks use: NumPy's spelling of operations on Tensors.

New tensors are float32 or int32 unless a dtype is given.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cellnet import _messages, ops
from cellnet.common import Tensor
from cellnet.common._wrapping import Axes
from cellnet.common.dtype import bool_, float16, float32, float64, int8, int16, int32, int64, uint8

__all__ = [
    "abs", "absolute", "amax", "amin", "arange", "argmax", "argmin", "array", "asarray", "bool_", "broadcast_to",
    "clip", "concatenate", "cos", "cumsum", "e", "exp", "expand_dims", "eye", "float16", "float32", "float64", "full",
    "full_like", "inf", "int8", "int16", "int32", "int64", "isfinite", "isnan", "linspace", "log", "matmul", "max",
    "maximum", "mean", "min", "minimum", "nan", "newaxis", "ones", "ones_like", "pi", "power", "reshape", "sin", "sqrt",
    "square", "squeeze", "stack", "std", "sum", "swapaxes", "tanh", "tile", "transpose", "tril", "triu", "uint8", "var",
    "where", "zeros", "zeros_like",
]  # fmt: skip

_Shape = int | Sequence[int]
e, inf, nan, newaxis, pi = math.e, math.inf, math.nan, None, math.pi


def asarray(a: Any, dtype: Any = None) -> Tensor:
    if isinstance(a, Tensor):
        return _as(a, dtype)
    tensor = Tensor(a, dtype)
    return tensor if dtype is not None else _as(tensor, {int64: int32, float64: float32}.get(tensor.dtype))


def array(obj: Any, dtype: Any = None) -> Tensor:
    return asarray(obj, dtype).copy()


def zeros(shape: _Shape, dtype: Any = float32) -> Tensor:
    return ops.zeros(shape, dtype)


def ones(shape: _Shape, dtype: Any = float32) -> Tensor:
    return ops.ones(shape, dtype)


def full(shape: _Shape, fill_value: Any, dtype: Any = None) -> Tensor:
    return broadcast_to(asarray(fill_value, dtype), shape).copy()


def zeros_like(a: Tensor, dtype: Any = None) -> Tensor:
    return ops.zeros_like(a, dtype=dtype)


def ones_like(a: Tensor, dtype: Any = None) -> Tensor:
    return ops.ones_like(a, dtype=dtype)


def full_like(a: Tensor, fill_value: Any, dtype: Any = None) -> Tensor:
    return full(a.shape, fill_value, a.dtype if dtype is None else dtype)


def arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = None) -> Tensor:
    bounds = [value.item() if isinstance(value, Tensor) else value for value in (start, stop, step)]
    return asarray(np.arange(*bounds), dtype)


def linspace(start: float, stop: float, num: int = 50, endpoint: bool = True, *, dtype: Any = None) -> Tensor:
    return asarray(np.linspace(start, stop, num, endpoint), dtype)


def eye(N: int, M: int | None = None, k: int = 0, dtype: Any = float32) -> Tensor:
    return asarray(np.eye(N, M, k), dtype)


def where(condition: Any, x: Any, y: Any) -> Tensor:
    if not isinstance(x, Tensor) and not isinstance(y, Tensor):
        x, y = asarray(x), asarray(y)
    return ops.where(asarray(condition, bool_), x, y)


def concatenate(arrays: Sequence[Tensor], axis: int | None = 0) -> Tensor:
    return ops.concat([part.ravel() for part in arrays] if axis is None else arrays, axis or 0)


def stack(arrays: Sequence[Tensor], axis: int = 0) -> Tensor:
    return ops.stack(arrays, axis)


def broadcast_to(array: Tensor, shape: _Shape) -> Tensor:
    return ops.broadcast_to(array, _tuple(shape))


def expand_dims(a: Tensor, axis: int) -> Tensor:
    return ops.expand_dims(a, axis)


def squeeze(a: Tensor, axis: Axes = None) -> Tensor:
    return ops.squeeze(a, axis)


def reshape(x: Tensor, new_shape: _Shape) -> Tensor:
    return ops.reshape(x, _tuple(new_shape))


def transpose(a: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    return a.T if axes is None else ops.permute(a, axes)


def swapaxes(x: Tensor, axis1: int, axis2: int) -> Tensor:
    return ops.swapaxes(x, axis1, axis2)


def tile(a: Tensor, reps: _Shape) -> Tensor:
    return ops.tile(a, _tuple(reps))


def tril(m: Tensor, k: int = 0) -> Tensor:
    return ops.tril(m, k)


def triu(m: Tensor, k: int = 0) -> Tensor:
    return ops.triu(m, k)


def sum(a: Tensor, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> Tensor:
    return a.sum(axis, dtype=dtype, keepdims=keepdims)


def mean(a: Tensor, axis: Axes = None, keepdims: bool = False, dtype: Any = None) -> Tensor:
    return _as(ops.mean(a, axis, keepdims), dtype)


def amax(a: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return ops.amax(a, axis, keepdims)


def amin(a: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return ops.amin(a, axis, keepdims)


def argmax(a: Tensor, axis: int | None = None) -> Tensor:
    return ops.argmax(a, axis)


def argmin(a: Tensor, axis: int | None = None) -> Tensor:
    return ops.argmin(a, axis)


def cumsum(a: Tensor, axis: int | None = None, dtype: Any = None) -> Tensor:
    return ops.cumsum(a, axis, dtype)


def var(x: Tensor, axis: Axes = None, ddof: int = 0, keepdims: bool = False) -> Tensor:
    return ops.var(x, axis, ddof, keepdims)


def std(x: Tensor, axis: Axes = None, ddof: int = 0, keepdims: bool = False) -> Tensor:
    return ops.std(x, axis, ddof, keepdims)


def clip(x: Tensor, xmin: Any, xmax: Any, dtype: Any = None) -> Tensor:
    return _as(ops.clamp(x, xmin, xmax), dtype)


def _as(x: Tensor, dtype: Any) -> Tensor:
    return x if dtype is None else ops.cast(x, dtype)


def _tuple(shape: _Shape) -> tuple[int, ...]:
    return tuple(shape) if isinstance(shape, Sequence) else (shape,)


def _unary(function: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda x, dtype=None: _as(function(asarray(x)), dtype)


def _binary(function: Callable[[Tensor, Any], Tensor]) -> Callable[..., Tensor]:
    return lambda x1, x2, dtype=None: _as(function(x1, x2), dtype)


abs = absolute = _unary(ops.abs)
cos, sin, tanh = map(_unary, (ops.cos, ops.sin, ops.tanh))
exp, log, sqrt, square = map(_unary, (ops.exp, ops.log, ops.sqrt, ops.square))
isfinite, isnan = map(_unary, (ops.isfinite, ops.isnan))
matmul, maximum, minimum, power = map(_binary, (ops.matmul, ops.maximum, ops.minimum, ops.pow))
max, min = amax, amin

__getattr__ = _messages.explain_lacking(__name__)
