"""Metrics of a network's raw outputs. `eval` scores this rank's samples, and `compute` those of all ranks."""

import math
from typing import Any

import numpy as np
import torch

from cellnet import _checks, _messages
from cellnet._metrics import _labels
from cellnet._metrics.classification import _ShareCorrect
from cellnet._metrics.metric import Metric
from cellnet._metrics.rates import _KeptRows
from cellnet._metrics.reduction import on_request

__all__ = ["ROCAUC", "BinaryAccuracy", "MultiLabelAccuracy", "Perplexity"]

# The label that torch's and Hugging Face's losses skip.
_PADDING = -100
# So many logits in one batch hardly ever all lie from 0 to 1.
_ENOUGH_TO_TELL = 32


class BinaryAccuracy(_ShareCorrect):
    """The share of labels, 0 or 1, that are met by ``sigmoid(logit) > threshold``. There is one logit for each label.

    Args:
        from_logits: With False the scores are probabilities.

    >>> BinaryAccuracy()([[2.0], [-1.0], [0.3], [-4.0]], [1, 0, 0, 0])
    0.75
    """

    def __init__(self, threshold: float = 0.5, from_logits: bool = True, **options: Any) -> None:
        self.threshold = _checks.number(type(self).__name__, "threshold", threshold, maximum=1)
        self.from_logits = _checks.flag(type(self).__name__, "from_logits", from_logits)
        super().__init__(**options)
        self.clear()

    def update(self, *inputs: Any) -> None:
        self._count(self._hits(inputs).ravel())

    def _hits(self, inputs: tuple[Any, ...]) -> np.ndarray:
        owner, (scores, labels) = type(self).__name__, self._arrays(inputs, "y_pred", "y")
        if scores.squeeze().shape != labels.squeeze().shape:
            raise ValueError(
                f"{owner} takes one score for each label, but got shapes {scores.shape} and {labels.shape}. "
                "For a score for each class, use Accuracy."
            )
        if self.from_logits and scores.size >= _ENOUGH_TO_TELL and 0 <= scores.min() < 0.5 < scores.max() <= 1:
            _messages.warn_once(f"{owner} takes logits, but all scores lie from 0 to 1. Pass from_logits=False.")
        with np.errstate(divide="ignore"):
            cut = np.log(self.threshold) - np.log(1 - self.threshold) if self.from_logits else self.threshold
        truth = _labels.class_ids(owner, "the labels", labels, 2).reshape(scores.shape) == 1
        return ((scores > cut) == truth) & ~np.isnan(scores)


class MultiLabelAccuracy(BinaryAccuracy):
    """`BinaryAccuracy` for logits and labels of shape (N, labels).

    Args:
        exact_match: Count the samples whose labels are all met, and not each label.
    """

    def __init__(
        self, threshold: float = 0.5, from_logits: bool = True, exact_match: bool = False, **options: Any
    ) -> None:
        self.exact_match = _checks.flag(type(self).__name__, "exact_match", exact_match)
        super().__init__(threshold, from_logits, **options)

    def update(self, *inputs: Any) -> None:
        hits = self._hits(inputs)
        self._count(np.asarray(hits.all(tuple(range(1, hits.ndim)))) if self.exact_match else hits.ravel())


class ROCAUC(_KeptRows):
    """The area under the ROC curve, from logits or probabilities. It keeps every score.

    It takes one score for each label of 0 or 1, or scores of shape (N, classes) with class labels or with zeros and
    ones of that shape. The result is then the mean over the classes, each against the rest, of those that have both
    positive and negative samples. If each sample has one class, logits go through a softmax first.

    >>> ROCAUC()([0.1, 0.4, 0.35, 0.8], [0, 0, 1, 1])
    0.75
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.clear()

    def update(self, *inputs: Any) -> None:
        owner, (scores, labels) = type(self).__name__, self._arrays(inputs, "y_pred", "y")
        if not labels.size:
            return
        if scores.size == labels.size:
            width = scores.shape[1] if scores.ndim == 2 and scores.shape == labels.shape else 1
            truth = _labels.class_ids(owner, "the labels", labels, 2).reshape(-1, width)
        else:
            scores, labels = _labels.scores_and_labels(owner, scores, labels)
            truth = labels[:, None] == np.arange(scores.shape[1])
        self._batches.append(np.hstack([scores.reshape(truth.shape), truth], dtype=np.float64))

    @on_request(_rows="cat")
    def eval(self) -> float:
        from scipy.special import log_softmax
        from sklearn.metrics import roc_auc_score

        self._require_samples(len(rows := self._rows))
        scores, truth = np.hsplit(rows, 2)
        if np.isnan(scores).any():
            return math.nan
        scores = np.nan_to_num(scores, posinf=1e300, neginf=-1e300)
        are_probabilities = scores.min() >= 0 and np.allclose(scores.sum(1), 1, atol=1e-2)
        if scores.shape[1] > 1 and (truth.sum(1) == 1).all() and not are_probabilities:
            # With two classes the difference has the softmax's order, and does not round to 0 or 1.
            scores = scores - scores[:, ::-1] if scores.shape[1] == 2 else log_softmax(scores, 1)
        areas = [roc_auc_score(y, x) for x, y in zip(scores.T, truth.T, strict=True) if 0 < y.sum() < len(y)]
        if not areas:
            _messages.warn(f"{type(self).__name__} is NaN, because all samples have the same label.")
        return float(np.mean(areas)) if areas else math.nan


class Perplexity(Metric):
    """``exp`` of the mean cross-entropy over all tokens, but for those labelled `ignore_label` or -100.

    The classes are the scores' last axis, or else axis 1. The scores are logits, unless all lie from 0 to 1: then they
    are probabilities, as in MindSpore.

    >>> round(Perplexity()([[[3.0, 3.0, 3.0], [-2.0, 5.0, 1.0]]], [[2, -100]]), 4)
    3.0
    """

    def __init__(self, ignore_label: int | None = None, **options: Any) -> None:
        owner = type(self).__name__
        self.ignore_label = (
            None if ignore_label is None else _checks.integer(owner, "ignore_label", ignore_label, -(2**63))
        )
        super().__init__(**options)
        self.clear()

    def clear(self) -> None:
        #: The summed losses, with the scores read as logits and as probabilities.
        self._losses = np.zeros(2)
        self._tokens, self._lowest, self._highest = 0, math.inf, -math.inf

    def update(self, *inputs: Any) -> None:
        owner, (scores, labels) = type(self).__name__, self._arrays(inputs, "y_pred", "y")
        if scores.ndim > 2 and scores.shape[:-1] != labels.shape == scores.shape[:1] + scores.shape[2:]:
            scores = np.moveaxis(scores, 1, -1)
        if scores.ndim < 2 or math.prod(scores.shape[:-1]) != labels.size:
            raise ValueError(
                f"{owner} takes scores of shape (..., classes) and a label for each row, but got shapes {scores.shape} "
                f"and {labels.shape}."
            )
        kept = (labels != _PADDING) & (labels != self.ignore_label)
        rows = scores.reshape(-1, scores.shape[-1])[kept.ravel()]
        if len(ids := _labels.class_ids(owner, "the labels", labels[kept], scores.shape[-1])):
            rows = rows.astype(np.result_type(rows, np.float32), copy=False)
            own = rows[np.arange(len(ids)), ids].astype(np.float64)
            totals = torch.from_numpy(rows).logsumexp(1).numpy()
            self._losses = self._losses + np.array([(totals - own).sum(), -np.log(own.clip(1e-10)).sum()])
            self._tokens += len(ids)
            self._lowest, self._highest = min(self._lowest, float(rows.min())), max(self._highest, float(rows.max()))

    @on_request(_losses="sum", _tokens="sum", _lowest="min", _highest="max")
    def eval(self) -> float:
        self._require_samples(self._tokens)
        are_probabilities = self._lowest >= 0 and 0 < self._highest <= 1
        with np.errstate(over="ignore"):
            return float(np.exp(self._losses[int(are_probabilities)] / self._tokens))
