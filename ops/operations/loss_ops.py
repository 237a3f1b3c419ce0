"""Losses as classes."""

import torch

from cellnet import _checks
from cellnet.common import Tensor
from cellnet.common._wrapping import indices, wrap
from cellnet.ops import _ctc, _labels
from cellnet.ops import function as F
from cellnet.ops.function.loss_func import _bce_with_logits, _nll, _softmax_cross_entropy, _wide
from cellnet.ops.primitive import Primitive

__all__ = [
    "CTCLoss", "NLLLoss", "SigmoidCrossEntropyWithLogits", "SoftmaxCrossEntropyWithLogits",
    "SparseSoftmaxCrossEntropyWithLogits",
]  # fmt: skip


class SoftmaxCrossEntropyWithLogits(Primitive):
    """The cross-entropy of each row with a row of probabilities, and its gradient ``softmax(logits) - labels``."""

    def __call__(self, logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        losses = _softmax_cross_entropy(self.name, logits, labels, sparse=False)
        gradient = wrap((logits._data.softmax(1) - labels._data).detach())
        return losses.astype(logits.dtype), gradient.astype(logits.dtype)


class SparseSoftmaxCrossEntropyWithLogits(Primitive):
    """The mean cross-entropy of the rows with class numbers, or with `is_grad` the gradient of that mean."""

    def __init__(self, is_grad: bool = False) -> None:
        self.is_grad = _checks.flag(self.name, "is_grad", is_grad)

    def __call__(self, logits: Tensor, labels: Tensor) -> Tensor:
        losses = _softmax_cross_entropy(self.name, logits, labels, sparse=True)
        if not self.is_grad:
            return losses.mean().astype(logits.dtype)
        x = logits._data
        chosen = labels._data.long()[:, None] == torch.arange(x.shape[1], device=x.device)
        return wrap((x.softmax(1) - chosen.to(x.dtype)) / x.shape[0])


class SigmoidCrossEntropyWithLogits(Primitive):
    """`binary_cross_entropy_with_logits` of each element. The labels get no gradient."""

    def __call__(self, logits: Tensor, label: Tensor) -> Tensor:
        return _bce_with_logits(self.name, logits, F.stop_gradient(label), None, None, "none")


class NLLLoss(Primitive):
    """`nll_loss`, and the sum of the weights that it used."""

    def __init__(self, reduction: str = "mean", ignore_index: int = -100) -> None:
        self.reduction, self.ignore_index = reduction, ignore_index

    def __call__(self, logits: Tensor, labels: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        loss = _nll(self.name, logits, labels, weight, self.ignore_index, self.reduction)
        counted = labels != self.ignore_index
        return loss, (F.stop_gradient(weight)[labels * counted] * counted).sum()


class CTCLoss(Primitive):
    """The CTC loss of each sample, and its gradient, from logits of shape (time, batch, classes).

    The last class is the blank. The labels are sparse: label ``labels_values[i]`` belongs to sample
    ``labels_indices[i, 0]``. Blanks among them are padding.

    Args:
        preprocess_collapse_repeated: Equal neighbours among the labels count as one.
        ignore_longer_outputs_than_inputs: The loss is 0, and not infinite, with more labels than steps.
    """

    def __init__(
        self,
        preprocess_collapse_repeated: bool = False,
        ctc_merge_repeated: bool = True,
        ignore_longer_outputs_than_inputs: bool = False,
    ) -> None:
        _checks.only(self.name, "ctc_merge_repeated", ctc_merge_repeated, True)
        self.preprocess_collapse_repeated = preprocess_collapse_repeated
        self.ignore_longer_outputs_than_inputs = ignore_longer_outputs_than_inputs

    def __call__(
        self, x: Tensor, labels_indices: Tensor, labels_values: Tensor, sequence_length: Tensor
    ) -> tuple[Tensor, Tensor]:
        _, batch, classes = x.shape
        advice = f" in labels_indices, but the batch has {batch} samples."
        samples = _labels.in_range(indices(labels_indices)[:, 0], batch, "CTCLoss got the sample", advice)
        samples, order = samples.sort(stable=True)
        labels, times = indices(labels_values)[order], indices(sequence_length)
        kept = labels < classes - 1
        if self.preprocess_collapse_repeated:
            kept[1:] &= (labels.diff() != 0) | (samples.diff() != 0)
        counts = times.new_zeros(batch).index_add(0, samples, kept.long())
        labels = labels[(~kept).byte().argsort(stable=True)]
        losses, gradient, _ = _ctc.losses(_wide(x._data).log_softmax(2), labels, times, counts, classes - 1)
        if self.ignore_longer_outputs_than_inputs:
            losses = losses.masked_fill(counts > times, 0)
        return wrap(losses).to(x.dtype), wrap(gradient).to(x.dtype)
