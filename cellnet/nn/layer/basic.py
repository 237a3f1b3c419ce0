"""The fully connected layer, and simple layers with no weights."""

from collections.abc import Sequence
from typing import Any

import torch

from cellnet import _checks, ops
from cellnet.common import Tensor, float32
from cellnet.common._wrapping import wrap
from cellnet.nn.cell import Cell
from cellnet.nn.layer import _weights
from cellnet.nn.layer.activation import get_activation

__all__ = ["Dense", "Dropout", "Dropout1d", "Dropout2d", "Dropout3d", "Flatten", "Identity", "Linear", "Pad"]


class Dense(Cell):
    """``activation(x @ weight.T + bias)`` over the last axis.

    `weight_init` and `bias_init` are what `initializer` takes. By default both are uniform within
    ``1 / sqrt(in_channels)``; with an array as `weight_init` the default bias is zero.

    >>> Dense(2, 1, weight_init=Tensor([[1.0, 2.0]]))(Tensor([[3.0, 4.0]])).item()
    11.0
    """

    # Subclasses written for MindSpore use these.
    matmul, bias_add = ops.MatMul(transpose_b=True), ops.BiasAdd()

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
        self.activation_flag = self.activation is not None

    def construct(self, x: Tensor) -> Tensor:
        weight, bias = _weights.for_input(self, x, self.weight, self.bias)
        _weights.check_features(self, x, weight.shape[1], "in_channels")
        x = ops.dense(x, weight, bias)
        return x if self.activation is None else self.activation(x)

    def extend_repr(self) -> str:
        return f"input_channels={self.in_channels}, output_channels={self.out_channels}, has_bias={self.has_bias}"


class Linear(Cell):
    """`Dense` with PyTorch's names for the arguments."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        weight_init: Any = None,
        bias_init: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.in_features = _checks.integer("Linear", "in_features", in_features)
        self.out_features = _checks.integer("Linear", "out_features", out_features)
        self.has_bias = _checks.flag("Linear", "bias", bias)
        shape, biases = (self.out_features, self.in_features), self.out_features if bias else 0
        self.weight, self.bias = _weights.weight_and_bias(
            "Linear", shape, weight_init, bias_init, biases, dtype or float32
        )

    def construct(self, x: Tensor) -> Tensor:
        weight, bias = _weights.for_input(self, x, self.weight, self.bias)
        _weights.check_features(self, x, weight.shape[1], "in_features")
        return ops.dense(x, weight, bias)

    def extend_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, bias={self.has_bias}"


class Flatten(Cell):
    """Join the axes from `start_dim` to `end_dim`. By default the batch axis is kept."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim, self.end_dim = start_dim, end_dim

    def construct(self, x: Tensor) -> Tensor:
        return ops.flatten(x, start_dim=self.start_dim, end_dim=self.end_dim)


class Identity(Cell):
    """Returns its input. It takes any arguments, so that it can stand in for another layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def construct(self, input: Any) -> Any:
        return input


class Dropout(Cell):
    """In training, zero random elements and scale the others so that the mean stays.

    ``Dropout(0.8)`` keeps 80%, while ``Dropout(p=0.8)`` drops 80%. Given both, `p` counts. The output has the input's
    dtype whatever `dtype` is, as in MindSpore.
    """

    def __init__(self, keep_prob: float = 0.5, p: float | None = None, dtype: Any = float32) -> None:
        super().__init__()
        self.keep_prob = _checks.number("Dropout", "keep_prob", keep_prob, maximum=1.0)
        self.p = None if p is None else _checks.number("Dropout", "p", p, maximum=1.0)
        if self._rate() == 1:
            raise ValueError(
                f"Dropout({f'keep_prob={keep_prob}' if p is None else f'p={p}'}) would drop everything. "
                "The first argument is the share to keep, and p the share to drop."
            )

    def _rate(self) -> float:
        return 1 - self.keep_prob if self.p is None else self.p

    def construct(self, x: Tensor) -> Tensor:
        return ops.dropout(x, self._rate(), self.training)

    def extend_repr(self) -> str:
        return f"keep_prob={self.keep_prob}" if self.p is None else f"p={self.p}"


class _ChannelDropout(Cell):
    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        self.p = _checks.number(type(self).__name__, "p", p, maximum=1.0)

    def extend_repr(self) -> str:
        return f"p={self.p}"


class Dropout1d(_ChannelDropout):
    """`Dropout2d` for sequences."""

    def construct(self, x: Tensor) -> Tensor:
        return ops.dropout1d(x, self.p, self.training)


class Dropout2d(_ChannelDropout):
    """In training, zero each channel of each image with probability `p`, and divide the others by ``1 - p``."""

    def construct(self, x: Tensor) -> Tensor:
        return ops.dropout2d(x, self.p, self.training)


class Dropout3d(_ChannelDropout):
    """`Dropout2d` for volumes."""

    def construct(self, x: Tensor) -> Tensor:
        return ops.dropout3d(x, self.p, self.training)


class Pad(Cell):
    """Extend each axis by its (before, after) in `paddings`.

    ``'CONSTANT'`` fills with zeros. ``'SYMMETRIC'`` mirrors the input with its edge, and ``'REFLECT'`` without.

    >>> Pad(((2, 1),), "REFLECT")(Tensor([1, 2, 3])).tolist()
    [3, 2, 1, 2, 3, 2]
    """

    def __init__(self, paddings: Sequence[Sequence[int]], mode: str = "CONSTANT") -> None:
        super().__init__()
        if not isinstance(paddings, tuple | list) or not all(isinstance(pair, tuple | list) for pair in paddings):
            raise TypeError(f"Pad: paddings must have a (before, after) for each axis, but got {paddings!r}.")
        self.paddings = tuple(_checks.integers("Pad", "each of paddings", pair, 2, minimum=0) for pair in paddings)
        self.mode = _checks.choice("Pad", "mode", mode, ("CONSTANT", "REFLECT", "SYMMETRIC"))

    def construct(self, x: Tensor) -> Tensor:
        if x.ndim != len(self.paddings):
            raise ValueError(
                f"{self._describe()} has paddings for {len(self.paddings)} axes but got shape {x.shape}. "
                "Give (0, 0) for an axis that stays as it is."
            )
        if self.mode == "CONSTANT":
            return ops.pad(x, [width for pair in reversed(self.paddings) for width in pair])
        data, edge = x._data, int(self.mode == "REFLECT")
        for axis, (size, (before, after)) in enumerate(zip(x.shape, self.paddings, strict=True)):
            if max(before, after) > size - edge:
                raise ValueError(
                    f"{self._describe()} can mirror {size - edge} elements of axis {axis} of shape {x.shape}, but the "
                    f"padding is {(before, after)}. Pad less, or use mode='CONSTANT'."
                )
            if before or after:
                head, tail = data.narrow(axis, edge, before), data.narrow(axis, size - edge - after, after)
                data = torch.cat([head.flip(axis), data, tail.flip(axis)], axis)
        return wrap(data)
