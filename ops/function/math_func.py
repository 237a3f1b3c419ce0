"""Arithmetic and matrix products, with the element-wise operations and the reductions."""

import functools
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch

from cellnet.common import Tensor, int32
from cellnet.common._wrapping import Axes, operand, unwrap, widened, wrap
from cellnet.ops._declaration import NONZERO, POSITIVE, REALS, op
from cellnet.ops.function import _elementwise, _reductions
from cellnet.ops.function._elementwise import *  # noqa: F403
from cellnet.ops.function._operands import combine, integers_on_cpu, promoted, tensors
from cellnet.ops.function._reductions import *  # noqa: F403

if not TYPE_CHECKING:  # Type checkers follow the star imports, but not a computed list.
    __all__ = [*_elementwise.__all__, *_reductions.__all__]


@op(method=True, primitive="Pow", numpy="power", domain=[POSITIVE, REALS])
def pow(input: Any, exponent: Any) -> Tensor:
    """``input ** exponent``."""
    return combine(operator.pow, *promoted(input, exponent))


@op(method="div divide", in_place=True, domain=[REALS, NONZERO])
def div(input: Any, other: Any, *, rounding_mode: str | None = None) -> Tensor:
    """``input / other``, exact or rounded by ``'floor'`` or ``'trunc'``."""
    if rounding_mode == "trunc":
        return combine(functools.partial(torch.div, rounding_mode="trunc"), *tensors(input, other))
    if rounding_mode not in (None, "floor"):
        raise ValueError(f"div: rounding_mode must be None, 'floor' or 'trunc', but got {rounding_mode!r}.")
    return (_elementwise.floor_divide if rounding_mode else _elementwise.true_divide)(input, other)


def _real_div(input: Any, other: Any) -> Tensor:
    return combine(operator.truediv, *promoted(input, other))


@op(method=True, primitive="Round", numpy="round(a, decimals)", domain=[REALS])
def round(input: Tensor, decimals: int = 0) -> Tensor:
    """Round to `decimals` places, and a half to the even side."""
    data = unwrap(input)
    return wrap(data.round(decimals=decimals) if decimals else data.round())


@op(method=True, domain=[REALS, REALS])
def isclose(input: Tensor, other: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    """``|input - other| <= atol + rtol * |other|``."""
    return wrap(torch.isclose(*tensors(input, other), rtol, atol, equal_nan))


@op(method=True, domain=[REALS])
def nan_to_num(
    input: Tensor, nan: float | None = None, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Replace NaN and the infinities, by default with 0 and the dtype's limits."""
    return wrap(unwrap(input).nan_to_num(nan, posinf, neginf))


@op(alias="clip", method=True, in_place=True)
def clamp(input: Tensor, min: Any = None, max: Any = None) -> Tensor:
    """Limit the elements to the range from `min` to `max`. One that lies on a limit keeps its gradient."""
    if min is None and max is None:
        raise ValueError("clamp needs min, max or both, but both are None.")
    data = widened(unwrap(input))
    for name, limit, is_past in (("min", min, torch.lt), ("max", max, torch.gt)):
        if limit is not None:
            limit = operand(limit)
            # On the limit itself, the gradient of torch's clamp depends on its version.
            data = torch.where(is_past(data, limit), limit, data) if data.requires_grad else data.clamp(**{name: limit})
    return wrap(data)


@op(method=True)
def lerp(input: Tensor, end: Tensor, weight: Any) -> Tensor:
    """``input + weight * (end - input)``."""
    return _elementwise.add(input, _elementwise.mul(weight, _elementwise.sub(end, input)))


@op(method=True, primitive="Addcmul")
def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, value: Any = 1) -> Tensor:
    """``input + value * tensor1 * tensor2``."""
    return input + value * tensor1 * tensor2


@op(method=True, primitive="Addcdiv")
def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, value: Any = 1) -> Tensor:
    """``input + value * tensor1 / tensor2``."""
    return input + value * tensor1 / tensor2


@op()
def bucketize(input: Tensor, boundaries: Any, *, right: bool = False) -> Tensor:
    """As int32, how many of the rising `boundaries` are below each element, or with `right` not above it."""
    values, edges = tensors(input, boundaries)
    return wrap(torch.bucketize(values.detach().contiguous(), edges, out_int32=True, right=right))


@op(primitive="Select")
def where(condition: Any, input: Any, other: Any) -> Tensor:
    """`input` where `condition` is true, and `other` elsewhere."""
    chosen, rest = tensors(input, other)
    return wrap(torch.where(_mask("where", condition), widened(chosen), widened(rest)).to(chosen.dtype))


@op(method=True, in_place=True, primitive="MaskedFill")
def masked_fill(input_x: Tensor, mask: Tensor, value: Any) -> Tensor:
    """`value` where `mask` is true, in the dtype of `input_x`."""
    data, fill = unwrap(input_x), operand(value)
    if isinstance(fill, torch.Tensor):
        fill = fill.to(data.dtype)
    else:
        # By way of float32, so that -1e9 in float16 is -inf and no error.
        fill = data.new_full((), fill, dtype=torch.float32 if data.dtype == torch.float16 else None).to(data.dtype)
    return where(_mask("masked_fill", mask), fill, data)


def _mask(owner: str, value: Any) -> torch.Tensor:
    mask = unwrap(value)
    if mask.dtype != torch.bool:
        raise TypeError(f"{owner} needs a Bool mask, but got {wrap(mask).dtype}. Use a comparison or astype(bool_).")
    return mask


def _factors(left: Any, right: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """A trace would let two dtypes through, and fail only when its graph runs."""
    a, b = wrap(unwrap(left)), wrap(unwrap(right))
    if a.dtype is not b.dtype:
        raise TypeError(f"A matrix product needs one dtype, but got {a.dtype} and {b.dtype}. Cast one with astype.")
    return a._data, b._data


@op(method=True, numpy="matmul")
def matmul(input: Tensor, other: Tensor) -> Tensor:
    """``input @ other``."""
    return integers_on_cpu(torch.matmul, *_factors(input, other))


@op(method=True)
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """The product of two matrices."""
    return integers_on_cpu(torch.mm, *_factors(input, mat2))


@op(method=True)
def bmm(input_x: Tensor, mat2: Tensor) -> Tensor:
    """The products of two batches of matrices."""
    return matmul(input_x, mat2)


@op(method=True)
def dot(input: Tensor, other: Tensor) -> Tensor:
    """The sum of products over the last axis of `input` and the last but one of `other`, or its only one."""
    right = unwrap(other)
    return integers_on_cpu(
        functools.partial(torch.tensordot, dims=([-1], [-2 if right.ndim > 1 else 0])), unwrap(input), right
    )


@op(method=True, numpy="outer(a, b)")
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """The matrix of all products of two vectors' elements."""
    return wrap(torch.outer(*tensors(input, vec2)))


@op(primitive="AddN")
def addn(x: Sequence[Tensor]) -> Tensor:
    """The sum of several tensors."""
    if not x:
        raise ValueError("addn needs one tensor at least, but got none.")
    return functools.reduce(_elementwise.add, x[1:], Tensor.clone(x[0]))


@op()
def einsum(equation: str, *operands: Tensor) -> Tensor:
    """A sum of products in Einstein's notation, such as ``'bij,bjk->bik'``."""
    return integers_on_cpu(functools.partial(torch.einsum, equation), *map(unwrap, operands))


@op()
def reduce_sum(x: Tensor, axis: Axes = ()) -> Tensor:
    """The sum in the input's dtype."""
    return _reductions.sum(x, axis, dtype=x.dtype)


@op(synonyms=True, method=True)
def count_nonzero(x: Tensor, axis: Axes = (), keep_dims: bool = False, dtype: Any = int32) -> Tensor:
    """The number of elements that are not 0."""
    return _reductions.sum(x != 0, axis, keep_dims, dtype=dtype)


@op()
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """``x1 . x2 / max(|x1| |x2|, eps)`` along `dim`."""
    return (x1 * x2).sum(dim) / (x1.norm(dim=dim) * x2.norm(dim=dim)).clamp(eps)
