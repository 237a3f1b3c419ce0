"""Shapes, types and state."""

from collections.abc import Sequence
from typing import Any, TypeVar

from cellnet.common import Parameter, Tensor
from cellnet.common.tensor import _as_tensor, _wrap

__all__ = ["assign", "cast", "depend", "flatten", "reshape", "shape", "stop_gradient", "transpose"]

T = TypeVar("T")


def reshape(input: Tensor, shape: Sequence[int]) -> Tensor:
    """The same elements in another shape, of which one size may be -1."""
    return _as_tensor(input).reshape(shape)


def flatten(input: Tensor, order: str = "C", *, start_dim: int = 1, end_dim: int = -1) -> Tensor:
    """Join the axes from `start_dim` to `end_dim`. By default the first axis is kept."""
    input = _as_tensor(input)
    if input.ndim < 2 and start_dim == 1:
        return input.reshape(-1, 1) if input.ndim else input.reshape(1)
    return input.flatten(order, start_dim=start_dim, end_dim=end_dim)


def transpose(input: Tensor, input_perm: Sequence[int]) -> Tensor:
    """Put the axes in the order `input_perm`."""
    return _as_tensor(input).transpose(input_perm)


def shape(input_x: Tensor) -> tuple[int, ...]:
    """The size of each axis."""
    return input_x.shape


def cast(input: Any, dtype: Any) -> Tensor:
    """`input` with elements of `dtype`."""
    return input.astype(dtype, copy=isinstance(input, Parameter)) if isinstance(input, Tensor) else Tensor(input, dtype)


def assign(variable: Parameter, value: Any) -> Parameter:
    """Overwrite `variable` with `value`."""
    if not isinstance(variable, Parameter):
        raise TypeError(f"assign writes to a Parameter, but got {type(variable).__name__}. Wrap it in Parameter().")
    return variable.set_data(value)


def depend(value: T, expr: Any) -> T:
    """Return `value`. A graph keeps side effects in the program's order, so `expr` needs no edge."""
    return value


def stop_gradient(value: Any) -> Any:
    """`value`, as a constant for gradients."""
    if isinstance(value, tuple | list):
        return type(value)(map(stop_gradient, value))
    return _wrap(value._data.detach()) if isinstance(value, Tensor) else value
