"""Scores that are built up batch by batch, on one rank or over all."""

from typing import TYPE_CHECKING

from cellnet import _messages
from cellnet.train.metrics._names import get_metric_fn, get_metrics, names
from cellnet.train.metrics._sync import sync_all_reduce
from cellnet.train.metrics.accumulation import Average, GeometricAverage, VariableAccumulation
from cellnet.train.metrics.classification import (
    F1,
    Accuracy,
    ConfusionMatrix,
    Fbeta,
    Precision,
    Recall,
    Top1CategoricalAccuracy,
    Top5CategoricalAccuracy,
    TopKCategoricalAccuracy,
)
from cellnet.train.metrics.error import MAE, MSE, Loss
from cellnet.train.metrics.metric import Metric, NotComputableError, rearrange_inputs

__all__ = [
    "F1", "MAE", "MSE", "Accuracy", "Average", "ConfusionMatrix", "Fbeta", "GeometricAverage", "Loss", "Metric",
    "NotComputableError", "Precision", "Recall", "Top1CategoricalAccuracy", "Top5CategoricalAccuracy",
    "TopKCategoricalAccuracy", "VariableAccumulation", "get_metric_fn", "get_metrics", "names", "rearrange_inputs",
    "sync_all_reduce",
]  # fmt: skip

if not TYPE_CHECKING:
    __getattr__ = _messages.explain_lacking(__name__)
