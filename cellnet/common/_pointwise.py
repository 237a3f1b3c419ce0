"""Operations on each element, and matrix products. Tensor and `cellnet.ops` both offer them."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from cellnet.common._wrapping import WIDE_UNSIGNED, operand, unwrap, widened, wrap

if TYPE_CHECKING:
    from cellnet.common.tensor import Tensor

__all__ = [
    "abs", "acos", "add", "asin", "atan", "atan2", "bitwise_and", "bitwise_or", "bitwise_xor", "bmm", "ceil", "clamp",
    "clip", "cos", "cosh", "div", "dot", "eq", "equal", "erf", "erfc", "exp", "expm1", "floor", "floor_divide", "fmod",
    "ge", "greater", "greater_equal", "gt", "isclose", "isfinite", "isinf", "isnan", "le", "lerp", "less", "less_equal",
    "log", "log1p", "log2", "log10", "logical_and", "logical_not", "logical_or", "logical_xor", "lt", "masked_fill",
    "matmul", "maximum", "minimum", "mm", "mul", "nan_to_num", "ne", "neg", "not_equal", "outer", "pow", "reciprocal",
    "remainder", "round", "rsqrt", "sign", "sin", "sinh", "sqrt", "square", "sub", "tan", "true_divide", "trunc",
    "where",
]  # fmt: skip


def _promoted(input: Any, other: Any) -> tuple[Any, Any]:
    """Two operands, of which one at least is a tensor. Unlike in torch, a tensor with no axes counts for the dtype."""
    left, right = operand(input), operand(other)
    if not isinstance(right, torch.Tensor):
        return left if isinstance(left, torch.Tensor) else unwrap(left), right
    if isinstance(left, torch.Tensor) and left.dtype != right.dtype:
        common = torch.promote_types(widened(left).dtype, widened(right).dtype)
        return left.to(common), right.to(common)
    return left, right


def _tensors(input: Any, other: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """Like `_promoted`, for the torch functions that take no number."""
    left, right = _promoted(input, other)
    if not isinstance(left, torch.Tensor):
        return _tensors(right, left)[::-1]
    if isinstance(right, torch.Tensor):
        return left, right
    left = left.to(torch.result_type(left, right))
    return left, left.new_full((), right)


def _binary(
    name: str, doc: str, function: Callable[[Any, Any], torch.Tensor], pair: Callable[[Any, Any], Any] = _promoted
) -> Callable[[Any, Any], Tensor]:
    def apply(input: Any, other: Any) -> Tensor:
        left, right = pair(input, other)
        dtype = (left if isinstance(left, torch.Tensor) else right).dtype
        if dtype not in WIDE_UNSIGNED:
            return wrap(function(left, right))
        result = function(*(side.long() if isinstance(side, torch.Tensor) else side for side in (left, right)))
        return wrap(result.to(dtype) if result.dtype == torch.int64 else result)

    apply.__name__, apply.__qualname__, apply.__doc__ = name, name, doc
    return apply


def _unary(name: str, doc: str) -> Callable[[Any], Tensor]:
    function = getattr(torch, name)

    def apply(input: Any) -> Tensor:
        return wrap(function(unwrap(input)))

    apply.__name__, apply.__qualname__, apply.__doc__ = name, name, doc
    return apply


def _subtract(left: Any, right: Any) -> torch.Tensor:
    # torch refuses ``1 - mask``.
    if any(getattr(side, "dtype", None) == torch.bool for side in (left, right)):
        left, right = left * 1, right * 1
    return left - right


abs = _unary("abs", "``|input|``.")
neg = _unary("neg", "``-input``.")
sign = _unary("sign", "-1, 0 or 1.")
square = _unary("square", "``input * input``.")
sqrt = _unary("sqrt", "The square root.")
rsqrt = _unary("rsqrt", "``1 / sqrt(input)``.")
reciprocal = _unary("reciprocal", "``1 / input``.")
exp = _unary("exp", "``e ** input``.")
expm1 = _unary("expm1", "``exp(input) - 1``, accurate near 0.")
log = _unary("log", "The natural logarithm.")
log1p = _unary("log1p", "``log(1 + input)``, accurate near 0.")
log2 = _unary("log2", "The logarithm to base 2.")
log10 = _unary("log10", "The logarithm to base 10.")
sin = _unary("sin", "The sine.")
cos = _unary("cos", "The cosine.")
tan = _unary("tan", "The tangent.")
asin = _unary("asin", "The inverse sine.")
acos = _unary("acos", "The inverse cosine.")
atan = _unary("atan", "The inverse tangent.")
sinh = _unary("sinh", "The hyperbolic sine.")
cosh = _unary("cosh", "The hyperbolic cosine.")
erf = _unary("erf", "The error function.")
erfc = _unary("erfc", "``1 - erf(input)``.")
floor = _unary("floor", "Round down.")
ceil = _unary("ceil", "Round up.")
trunc = _unary("trunc", "Round towards 0.")
isfinite = _unary("isfinite", "Whether each element is neither infinite nor NaN.")
isinf = _unary("isinf", "Whether each element is infinite.")
isnan = _unary("isnan", "Whether each element is NaN.")
logical_not = _unary("logical_not", "Whether each element is false or 0.")
_tanh = _unary("tanh", "The hyperbolic tangent.")
_sigmoid = _unary("sigmoid", "``1 / (1 + exp(-input))``.")

add = _binary("add", "``input + other``.", operator.add)
sub = _binary("sub", "``input - other``.", _subtract)
mul = _binary("mul", "``input * other``.", operator.mul)
true_divide = _binary("true_divide", "``input / other``. Integers give float32.", operator.truediv)
floor_divide = _binary("floor_divide", "``input // other``.", operator.floordiv)
remainder = _binary("remainder", "``input % other``, which has the sign of `other`.", torch.remainder, _tensors)
fmod = _binary("fmod", "The remainder with the sign of `input`.", torch.fmod, _tensors)
atan2 = _binary("atan2", "The angle of the point (`other`, `input`).", torch.atan2, _tensors)
maximum = _binary("maximum", "The larger one. In a tie each gets half the gradient.", torch.maximum, _tensors)
minimum = _binary("minimum", "The smaller one. In a tie each gets half the gradient.", torch.minimum, _tensors)
equal = _binary("equal", "``input == other``, element by element.", operator.eq)
not_equal = _binary("not_equal", "``input != other``.", operator.ne)
less = _binary("less", "``input < other``.", operator.lt)
less_equal = _binary("less_equal", "``input <= other``.", operator.le)
greater = _binary("greater", "``input > other``.", operator.gt)
greater_equal = _binary("greater_equal", "``input >= other``.", operator.ge)
logical_and = _binary("logical_and", "Whether both are true.", torch.logical_and, _tensors)
logical_or = _binary("logical_or", "Whether one at least is true.", torch.logical_or, _tensors)
logical_xor = _binary("logical_xor", "Whether exactly one is true.", torch.logical_xor, _tensors)
bitwise_and = _binary("bitwise_and", "``input & other``.", operator.and_)
bitwise_or = _binary("bitwise_or", "``input | other``.", operator.or_)
bitwise_xor = _binary("bitwise_xor", "``input ^ other``.", operator.xor)
_power = _binary("pow", "", operator.pow)
_truncated = _binary("div", "", lambda left, right: torch.div(left, right, rounding_mode="trunc"), _tensors)

eq, ne, lt, le, gt, ge = equal, not_equal, less, less_equal, greater, greater_equal


def pow(input: Any, exponent: Any) -> Tensor:
    """``input ** exponent``."""
    return _power(input, exponent)


def div(input: Any, other: Any, *, rounding_mode: str | None = None) -> Tensor:
    """``input / other``, exact or rounded by ``'floor'`` or ``'trunc'``."""
    ways = {None: true_divide, "floor": floor_divide, "trunc": _truncated}
    if rounding_mode not in ways:
        raise ValueError(f"div: rounding_mode must be None, 'floor' or 'trunc', but got {rounding_mode!r}.")
    return ways[rounding_mode](input, other)


def round(input: Tensor, decimals: int = 0) -> Tensor:
    """Round to `decimals` places, and a half to the even side."""
    data = unwrap(input)
    return wrap(data.round(decimals=decimals) if decimals else data.round())


def isclose(input: Tensor, other: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    """``|input - other| <= atol + rtol * |other|``."""
    return wrap(torch.isclose(*_tensors(input, other), rtol, atol, equal_nan))


def nan_to_num(
    input: Tensor, nan: float | None = None, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Replace NaN and the infinities, by default with 0 and the dtype's limits."""
    return wrap(unwrap(input).nan_to_num(nan, posinf, neginf))


def clamp(input: Tensor, min: Any = None, max: Any = None) -> Tensor:
    """Limit the elements to the range from `min` to `max`. One that lies on a limit keeps its gradient."""
    if min is None and max is None:
        raise ValueError("clamp needs min, max or both, but both are None.")
    data = widened(unwrap(input))
    for name, limit, is_past in (("min", min, torch.lt), ("max", max, torch.gt)):
        if limit is not None:
            limit = operand(limit)
            # On the limit itself, the gradient of torch's clamp depends on its version.
            data = (
                data.clamp(**{name: limit})
                if not data.requires_grad
                else torch.where(is_past(data, limit), limit, data)
            )
    return wrap(data)


clip = clamp


def lerp(input: Tensor, end: Tensor, weight: Any) -> Tensor:
    """``input + weight * (end - input)``."""
    return add(input, mul(weight, sub(end, input)))


def where(condition: Any, input: Any, other: Any) -> Tensor:
    """`input` where `condition` is true, and `other` elsewhere."""
    chosen, rest = _tensors(input, other)
    return wrap(torch.where(_mask("where", condition), widened(chosen), widened(rest)).to(chosen.dtype))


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


def matmul(input: Tensor, other: Tensor) -> Tensor:
    """``input @ other``."""
    return wrap(torch.matmul(*_factors(input, other)))


def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """The product of two matrices."""
    return wrap(torch.mm(*_factors(input, mat2)))


def bmm(input_x: Tensor, mat2: Tensor) -> Tensor:
    """The products of two batches of matrices."""
    return matmul(input_x, mat2)


def dot(input: Tensor, other: Tensor) -> Tensor:
    """The sum of products over the last axis of `input` and the last but one of `other`, or its only one."""
    right = unwrap(other)
    return wrap(torch.tensordot(unwrap(input), right, ([-1], [-2 if right.ndim > 1 else 0])))


def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """The matrix of all products of two vectors' elements."""
    return wrap(torch.outer(*_tensors(input, vec2)))
