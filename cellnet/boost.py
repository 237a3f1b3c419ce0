"""MindSpore's boosted train steps. With none of its boosts, which cellnet lacks, they are the plain ones."""

from collections.abc import Sequence

from cellnet import _checks, _messages, nn, ops
from cellnet.common import Parameter, Tensor, int32
from cellnet.nn import TrainOneStepCell as BoostTrainOneStepCell
from cellnet.nn import TrainOneStepWithLossScaleCell as BoostTrainOneStepWithLossScaleCell

__all__ = ["BoostTrainOneStepCell", "BoostTrainOneStepWithLossScaleCell", "GradientAccumulation"]
__all__ += ["gradient_accumulation_op", "gradient_clear_op"]


def gradient_accumulation_op(accumulation_step: int, cumulative_grad: Parameter, grad: Tensor) -> Tensor:
    """Add one step's share of the mean gradient."""
    return ops.assign_add(cumulative_grad, grad / accumulation_step)


def gradient_clear_op(cumulative_grad: Parameter) -> Parameter:
    """Set the sum back to zero."""
    return cumulative_grad.set_data(0)


class GradientAccumulation(nn.Cell):
    """Takes a loss and its gradients, and returns the loss. Every so many calls, `optimizer` gets their mean."""

    def __init__(self, max_accumulation_step: int, optimizer: nn.Optimizer) -> None:
        super().__init__(auto_prefix=False)
        # Subclasses use these names.
        self._max_accumulation_step = _checks.integer(self.cls_name, "max_accumulation_step", max_accumulation_step)
        self.optimizer, self.weights, self.hyper_map = optimizer, optimizer.parameters, ops.HyperMap()
        self._grad_accumulation = self.weights.clone("grad_accumulation", "zeros")
        for total in self._grad_accumulation:
            total.requires_grad = False
        self._accumulation_step = Parameter(Tensor(0, int32), "accumulation_step", requires_grad=False)

    def construct(self, loss: Tensor, grads: Sequence[Tensor]) -> Tensor:
        for total, grad in zip(self._grad_accumulation, grads, strict=True):
            gradient_accumulation_op(self._max_accumulation_step, total, grad)
        ops.assign_add(self._accumulation_step, 1)
        if self._accumulation_step >= self._max_accumulation_step:
            self.optimizer(self._grad_accumulation)
            for total in (*self._grad_accumulation, self._accumulation_step):
                gradient_clear_op(total)
        return loss


__getattr__ = _messages.explain_lacking(__name__)
