"""The time loop of LSTM, GRU and plain RNN.

In a graph the loop is one opaque operation, and its backward pass another. Unrolled, a long sequence would take many
minutes to compile, and torch's own LSTM operation cannot be traced together with its gradient.

A state is ``[h, c]`` for an LSTM and otherwise ``[h]``. The gates are in the order input, forget, cell, output for an
LSTM, and reset, update, new for a GRU.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

from cellnet import _imports, _torch_private
from cellnet.common import _tracing

State = Sequence[torch.Tensor]


class Weights(NamedTuple):
    """Those of one layer in one direction."""

    input: torch.Tensor
    hidden: torch.Tensor
    input_bias: torch.Tensor | None = None
    hidden_bias: torch.Tensor | None = None
    #: ``"tanh"`` or ``"relu"`` for a plain RNN.
    activation: str = ""


def step(x: torch.Tensor, state: State, weights: Weights) -> list[torch.Tensor]:
    """The state after the input `x`."""
    inputs = F.linear(x, weights.input, weights.input_bias)
    return _advance(inputs, state, weights.hidden, weights.hidden_bias, weights.activation)


def histories(x: torch.Tensor, state: State, weights: Weights) -> State:
    """Each part of the state before all steps of `x` and after each, for one layer in one direction."""
    loop: Any = _OpaqueLoop.apply if _tracing.state.tracing else _loop
    inputs = F.linear(x.contiguous(), weights.input, weights.input_bias)
    return loop(inputs, weights.hidden, weights.hidden_bias, weights.activation, *state)


def run(
    x: torch.Tensor,
    states: State,
    weights: Sequence[Weights],
    directions: int,
    dropout: float = 0.0,
    lengths: torch.Tensor | None = None,
) -> tuple[torch.Tensor, list[torch.Tensor]]:
    """The last layer's outputs for `x` of shape (time, batch, features), and the final states.

    `weights`, and axis 0 of each of `states`, go by layer and within it by direction. From a sequence's length on, its
    outputs are zero and its state stands still.
    """
    if torch.compiler.is_exporting() and lengths is None and not weights[0].activation:
        # torch's own operators become one node each in ONNX, where the loop would be unrolled.
        flat = [data for own in weights for data in own[:4] if data is not None]
        options = weights[0].input_bias is not None, len(weights) // directions, dropout, dropout > 0, directions == 2
        layers: Any = torch.lstm if len(states) == 2 else torch.gru
        output, *last = layers(x, states if len(states) == 2 else states[0], flat, *options, False)
        return output, last
    if lengths is not None:
        lengths = lengths.long().clamp(0, x.shape[0])
        times = torch.arange(x.shape[0], device=x.device).unsqueeze(1)
        within, samples = times < lengths, torch.arange(lengths.shape[0], device=x.device)
        backwards = torch.where(within, lengths - 1 - times, times)

    def flipped(sequence: torch.Tensor) -> torch.Tensor:
        return sequence.flip(0) if lengths is None else sequence[backwards, samples]

    def masked(sequence: torch.Tensor) -> torch.Tensor:
        return sequence if lengths is None else torch.where(within.unsqueeze(2), sequence, 0)

    def final(history: torch.Tensor) -> torch.Tensor:
        return history[-1] if lengths is None else history[lengths, samples]

    x, finals = masked(x), []
    for first in range(0, len(weights), directions):
        if first and dropout:
            x = torch.native_dropout(x, dropout, True)[0]
        outputs = []
        for index in range(first, first + directions):
            own, state = weights[index], [part[index] for part in states]
            parts = histories(x if index == first else flipped(x), state, own)
            outputs.append(parts[0][1:] if index == first else flipped(parts[0][1:]))
            finals.append([final(history) for history in parts])
        x = masked(torch.cat(outputs, 2))
    return x, [torch.stack(parts) for parts in zip(*finals, strict=True)]


class InPlaceOfTorchs(TorchFunctionMode):
    """In this block torch's LSTM and GRU layers use `run`, unless they have a projection or a packed sequence."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_plain = func in (torch.lstm, torch.gru) and len(args) == 9 and isinstance(args[3], bool)
        if is_plain and not (torch.is_autocast_enabled(args[0].device.type) or _torch_private.is_transforming()):
            x, state, flat, has_bias, layers, dropout, training, both_ways, batch_first = args
            each = 4 if has_bias else 2
            if len(flat) == each * layers * (1 + both_ways):
                weights = [Weights(*flat[first : first + each]) for first in range(0, len(flat), each)]
                x, states = x.transpose(0, int(batch_first)), state if func is torch.lstm else [state]
                output, finals = run(x, states, weights, 1 + both_ways, dropout * training)
                return output.transpose(0, int(batch_first)), *finals
        return func(*args, **kwargs or {})


def _advance(inputs: torch.Tensor, state: State, weight: torch.Tensor, bias: Any, activation: str) -> list[Any]:
    hidden = F.linear(state[0], weight, bias)
    if activation:
        return [getattr(torch, activation)(inputs + hidden)]
    # A trace has its own fusion, and the fused cells have no rule for jvp.
    if hidden.is_cuda and hidden.ndim == 2 and not (_tracing.state.tracing or _torch_private.is_transforming()):
        return _torch_private.fused_cell(inputs, hidden, state)
    if len(state) == 2:
        write, forget, new, read = _lstm_gates(inputs, hidden)
        cell = forget * state[1] + write * new
        return [read * cell.tanh(), cell]
    _, keep, new = _gru_gates(inputs, hidden)
    return [new + keep * (state[0] - new)]


def _lstm_gates(inputs: torch.Tensor, hidden: torch.Tensor) -> State:
    write, forget, new, read = (inputs + hidden).chunk(4, -1)
    return write.sigmoid(), forget.sigmoid(), new.tanh(), read.sigmoid()


def _gru_gates(inputs: torch.Tensor, hidden: torch.Tensor) -> State:
    split = inputs.shape[-1] // 3 * 2
    reset, keep = (inputs[..., :split] + hidden[..., :split]).sigmoid().chunk(2, -1)
    return reset, keep, (inputs[..., split:] + reset * hidden[..., split:]).tanh()


def _loop(inputs: torch.Tensor, weight: torch.Tensor, bias: Any, activation: str, *state: torch.Tensor) -> State:
    """The history of each part of the state, of shape (time + 1, batch, hidden). It begins with `state`."""
    states: list[State] = [state]
    for row in inputs.unbind():
        states.append(_advance(row, states[-1], weight, bias, activation))
    return [torch.stack(parts) for parts in zip(*states, strict=True)]


def _loop_backward(
    gradients: State, inputs: torch.Tensor, weight: torch.Tensor, bias: Any, activation: str, histories: State
) -> State:
    """From the histories' `gradients`: those of `inputs`, of a GRU's hidden terms, and of the first state.

    The gates of all steps are computed again at once, which leaves only a linear recurrence to the loop. ``slopes`` are
    the derivatives of the next state by the gates' hidden terms. ``carry`` is that of the next c (a GRU's h) by the
    present one with the gates held fixed.
    """
    before, is_lstm = histories[0][:-1], len(histories) == 2
    if activation:
        after = histories[0][1:]
        slopes = [1 - after * after if activation == "tanh" else (after > 0).to(after.dtype)]
        carry = torch.zeros_like(after)
    elif is_lstm:
        write, carry, new, read = _lstm_gates(inputs, F.linear(before, weight, bias))
        squashed = histories[1][1:].tanh()
        by_cell = read * (1 - squashed * squashed)
        slopes = [
            new * write * (1 - write),
            histories[1][:-1] * carry * (1 - carry),
            write * (1 - new * new),
            squashed * read * (1 - read),
        ]
    else:
        hidden = F.linear(before, weight, bias)
        reset, carry, new = _gru_gates(inputs, hidden)
        by_new = (1 - carry) * (1 - new * new)
        slopes = [
            by_new * hidden.chunk(3, -1)[2] * reset * (1 - reset),
            (before - new) * carry * (1 - carry),
            by_new * reset,
        ]
    stacked = torch.stack(slopes, 2)
    totals = [gradient.clone(memory_format=torch.contiguous_format) for gradient in gradients]
    h, c = totals[0], totals[-1]
    for t in reversed(range(len(inputs))):
        if is_lstm:
            c[t + 1].addcmul_(h[t + 1], by_cell[t])
        c[t].addcmul_(c[t + 1], carry[t])
        h[t].addmm_(_gate_gradients(h[t + 1], c[t + 1], stacked[t]), weight)
    # A GRU's reset gate scales the new gate's hidden term, but not its input term.
    terms = [torch.stack([*slopes[:2], by_new], 2), stacked] if len(slopes) == 3 else [stacked]
    return [*(_gate_gradients(h[1:], c[1:], term) for term in terms), *(total[0].clone() for total in totals)]


def _gate_gradients(h: torch.Tensor, c: torch.Tensor, slopes: torch.Tensor) -> torch.Tensor:
    """An LSTM's last gate acts on h and its others on c. For a GRU `c` is `h`."""
    return (torch.stack([*[c] * (slopes.shape[-2] - 1), h], -2) * slopes).flatten(-2)


class _OpaqueLoop(torch.autograd.Function):
    """`_loop` as a single operation."""

    @staticmethod
    def forward(ctx: Any, inputs: torch.Tensor, weight: torch.Tensor, bias: Any, activation: str, *state: Any) -> State:
        histories = torch.ops.cellnet.recurrence(inputs, weight, bias, activation, state)
        ctx.activation = activation
        ctx.save_for_backward(inputs, weight, bias, *histories)
        return tuple(histories)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> Any:
        if torch.is_grad_enabled():
            _tracing.refuse("takes a second derivative through an LSTM, a GRU or an RNN")
        inputs, weight, bias, *histories = ctx.saved_tensors
        results = torch.ops.cellnet.recurrence_backward(gradients, inputs, weight, bias, ctx.activation, histories)
        of_hidden, of_state = results[-len(histories) - 1], results[-len(histories) :]
        of_weight = of_hidden.flatten(0, 1).T @ histories[0][:-1].flatten(0, 1)
        return results[0], of_weight, None if bias is None else of_hidden.sum((0, 1)), None, *of_state


_imports.introduce(__name__)
_library = torch.library.Library("cellnet", "FRAGMENT")
_LAYER = "Tensor inputs, Tensor weight, Tensor? bias, str activation"
_library.define(f"recurrence({_LAYER}, Tensor[] state) -> Tensor[]")
_library.define(f"recurrence_backward(Tensor[] gradients, {_LAYER}, Tensor[] histories) -> Tensor[]")
_library.impl("recurrence", lambda *args: _loop(*args[:-1], *args[-1]), "CompositeExplicitAutograd")
_library.impl("recurrence_backward", _loop_backward, "CompositeExplicitAutograd")


@torch.library.register_fake("cellnet::recurrence", lib=_library)
def _like_histories(inputs: torch.Tensor, weight: torch.Tensor, bias: Any, activation: str, state: State) -> State:
    return [part.new_empty(inputs.shape[0] + 1, *part.shape) for part in state]


@torch.library.register_fake("cellnet::recurrence_backward", lib=_library)
def _like_gradients(gradients: State, inputs: torch.Tensor, weight: torch.Tensor, *_: Any) -> State:
    terms = [inputs.new_empty(inputs.shape) for _ in range(1 + (len(weight) == 3 * weight.shape[1]))]
    return [*terms, *(gradient.new_empty(gradient.shape[1:]) for gradient in gradients)]
