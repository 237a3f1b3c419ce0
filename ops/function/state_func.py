"""Writes to Parameters, and the control of effects and gradients."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from cellnet.common import Parameter, Tensor
from cellnet.common._wrapping import indices as _indices
from cellnet.common._wrapping import unwrap, wrap
from cellnet.ops._declaration import op

_T = TypeVar("_T")


@op(primitive="Assign")
def assign(variable: Tensor, value: Any) -> Tensor:
    """Overwrite `variable`, a Parameter or another Tensor, with `value`."""
    if not isinstance(variable, Tensor):
        raise TypeError(f"assign writes to a Tensor, but got {type(variable).__name__}. Wrap it in Parameter().")
    return variable.set_data(value) if isinstance(variable, Parameter) else variable.copy_(value)


@op(primitive="AssignAdd")
def assign_add(variable: Tensor, value: Any) -> Tensor:
    """Add `value` to `variable`."""
    return assign(variable, variable + value)


@op(primitive="AssignSub")
def assign_sub(variable: Tensor, value: Any) -> Tensor:
    """Subtract `value` from `variable`."""
    return assign(variable, variable - value)


@op()
def scatter_update(input_x: Parameter, indices: Tensor, updates: Tensor) -> Tensor:
    """Overwrite the rows of `input_x` at `indices`."""
    return assign(input_x, wrap(unwrap(input_x).index_put((_indices(indices),), unwrap(updates))))


@op()
def scatter_add(input_x: Parameter, indices: Tensor, updates: Tensor) -> Tensor:
    """Add to the rows of `input_x` at `indices`, which may repeat."""
    return assign(input_x, wrap(unwrap(input_x).index_put((_indices(indices),), unwrap(updates), accumulate=True)))


@op(primitive="Depend")
def depend(value: _T, expr: Any) -> _T:
    """Return `value`. A graph keeps side effects in the program's order, so `expr` needs no edge."""
    return value


@op(alias="deepcopy", primitive="Identity")
def identity(x: Any) -> Any:
    """A copy of a Tensor."""
    return Tensor.clone(x) if isinstance(x, Tensor) else x


@op(primitive="StopGradient")
def stop_gradient(value: Any) -> Any:
    """`value`, as a constant for gradients. That of a Parameter stays as it is when the Parameter is updated."""
    if isinstance(value, tuple | list):
        return (list if isinstance(value, list) else tuple)(map(stop_gradient, value))
    if isinstance(value, Parameter):
        value = value.value()
    return wrap(value._data.detach()) if isinstance(value, Tensor) else value


@op(primitive="Partial")
def partial(function: Callable[..., _T], *args: Any, **kwargs: Any) -> Callable[..., _T]:
    """`function` with its first arguments filled in."""
    return functools.partial(function, *args, **kwargs)
