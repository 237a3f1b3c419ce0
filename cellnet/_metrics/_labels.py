"""Reading scores and labels, in the forms that classifiers give them."""

import numpy as np


def class_ids(owner: str, name: str, values: np.ndarray, classes: int) -> np.ndarray:
    """`values` as a flat array of classes."""
    valid = (values >= 0) & (values < classes)
    if values.dtype.kind == "f":
        valid &= values == np.floor(values)
    if not valid.all():
        hint = " A single score for two classes needs a threshold, as in BinaryAccuracy." if classes == 1 else ""
        raise ValueError(
            f"{owner}: {name} must be whole numbers from 0 to {classes - 1}, but one is {values[~valid][0]}.{hint}"
        )
    return values.astype(np.intp).ravel()


def scores_and_labels(owner: str, scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Scores (N, C, ...) as rows of C, and each row's class, from labels (N, ...), (N, 1, ...) or one-hot ones."""
    without_classes = scores.shape[:1] + scores.shape[2:]
    column = (*scores.shape[:1], 1, *scores.shape[2:])
    if scores.ndim < 2 or scores.shape[1] == 0 or labels.shape not in (without_classes, column, scores.shape):
        raise ValueError(
            f"{owner} takes scores of shape (N, classes, ...) and labels of shape (N, ...) or one-hot labels, "
            f"but got shapes {scores.shape} and {labels.shape}."
        )
    classes = scores.shape[1]
    if labels.shape == scores.shape and classes > 1:
        if not (np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all()):
            raise ValueError(
                f"{owner}: labels of the scores' shape must be one-hot. Take the argmax of soft labels, "
                "or use eval_type='multilabel' where a sample has several."
            )
        labels = labels.argmax(axis=1)
    return _rows(scores), class_ids(owner, "the labels", labels, classes)


def zeros_and_ones(owner: str, predicted: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two arrays (N, C, ...) of zeros and ones, as booleans."""
    if predicted.ndim < 2 or predicted.shape != labels.shape:
        raise ValueError(
            f"{owner} takes predictions and labels of one shape (N, classes, ...), "
            f"but got shapes {predicted.shape} and {labels.shape}."
        )
    if not (np.isin(predicted, (0, 1)).all() and np.isin(labels, (0, 1)).all()):
        raise ValueError(f"{owner} takes zeros and ones. Apply a threshold to the scores.")
    return predicted == 1, labels == 1


def label_sets(owner: str, predicted: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`zeros_and_ones` as rows of C."""
    predicted, labels = zeros_and_ones(f"{owner} with eval_type='multilabel'", predicted, labels)
    return _rows(predicted), _rows(labels)


def _rows(array: np.ndarray) -> np.ndarray:
    return array if array.ndim == 2 else np.moveaxis(array, 1, -1).reshape(-1, array.shape[1])
