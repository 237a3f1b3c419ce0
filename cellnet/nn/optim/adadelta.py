"""Adadelta."""

from collections.abc import Iterable
from typing import Any

from cellnet import _checks
from cellnet.common import Parameter, Tensor
from cellnet.nn.optim.optimizer import Optimizer
from cellnet.ops._formulas import running_mean, widened

__all__ = ["Adadelta"]


class Adadelta(Optimizer):
    """``step = grad * sqrt((u + epsilon) / (a + epsilon))``, then ``w -= lr * step``.

    `a` and `u` are running means of ``grad ** 2`` and of the earlier ``step ** 2``, which keep the share `rho`.
    `Optimizer` has the other arguments.
    """

    _elementwise = True

    def __init__(
        self,
        params: Iterable[Any],
        learning_rate: Any = 1.0,
        rho: float = 0.9,
        epsilon: float = 1e-6,
        loss_scale: float = 1.0,
        weight_decay: Any = 0.0,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, loss_scale)
        self.rho = _checks.number("Adadelta", "rho", rho, maximum=1.0)
        self.epsilon = _checks.number("Adadelta", "epsilon", epsilon)
        self.accum, self.accum_update = self.add_slot("accum"), self.add_slot("accum_update")

    def update(self, weight: Parameter, grad: Tensor, lr: Tensor, accum: Parameter, moved: Parameter) -> None:
        squares = running_mean(accum, grad * grad, self.rho)
        step = grad * ((widened(moved) + self.epsilon) / (squares + self.epsilon)) ** 0.5
        running_mean(moved, step * step, self.rho)
        weight.set_data(weight - lr * step)
