"""LAMB (You et al. 2019, arXiv:1904.00962)."""

from collections.abc import Iterable
from typing import Any

from cellnet.common import Parameter, Tensor, float32
from cellnet.nn.optim.adam import _TwoMoments
from cellnet.ops import _updates
from cellnet.ops._formulas import norm, where, widened

__all__ = ["Lamb"]


class Lamb(_TwoMoments):
    """``w -= lr * |w| / |u| * u``, where ``u = m / (sqrt(v) + eps) + weight_decay * w``.

    `m` and `v` are the bias-corrected running means of the gradient and its square. If either norm is 0, their ratio
    counts as 1.
    """

    decoupled_decay = True

    def __init__(
        self,
        params: Iterable[Any],
        learning_rate: Any,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-6,
        weight_decay: Any = 0.0,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay)
        self._set_constants(beta1, beta2, eps)
        self.moments1, self.moments2 = self.add_slot("lamb_m"), self.add_slot("lamb_v")

    def update(
        self, weight: Parameter, grad: Tensor, lr: Tensor, first: Parameter, second: Parameter, decay: Tensor | None
    ) -> None:
        m, v = _updates.moments(grad, first, second, (self.beta1, self.beta2))
        step = self.global_step.astype(float32).reshape(())
        direction = m / (1 - self.beta1**step) / ((v / (1 - self.beta2**step)) ** 0.5 + self.eps)
        if decay is not None:
            direction = direction + decay * widened(weight)
        size, length = norm(weight), norm(direction)
        weight.set_data(weight - where(size * length > 0, lr * size / length, lr) * direction)
