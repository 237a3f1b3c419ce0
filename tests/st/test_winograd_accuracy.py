"""Winograd's rounding does not change what a network learns."""

import numpy as np
import pytest

import cellnet
from cellnet import Tensor, nn
from cellnet._io import mnist
from cellnet.models import ResNet18
from tests.st.test_mnist_examples import FASHION

STEPS, BATCH, TESTED = 300, 16, 2000


@pytest.mark.skipif(not FASHION.is_dir(), reason="needs Debian's dataset-fashion-mnist")
@pytest.mark.slow
@pytest.mark.compiles
def test_resnet18_learns_fashion_mnist_as_well_with_winograd_as_without(monkeypatch):
    def batches(split, count, size):
        images, labels = mnist.read_splits(FASHION, [split])
        images = images[:count].reshape(-1, size, 1, 28, 28).astype(np.float32) / 128 - 1
        return zip(images, labels[:count].reshape(-1, size).astype(np.int32), strict=True)

    def accuracy(disabled):
        monkeypatch.setenv("CELLNET_DISABLE_PASSES", disabled)
        cellnet.set_context(mode=cellnet.GRAPH_MODE, compile=True)
        net = ResNet18(10, 1, seed=0, small_images=True)
        optimizer = nn.Momentum(net.trainable_params(), np.linspace(0.02, 0, STEPS).tolist(), 0.9)
        step = nn.TrainOneStepCell(nn.WithLossCell(net, nn.CrossEntropyLoss()), optimizer).set_train()
        training = batches("train", STEPS * BATCH, BATCH)
        with cellnet.compiler.explain() as report:
            for _ in range(2):
                step(*next(training))
        assert ("Winograd" in str(report)) == (not disabled)
        for batch in training:
            step(*batch)
        cellnet.set_context(mode=cellnet.PYNATIVE_MODE)
        net.set_train(False)
        return np.mean([net(Tensor(x)).asnumpy().argmax(1) == y for x, y in batches("test", TESTED, 50)])

    with_it, without = accuracy(""), accuracy("winograd")
    print(f"accuracy: {with_it:.4f} with Winograd, {without:.4f} without")
    assert without > 0.7 and abs(with_it - without) <= 0.03
