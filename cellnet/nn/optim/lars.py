"""LARS (You et al. 2017, arXiv:1708.03888)."""

from collections.abc import Callable, Sequence
from typing import Any

from cellnet import _checks
from cellnet.common import Parameter, Tensor
from cellnet.nn.optim.optimizer import Optimizer
from cellnet.ops._formulas import norm, where, widened

__all__ = ["LARS"]


def _is_not_bias_or_layer_norm(weight: Parameter) -> bool:
    return "LayerNorm" not in weight.name and "bias" not in weight.name


class LARS(Optimizer):
    """Gives `optimizer` the gradient ``trust * (grad + decay * w)`` for each weight.

    ``trust = coefficient * |w| / (|grad| + decay * |w| + epsilon)``, so a weight that is all zeros stays so.

    Args:
        optimizer: Makes the update. LARS takes over its weight decay and loss scale.
        use_clip: Use ``min(trust / lr, 1)``.
        lars_filter: Says which Parameters it applies to. The others keep their gradients, and do not decay.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        epsilon: float = 1e-5,
        coefficient: float = 0.001,
        use_clip: bool = False,
        lars_filter: Callable[[Parameter], bool] = _is_not_bias_or_layer_norm,
    ) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"LARS wraps an optimizer such as nn.Momentum, but got {optimizer!r}.")
        super().__init__(0.0, optimizer.parameters, loss_scale=optimizer.loss_scale)
        self.epsilon = _checks.number("LARS", "epsilon", epsilon)
        self.coefficient = _checks.number("LARS", "coefficient", coefficient)
        self.use_clip = _checks.flag("LARS", "use_clip", use_clip)
        self.lars_flag = tuple(bool(lars_filter(weight)) for weight in self.parameters)
        del self.learning_rate
        for name in ("global_step", "learning_rate", "is_group", "is_group_lr", "weight_decay", "decay_flags"):
            setattr(self, name, getattr(optimizer, name))
        self.opt = optimizer
        optimizer.decay_flags, optimizer.loss_scale = (False,) * len(self.parameters), 1.0
        # A sharded rank then needs the norms of its own weights alone.
        optimizer._elementwise = False

    def construct(self, gradients: Sequence[Tensor]) -> Any:
        gradients = self.scale_grad(self._checked(gradients))
        rows = zip(self.lars_flag, self.parameters, gradients, self._rates(), self._decays(), strict=True)
        return self.opt(tuple(self._adapted(w, g, lr, decay) if flag else g for flag, w, g, lr, decay in rows))

    def _adapted(self, weight: Parameter, grad: Tensor, lr: Tensor, scaled_decay: Tensor | None) -> Tensor:
        decay = 0.0 if scaled_decay is None else scaled_decay * self.reciprocal_scale
        size = norm(weight)
        trust = self.coefficient * size / (norm(grad) + decay * size + self.epsilon)
        if self.use_clip:
            trust = where(trust < lr, trust / lr, lr * 0 + 1)
        return trust * (grad + decay * widened(weight))
