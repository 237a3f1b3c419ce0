"""Vectorized maps and forward-mode derivatives."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from cellnet.common import _tracing
from cellnet.compiler._arguments import arrays_to_tensors
from cellnet.ops.composite._gradients import _tensors_in, _transforms, _with_tensors

__all__ = ["jvp", "vmap"]


def vmap(fn: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """A function that applies `fn` to every slice of its arguments at once, and stacks the results.

    Args:
        fn: A function or a Cell. It may take gradients, but may write no Parameter.
        in_axes: The axis to map over, or None for an argument that every slice shares: one for all, or one for each.
        out_axes: Where that axis goes in the outputs: one for all, or one for each.

    >>> from cellnet import Tensor
    >>> vmap(lambda row: row.sum())(Tensor([[1, 2], [3, 4]])).asnumpy()
    array([3, 7])
    """

    def mapped(*args: Any) -> Any:
        args = arrays_to_tensors(args)
        axes = _axis_of_each("in_axes", in_axes, args)
        if all(axis is None for axis in axes):
            raise ValueError(f"vmap needs a Tensor argument to map over, but in_axes is {in_axes!r}.")
        outputs = []

        def flat(*slices: torch.Tensor) -> list[torch.Tensor]:
            outputs.append(fn(*_with_tensors(args, slices)))
            return _tensors_in(outputs[0])

        with _transforming():
            stacked = torch.func.vmap(flat, tuple(axes), randomness="different")(*_tensors_in(args))
        places = zip(stacked, _axis_of_each("out_axes", out_axes, outputs[0]), strict=True)
        return _with_tensors(outputs[0], (data[0] if axis is None else data.movedim(0, axis) for data, axis in places))

    return mapped


def jvp(fn: Callable[..., Any], inputs: Any, v: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """``fn(*inputs)``, its derivative in the direction `v`, and with `has_aux` the outputs after the first."""
    args = arrays_to_tensors(tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,))
    primals, tangents = _tensors_in(args), _tensors_in(arrays_to_tensors(v))
    if [data.shape for data in primals] != [data.shape for data in tangents]:
        shapes = [[tuple(data.shape) for data in side] for side in (primals, tangents)]
        raise ValueError(f"jvp: v must have the shapes of the inputs, {shapes[0]}, but has {shapes[1]}.")
    outputs = []

    def flat(*duals: torch.Tensor) -> list[torch.Tensor]:
        outputs.append(fn(*_with_tensors(args, duals)))
        return _tensors_in(outputs[0])

    with _transforming():
        value, slope = (_with_tensors(outputs[0], part) for part in torch.func.jvp(flat, (*primals,), (*tangents,)))
    if not has_aux:
        return value, slope
    if not (isinstance(value, tuple | list) and len(value) > 1):
        raise ValueError("jvp: with has_aux=True the function must return two outputs or more.")
    return value[0], slope[0], value[1] if len(value) == 2 else value[1:]


@contextmanager
def _transforming() -> Iterator[None]:
    outer, _transforms.active = _transforms.active, True
    try:
        with _tracing.scope():
            yield
    finally:
        _transforms.active = outer


def _axis_of_each(name: str, axes: Any, value: Any) -> list[int | None]:
    """The axis for each Tensor in `value`."""
    if not isinstance(axes, tuple | list):
        return [axes] * len(_tensors_in(value))
    values = value if isinstance(value, tuple | list) else (value,)
    if len(axes) != len(values):
        raise ValueError(f"vmap: {name} has {len(axes)} entries, {axes!r}, for {len(values)} value(s).")
    return [axis for inner, item in zip(axes, values, strict=True) for axis in _axis_of_each(name, inner, item)]
