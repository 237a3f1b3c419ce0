"""Element-wise operations that are one torch function each, and Tensor methods too.

`unary` and `binary` are `op` with the function written for you. Editors read ``_elementwise.pyi``, which is generated.
"""

import operator
from collections.abc import Callable
from typing import Any

import torch

from cellnet.common import Tensor
from cellnet.common._wrapping import unwrap, wrap
from cellnet.ops._declaration import INTEGERS, NONZERO, POSITIVE, REALS, UNIT, Domain, op
from cellnet.ops.function._operands import combine, promoted, scaled, tensors


def unary(name: str, doc: str, **spellings: Any) -> None:
    """Declare torch's function `name`."""
    function = getattr(torch, name)

    def apply(input: Any) -> Tensor:
        return wrap(function(unwrap(input)))

    apply.__name__, apply.__qualname__, apply.__doc__ = name, name, doc
    op(**{"method": True, "domain": [REALS], **spellings})(apply)


def binary(name: str, doc: str, infix: Callable[[Any, Any], torch.Tensor] | None = None, **spellings: Any) -> None:
    """Declare torch's function `name`, or else `infix`, which takes a number on either side."""
    function, pair = (infix, promoted) if infix else (getattr(torch, name), tensors)
    scales = infix in (operator.mul, operator.truediv)

    def apply(input: Any, other: Any) -> Tensor:
        return scaled(function, input, other) if scales else combine(function, *pair(input, other))

    apply.__name__, apply.__qualname__, apply.__doc__ = name, name, doc
    op(**{"method": True, "domain": [REALS, REALS], **spellings})(apply)


def _floor_divide(left: Any, right: Any) -> torch.Tensor:
    # The gradient is 0, but torch's ``//`` would raise in the backward pass.
    left, right = (side.detach() if getattr(side, "requires_grad", False) else side for side in (left, right))
    return left // right


def _subtract(left: Any, right: Any) -> torch.Tensor:
    # torch refuses ``1 - mask``.
    if any(getattr(side, "dtype", None) == torch.bool for side in (left, right)):
        left, right = left * 1, right * 1
    return left - right


unary("abs", "``|input|``.", primitive="Abs", numpy="abs")
unary("neg", "``-input``.", primitive="Neg")
unary("sign", "-1, 0 or 1.", primitive="Sign")
unary("square", "``input * input``.", primitive="Square", numpy="square")
unary("sqrt", "The square root.", primitive="Sqrt", numpy="sqrt", domain=[POSITIVE])
unary("rsqrt", "``1 / sqrt(input)``.", primitive="Rsqrt", domain=[POSITIVE])
unary("reciprocal", "``1 / input``.", primitive="Reciprocal", domain=[NONZERO])
unary("exp", "``e ** input``.", primitive="Exp", numpy="exp")
unary("expm1", "``exp(input) - 1``, accurate near 0.", primitive="Expm1")
unary("log", "The natural logarithm.", primitive="Log", numpy="log", domain=[POSITIVE])
unary("log1p", "``log(1 + input)``, accurate near 0.", primitive="Log1p", domain=[Domain(-1)])
unary("log2", "The logarithm to base 2.", domain=[POSITIVE])
unary("log10", "The logarithm to base 10.", domain=[POSITIVE])
unary("sin", "The sine.", primitive="Sin", numpy="sin")
unary("cos", "The cosine.", primitive="Cos", numpy="cos")
unary("tan", "The tangent.", primitive="Tan")
unary("asin", "The inverse sine.", primitive="Asin", domain=[UNIT])
unary("acos", "The inverse cosine.", primitive="ACos", domain=[UNIT])
unary("atan", "The inverse tangent.", primitive="Atan")
unary("sinh", "The hyperbolic sine.", primitive="Sinh")
unary("cosh", "The hyperbolic cosine.", primitive="Cosh")
unary("erf", "The error function.", primitive="Erf")
unary("erfc", "``1 - erf(input)``.", primitive="Erfc")
unary("floor", "Round down.", primitive="Floor")
unary("ceil", "Round up.", primitive="Ceil")
unary("trunc", "Round towards 0.")
unary("isfinite", "Whether each element is neither infinite nor NaN.", primitive="IsFinite", numpy="isfinite")
unary("isinf", "Whether each element is infinite.", primitive="IsInf")
unary("isnan", "Whether each element is NaN.", primitive="IsNan", numpy="isnan")
unary("logical_not", "Whether each element is false or 0.", primitive="LogicalNot")

binary("add", "``input + other``.", operator.add, method=False, in_place=True, primitive="Add")
binary("sub", "``input - other``.", _subtract, method=False, in_place=True, primitive="Sub")
binary("mul", "``input * other``.", operator.mul, in_place=True, primitive="Mul", numpy="multiply")
binary("true_divide", "``input / other``, as floats.", operator.truediv, primitive="Div", domain=[REALS, NONZERO])
binary("floor_divide", "``input // other``.", _floor_divide, primitive="FloorDiv", domain=[REALS, NONZERO])
binary("remainder", "``input % other``, which has the sign of `other`.", primitive="FloorMod", domain=[REALS, NONZERO])
binary("fmod", "The remainder with the sign of `input`.", primitive="Mod", domain=[REALS, NONZERO])
binary("atan2", "The angle of the point (`other`, `input`).", primitive="Atan2", domain=[REALS, NONZERO])
binary("maximum", "The larger one. In a tie each gets half the gradient.", primitive="Maximum", numpy="maximum")
binary("minimum", "The smaller one. In a tie each gets half the gradient.", primitive="Minimum", numpy="minimum")
binary("equal", "``input == other``, element by element.", operator.eq, alias="eq", primitive="Equal")
binary("not_equal", "``input != other``.", operator.ne, alias="ne", primitive="NotEqual")
binary("less", "``input < other``.", operator.lt, alias="lt", primitive="Less")
binary("less_equal", "``input <= other``.", operator.le, alias="le", primitive="LessEqual")
binary("greater", "``input > other``.", operator.gt, alias="gt", primitive="Greater")
binary("greater_equal", "``input >= other``.", operator.ge, alias="ge", primitive="GreaterEqual")
binary("logical_and", "Whether both are true.", primitive="LogicalAnd")
binary("logical_or", "Whether one at least is true.", primitive="LogicalOr")
binary("logical_xor", "Whether exactly one is true.", primitive="LogicalXor")
binary("bitwise_and", "``input & other``.", operator.and_, domain=[INTEGERS, INTEGERS])
binary("bitwise_or", "``input | other``.", operator.or_, domain=[INTEGERS, INTEGERS])
binary("bitwise_xor", "``input ^ other``.", operator.xor, domain=[INTEGERS, INTEGERS])
