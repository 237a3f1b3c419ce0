"""Sizes that a trace keeps as symbols, so that its graph serves many shapes."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from cellnet import _torch_private
from cellnet.common import Parameter, Tensor, _tree

Shapes = Sequence[Sequence[int]]


class Symbols:
    """A symbol for each of `axes`, which are pairs of a tensor's number and an axis. `shapes` is an example."""

    def __init__(self, shapes: Shapes, axes: Sequence[tuple[int, int]]) -> None:
        self._axes = axes
        self._mode, self._symbols = _torch_private.fake_mode_with_symbols([shapes[n][axis] for n, axis in axes])
        self._shapes: list[list[Any]] = list(map(list, shapes))
        for (n, axis), symbol in zip(axes, self._symbols, strict=True):
            self._shapes[n][axis] = symbol

    def examples(self, like: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """New fake tensors, with the dtypes and devices of `like`."""
        with self._mode:
            pairs = zip(self._shapes, like, strict=True)
            return [torch.empty(shape, dtype=data.dtype, device=data.device) for shape, data in pairs]

    def are_all_numbers(self) -> bool:
        """Whether the traced code has taken the value of each symbol."""
        return not any(map(_torch_private.is_symbol, self._symbols))

    def test(self) -> Callable[[Shapes], bool]:
        """Tells whether other shapes meet all that the trace has assumed, such as that two lengths are equal."""
        holds, axes = _torch_private.assumptions_about(self._symbols), self._axes
        return lambda shapes: holds([shapes[n][axis] for n, axis in axes])


def declared(inputs: Sequence[Any], shapes: Shapes) -> list[tuple[int, int]]:
    """The axes of `shapes` that may change, by what `set_inputs` was given. Any may in the tensors after those."""
    given = [x.shape for x in _tree.leaves(list(inputs)) if isinstance(x, Tensor) and not isinstance(x, Parameter)]
    if inputs and not any(size < 0 for shape in given for size in shape):
        return []
    return [
        (n, axis)
        for n, shape in enumerate(shapes)
        for axis in range(len(shape))
        if n >= len(given) or len(given[n]) != len(shape) or given[n][axis] < 0
    ]
