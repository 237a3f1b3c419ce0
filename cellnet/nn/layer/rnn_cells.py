"""Single steps of recurrent networks."""

import math
from typing import Any

import torch

from cellnet import _checks
from cellnet.common import Parameter, Tensor, float32
from cellnet.common._wrapping import wrap
from cellnet.common.initializer import Uniform
from cellnet.nn.cell import Cell
from cellnet.nn.layer import _weights
from cellnet.ops import _recurrence

__all__ = ["GRUCell", "LSTMCell", "RNNCell"]


class _Recurrent(Cell):
    """What the cells and the layers share. All weights start uniform within ``1 / sqrt(hidden_size)``."""

    #: An LSTM has 4, and its state is (h, c). A GRU has 3 and a plain RNN 1, and their state is h.
    _gates: int
    #: Of a plain RNN.
    nonlinearity = ""

    def __init__(self, input_size: int, hidden_size: int, has_bias: bool) -> None:
        super().__init__()
        self.input_size = _checks.integer(type(self).__name__, "input_size", input_size)
        self.hidden_size = _checks.integer(type(self).__name__, "hidden_size", hidden_size)
        self.has_bias = _checks.flag(type(self).__name__, "has_bias", has_bias)

    def _parameter(self, name: str, dtype: Any, *columns: int) -> Parameter:
        shape, init = (self._gates * self.hidden_size, *columns), Uniform(1 / math.sqrt(self.hidden_size))
        return _weights.parameter(type(self).__name__, name, init, shape, dtype)

    def _weights_for(self, x: Tensor, *weights: Tensor | None) -> _recurrence.Weights:
        # With no check of the dtype, since MindSpore's recurrent layers follow their input's.
        cast: list[Any] = [None if weight is None else weight._data.to(x._data.dtype) for weight in weights]
        return _recurrence.Weights(*cast)._replace(activation=self.nonlinearity)

    def _check_input(self, x: Tensor, axes: tuple[str, ...]) -> None:
        _weights.check_floating(self, x)
        if x.ndim != len(axes) + 1 or 0 in x.shape:
            raise ValueError(
                f"{self._describe()} expects shape ({', '.join(axes)}, {self.input_size}), with no empty axis, "
                f"but got {x.shape}. Reshape the input."
            )
        _weights.check_features(self, x, self.input_size, "input_size")

    def _unpack(self, hx: Any, x: Tensor, shape: tuple[int, ...]) -> list[torch.Tensor]:
        """The parts of the state `hx`, or zeros for None."""
        count = 2 if self._gates == 4 else 1
        if hx is None:
            return [x._data.new_zeros(shape)] * count
        parts = hx if count == 2 and isinstance(hx, tuple | list) else [hx]
        found = [part.shape if isinstance(part, Tensor) else type(part).__name__ for part in parts]
        if found != [shape] * count:
            raise ValueError(
                f"{self._describe()} expects hx to be {'a pair (h, c), each' if count == 2 else 'a Tensor'} of shape "
                f"{shape}, but got {' and '.join(map(str, found))}. Use None for a state of zeros."
            )
        return [part._data.to(x._data.dtype) for part in parts]

    @staticmethod
    def _pack(state: list[torch.Tensor]) -> Any:
        return tuple(map(wrap, state)) if len(state) == 2 else wrap(state[0])

    def extend_repr(self) -> str:
        return f"input_size={self.input_size}, hidden_size={self.hidden_size}, has_bias={self.has_bias}"


class _RecurrentCell(_Recurrent):
    def __init__(self, input_size: int, hidden_size: int, has_bias: bool = True, dtype: Any = float32) -> None:
        super().__init__(input_size, hidden_size, has_bias)
        self.weight_ih = self._parameter("weight_ih", dtype, input_size)
        self.weight_hh = self._parameter("weight_hh", dtype, hidden_size)
        self.bias_ih = self._parameter("bias_ih", dtype) if has_bias else None
        self.bias_hh = self._parameter("bias_hh", dtype) if has_bias else None

    def construct(self, x: Tensor, hx: Any) -> Any:
        self._check_input(x, ("batch",))
        state = self._unpack(hx, x, (x.shape[0], self.hidden_size))
        weights = self._weights_for(x, self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh)
        return self._pack(_recurrence.step(x._data, state, weights))


class LSTMCell(_RecurrentCell):
    """One step of an LSTM, from ``x, (h, c)`` to the next ``(h, c)``.

    With ``i, f, g, o`` the quarters of ``weight_ih @ x + bias_ih + weight_hh @ h + bias_hh``::

        c = sigmoid(f) * c + sigmoid(i) * tanh(g)
        h = sigmoid(o) * tanh(c)
    """

    _gates = 4


class GRUCell(_RecurrentCell):
    """One step of a GRU, from ``x, h`` to the next ``h``.

    With ``xr, xz, xn`` the thirds of ``weight_ih @ x + bias_ih``, and ``hr, hz, hn`` of ``weight_hh @ h + bias_hh``::

        z = sigmoid(xz + hz)
        h = z * h + (1 - z) * tanh(xn + sigmoid(xr + hr) * hn)
    """

    _gates = 3


class RNNCell(_RecurrentCell):
    """``h = nonlinearity(weight_ih @ x + bias_ih + weight_hh @ h + bias_hh)``, with ``'tanh'`` or ``'relu'``."""

    _gates = 1

    def __init__(
        self, input_size: int, hidden_size: int, has_bias: bool = True, nonlinearity: str = "tanh", dtype: Any = float32
    ) -> None:
        super().__init__(input_size, hidden_size, has_bias, dtype)
        self.nonlinearity = _checks.choice("RNNCell", "nonlinearity", nonlinearity, ("tanh", "relu"))
