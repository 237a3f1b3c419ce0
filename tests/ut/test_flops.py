"""`FlopsUtilizationCollector`. Each expected count is worked out from the layers' sizes."""

import itertools
import re

import numpy as np
import pytest

from cellnet import CellnetWarning, Model, nn
from cellnet.train import FlopsUtilizationCollector
from tests.training import batches, classifier, model_of


class First(nn.Cell):
    def __init__(self, layer, copies=1):
        super().__init__()
        self.layer, self.copies = layer, copies

    def construct(self, x):
        return self.layer(*[x] * self.copies)[0]


def recomputed():
    inner = nn.SequentialCell(nn.Dense(4, 4), nn.Tanh())
    inner.recompute()
    return inner


# The input needs no gradient, so a first layer has one product in the backward pass and a later one two.
@pytest.mark.parametrize(
    ("make", "shape", "model", "again"),
    [
        (lambda: nn.Dense(10, 5), (32, 10), 2 * (2 * 32 * 10 * 5), 0),
        (lambda: nn.Conv2d(2, 3, 3), (1, 2, 5, 5), 2 * (2 * 25 * 3 * 18), 0),
        (lambda: nn.Conv2d(8, 8, 3, group=8), (1, 8, 5, 5), 2 * (2 * 25 * 8 * 9), 0),
        (lambda: nn.Conv2dTranspose(2, 3, 2, 2), (1, 2, 5, 5), 2 * (2 * 25 * 2 * 12), 0),
        (recomputed, (3, 4), 2 * (2 * 3 * 16), 2 * 3 * 16),
        (lambda: First(nn.LSTM(2, 4)), (5, 3, 2), 2 * (2 * 15 * 2 * 16) + 3 * (2 * 15 * 4 * 16), 2 * 15 * 4 * 16),
        (lambda: First(nn.MultiheadAttention(4, 2), 3), (5, 1, 4), (6 + 3) * (2 * 5 * 16) + 6 * (2 * 25 * 4), 0),
    ],
)
def test_the_operations_of_a_train_step_are_counted(make, shape, model, again, capsys):
    net = make()
    trainer = Model(net, lambda y, _: y.sum(), nn.SGD(net.trainable_params()))
    trainer.train(1, [(np.ones(shape, np.float32), np.ones(1))], FlopsUtilizationCollector(1, full_flops=False))
    assert capsys.readouterr().out == f"Shard model flops is {model}, Shard hardware flops is {model + again}.\n"


def test_the_share_of_the_peak_leaves_out_the_first_step_and_a_short_batch(capsys, monkeypatch, each_mode):
    steps = itertools.accumulate([0, 50, 0, 1, 0, 3, 0, 70])
    monkeypatch.setattr("cellnet.train.callback._flops.time", type("Clock", (), {"perf_counter": steps.__next__}))
    model_of().eval(batches(3), FlopsUtilizationCollector(4, computility=72))
    assert re.findall(r"\d+\S*", capsys.readouterr().out) == [
        "36,",
        "36,",
        "36,",
        "36.",
        "2000.000",
        "25.00%",
        "25.00%",
    ]


def test_a_step_without_a_graph_is_a_warning():
    net = classifier()
    net.register_forward_hook(lambda cell, inputs, output: output * float(output.asnumpy().size))
    with pytest.warns(CellnetWarning, match="cannot count"):
        model_of(net).train(1, batches(5), FlopsUtilizationCollector(1))
