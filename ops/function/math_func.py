"""Arithmetic and reductions."""

import operator
from collections.abc import Callable
from typing import Any

from cellnet.common import Tensor
from cellnet.common.tensor import Axes, _as_tensor

__all__ = ["add", "argmax", "equal", "matmul", "mean", "mul", "square", "sub", "sum"]


def _binary(function: Callable[[Any, Any], Tensor], input: Any, other: Any) -> Tensor:
    return function(input if isinstance(other, Tensor) and isinstance(input, int | float) else _as_tensor(input), other)


def add(input: Any, other: Any) -> Tensor:
    """``input + other``."""
    return _binary(operator.add, input, other)


def sub(input: Any, other: Any) -> Tensor:
    """``input - other``."""
    return _binary(operator.sub, input, other)


def mul(input: Any, other: Any) -> Tensor:
    """``input * other``."""
    return _binary(operator.mul, input, other)


def equal(input: Any, other: Any) -> Tensor:
    """``input == other``, element by element."""
    return _binary(operator.eq, input, other)


def matmul(input: Tensor, other: Tensor) -> Tensor:
    """``input @ other``."""
    return _binary(operator.matmul, input, other)


def square(input: Tensor) -> Tensor:
    """``input * input``."""
    return mul(input, input)


def mean(x: Tensor, axis: Axes = None, keep_dims: bool = False) -> Tensor:
    """The mean over `axis`, or over everything."""
    return _as_tensor(x).mean(axis, keep_dims)


def sum(input: Tensor, dim: Axes = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """The sum over `dim`, or over everything."""
    return _as_tensor(input).sum(dim, dtype, keepdim)


def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The int64 index of the first largest element along `dim`, or in the flattened tensor."""
    return _as_tensor(input).argmax(dim, keepdim)
