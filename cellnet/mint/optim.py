"""PyTorch's optimizers, with the state that MindSpore's ``mint.optim`` has in its checkpoints."""

from typing import TYPE_CHECKING, Any

from cellnet import _messages
from cellnet.common import Parameter, Tensor, float32, int32
from cellnet.experimental import optim
from cellnet.ops import _updates
from cellnet.ops._formulas import where

__all__ = ["SGD", "Adam", "AdamW", "FusedAdamW"]

if not TYPE_CHECKING:
    __getattr__ = _messages.explain_lacking(__name__)


class Adam(optim.Adam):
    """See ``torch.optim.Adam``."""

    _elementwise = True
    _counter = ("state_step", [0], float32)
    _always_keeps_largest = _corrects_eps = False


class AdamW(optim.AdamW):
    """See ``torch.optim.AdamW``."""

    _elementwise = True
    _counter = ("state_step", [-1], float32)
    _always_keeps_largest = False


class FusedAdamW(AdamW):
    """`AdamW`. The compiler fuses every optimizer."""

    _elementwise = True


class SGD(optim.SGD):
    """See ``torch.optim.SGD``."""

    _elementwise = True
    _counter = ("step_t", 0, int32)

    def _add_slots(self) -> None:
        self.momentum_buf = self.add_slot("momentum_buf")

    def _apply(self, weight: Parameter, grad: Tensor, lr: Tensor, group: Any, *slots: Parameter) -> None:
        (buffer,) = slots
        if group.momentum:
            moved = where(group.step == 1, grad, group.momentum * buffer + (1 - group.dampening) * grad)
            buffer.set_data(moved)
            grad = grad + group.momentum * moved if group.nesterov else moved
        _updates.descent(weight, grad, lr)
