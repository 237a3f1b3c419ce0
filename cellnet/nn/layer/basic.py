"""Fully connected layers and layers that only reshape."""

from typing import Any

from cellnet import _checks, ops
from cellnet.common import Tensor, float32
from cellnet.nn.cell import Cell
from cellnet.nn.layer import _weights
from cellnet.nn.layer.activation import get_activation

__all__ = ["Dense", "Flatten"]


class Dense(Cell):
    """``activation(x @ weight.T + bias)`` over the last axis.

    `weight_init` and `bias_init` are what `initializer` takes. By default both are uniform within
    ``1 / sqrt(in_channels)``; with an array as `weight_init` the default bias is zero.

    >>> Dense(2, 1, weight_init=Tensor([[1.0, 2.0]]))(Tensor([[3.0, 4.0]])).item()
    11.0
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        weight_init: Any = None,
        bias_init: Any = None,
        has_bias: bool = True,
        activation: Any = None,
        dtype: Any = float32,
    ) -> None:
        super().__init__()
        self.in_channels = _checks.integer("Dense", "in_channels", in_channels)
        self.out_channels = _checks.integer("Dense", "out_channels", out_channels)
        self.has_bias = _checks.flag("Dense", "has_bias", has_bias)
        shape = (self.out_channels, self.in_channels)
        biases = self.out_channels if has_bias else 0
        self.weight, self.bias = _weights.weight_and_bias("Dense", shape, weight_init, bias_init, biases, dtype)
        self.activation = get_activation(activation)

    def construct(self, x: Tensor) -> Tensor:
        weight, bias = _weights.for_input(self, x, self.weight, self.bias)
        _weights.check_features(self, x, weight.shape[1], "in_channels")
        x = ops.dense(x, weight, bias)
        return x if self.activation is None else self.activation(x)

    def extend_repr(self) -> str:
        return f"input_channels={self.in_channels}, output_channels={self.out_channels}, has_bias={self.has_bias}"


class Flatten(Cell):
    """Join the axes from `start_dim` to `end_dim`. By default the batch axis is kept."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim, self.end_dim = start_dim, end_dim

    def construct(self, x: Tensor) -> Tensor:
        return ops.flatten(x, start_dim=self.start_dim, end_dim=self.end_dim)
