"""Activations."""

import math
from typing import Any

import numpy as np

from cellnet import _checks, ops
from cellnet.common import Tensor, float32
from cellnet.nn.cell import Cell
from cellnet.nn.layer import _weights

__all__ = [
    "ELU", "GELU", "FastGelu", "HSigmoid", "HSwish", "LeakyReLU", "LogSigmoid", "LogSoftmax", "Mish", "PReLU", "ReLU",
    "ReLU6", "SiLU", "Sigmoid", "Softmax", "Tanh", "get_activation",
]  # fmt: skip


class ReLU(Cell):
    """``max(input, 0)``."""

    def construct(self, input: Tensor) -> Tensor:
        return ops.relu(input)


class ReLU6(Cell):
    """``min(max(x, 0), 6)``."""

    def construct(self, x: Tensor) -> Tensor:
        return ops.relu6(x)


class SiLU(Cell):
    """``x * sigmoid(x)``."""

    def construct(self, x: Tensor) -> Tensor:
        return ops.silu(x)


class Mish(Cell):
    """``x * tanh(log(1 + exp(x)))``."""

    def construct(self, input_x: Tensor) -> Tensor:
        return ops.mish(input_x)


class Sigmoid(Cell):
    """``1 / (1 + exp(-x))``."""

    def construct(self, x: Tensor) -> Tensor:
        return ops.sigmoid(x)


class LogSigmoid(Cell):
    """The logarithm of `Sigmoid`, computed without overflow."""

    def construct(self, input_x: Tensor) -> Tensor:
        return ops.logsigmoid(input_x)


class Tanh(Cell):
    """The hyperbolic tangent."""

    def construct(self, x: Tensor) -> Tensor:
        return ops.tanh(x)


class HSigmoid(Cell):
    """``relu6(input + 3) / 6``."""

    def construct(self, input: Tensor) -> Tensor:
        return ops.hardsigmoid(input)


class HSwish(Cell):
    """``input * relu6(input + 3) / 6``."""

    def construct(self, input: Tensor) -> Tensor:
        return ops.hardswish(input)


class LeakyReLU(Cell):
    """`x` where it is positive, and ``alpha * x`` elsewhere."""

    def __init__(self, alpha: float = 0.2) -> None:
        super().__init__()
        self.alpha = _checks.number("LeakyReLU", "alpha", alpha, minimum=-math.inf)

    def construct(self, x: Tensor) -> Tensor:
        return ops.leaky_relu(x, self.alpha)


class PReLU(Cell):
    """`LeakyReLU` with a trained slope: one for all, or one for each of the `channel` channels on axis 1."""

    def __init__(self, channel: int = 1, w: Any = 0.25) -> None:
        super().__init__()
        self.channel = _checks.integer("PReLU", "channel", channel)
        init = np.array(w, np.float32) if isinstance(w, list | tuple) else w
        self.w = _weights.parameter("PReLU", "a", init, (self.channel,), float32)

    def construct(self, x: Tensor) -> Tensor:
        _weights.check_floating(self, x)
        if self.channel > 1:
            _weights.check_channels(self, x, self.channel, "channel")
        return ops.prelu(x, self.w.astype(x.dtype, copy=False))


class ELU(Cell):
    """`x` where it is positive, and ``alpha * (exp(x) - 1)`` elsewhere."""

    def __init__(self, alpha: float = 1.0) -> None:
        super().__init__()
        self.alpha = _checks.number("ELU", "alpha", alpha)

    def construct(self, x: Tensor) -> Tensor:
        return ops.elu(x, self.alpha)


class GELU(Cell):
    """`x` times the normal distribution function at `x`. Unlike `ops.gelu` it is the tanh form by default."""

    def __init__(self, approximate: bool = True) -> None:
        super().__init__()
        self.approximate = _checks.flag("GELU", "approximate", approximate)

    def construct(self, x: Tensor) -> Tensor:
        return ops.gelu(x, "tanh" if self.approximate else "none")


class FastGelu(Cell):
    """``x * sigmoid(1.702 * x)``, which is close to `GELU`."""

    def construct(self, x: Tensor) -> Tensor:
        return ops.fast_gelu(x)


class Softmax(Cell):
    """``exp(input)``, scaled to sum to 1 along `axis`."""

    def __init__(self, axis: Any = -1) -> None:
        super().__init__()
        self.softmax = ops.Softmax(axis)

    def construct(self, input: Tensor) -> Tensor:
        return self.softmax(input)


class LogSoftmax(Cell):
    """The logarithm of `Softmax`, computed without overflow."""

    def __init__(self, axis: int = -1) -> None:
        super().__init__()
        self.axis = axis

    def construct(self, x: Tensor) -> Tensor:
        return ops.log_softmax(x, self.axis)


#: Programs read and extend this table under MindSpore's name for it.
_activation: dict[str, type[Cell]] = {name.lower(): globals()[name] for name in __all__ if name != "get_activation"}
_activation["fast_gelu"] = _activation.pop("fastgelu")


def get_activation(name: Any) -> Any:
    """The activation whose class is called `name` in lower case. None, a Cell and a primitive stand for themselves."""
    if isinstance(name, type):
        raise TypeError(f"The activation is the class {name.__name__}. Give an instance: {name.__name__}().")
    if name is None or callable(name):
        return name
    return _activation[_checks.choice("get_activation", "the activation", name, _activation)]()
