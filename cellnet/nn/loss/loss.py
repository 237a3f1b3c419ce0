"""Losses."""

from typing import Any

import torch

from cellnet import _checks, _old_spellings, ops
from cellnet.common import Tensor, float32, float64
from cellnet.common.tensor import _wrap
from cellnet.nn.cell import Cell
from cellnet.ops import _labels

__all__ = ["LossBase", "MSELoss", "SoftmaxCrossEntropyWithLogits"]


class LossBase(Cell):
    """The base of losses. `reduction` is ``'mean'``, ``'sum'`` or ``'none'``."""

    def __init__(self, reduction: str | None = "mean") -> None:
        super().__init__()
        self.reduction = _checks.choice(type(self).__name__, "reduction", reduction or "none", ("mean", "sum", "none"))

    def get_loss(self, x: Tensor, weights: Any = 1.0) -> Tensor:
        """Weight the losses `x` and reduce them, in float32 at least."""
        total = ops.cast(x, float64 if x.dtype is float64 else float32)
        if not (isinstance(weights, float) and weights == 1.0):
            total = total * weights
        if self.reduction != "none":
            total = total.mean() if self.reduction == "mean" else total.sum()
        return ops.cast(total, x.dtype)


_Loss = LossBase


class MSELoss(LossBase):
    """``(logits - labels) ** 2``, after broadcasting.

    >>> MSELoss()(Tensor([1.0, 2.0]), Tensor([1.0, 0.0])).item()
    2.0
    """

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return self.get_loss(ops.square(logits - labels))


class SoftmaxCrossEntropyWithLogits(LossBase):
    """``-sum(labels * log_softmax(logits))`` for each row of `logits`. By default the rows are not reduced.

    Args:
        sparse: The labels are class numbers, not rows of probabilities. A number that is no class is an error.
    """

    @_old_spellings.is_grad
    def __init__(self, sparse: bool = False, reduction: str | None = "none") -> None:
        super().__init__(reduction)
        self.sparse = _checks.flag("SoftmaxCrossEntropyWithLogits", "sparse", sparse)

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        expected = logits.shape[:1] if self.sparse else logits.shape
        if logits.ndim != 2 or labels.shape != expected:
            raise ValueError(
                f"{self._describe()} with sparse={self.sparse} expects logits of shape (batch, classes) and labels "
                f"of shape {'(batch,)' if self.sparse else '(batch, classes)'}, but got {logits.shape} and "
                f"{labels.shape}. Class numbers need sparse=True, and one-hot rows sparse=False."
            )
        scores = ops.log_softmax(logits)
        if not self.sparse:
            return self.get_loss(-(scores * ops.cast(labels, logits.dtype)).sum(axis=1))
        classes = _labels.checked(labels._data, logits.shape[1], self._describe())
        return self.get_loss(_wrap(torch.nn.functional.nll_loss(scores._data, classes, reduction="none")))
