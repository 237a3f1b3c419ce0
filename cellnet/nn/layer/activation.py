"""Activations."""

from typing import Any

from cellnet import _checks, ops
from cellnet.common import Tensor
from cellnet.nn.cell import Cell

__all__ = ["ReLU", "get_activation"]


class ReLU(Cell):
    """``max(x, 0)``."""

    def construct(self, x: Tensor) -> Tensor:
        return ops.relu(x)


_BY_NAME: dict[str, type[Cell]] = {"relu": ReLU}


def get_activation(name: Any) -> Any:
    """The activation called `name`. None, a Cell and a primitive stand for themselves."""
    if name is None or callable(name):
        return name
    return _BY_NAME[_checks.choice("get_activation", "the activation", name, _BY_NAME)]()
