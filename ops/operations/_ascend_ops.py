"""The primitives for Ascend that many models use on every platform, and that are short to write over other ops.

Results that serve only MindSpore's backward pass are None.
"""

from collections.abc import Sequence
from typing import Any

import torch

from cellnet import _checks
from cellnet._compat import old_spellings
from cellnet.common import Tensor, uint8
from cellnet.common._wrapping import unwrap, wrap
from cellnet.ops import _recurrence
from cellnet.ops import function as F
from cellnet.ops.function.loss_func import _wide
from cellnet.ops.operations.other_ops import _Random
from cellnet.ops.primitive import Primitive, prim_attr_register

__all__ = ["DropoutDoMask", "DropoutGenMask", "DynamicGRUV2", "DynamicRNN", "FlashAttentionScore"]


class _Recurrent(Primitive):
    def _only(self, **supported: Any) -> None:
        common = {"direction": "UNIDIRECTIONAL", "cell_depth": 1, "keep_prob": 1.0, "cell_clip": -1.0, "num_proj": 0}
        for name, value in {**common, "time_major": True, "activation": "tanh", **supported}.items():
            _checks.only(self.name, name, getattr(self, name), value)

    def _histories(
        self, x: Tensor, lengths: Any, states: Sequence[Tensor], weights: Sequence[Tensor | None], gates: Sequence[int]
    ) -> list[torch.Tensor]:
        """The states after each step. Block ``gates[i]`` of a weight's last axis is `_recurrence`'s gate `i`."""
        if lengths is not None:
            raise NotImplementedError(f"{self.name}: seq_length is not implemented. Use nn.LSTM or nn.GRU.")
        data = _wide(unwrap(x))

        def arranged(weight: Tensor | None) -> Any:
            blocks = () if weight is None else unwrap(weight).to(data.dtype).t().chunk(len(gates))
            return torch.cat([blocks[gate] for gate in gates]) if blocks else None

        first = [unwrap(state).to(data.dtype).reshape(state.shape[-2:]) for state in states]
        return [
            history[1:] for history in _recurrence.histories(data, first, _recurrence.Weights(*map(arranged, weights)))
        ]


class DynamicRNN(_Recurrent):
    """One LSTM layer over `x` of shape (time, batch, features). A call returns h at each step, twice, and c.

    `w` has shape (features + hidden, 4 * hidden), with the gates in the order input, cell, forget, output.
    """

    forget_bias: float

    @prim_attr_register
    def __init__(
        self,
        cell_type: str = "LSTM",
        direction: str = "UNIDIRECTIONAL",
        cell_depth: int = 1,
        use_peephole: bool = False,
        keep_prob: float = 1.0,
        cell_clip: float = -1.0,
        num_proj: int = 0,
        time_major: bool = True,
        activation: str = "tanh",
        forget_bias: float = 0.0,
        is_training: bool = True,
    ) -> None:
        self._only(cell_type="LSTM", use_peephole=False)

    def __call__(self, x: Tensor, w: Tensor, b: Tensor, seq_length: None, init_h: Tensor, init_c: Tensor) -> Any:
        bias = b.float() + F.repeat_interleave(Tensor([0.0, 0.0, self.forget_bias, 0.0]), len(b) // 4)
        weights = w[: x.shape[2]], w[x.shape[2] :], bias
        states = self._histories(x, seq_length, (init_h, init_c), weights, (0, 2, 1, 3))
        h, c = (wrap(state).to(b.dtype) for state in states)
        return old_spellings.Results((h, h, c, *[None] * 5))


class DynamicGRUV2(_Recurrent):
    """One GRU layer over `x` of shape (time, batch, features). A call returns h at each step, twice.

    The weights have shape (features or hidden, 3 * hidden). In `gate_order`, r is reset, z update and h new.
    """

    gate_order: str

    @prim_attr_register
    def __init__(
        self,
        direction: str = "UNIDIRECTIONAL",
        cell_depth: int = 1,
        keep_prob: float = 1.0,
        cell_clip: float = -1.0,
        num_proj: int = 0,
        time_major: bool = True,
        activation: str = "tanh",
        gate_order: str = "rzh",
        reset_after: bool = True,
        is_training: bool = True,
    ) -> None:
        self._only(reset_after=True)
        _checks.choice(self.name, "gate_order", gate_order, ("rzh", "zrh"))

    def __call__(
        self,
        x: Tensor,
        weight_input: Tensor,
        weight_hidden: Tensor,
        bias_input: Tensor | None,
        bias_hidden: Tensor | None,
        seq_length: None,
        init_h: Tensor,
    ) -> Any:
        weights, gates = (weight_input, weight_hidden, bias_input, bias_hidden), list(map(self.gate_order.index, "rzh"))
        (states,) = self._histories(x, seq_length, (init_h,), weights, gates)
        h = wrap(states).to(next(part for part in (bias_input, bias_hidden, init_h) if part is not None).dtype)
        return old_spellings.Results((h, h, *[None] * 4))


class DropoutGenMask(_Random):
    """A mask for `DropoutDoMask`, with a byte for each element. Two seeds of 0 mean none."""

    def __init__(self, Seed0: int = 0, Seed1: int = 0) -> None:
        super().__init__(Seed0, Seed1)

    def __call__(self, shape: Sequence[int], keep_prob: Any) -> Tensor:
        return (F.rand(shape, seed=self._seed).flatten() < keep_prob).to(uint8)


class DropoutDoMask(Primitive):
    """Zero what the mask from `DropoutGenMask` drops, and divide the rest by `keep_prob`."""

    def __call__(self, input_x: Tensor, mask: Tensor, keep_prob: Any) -> Tensor:
        return F.where(mask.reshape(input_x.shape) != 0, input_x / keep_prob, 0).to(input_x.dtype)


class FlashAttentionScore(Primitive):
    """`flash_attention_score`, whose result comes last of four."""

    def __init__(
        self,
        head_num: int,
        keep_prob: float = 1.0,
        scale_value: float = 1.0,
        pre_tokens: int = 2**31 - 1,
        next_tokens: int = 2**31 - 1,
        inner_precise: int = 0,
        input_layout: str = "BSH",
        sparse_mode: int = 0,
    ) -> None:
        self.head_num = _checks.integer(self.name, "head_num", head_num)
        self._settings: dict[str, Any] = {
            "keep_prob": keep_prob, "scalar_value": scale_value, "pre_tokens": pre_tokens, "next_tokens": next_tokens,
            "input_layout": input_layout, "sparse_mode": sparse_mode,
        }  # fmt: skip

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, *masks: Any, **named: Any) -> tuple[Any, ...]:
        output = F.flash_attention_score(query, key, value, self.head_num, *masks, **(named | self._settings))
        return None, None, None, output
