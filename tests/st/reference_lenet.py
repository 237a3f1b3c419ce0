"""The timed job of MindSpore's NCCL system test: LeNet with constant weights, 312 steps on one constant batch."""

import datetime
import time

import numpy as np

from cellnet import Tensor, communication, compiler, context, nn, ops

STEPS = 312
#: MindSpore 2.10's losses on a CPU, by step.
CURVE = {0: 2.3025849, 1: 2.2913885, 2: 2.2701602, 9: 1.9093218, 19: 0.5431654}


def hundredths(*shape):
    return Tensor(np.full(shape, 0.01, np.float32))


class ConstantLeNet(nn.Cell):
    def __init__(self):
        super().__init__()
        self.features = nn.SequentialCell()
        for inputs, outputs in ((3, 6), (6, 16)):
            weight = hundredths(outputs, inputs, 5, 5)
            self.features.append(nn.Conv2d(inputs, outputs, 5, pad_mode="valid", weight_init=weight))
            self.features.append(nn.ReLU())
            self.features.append(nn.MaxPool2d(2, 2))
        sizes = ((400, 120), (120, 84), (84, 10))
        self.head = nn.SequentialCell([nn.Dense(n, m, weight_init=hundredths(m, n)) for n, m in sizes])

    def construct(self, images):
        return self.head(ops.flatten(self.features(images)))


def train_and_check(folder):
    """Train, write ms_time.txt and ms_loss.txt, and compare with MindSpore. Returns the step's statistics."""
    context.set_context(mode=context.GRAPH_MODE, compile=True)
    net = ConstantLeNet()
    loss = nn.SoftmaxCrossEntropyWithLogits(is_grad=False, sparse=True)
    step = nn.TrainOneStepCell(nn.WithLossCell(net, loss), nn.Momentum(net.trainable_params(), 0.01, 0.9))
    size = communication.get_group_size()
    context.set_auto_parallel_context(parallel_mode="data_parallel", mirror_mean=True, device_num=size)
    batch = hundredths(32, 3, 32, 32), Tensor(np.ones(32, np.int32))

    start = time.perf_counter()
    losses = [step(*batch).asnumpy() for _ in range(STEPS)]
    elapsed = datetime.timedelta(seconds=time.perf_counter() - start)
    if communication.get_rank() == 0:
        (folder / "ms_time.txt").write_text(f"time:{elapsed}")
        (folder / "ms_loss.txt").write_text(f"loss:{losses[-5:]}")

    np.testing.assert_allclose([losses[index] for index in CURVE], list(CURVE.values()), rtol=0, atol=1e-5)
    assert next(index for index, value in enumerate(losses) if value < 0.01) == 25
    # The true loss of step 36 is 4e-7. Whether float32 rounds it to 0 depends on the order of a sum.
    assert max(losses[36:]) < 1e-6 < losses[30]
    assert losses[-5:] == [0] * 5
    return compiler.stats(step)
