"""Losses."""

from typing import Any

from cellnet import _checks, ops
from cellnet._compat import old_spellings
from cellnet.common import Tensor, float32, float64
from cellnet.common._wrapping import as_tensor
from cellnet.nn.cell import Cell
from cellnet.ops import _shared
from cellnet.ops._formulas import widened

__all__ = [
    "BCELoss", "BCEWithLogitsLoss", "CTCLoss", "CrossEntropyLoss", "DiceLoss", "KLDivLoss", "L1Loss", "LossBase",
    "MAELoss", "MSELoss", "NLLLoss", "RMSELoss", "SmoothL1Loss", "SoftMarginLoss", "SoftmaxCrossEntropyWithLogits",
]  # fmt: skip


class LossBase(Cell):
    """The base of losses. `reduction` is ``'mean'``, ``'sum'`` or ``'none'``."""

    def __init__(self, reduction: str | None = "mean") -> None:
        super().__init__()
        self.reduction = _checks.choice(type(self).__name__, "reduction", reduction or "none", _shared._REDUCTIONS)
        # Subclasses written for MindSpore use these.
        self.average, self.reduce = self.reduction != "sum", self.reduction != "none"
        self.reduce_mean, self.reduce_sum = ops.ReduceMean(), ops.ReduceSum()
        self.mul, self.cast = ops.Mul(), ops.Cast()

    def get_axis(self, x: Tensor) -> tuple[int, ...]:
        """All axes of `x`."""
        return tuple(range(x.ndim))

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
        return ops.mse_loss(logits, labels, self.reduction)


class RMSELoss(LossBase):
    """The square root of the mean of ``(logits - label) ** 2``."""

    def __init__(self) -> None:
        super().__init__()

    def construct(self, logits: Tensor, label: Tensor) -> Tensor:
        return ops.mse_loss(logits, label) ** 0.5


class L1Loss(LossBase):
    """``abs(logits - labels)``, after broadcasting."""

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return ops.l1_loss(logits, labels, self.reduction)


class MAELoss(L1Loss):
    """The mean absolute error, which is `L1Loss`."""


class SmoothL1Loss(LossBase):
    """Quadratic where ``abs(logits - labels)`` is below `beta`, and linear from there. By default not reduced."""

    def __init__(self, beta: float = 1.0, reduction: str = "none") -> None:
        super().__init__(reduction)
        self.beta = _checks.number("SmoothL1Loss", "beta", beta)

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return _shared._smooth_l1(self._describe(), logits, labels, self.beta, self.reduction)


class BCELoss(LossBase):
    """The cross-entropy of probabilities with labels from 0 to 1, as in `ops.binary_cross_entropy`."""

    def __init__(self, weight: Tensor | None = None, reduction: str = "mean") -> None:
        super().__init__(reduction)
        self.weight = _optional_tensor(weight)

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return _shared._bce(self._describe(), logits, labels, self.weight, self.reduction)


class BCEWithLogitsLoss(LossBase):
    """`BCELoss` of ``sigmoid(input)``, without overflow. `pos_weight` multiplies the loss of positive labels."""

    def __init__(self, reduction: str = "mean", weight: Tensor | None = None, pos_weight: Tensor | None = None) -> None:
        super().__init__(reduction)
        self.weight, self.pos_weight = _optional_tensor(weight), _optional_tensor(pos_weight)

    def construct(self, input: Tensor, target: Tensor) -> Tensor:
        return _shared._bce_with_logits(self._describe(), input, target, self.weight, self.pos_weight, self.reduction)


class _ClassLoss(LossBase):
    def __init__(self, weight: Tensor | None = None, ignore_index: int = -100, reduction: str = "mean") -> None:
        super().__init__(reduction)
        self.weight = _optional_tensor(weight)
        self.ignore_index = _checks.integer(type(self).__name__, "ignore_index", ignore_index, minimum=-(2**63))


class NLLLoss(_ClassLoss):
    """``-weight[labels] * logits[labels]`` for log-probabilities, as in `ops.nll_loss`."""

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return _shared._nll(self._describe(), logits, labels, self.weight, self.ignore_index, self.reduction)


class CrossEntropyLoss(_ClassLoss):
    """The cross-entropy of ``softmax(logits)`` with class numbers or probabilities, as in `ops.cross_entropy`."""

    def __init__(
        self,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(weight, ignore_index, reduction)
        self.label_smoothing = _checks.number("CrossEntropyLoss", "label_smoothing", label_smoothing, maximum=1)

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return _shared._cross_entropy(
            self._describe(), logits, labels, self.weight, self.ignore_index, self.reduction, self.label_smoothing
        )


class SoftmaxCrossEntropyWithLogits(LossBase):
    """``-sum(labels * log_softmax(logits))`` for each row of `logits`. By default the rows are not reduced.

    Args:
        sparse: The labels are class numbers, not rows of probabilities. A number that is no class is an error.
    """

    @old_spellings.is_grad
    def __init__(self, sparse: bool = False, reduction: str | None = "none") -> None:
        super().__init__(reduction)
        self.sparse = _checks.flag("SoftmaxCrossEntropyWithLogits", "sparse", sparse)

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        losses = _shared._softmax_cross_entropy(self._describe(), logits, labels, self.sparse)
        return _shared._reduced(self._describe(), losses._data, self.reduction, logits._data)


class SoftMarginLoss(LossBase):
    """``log(1 + exp(-labels * logits))``, for labels of -1 and 1."""

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return ops.soft_margin_loss(logits, labels, self.reduction)


class KLDivLoss(LossBase):
    """`ops.kl_div`. `reduction` may also be ``'batchmean'``."""

    def __init__(self, reduction: str = "mean") -> None:
        super().__init__("sum" if reduction == "batchmean" else reduction)
        self.reduction = reduction or "none"

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return ops.kl_div(logits, labels, self.reduction)


class CTCLoss(LossBase):
    """The loss of `ops.ctc_loss`. A single sample may come without its batch axis."""

    def __init__(self, blank: int = 0, reduction: str = "mean", zero_infinity: bool = False) -> None:
        super().__init__(reduction)
        self.blank = _checks.integer("CTCLoss", "blank", blank, minimum=0)
        self.zero_infinity = _checks.flag("CTCLoss", "zero_infinity", zero_infinity)

    def construct(self, log_probs: Tensor, targets: Tensor, input_lengths: Any, target_lengths: Any) -> Tensor:
        lengths = [as_tensor(given).reshape(-1) for given in (input_lengths, target_lengths)]
        batch = (log_probs.unsqueeze(1), targets.reshape(1, -1)) if log_probs.ndim == 2 else (log_probs, targets)
        loss = ops.ctc_loss(*batch, lengths[0], lengths[1], self.blank, self.reduction, self.zero_infinity)[0]
        return loss.reshape(()) if log_probs.ndim == 2 else loss


class DiceLoss(LossBase):
    """``1 - 2 * sum(logits * label) / (sum(logits ** 2) + sum(label ** 2) + smooth)``, over the whole batch."""

    def __init__(self, smooth: float = 1e-5) -> None:
        super().__init__()
        self.smooth = _checks.number("DiceLoss", "smooth", smooth)

    def construct(self, logits: Tensor, label: Tensor) -> Tensor:
        if logits.shape != label.shape:
            raise ValueError(
                f"{self._describe()} needs logits and labels of one shape, but got {logits.shape} and {label.shape}. "
                "Make the labels one-hot."
            )
        x, y = widened(logits), widened(label)
        return (1 - 2 * (x * y).sum() / ((x * x + y * y).sum() + self.smooth)).to(logits.dtype)


def _optional_tensor(value: Any) -> Tensor | None:
    return value if value is None or isinstance(value, Tensor) else Tensor(value)
