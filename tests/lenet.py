"""LeNet's training in cellnet, and in float64 PyTorch as the yardstick."""

import numpy as np
import torch
import torch.nn.functional as F

from cellnet import nn

BATCH = 8
STEPS = 10
RATE = 0.01


def batch(step, rank=0, size=BATCH):
    random = np.random.default_rng([step, rank])
    return random.standard_normal((size, 1, 32, 32), np.float32), random.integers(0, 10, size, np.int32)


def train_step(net, rate=RATE):
    loss = nn.SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean")
    return nn.TrainOneStepCell(nn.WithLossCell(net, loss), nn.Momentum(net.trainable_params(), rate, 0.9))


def weights_of(net):
    return {parameter.name: parameter.asnumpy() for parameter in net.get_parameters()}


def train_in_torch(first_weights, ranks=1, rates=(RATE,) * STEPS):
    """The weights after one process has trained on the joined batches of all ranks, and its losses."""
    w = {name: torch.tensor(value, dtype=torch.float64, requires_grad=True) for name, value in first_weights.items()}
    optimizer = torch.optim.SGD(w.values(), RATE, momentum=0.9)
    losses = []
    for step, rate in enumerate(rates):
        images, labels = map(np.concatenate, zip(*(batch(step, rank) for rank in range(ranks)), strict=True))
        x = torch.tensor(images, dtype=torch.float64)
        for name in ("conv1", "conv2"):
            x = F.max_pool2d(F.conv2d(x, w[f"{name}.weight"]).relu(), 2)
        x = F.linear(x.flatten(1), w["fc1.weight"], w["fc1.bias"]).relu()
        x = F.linear(x, w["fc2.weight"], w["fc2.bias"]).relu()
        loss = F.cross_entropy(F.linear(x, w["fc3.weight"], w["fc3.bias"]), torch.tensor(labels).long())
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return {name: value.detach().numpy() for name, value in w.items()}, losses
