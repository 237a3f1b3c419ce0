"""Writes to Parameters, and the control of effects and gradients."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from cellnet.common import Parameter, Tensor
from cellnet.common._wrapping import indices as _indices
from cellnet.common._wrapping import unwrap, wrap
from cellnet.ops._declaration import op
from cellnet.ops.function.array_func import tensor_scatter_add, tensor_scatter_update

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


@op()
def scatter_nd_update(input_x: Parameter, indices: Tensor, updates: Tensor) -> Tensor:
    """`tensor_scatter_update`, written into `input_x`."""
    return assign(input_x, tensor_scatter_update(input_x, indices, updates))


@op()
def scatter_nd_add(input_x: Parameter, indices: Tensor, updates: Tensor, use_locking: bool = False) -> Tensor:
    """`tensor_scatter_add`, written into `input_x`. Writes never overlap, so `use_locking` changes nothing."""
    return assign(input_x, tensor_scatter_add(input_x, indices, updates))


@op(primitive="IndexAdd(axis, use_lock, check_index_bound)")
def index_add(
    x: Tensor, indices: Tensor, y: Tensor, axis: int, use_lock: bool = True, check_index_bound: bool = True
) -> Tensor:
    """Add `y` to the slices of `x` at `indices` along `axis`. Only a Parameter is written to."""
    result = x.index_add(axis, indices, y)
    if isinstance(x, Parameter):
        x.set_data(result)
    return result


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
