"""The workload as a cellnet user writes it."""

from benchmarks import workload
from cellnet import Tensor, nn


class LeNet(nn.Cell):
    def __init__(self) -> None:
        super().__init__()
        weights = workload.weights()
        self.conv1 = nn.Conv2d(3, 6, 5, pad_mode="valid", weight_init=weights["conv1"])
        self.conv2 = nn.Conv2d(6, 16, 5, pad_mode="valid", weight_init=weights["conv2"])
        self.fc1 = nn.Dense(400, 120, weight_init=weights["fc1"])
        self.fc2 = nn.Dense(120, 84, weight_init=weights["fc2"])
        self.fc3 = nn.Dense(84, 10, weight_init=weights["fc3"])
        self.relu = nn.ReLU()
        self.pool = nn.MaxPool2d(2, 2)

    def construct(self, x: Tensor) -> Tensor:
        x = self.pool(self.relu(self.conv1(x)))
        x = self.pool(self.relu(self.conv2(x)))
        return self.fc3(self.fc2(self.fc1(x.reshape(len(x), -1))))


def build(batches: list[workload.Batch]) -> workload.Step:
    net = LeNet()
    loss = nn.SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean")
    optimizer = nn.Momentum(net.trainable_params(), workload.LEARNING_RATE, workload.MOMENTUM)
    train = nn.TrainOneStepCell(nn.WithLossCell(net, loss), optimizer).set_train()
    data = [(Tensor(images), Tensor(labels)) for images, labels in batches]
    return lambda index: train(*data[index]).item()
