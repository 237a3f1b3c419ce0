"""Each test is one rank of a job: ``mpirun -n 2 pytest tests/st/test_logit_metrics.py``."""

import numpy as np
import pytest
import torch
from scipy.special import expit, softmax
from sklearn.metrics import accuracy_score, roc_auc_score

import cellnet
from cellnet import Model, communication, nn, train
from cellnet.dataset import NumpySlicesDataset

pytestmark = pytest.mark.usefixtures("job")

RANDOM = np.random.default_rng(0)
LOGITS = (3 * RANDOM.standard_normal((23, 4))).round().astype(np.float32)  # Many are tied.
CLASSES, SETS = RANDOM.integers(0, 4, 23, np.int32), RANDOM.integers(0, 2, (23, 4)).astype(np.float32)
SEQUENCES, TOKENS = RANDOM.standard_normal((23, 3, 5), np.float32), RANDOM.choice([-100, 0, 1, 2, 3, 4], (23, 3))
SHARES = softmax(LOGITS.astype(np.float64), 1)


def perplexity(labels):
    return torch.nn.functional.cross_entropy(torch.from_numpy(SEQUENCES).mT, torch.from_numpy(labels)).exp().item()


CASES = {
    "binary AUC": ("auc", LOGITS[:, :1], SETS[:, 0], roc_auc_score(SETS[:, 0], LOGITS[:, 0])),
    "AUC of two logits": (
        "roc_auc",
        LOGITS[:, :2] * 50,
        CLASSES % 2,
        roc_auc_score(CLASSES % 2, np.diff(LOGITS)[:, 0]),
    ),
    "AUC of classes": (
        "auc",
        SEQUENCES[:, 0, :4],
        CLASSES,
        roc_auc_score(CLASSES, softmax(SEQUENCES[:, 0, :4], 1), multi_class="ovr"),
    ),
    "AUC of probabilities": ("auc", SHARES, CLASSES, roc_auc_score(CLASSES, SHARES, multi_class="ovr")),
    "AUC of label sets": ("auc", LOGITS, SETS, roc_auc_score(SETS, LOGITS)),
    "binary": ("binary_accuracy", LOGITS[:, :1], SETS[:, 0], accuracy_score(SETS[:, 0], LOGITS[:, 0] > 0)),
    "threshold": (train.BinaryAccuracy(0.8), LOGITS, SETS, np.mean((expit(LOGITS) > 0.8) == SETS)),
    "probabilities": (train.BinaryAccuracy(from_logits=False), expit(LOGITS), SETS, np.mean((LOGITS > 0) == SETS)),
    "label sets": ("multilabel_accuracy", LOGITS, SETS, np.mean((LOGITS > 0) == SETS)),
    "whole sets": (train.MultiLabelAccuracy(exact_match=True), LOGITS, SETS, accuracy_score(SETS, LOGITS > 0)),
    "perplexity": ("perplexity", SEQUENCES, TOKENS, perplexity(TOKENS)),
    "classes first": ("perplexity", SEQUENCES.swapaxes(1, 2), TOKENS, perplexity(TOKENS)),
    "ignored label": (train.Perplexity(0), softmax(SEQUENCES, 2), TOKENS, perplexity(np.where(TOKENS, TOKENS, -100))),
}


def evaluate(metric, scores, labels, sharded=True):
    shard = {"num_shards": communication.get_group_size(), "shard_id": communication.get_rank()} if sharded else {}
    data = NumpySlicesDataset((scores, labels), shuffle=False, **shard).batch(11)
    return Model(nn.Identity(), lambda x, y: x.sum(), metrics={"score": metric}).eval(data)["score"]


@pytest.mark.parametrize("case", CASES)
def test_uneven_shards_give_the_whole_sets_score(case):
    metric, scores, labels, expected = CASES[case]
    metric = train.get_metric_fn(metric) if isinstance(metric, str) else metric
    assert evaluate(metric, scores, labels) == pytest.approx(expected, rel=1e-6)
    metric.clear()
    if communication.get_rank() == 0:  # The others have no samples.
        metric.update(scores, labels)
    assert metric.compute() == pytest.approx(expected, rel=1e-6)


def test_a_torchmetrics_object_counts_each_sample_once():
    torchmetrics = pytest.importorskip("torchmetrics")
    area = evaluate(torchmetrics.AUROC("binary"), SEQUENCES[:, 0, 0], SETS[:, 0])
    assert area == pytest.approx(roc_auc_score(SETS[:, 0], SEQUENCES[:, 0, 0]))
    both = {"counts": torchmetrics.ConfusionMatrix("multiclass", num_classes=4)}
    for sharded in (True, False) if communication.get_rank() == 0 else (True,):
        counts = evaluate(torchmetrics.MetricCollection(both), LOGITS, CLASSES, sharded)["counts"]
        np.testing.assert_array_equal(counts.sum(1), np.bincount(CLASSES))


def test_scores_that_do_not_fit_are_named():
    with pytest.raises(ValueError, match="use Accuracy"):
        train.BinaryAccuracy()(LOGITS, CLASSES % 2)
    with pytest.raises(ValueError, match="from 0 to 1, but one is"):
        train.ROCAUC()(LOGITS[:, 0], CLASSES)
    with pytest.raises(ValueError, match="a label for each row"):
        train.Perplexity()(SEQUENCES, CLASSES)
    with pytest.warns(cellnet.CellnetWarning, match="from_logits=False"):
        train.BinaryAccuracy()(expit(LOGITS), SETS)
    with pytest.warns(cellnet.CellnetWarning, match="the same label"):
        assert np.isnan(train.ROCAUC()([0.1, 0.2], [1, 1]))
    assert train.Perplexity()(np.zeros((2, 7)), [1, 2]) == pytest.approx(7)
