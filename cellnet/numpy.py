"""The part of ``mindspore.numpy`` that networks use: NumPy's spelling of operations on Tensors.

New tensors are float32 or int32 unless a dtype is given.
"""

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from cellnet import _checks, _messages, ops
from cellnet.common import Tensor
from cellnet.common._wrapping import Axes, sizes, unwrap, wrap
from cellnet.common.dtype import bool_, float16, float32, float64, float_, int8, int16, int32, int64, int_, uint8
from cellnet.ops._shared import OPS, _pad_with_itself, _promoted, parse

if TYPE_CHECKING:
    from cellnet._numpy_ops import *  # noqa: F403

_Shape = int | Sequence[int]
_Number = int | float | np.generic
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


def empty(shape: _Shape, dtype: Any = float32) -> Tensor:
    """Zeros."""
    return zeros(shape, dtype)


def copy(a: Any) -> Tensor:
    return array(a)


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


def rand(*shape: Any, dtype: Any = float32) -> Tensor:
    return ops.rand(sizes(*shape) or 1, dtype=dtype)


def randn(*shape: Any, dtype: Any = float32) -> Tensor:
    return ops.randn(sizes(*shape) or 1, dtype=dtype)


def randint(minval: int, maxval: int | None = None, shape: _Shape | None = None, dtype: Any = int32) -> Tensor:
    low, high = (0, minval) if maxval is None else (minval, maxval)
    return ops.randint(low, high, sizes(1 if shape is None else shape), dtype=dtype)


def meshgrid(*xi: Tensor, sparse: bool = False, indexing: str = "xy") -> list[Tensor]:
    grids = list(ops.meshgrid(*(asarray(x).ravel() for x in xi), indexing=indexing))
    if not sparse:
        return grids
    own = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    return [
        grid[tuple(slice(None if axis == kept else 1) for axis in range(len(xi)))]
        for grid, kept in zip(grids, own, strict=True)
    ]


def diag(v: Tensor, k: int = 0) -> Tensor:
    """A matrix with a vector on a diagonal, or a diagonal of a matrix."""
    return wrap(unwrap(v).diag(k))


def where(condition: Any, x: Any, y: Any) -> Tensor:
    if not isinstance(x, Tensor) and not isinstance(y, Tensor):
        x, y = asarray(x), asarray(y)
    return ops.where(asarray(condition, bool_), x, y)


def concatenate(arrays: Sequence[Tensor], axis: int | None = 0) -> Tensor:
    return ops.concat([part.ravel() for part in arrays] if axis is None else arrays, axis or 0)


def append(arr: Tensor, values: Any, axis: int | None = None) -> Tensor:
    return concatenate([asarray(arr), asarray(values)], axis)


def split(x: Tensor, indices_or_sections: _Shape, axis: int = 0) -> list[Tensor]:
    if isinstance(indices_or_sections, int) and x.shape[axis] % indices_or_sections:
        raise ValueError(
            f"split cannot cut axis {axis} of shape {x.shape} into {indices_or_sections} equal pieces. Use array_split."
        )
    return list(ops.tensor_split(x, indices_or_sections, axis))


def pad(
    arr: Tensor,
    pad_width: Any,
    mode: str = "constant",
    stat_length: None = None,
    constant_values: Any = 0,
    end_values: Any = 0,
    reflect_type: str = "even",
) -> Tensor:
    """`mode` is ``'constant'``, ``'edge'``, ``'reflect'``, ``'symmetric'`` or ``'wrap'``."""
    _checks.only("pad", "reflect_type", reflect_type, "even")
    widths = np.broadcast_to(pad_width, (arr.ndim, 2)).tolist()
    if _checks.choice("pad", "mode", mode, ("constant", "edge", "reflect", "symmetric", "wrap")) != "constant":
        return _pad_with_itself(arr, widths, mode)
    for axis, values in enumerate(np.broadcast_to(constant_values, (arr.ndim, 2)).tolist()):
        shapes = ((*arr.shape[:axis], width, *arr.shape[axis + 1 :]) for width in widths[axis])
        first, last = map(arr.new_full, shapes, values)
        arr = ops.concat([first, arr, last], axis)
    return arr


def flip(m: Tensor, axis: Axes = None) -> Tensor:
    return ops.flip(m, range(m.ndim) if axis is None else sizes(axis))


def roll(a: Tensor, shift: _Shape, axis: Axes = None) -> Tensor:
    if axis is None:
        return ops.roll(a, int(np.sum(shift)))
    return ops.roll(a, *(side.tolist() for side in np.broadcast_arrays(sizes(shift), sizes(axis))))


def rot90(a: Tensor, k: int = 1, axes: Sequence[int] = (0, 1)) -> Tensor:
    return ops.rot90(a, k, axes)


def take_along_axis(arr: Tensor, indices: Tensor, axis: int | None) -> Tensor:
    if axis is None:
        arr, axis = arr.ravel(), 0
    a, b = arr.moveaxis(axis, -1), indices.moveaxis(axis, -1)
    outer = np.broadcast_shapes(a.shape[:-1], b.shape[:-1])
    return ops.gather_elements(a.broadcast_to(*outer, -1), -1, b.broadcast_to(*outer, -1)).moveaxis(-1, axis)


def isin(element: Any, test_elements: Any, invert: bool = False) -> Tensor:
    found = (asarray(element).unsqueeze(-1) == asarray(test_elements).ravel()).any(-1)
    return ~found if invert else found


def transpose(a: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    return a.T if axes is None else ops.permute(a, axes)


def sum(a: Tensor, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> Tensor:
    return a.sum(axis, dtype=dtype, keepdims=keepdims)


def mean(a: Tensor, axis: Axes = None, keepdims: bool = False, dtype: Any = None) -> Tensor:
    return _as(ops.mean(a, axis, keepdims), dtype)


def average(x: Tensor, axis: Axes = None, weights: Tensor | None = None, returned: bool = False) -> Any:
    """The weighted mean, and if `returned` the weights' sum. A vector of weights lies along `axis`."""
    shares = ops.ones_like(x) if weights is None else asarray(weights)
    if shares.shape != x.shape:
        if not isinstance(axis, int) or shares.shape != (x.shape[axis],):
            raise ValueError(f"average: weights of shape {shares.shape} fit neither {x.shape} nor its axis {axis}.")
        shares = shares.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim)).expand_as(x)
    total = shares.sum(axis)
    result = ops.mean(x, axis) if weights is None else (x * shares).sum(axis) / total
    return (result, total) if returned else result


def cumprod(a: Tensor, axis: int | None = None, dtype: Any = None) -> Tensor:
    return ops.cumprod(a.ravel() if axis is None else a, axis or 0, dtype or (int32 if a.dtype is bool_ else a.dtype))


def norm(x: Tensor, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return ops.norm(x if x.is_floating_point() or x.is_complex() else x.float(), ord, axis, keepdims)


def trace(a: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Tensor:
    return a.trace(offset, axis1, axis2, dtype)


def dot(a: Any, b: Any) -> Tensor:
    a, b = _pair(asarray(a), asarray(b))
    return ops.dot(a, b) if a.ndim and b.ndim else a * b


def tensordot(a: Tensor, b: Tensor, axes: Any = 2) -> Tensor:
    a, b = _pair(a, b)
    return ops.tensor_dot(a, b, axes)


def multi_dot(arrays: Sequence[Tensor]) -> Tensor:
    return functools.reduce(dot, arrays)


def cross(a: Tensor, b: Tensor, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Tensor:
    """The cross product of vectors of 2 or 3 elements. That of two with 2 is its third element alone."""
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis, axis, axis)
    a, b = asarray(a).moveaxis(axisa, -1), asarray(b).moveaxis(axisb, -1)
    if not {a.shape[-1], b.shape[-1]} <= {2, 3}:
        raise ValueError(f"cross takes vectors of 2 or 3 elements, but got {a.shape[-1]} and {b.shape[-1]}.")
    shape = (*np.broadcast_shapes(a.shape[:-1], b.shape[:-1]), 3)
    left, right = (ops.pad(side, (0, 3 - side.shape[-1])).broadcast_to(shape) for side in (a, b))
    product = ops.cross(left, right, -1)
    return product[..., 2] if a.shape[-1] == b.shape[-1] == 2 else product.moveaxis(-1, axisc)


def sign(x: Any, dtype: Any = None) -> Tensor:
    """Integers give float32."""
    signs = ops.sign(asarray(x))
    return _as(signs, dtype or (None if signs.is_floating_point() else float32))


def clip(x: Tensor, xmin: Any, xmax: Any, dtype: Any = None) -> Tensor:
    return _as(ops.clamp(x, xmin, xmax), dtype)


def _as(x: Tensor, dtype: Any) -> Tensor:
    return x if dtype is None else ops.cast(x, dtype)


def _pair(x1: Any, x2: Any) -> list[Any]:
    """Two operands. A number beside a Tensor stays one, and two Tensors get one dtype."""
    if isinstance(x2, _Number):
        return [asarray(x1), x2]
    return [x1, asarray(x2)] if isinstance(x1, _Number) else list(map(wrap, _promoted(asarray(x1), asarray(x2))))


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
absolute, max, min, around, remainder, true_divide = abs, amax, amin, round, mod, divide  # noqa: F405

if not TYPE_CHECKING:  # Type checkers follow the star import, but not a computed list.
    __all__ = [
        "absolute", "append", "arange", "around", "array", "asarray", "average", "bool_", "clip", "concatenate", "copy",
        "cross", "cumprod", "diag", "dot", "e", "empty", "eye", "flip", "float16", "float32", "float64", "float_",
        "full", "full_like", "inf", "int16", "int32", "int64", "int8", "int_", "isin", "linspace", "max", "mean",
        "meshgrid", "min", "multi_dot", "nan", "newaxis", "norm", "ones", "pad", "pi", "rand", "randint", "randn",
        "remainder", "roll", "rot90", "sign", "split", "sum", "take_along_axis", "tensordot", "trace", "transpose",
        "true_divide", "uint8", "where", "zeros",
        *(function.__name__ for function in _declared),
    ]  # fmt: skip
    __getattr__ = _messages.explain_lacking(__name__)
