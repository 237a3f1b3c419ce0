"""A ResNet with label smoothing, parameter groups and a table of learning rates."""

import mindspore.common.dtype as mstype
import mindspore.nn as nn
import numpy as np
from mindspore import Tensor, context
from mindspore.nn.loss.loss import LossBase
from mindspore.nn.optim.momentum import Momentum
from mindspore.ops import functional as F
from mindspore.ops import operations as P
from seeded import classified, set_weights


def conv_bn(in_channels, out_channels, size, stride=1):
    conv = nn.Conv2d(in_channels, out_channels, kernel_size=size, stride=stride, padding=0, pad_mode="same")
    return nn.SequentialCell([conv, nn.BatchNorm2d(out_channels, eps=1e-4, momentum=0.9)])


class ResidualBlock(nn.Cell):
    def __init__(self, in_channels, out_channels, stride):
        super().__init__()
        self.first = conv_bn(in_channels, out_channels, 3, stride)
        self.second = conv_bn(out_channels, out_channels, 3)
        self.down_sample = None
        if stride != 1 or in_channels != out_channels:
            self.down_sample = conv_bn(in_channels, out_channels, 1, stride)
        self.relu = P.ReLU()
        self.add = P.Add()

    def construct(self, x):
        out = self.second(self.relu(self.first(x)))
        if self.down_sample is not None:
            x = self.down_sample(x)
        return self.relu(self.add(out, x))


class ResNet(nn.Cell):
    def __init__(self, num_classes):
        super().__init__()
        self.stem = conv_bn(3, 4, 3)
        self.relu = nn.ReLU()
        self.maxpool = nn.MaxPool2d(kernel_size=3, stride=2, pad_mode="same")
        self.layers = nn.SequentialCell([ResidualBlock(4, 4, 1), ResidualBlock(4, 8, 2)])
        self.mean = P.ReduceMean(keep_dims=True)
        self.flatten = nn.Flatten()
        self.fc = nn.Dense(8, num_classes)

    def construct(self, x):
        x = self.layers(self.maxpool(self.relu(self.stem(x))))
        return self.fc(self.flatten(self.mean(x, (2, 3))))


class SmoothedLoss(LossBase):
    def __init__(self, smoothing, num_classes):
        super().__init__()
        self.one_hot = P.OneHot()
        self.on = Tensor(1.0 - smoothing, mstype.float32)
        self.off = Tensor(smoothing / (num_classes - 1), mstype.float32)
        self.cross_entropy = nn.SoftmaxCrossEntropyWithLogits()

    def construct(self, logits, labels):
        targets = self.one_hot(labels, F.shape(logits)[1], self.on, self.off)
        return self.get_loss(self.cross_entropy(logits, targets))


if __name__ == "__main__":
    context.set_context(mode=context.GRAPH_MODE, device_target="CPU", save_graphs=False)
    net = set_weights(ResNet(num_classes=4), seed=1)
    params = net.trainable_params()
    groups = [
        {"params": [p for p in params if p.name.endswith("weight")], "weight_decay": 0.05},
        {"params": [p for p in params if not p.name.endswith("weight")]},
        {"order_params": params},
    ]
    rates = Tensor(np.array([0.05, 0.1, 0.08, 0.04, 0.01], np.float32))
    train_net = nn.TrainOneStepCell(nn.WithLossCell(net, SmoothedLoss(0.1, 4)), Momentum(groups, rates, 0.9))
    train_net.set_train()
    for step, (images, labels) in enumerate(classified(5, (8, 3, 12, 12), 4), 1):
        print(f"step {step}: loss={train_net(images, labels).asnumpy():.7f}")
