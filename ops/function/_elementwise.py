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


unary("abs", "``|input|``.", primitive="Abs", numpy="abs", method="abs absolute")
unary("neg", "``-input``.", primitive="Neg", numpy="negative", method="neg negative")
unary("sign", "-1, 0 or 1.", primitive="Sign", in_place=True)
unary("square", "``input * input``.", primitive="Square", numpy="square")
unary("sqrt", "The square root.", primitive="Sqrt", numpy="sqrt", domain=[POSITIVE])
unary("rsqrt", "``1 / sqrt(input)``.", primitive="Rsqrt", domain=[POSITIVE])
unary("reciprocal", "``1 / input``.", primitive="Reciprocal", numpy="reciprocal", domain=[NONZERO])
unary("exp", "``e ** input``.", primitive="Exp", numpy="exp", in_place=True)
unary("expm1", "``exp(input) - 1``, accurate near 0.", primitive="Expm1", numpy="expm1")
unary("log", "The natural logarithm.", primitive="Log", numpy="log", in_place=True, domain=[POSITIVE])
unary("log1p", "``log(1 + input)``, accurate near 0.", primitive="Log1p", numpy="log1p", domain=[Domain(-1)])
unary("log2", "The logarithm to base 2.", numpy="log2", domain=[POSITIVE])
unary("log10", "The logarithm to base 10.", numpy="log10", domain=[POSITIVE])
unary("sin", "The sine.", primitive="Sin", numpy="sin")
unary("cos", "The cosine.", primitive="Cos", numpy="cos")
unary("tan", "The tangent.", primitive="Tan", numpy="tan")
unary("asin", "The inverse sine.", primitive="Asin", numpy="arcsin", alias="arcsin", domain=[UNIT])
unary("acos", "The inverse cosine.", primitive="ACos", numpy="arccos", alias="arccos", domain=[UNIT])
unary("atan", "The inverse tangent.", primitive="Atan", numpy="arctan", alias="arctan")
unary("sinh", "The hyperbolic sine.", primitive="Sinh", numpy="sinh")
unary("cosh", "The hyperbolic cosine.", primitive="Cosh", numpy="cosh")
unary("asinh", "The inverse hyperbolic sine.", primitive="Asinh", numpy="arcsinh", domain=[Domain(-100)])
unary("acosh", "The inverse hyperbolic cosine.", primitive="Acosh", numpy="arccosh", domain=[Domain(1)])
unary("atanh", "The inverse hyperbolic tangent.", primitive="Atanh", numpy="arctanh", domain=[UNIT])
unary("deg2rad", "Degrees as radians.", numpy="deg2rad")
unary("rad2deg", "Radians as degrees.", numpy="rad2deg")
unary("erfinv", "The inverse of `erf`.", in_place=True, primitive="Erfinv", domain=[UNIT])
unary("lgamma", "The logarithm of the gamma function.", domain=[POSITIVE])
unary("erf", "The error function.", primitive="Erf")
unary("erfc", "``1 - erf(input)``.", primitive="Erfc")
unary("floor", "Round down.", primitive="Floor", numpy="floor", in_place=True)
unary("ceil", "Round up.", primitive="Ceil", numpy="ceil")
unary("trunc", "Round towards 0.", numpy="trunc")
unary("isfinite", "Whether each element is neither infinite nor NaN.", primitive="IsFinite", numpy="isfinite")
unary("isinf", "Whether each element is infinite.", primitive="IsInf", numpy="isinf")
unary("isnan", "Whether each element is NaN.", primitive="IsNan", numpy="isnan")
unary("logical_not", "Whether each element is false or 0.", primitive="LogicalNot", numpy="logical_not")

binary("add", "``input + other``.", operator.add, method=False, in_place=True, primitive="Add", numpy="add")
binary("sub", "``input - other``.", _subtract, method=False, in_place=True, primitive="Sub", numpy="subtract")
binary(
    "mul", "``input * other``.", operator.mul, in_place=True, primitive="Mul", numpy="multiply", method="mul multiply"
)
binary(
    "true_divide",
    "``input / other``, as floats.",
    operator.truediv,
    primitive="Div",
    numpy="divide",
    domain=[REALS, NONZERO],
)
binary(
    "floor_divide",
    "``input // other``.",
    _floor_divide,
    primitive="FloorDiv",
    numpy="floor_divide",
    in_place=True,
    domain=[REALS, NONZERO],
)
binary(
    "remainder",
    "``input % other``, which has the sign of `other`.",
    primitive="FloorMod",
    numpy="mod",
    in_place=True,
    domain=[REALS, NONZERO],
)
binary("fmod", "The remainder with the sign of `input`.", primitive="Mod", domain=[REALS, NONZERO])
binary(
    "atan2",
    "The angle of the point (`other`, `input`).",
    primitive="Atan2",
    numpy="arctan2",
    alias="arctan2",
    domain=[REALS, NONZERO],
)
binary("logaddexp", "``log(exp(input) + exp(other))``, computed without overflow.")
binary("xlogy", "``input * log(other)``, and 0 where `input` is 0.", primitive="Xlogy", domain=[NONZERO, POSITIVE])
binary("maximum", "The larger one. In a tie each gets half the gradient.", primitive="Maximum", numpy="maximum")
binary("minimum", "The smaller one. In a tie each gets half the gradient.", primitive="Minimum", numpy="minimum")
binary("equal", "``input == other``, element by element.", operator.eq, alias="eq", primitive="Equal", numpy="equal")
binary("not_equal", "``input != other``.", operator.ne, alias="ne", primitive="NotEqual", numpy="not_equal")
binary("less", "``input < other``.", operator.lt, alias="lt", primitive="Less", numpy="less")
binary("less_equal", "``input <= other``.", operator.le, alias="le", primitive="LessEqual", numpy="less_equal")
binary("greater", "``input > other``.", operator.gt, alias="gt", primitive="Greater", numpy="greater")
binary("greater_equal", "``input >= other``.", operator.ge, alias="ge", primitive="GreaterEqual", numpy="greater_equal")
binary("logical_and", "Whether both are true.", primitive="LogicalAnd", numpy="logical_and")
binary("logical_or", "Whether one at least is true.", primitive="LogicalOr", numpy="logical_or")
binary("logical_xor", "Whether exactly one is true.", primitive="LogicalXor", numpy="logical_xor")
binary("bitwise_and", "``input & other``.", operator.and_, domain=[INTEGERS, INTEGERS])
binary("bitwise_or", "``input | other``.", operator.or_, domain=[INTEGERS, INTEGERS])
binary("bitwise_xor", "``input ^ other``.", operator.xor, domain=[INTEGERS, INTEGERS])
