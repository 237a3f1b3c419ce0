"""The part of ``mindspore.numpy`` that networks use: NumPy's spelling of operations on Tensors.

New tensors are float32 or int32 unless a dtype is given.
"""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from cellnet import _messages, ops
from cellnet.common import Tensor
from cellnet.common._wrapping import Axes, wrap
from cellnet.common.dtype import bool_, float16, float32, float64, int8, int16, int32, int64, uint8
from cellnet.ops._shared import OPS, _promoted, parse

if TYPE_CHECKING:
    from cellnet._numpy_ops import *  # noqa: F403

_Shape = int | Sequence[int]
e, inf, nan, newaxis, pi = math.e, math.inf, math.nan, None, math.pi


def asarray(a: Any, dtype: Any = None) -> Tensor:
    if isinstance(a, Tensor):
        return _as(a, dtype)
    tensor = Tensor(a, dtype)
    return tensor if dtype is not None else _as(tensor, {int64: int32, float64: float32}.get(tensor.dtype))


def array(obj: Any, dtype: Any = None) -> Tensor:
    return ops.identity(asarray(obj, dtype))


def zeros(shape: _Shape, dtype: Any = float32) -> Tensor:
    return ops.zeros(shape, dtype)


def ones(shape: _Shape, dtype: Any = float32) -> Tensor:
    return ops.ones(shape, dtype)


def full(shape: _Shape, fill_value: Any, dtype: Any = None) -> Tensor:
    return ops.broadcast_to(asarray(fill_value, dtype), shape).copy()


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


def transpose(a: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    return a.T if axes is None else ops.permute(a, axes)


def sum(a: Tensor, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> Tensor:
    return a.sum(axis, dtype=dtype, keepdims=keepdims)


def mean(a: Tensor, axis: Axes = None, keepdims: bool = False, dtype: Any = None) -> Tensor:
    return _as(ops.mean(a, axis, keepdims), dtype)


def clip(x: Tensor, xmin: Any, xmax: Any, dtype: Any = None) -> Tensor:
    return _as(ops.clamp(x, xmin, xmax), dtype)


def _as(x: Tensor, dtype: Any) -> Tensor:
    return x if dtype is None else ops.cast(x, dtype)


def _pair(x1: Any, x2: Any) -> list[Any]:
    """Two operands. A number beside a Tensor stays one, and two Tensors get one dtype."""
    if isinstance(x2, int | float):
        return [asarray(x1), x2]
    return [x1, asarray(x2)] if isinstance(x1, int | float) else list(map(wrap, _promoted(asarray(x1), asarray(x2))))


def _spelled(function: Callable[..., Tensor], name: str, arguments: list[str]) -> Callable[..., Tensor]:
    """`function` as its declaration spells it for this module."""
    own = inspect.signature(function).parameters

    def unary(x: Any, dtype: Any = None) -> Tensor:
        return _as(function(asarray(x)), dtype)

    def binary(x1: Any, x2: Any, dtype: Any = None) -> Tensor:
        return _as(function(*_pair(x1, x2)), dtype)

    def renamed(*args: Any, **kwargs: Any) -> Tensor:
        given = signature.bind(*args, **kwargs).arguments
        return function(**{old: given[new] for old, new in zip(own, arguments, strict=False) if new in given})

    spelled: Any = renamed if arguments else unary if len(own) == 1 else binary
    if arguments:
        pairs = zip(own.values(), arguments, strict=False)
        parameters = [old.replace(name=new, kind=old.POSITIONAL_OR_KEYWORD) for old, new in pairs]
        spelled.__signature__ = signature = inspect.Signature(parameters, return_annotation=Tensor)
    spelled.__name__ = spelled.__qualname__ = name
    spelled.__doc__ = f"NumPy's spelling of `ops.{function.__name__}`."
    return spelled


_declared = [_spelled(op.function, *parse(op.numpy)[:2]) for op in OPS.values() if op.numpy]
globals().update({function.__name__: function for function in _declared})
absolute, max, min = abs, amax, amin  # noqa: F405

if not TYPE_CHECKING:  # Type checkers follow the star import, but not a computed list.
    __all__ = [
        "absolute", "arange", "array", "asarray", "bool_", "clip", "concatenate", "e", "eye", "float16", "float32",
        "float64", "full", "full_like", "inf", "int8", "int16", "int32", "int64", "linspace", "max", "mean", "min",
        "nan", "newaxis", "ones", "pi", "sum", "transpose", "uint8", "where", "zeros",
        *(function.__name__ for function in _declared),
    ]  # fmt: skip
    __getattr__ = _messages.explain_lacking(__name__)
