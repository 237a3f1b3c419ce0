"""Recurrent networks over whole sequences."""

from typing import Any

from cellnet import _checks
from cellnet.common import ParameterTuple, Tensor, float32
from cellnet.common._wrapping import unwrap, wrap
from cellnet.nn.layer.rnn_cells import _Recurrent
from cellnet.ops import _recurrence

__all__ = ["GRU", "LSTM", "RNN"]


class _RecurrentLayers(_Recurrent):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        has_bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        dtype: Any = float32,
    ) -> None:
        super().__init__(input_size, hidden_size, has_bias)
        owner = type(self).__name__
        self.num_layers = _checks.integer(owner, "num_layers", num_layers)
        self.batch_first = _checks.flag(owner, "batch_first", batch_first)
        self.dropout = _checks.number(owner, "dropout", dropout, maximum=1.0)
        self.bidirectional = _checks.flag(owner, "bidirectional", bidirectional)
        directions = ("", "_reverse")[: 1 + bidirectional]
        widths = {
            f"l{layer}{direction}": hidden_size * len(directions) if layer else input_size
            for layer in range(num_layers)
            for direction in directions
        }
        self.w_ih_list = ParameterTuple(self._parameter(f"weight_ih_{n}", dtype, widths[n]) for n in widths)
        self.w_hh_list = ParameterTuple(self._parameter(f"weight_hh_{n}", dtype, hidden_size) for n in widths)
        self.b_ih_list = ParameterTuple(self._parameter(f"bias_ih_{n}", dtype) for n in widths if has_bias)
        self.b_hh_list = ParameterTuple(self._parameter(f"bias_hh_{n}", dtype) for n in widths if has_bias)

    def construct(self, x: Tensor, hx: Any = None, seq_length: Tensor | None = None) -> tuple[Tensor, Any]:
        self._check_input(x, ("batch", "time") if self.batch_first else ("time", "batch"))
        data = x._data.transpose(0, 1) if self.batch_first else x._data
        batch = data.shape[1]
        states = self._unpack(hx, x, (len(self.w_ih_list), batch, self.hidden_size))
        lengths = None if seq_length is None else unwrap(seq_length)
        if lengths is not None and (lengths.shape != (batch,) or lengths.is_floating_point()):
            raise ValueError(
                f"{self._describe()} expects seq_length to be {batch} integers, one for each sequence, but got "
                f"{wrap(lengths).dtype} of shape {tuple(lengths.shape)}."
            )
        lists = (self.w_ih_list, self.w_hh_list, self.b_ih_list, self.b_hh_list)[: 4 if self.has_bias else 2]
        weights = [self._weights_for(x, *own) for own in zip(*lists, strict=True)]
        dropout = self.dropout if self.training else 0.0
        output, states = _recurrence.run(data, states, weights, 1 + self.bidirectional, dropout, lengths)
        return wrap(output.transpose(0, 1) if self.batch_first else output), self._pack(states)


class LSTM(_RecurrentLayers):
    """Layers of `LSTMCell` over sequences of shape (time, batch, input_size). It returns ``output, (h, c)``.

    `output` is the last layer's h at each time, with both directions side by side. The states have shape
    (num_layers * directions, batch, hidden_size), and start as `hx` or as zeros. With `seq_length` each sequence ends
    at its own length, and its later outputs are zero. The time to compile does not depend on the length.

    Args:
        batch_first: The input and the output have the batch before the time; the states do not.
        dropout: In training, the share that is dropped between the layers.
    """

    _gates = 4


class GRU(_RecurrentLayers):
    """`LSTM` with `GRUCell`. Its state is one Tensor, and it returns ``output, h``."""

    _gates = 3


class RNN(_RecurrentLayers):
    """`GRU` with `RNNCell`. It takes the same arguments, and `nonlinearity` by name."""

    _gates = 1

    def __init__(self, *args: Any, nonlinearity: str = "tanh", **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.nonlinearity = _checks.choice("RNN", "nonlinearity", nonlinearity, ("tanh", "relu"))
