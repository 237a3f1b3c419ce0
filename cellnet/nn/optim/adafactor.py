"""AdaFactor."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from cellnet import _checks, ops
from cellnet.common import Parameter, ParameterTuple, Tensor, float32
from cellnet.nn.optim.optimizer import Optimizer
from cellnet.ops._formulas import running_mean, widened

__all__ = ["AdaFactor"]


class AdaFactor(Optimizer):
    """Adam with little state (Shazeer and Stern, 2018): a matrix keeps the mean squares of its rows and columns alone.

    ``u = grad / sqrt(v)`` is scaled down to a root mean square of `clip_threshold`, and ``lr * u`` is averaged with
    `beta1`. In step ``t`` the old ``v`` has the weight ``1 - t ** -decay_rate``. The weight decay is decoupled, and
    unlike that of the other optimizers it reaches "beta" and "gamma" too.

    Args:
        eps: The first is added to the squares. The second is the least scale of a weight.
        scale_parameter: Multiply a constant or relative rate by the root mean square of each weight.
        relative_step: In place of `learning_rate`, use ``min(0.01, 1 / sqrt(t))``.
        warmup_init: With `relative_step`, ``1e-6 * t`` takes the place of 0.01.
    """

    decoupled_decay = True

    def __init__(
        self,
        params: Iterable[Any],
        learning_rate: Any = None,
        eps: Sequence[float] = (1e-30, 1e-3),
        clip_threshold: float = 1.0,
        decay_rate: float = 0.8,
        beta1: float | None = 0.9,
        weight_decay: Any = 0.0,
        scale_parameter: bool = True,
        relative_step: bool = True,
        warmup_init: bool = False,
        compression: bool = False,
        loss_scale: float = 1.0,
    ) -> None:
        owner = type(self).__name__
        super().__init__(0.0 if learning_rate is None else learning_rate, params, weight_decay, loss_scale)
        _checks.only(owner, "compression", compression, False)
        self.relative_step = _checks.flag(owner, "relative_step", relative_step)
        self.warmup_init = _checks.flag(owner, "warmup_init", warmup_init)
        if relative_step != (learning_rate is None) or (relative_step and self.is_group_lr):
            raise ValueError(f"{owner} takes either relative_step=True, or a learning_rate and relative_step=False.")
        if warmup_init and not relative_step:
            raise ValueError(f"{owner}: warmup_init=True needs relative_step=True.")
        if not isinstance(eps, tuple | list) or len(eps) != 2:
            raise ValueError(f"{owner}: eps must be two numbers, but got {eps!r}.")
        self.eps = tuple(_checks.number(owner, "eps", value) for value in eps)
        self.clip_threshold = _checks.number(owner, "clip_threshold", clip_threshold)
        self.decay_rate = _checks.number(owner, "decay_rate", decay_rate, maximum=1.0)
        self.beta1 = _checks.number(owner, "beta1", beta1 or 0.0, maximum=1.0)
        is_number = isinstance(learning_rate, int | float | None)
        self.scale_parameter = _checks.flag(owner, "scale_parameter", scale_parameter) and is_number
        if not self.is_group:
            self.decay_flags = (bool(weight_decay),) * len(self.parameters)
        self.exp_avg = self._add_state("exp_avg.", lambda shape: shape if self.beta1 else (1,))
        self.exp_avg_sq_row = self._add_state("exp_avg_sq_row_", lambda shape: shape[:-1] or (1,))
        self.exp_avg_sq_col = self._add_state(
            "exp_avg_sq_col_", lambda shape: shape[:-2] + shape[-1:] if len(shape) > 1 else (1,)
        )
        self.exp_avg_sq = self._add_state("exp_avg_sq_", lambda shape: (1,) if len(shape) > 1 else shape)
        self.step = Parameter(Tensor([0.0]), "afactor_step", requires_grad=False)

    def _add_state(self, prefix: str, shape_for: Callable[[tuple[int, ...]], tuple[int, ...]]) -> ParameterTuple:
        state = ParameterTuple(
            Parameter(widened(ops.zeros(shape_for(weight.shape), weight.dtype)), prefix + weight.name, False)
            for weight in self.parameters
        )
        self._slots += (state,)
        return state

    def _rates(self) -> tuple[Tensor, ...]:
        if not self.relative_step:
            return super()._rates()
        t = self.step.reshape(()) + 1
        return (ops.minimum(t.rsqrt(), 1e-6 * t if self.warmup_init else 0.01).astype(float32),) * len(self.parameters)

    def _advance(self) -> None:
        super()._advance()
        self.step.set_data(self.step + 1)

    def update(self, weight: Parameter, grad: Tensor, lr: Tensor, *state: Parameter, decay: Tensor | None) -> None:
        average, rows, columns, squares = state
        keep, square = 1 - self.step.reshape(()) ** -self.decay_rate, grad * grad + self.eps[0]
        if weight.ndim > 1:
            by_row, by_column = running_mean(rows, square.mean(-1), keep), running_mean(columns, square.mean(-2), keep)
            scale = (by_row / by_row.mean(-1, True)).rsqrt().unsqueeze(-1) * by_column.rsqrt().unsqueeze(-2)
        else:
            scale = running_mean(squares, square, keep).rsqrt()
        if self.scale_parameter:
            lr = lr * _root_mean_square(weight).clamp(min=self.eps[1])
        change = grad * scale
        change = lr * change / (_root_mean_square(change) / self.clip_threshold).clamp(min=1.0)
        if self.beta1:
            change = running_mean(average, change, self.beta1)
        if decay is not None:
            change = change + lr * decay * self.reciprocal_scale * widened(weight)
        weight.set_data(weight - change)


def _root_mean_square(x: Tensor) -> Tensor:
    return widened(x).square().mean().sqrt()
