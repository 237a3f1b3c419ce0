"""Averaged stochastic gradient descent."""

from collections.abc import Iterable, Sequence
from typing import Any

from cellnet import _checks
from cellnet.common import Parameter, ParameterTuple, Tensor, float32
from cellnet.nn.optim.optimizer import Optimizer
from cellnet.ops._formulas import where, widened

__all__ = ["ASGD"]


class ASGD(Optimizer):
    """``w = (1 - lambd * eta) * w - eta * grad``, with ``eta = lr / (1 + lambd * lr * t) ** alpha`` after `t` steps.

    `ax` holds each weight's mean over the steps after `t0`. `Optimizer` has the other arguments.
    """

    _elementwise = True

    def __init__(
        self,
        params: Iterable[Any],
        learning_rate: Any = 0.1,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: Any = 0.0,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay)
        self.lambd, self.alpha = _checks.number("ASGD", "lambd", lambd), _checks.number("ASGD", "alpha", alpha)
        self.t0 = _checks.number("ASGD", "t0", t0)
        self.mu, self.eta = self._add_scalars("mu", 1.0), self._add_scalars("eta", 0.0)
        self.ax = self.add_slot("ax_")

    def _add_scalars(self, prefix: str, value: float) -> ParameterTuple:
        state = ParameterTuple(Parameter(value, f"{prefix}_{w.name}", requires_grad=False) for w in self.parameters)
        self._slots += (state,)
        return state

    def update(self, weight: Parameter, grad: Tensor, lr: Tensor, mu: Parameter, eta: Parameter, ax: Parameter) -> None:
        t = self.global_step.astype(float32).reshape(())
        rate = where(t == 1, lr, eta)
        weight.set_data(widened(weight) * (1 - self.lambd * rate) - rate * grad)
        ax.set_data(where(mu == 1, weight, ax + widened(weight - ax) * mu))

    def construct(self, gradients: Sequence[Tensor]) -> bool:
        rates = self._rates()
        super().construct(gradients)
        # A frozen weight's too, so that it starts from the present rate when it is unfrozen.
        t = self.global_step.astype(float32).reshape(())
        for lr, mu, eta in zip(rates, self.mu, self.eta, strict=True):
            eta.set_data(lr / (1 + self.lambd * lr * t) ** self.alpha)
            mu.set_data(1 / (t - self.t0).clip(1, None))
        return True
