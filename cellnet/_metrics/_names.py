"""Metrics by the names that `Model` takes."""

from typing import Any

from cellnet import _messages
from cellnet._metrics import classification, error, logits, rates
from cellnet._metrics._torchmetrics import adapted
from cellnet._metrics.metric import Metric

_BY_NAME: dict[str, type[Metric]] = {
    "F1": classification.F1,
    "acc": classification.Accuracy,
    "accuracy": classification.Accuracy,
    "auc": logits.ROCAUC,
    "binary_accuracy": logits.BinaryAccuracy,
    "confusion_matrix": classification.ConfusionMatrix,
    "confusion_matrix_metric": rates.ConfusionMatrixMetric,
    "loss": error.Loss,
    "mae": error.MAE,
    "mse": error.MSE,
    "multilabel_accuracy": logits.MultiLabelAccuracy,
    "perplexity": logits.Perplexity,
    "precision": classification.Precision,
    "recall": classification.Recall,
    "roc": rates.ROC,
    "roc_auc": logits.ROCAUC,
    "top_1_accuracy": classification.Top1CategoricalAccuracy,
    "top_5_accuracy": classification.Top5CategoricalAccuracy,
    "topk": classification.TopKCategoricalAccuracy,
}


def names() -> list[str]:
    """The names that `get_metric_fn` knows."""
    return list(_BY_NAME)


def get_metric_fn(name: str, *args: Any, **kwargs: Any) -> Metric:
    """A new metric of the kind `name`, built with the other arguments."""
    if name not in _BY_NAME:
        hint = _messages.did_you_mean(str(name), _BY_NAME)
        raise KeyError(f"There is no metric {name!r}.{hint} The names are {', '.join(_BY_NAME)}.")
    return _BY_NAME[name](*args, **kwargs)


def get_metrics(metrics: dict[str, Any] | set[str] | None) -> dict[str, Metric] | None:
    """A dict of metrics, from such a dict or from a set of names. A set is sorted, so that all ranks have one order.

    The dict may hold objects of torchmetrics too.
    """
    if isinstance(metrics, set | frozenset):
        for item in metrics:
            if isinstance(adapted(item), Metric):
                raise TypeError(f"A Metric needs a name. Pass a dict: metrics={{'name': {type(item).__name__}()}}.")
        return {name: get_metric_fn(name) for name in sorted(metrics, key=str)}
    if not isinstance(metrics, dict | None):
        raise TypeError(f"metrics must be a dict of Metrics, a set of names or None, but got {metrics!r}.")
    if metrics and not all(isinstance(metric, Metric) for metric in metrics.values()):
        wrapped = {id(metric): adapted(metric) for metric in metrics.values()}
        metrics = {name: wrapped[id(metric)] for name, metric in metrics.items()}
    for name, metric in (metrics or {}).items():
        if not (isinstance(name, str) and isinstance(metric, Metric)):
            raise TypeError(f"metrics must map names to Metrics such as Accuracy(), but maps {name!r} to {metric!r}.")
    return metrics
