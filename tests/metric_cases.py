"""Each metric with data for it, and its value by scikit-learn or NumPy."""

from typing import Any, NamedTuple

import numpy as np
from sklearn import metrics as sk

from cellnet import train

CLASSES = 7


class Case(NamedTuple):
    build: Any
    inputs: tuple
    expected: Any
    options: dict = {}  # noqa: RUF012


def cases(samples=41, seed=0):
    random = np.random.default_rng(seed)
    scores = random.normal(size=(samples, CLASSES)).astype(np.float32)
    # The last class has no label, and so no recall.
    labels = random.integers(CLASSES - 1, size=samples)
    predicted, ids = scores.argmax(1), range(CLASSES)
    sets, true_sets = random.integers(2, size=(2, samples, 3))
    x, y = random.uniform(0.1, 2, size=(2, samples, 3))
    per_class, classified = {"labels": ids, "zero_division": 0}, (scores, labels)
    found = {
        "accuracy": Case(train.Accuracy, classified, sk.accuracy_score(labels, predicted)),
        "one-hot accuracy": Case(train.Accuracy, (scores, np.eye(CLASSES)[labels]), np.mean(labels == predicted)),
        "multilabel accuracy": Case(
            lambda: train.Accuracy("multilabel"), (sets, true_sets), sk.accuracy_score(true_sets, sets)
        ),
        "multilabel precision by sample": Case(
            lambda: train.Precision("multilabel"), (sets, true_sets), (sets & true_sets).sum(1) / sets.sum(1).clip(1)
        ),
        "multilabel recall": Case(
            lambda: train.Recall("multilabel"),
            (sets, true_sets),
            sk.recall_score(true_sets, sets, average="samples", zero_division=0),
            {"average": True},
        ),
        "fbeta": Case(
            lambda: train.Fbeta(2), classified, sk.fbeta_score(labels, predicted, beta=2, average=None, **per_class)
        ),
        "binary confusion": Case(
            lambda: train.ConfusionMatrix(2, threshold=0.7),
            (x[:, :1] / 2, sets[:, 0]),
            sk.confusion_matrix(sets[:, 0], x[:, 0] / 2 >= 0.7, labels=[0, 1]),
        ),
        "true positives by threshold": Case(
            lambda: train.ROC()[1],
            (x[:, 0].round(1), sets[:, 0]),
            sk.roc_curve(sets[:, 0], x[:, 0].round(1), drop_intermediate=False)[1],
        ),
        "false positives of one class": Case(
            lambda: train.ROC(3)[0][2],
            (x, labels % 3),
            sk.roc_curve(labels % 3 == 2, x[:, 2], drop_intermediate=False)[0],
        ),
        "pooled f1": Case(
            lambda: train.ConfusionMatrixMetric(False, "f1 score")[0],
            (sets, true_sets),
            sk.f1_score(true_sets[:, 1:], sets[:, 1:], average="micro"),
        ),
        "accuracy by sample": Case(
            lambda: train.ConfusionMatrixMetric(True, "acc", True), (sets, true_sets), np.mean(sets == true_sets)
        ),
        "mae": Case(train.MAE, (x[:, :1], y[:, 0]), sk.mean_absolute_error(y[:, 0], x[:, 0])),
        "mse": Case(train.MSE, (x[:, 0], y[:, 0]), sk.mean_squared_error(y[:, 0], x[:, 0])),
        "mse of three outputs": Case(train.MSE, (x, y), sk.mean_squared_error(y, x, multioutput="raw_values").sum()),
        "average": Case(train.Average, (x,), x.mean(0)),
        "geometric average": Case(train.GeometricAverage, (x,), x.prod(0) ** (1 / samples)),
        "accumulation": Case(
            lambda: train.VariableAccumulation(lambda total, rows: total + (rows**2).sum(0))[0], (x,), (x**2).sum(0)
        ),
    }
    for k, build in ((1, train.Top1CategoricalAccuracy), (5, train.Top5CategoricalAccuracy)):
        found[f"top {k}"] = Case(build, classified, sk.top_k_accuracy_score(labels, scores, k=k, labels=ids))
    for build, score in (
        (train.Precision, sk.precision_score),
        (train.Recall, sk.recall_score),
        (train.F1, sk.f1_score),
    ):
        each = score(labels, predicted, average=None, **per_class)
        found[build.__name__] = Case(build, classified, each)
        found[f"mean {build.__name__}"] = Case(build, classified, each.mean(), {"average": True})
    for ours, theirs in {"no_norm": None, "target": "true", "prediction": "pred", "all": "all"}.items():
        found[f"confusion {ours}"] = Case(
            lambda ours=ours: train.ConfusionMatrix(CLASSES, ours),
            classified,
            sk.confusion_matrix(labels, predicted, labels=ids, normalize=theirs),
        )
    return found


def feed(metric, case, start, stop, batch, convert=np.asarray):
    for first in range(start, stop, batch):
        metric.update(*(convert(array[first : min(first + batch, stop)]) for array in case.inputs))
    return metric
