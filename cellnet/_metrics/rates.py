"""Rates of true and false positives. `eval` scores this rank's samples, and `compute` those of all ranks."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cellnet import _checks, _messages
from cellnet._metrics import _labels
from cellnet._metrics.metric import Metric
from cellnet._metrics.reduction import on_request

__all__ = ["ROC", "ConfusionMatrixMetric"]


class _Rates:
    """The four basic rates of counts of true and false positives and negatives."""

    def __init__(self, tp: Any, fp: Any, tn: Any, fn: Any) -> None:
        self.tp, self.fp, self.tn, self.fn = tp, fp, tn, fn
        self.tpr, self.tnr, self.ppv, self.npv = tp / (tp + fn), tn / (tn + fp), tp / (tp + fp), tn / (tn + fn)

    def correlation(self) -> Any:
        tp, fp, tn, fn = self.tp, self.fp, self.tn, self.fn
        return (tp * tn - fp * fn) / np.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn))


_FORMULAS: dict[str, Callable[[_Rates], Any]] = {
    "sensitivity recall hit_rate true_positive_rate tpr": lambda r: r.tpr,
    "specificity selectivity true_negative_rate tnr": lambda r: r.tnr,
    "precision positive_predictive_value ppv": lambda r: r.ppv,
    "negative_predictive_value npv": lambda r: r.npv,
    "miss_rate false_negative_rate fnr": lambda r: 1 - r.tpr,
    "fall_out false_positive_rate fpr": lambda r: 1 - r.tnr,
    "false_discovery_rate fdr": lambda r: 1 - r.ppv,
    "false_omission_rate for": lambda r: 1 - r.npv,
    "prevalence_threshold pt": lambda r: (np.sqrt(r.tpr * (1 - r.tnr)) + r.tnr - 1) / (r.tpr + r.tnr - 1),
    "threat_score critical_success_index ts csi": lambda r: r.tp / (r.tp + r.fp + r.fn),
    "accuracy acc": lambda r: (r.tp + r.tn) / (r.tp + r.fp + r.tn + r.fn),
    "balanced_accuracy ba": lambda r: (r.tpr + r.tnr) / 2,
    "f1_score f1": lambda r: 2 * r.tp / (2 * r.tp + r.fp + r.fn),
    "matthews_correlation_coefficient mcc": _Rates.correlation,
    "fowlkes_mallows_index fm": lambda r: np.sqrt(r.ppv * r.tpr),
    "informedness bookmaker_informedness bm": lambda r: r.tpr + r.tnr - 1,
    "markedness deltap mk": lambda r: r.ppv + r.npv - 1,
}
_BY_NAME = {name: formula for names, formula in _FORMULAS.items() for name in names.split()}


class ConfusionMatrixMetric(Metric):
    """A rate such as ``"precision"`` or ``"f1 score"``, from zeros and ones of shape (N, classes, ...).

    The result is an array of one value, from the counts of all samples and classes together. It is NaN if undefined.

    Args:
        skip_channel: With **False**, class 0 is left out. MindSpore reads it this way round.
        calculation_method: Take the rate of each sample and class. The result is then a float: the mean over the
            samples of the mean over their classes, where those are defined.
        decrease: Only ``"mean"`` is implemented. It matters only with `calculation_method`.
    """

    def __init__(
        self,
        skip_channel: bool = True,
        metric_name: str = "sensitivity",
        calculation_method: bool = False,
        decrease: str = "mean",
        **options: Any,
    ) -> None:
        owner = type(self).__name__
        self.skip_channel = _checks.flag(owner, "skip_channel", skip_channel)
        self.metric_name = str(metric_name).lower().replace(" ", "_")
        if self.metric_name not in _BY_NAME:
            hint = _messages.did_you_mean(self.metric_name, _BY_NAME)
            raise ValueError(f"{owner} knows no metric_name {metric_name!r}.{hint} It has {', '.join(_BY_NAME)}.")
        self.calculation_method = _checks.flag(owner, "calculation_method", calculation_method)
        if calculation_method:
            _checks.only(f"{owner} with calculation_method=True", "decrease", decrease, "mean")
        super().__init__(**options)
        self.clear()

    def clear(self) -> None:
        self._counts, self._sum, self._defined = np.zeros(4), 0.0, 0

    def update(self, *inputs: Any) -> None:
        owner, arrays = type(self).__name__, self._arrays(inputs, "y_pred", "y")
        predicted, labels = _labels.zeros_and_ones(owner, *arrays)
        if not self.skip_channel and labels.shape[1] > 1:
            predicted, labels = predicted[:, 1:], labels[:, 1:]
        kinds = predicted & labels, predicted & ~labels, ~predicted & ~labels, ~predicted & labels
        counts = np.stack([kind.sum(tuple(range(2, kind.ndim))) for kind in kinds]).astype(np.float64)
        self._counts = self._counts + counts.sum((1, 2))
        if self.calculation_method:
            rates = self._rate(counts)
            means = np.nanmean(rates[~np.isnan(rates).all(1)], 1)
            self._sum, self._defined = self._sum + float(means.sum()), self._defined + len(means)

    def _rate(self, counts: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore"):
            rates = _BY_NAME[self.metric_name](_Rates(*counts))
        return np.where(np.isfinite(rates), rates, np.nan)

    @on_request(_counts="sum", _sum="sum", _defined="sum")
    def eval(self) -> Any:
        self._require_samples(self._counts.sum())
        if self.calculation_method:
            return self._sum / self._defined if self._defined else np.nan
        return self._rate(self._counts[:, None])


class _KeptRows(Metric):
    def clear(self) -> None:
        #: Each row has a sample's scores and then its labels.
        self._batches: list[np.ndarray] = []

    @property
    def _rows(self) -> np.ndarray:
        return np.concatenate(self._batches) if self._batches else np.empty(0)

    @_rows.setter
    def _rows(self, rows: np.ndarray) -> None:
        self._batches = [rows] if len(rows) else []


class ROC(_KeptRows):
    """``(false positive rates, true positive rates, thresholds)``, with a point for each distinct score.

    A score for each sample gives the curve of the class `pos_label`, by default 1. Scores of shape (N, classes) give
    three lists, with each class against the rest.
    """

    def __init__(self, class_num: int | None = None, pos_label: int | None = None, **options: Any) -> None:
        self.class_num = class_num if class_num is None else _checks.integer("ROC", "class_num", class_num)
        self.pos_label = pos_label
        super().__init__(**options)
        self.clear()

    def update(self, *inputs: Any) -> None:
        scores, labels = self._arrays(inputs, "y_pred", "y")
        if not labels.size:
            return
        if scores.size == labels.size:
            scores, labels = scores.reshape(-1, 1), labels.ravel()
        else:
            scores, labels = _labels.scores_and_labels("ROC", scores, labels)
        if self.class_num not in (None, scores.shape[1]):
            raise ValueError(f"ROC has class_num={self.class_num}, but got {scores.shape[1]} score(s) for each sample.")
        self._batches.append(np.column_stack([scores, labels]).astype(np.float64))

    @on_request(_rows="cat")
    def eval(self) -> tuple[Any, ...]:
        rows = self._rows
        self._require_samples(len(rows))
        *columns, labels = rows.T
        if len(columns) == 1:
            return _curve(columns[0], labels == (1 if self.pos_label is None else self.pos_label))
        return tuple(map(list, zip(*(_curve(c, labels == n) for n, c in enumerate(columns)), strict=True)))


def _curve(scores: np.ndarray, positive: np.ndarray) -> tuple[np.ndarray, ...]:
    if positive.all() or not positive.any():
        raise ValueError("ROC needs both positive and negative samples of each class. Check the labels and pos_label.")
    values, ranks = np.unique(-scores, return_inverse=True)
    counts = (np.bincount(ranks[chosen] + 1, minlength=len(values) + 1) for chosen in (~positive, positive))
    return *(count.cumsum() / count.sum() for count in counts), np.r_[1 - values[0], -values]
