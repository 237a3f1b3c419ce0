"""Train LeNet-5 on MNIST-format files, save it, load it into a new network and score that.

python examples/lenet_tutorial.py --data DIR
cellnet run -n 2 examples/lenet_tutorial.py --data DIR
"""

import argparse

import cellnet
from cellnet import dataset, nn
from cellnet.communication import get_group_size, get_rank, init
from cellnet.dataset import transforms, vision
from cellnet.train import CheckpointConfig, LossMonitor, Model, ModelCheckpoint, TimeMonitor

BATCH_SIZE = 32
# Of Fashion-MNIST's pixels, on a scale from 0 to 1.
MEAN, DEVIATION = 0.286, 0.353
LOSS = nn.SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean")


class LeNet5(nn.Cell):
    def __init__(self, classes=10):
        super().__init__()
        self.conv1 = nn.Conv2d(1, 6, 5, pad_mode="valid")
        self.conv2 = nn.Conv2d(6, 16, 5, pad_mode="valid")
        self.fc1 = nn.Dense(16 * 5 * 5, 120)
        self.fc2 = nn.Dense(120, 84)
        self.fc3 = nn.Dense(84, classes)
        self.relu = nn.ReLU()
        self.pool = nn.MaxPool2d(kernel_size=2, stride=2)
        self.flatten = nn.Flatten()

    def construct(self, x):
        x = self.pool(self.relu(self.conv1(x)))
        x = self.pool(self.relu(self.conv2(x)))
        x = self.relu(self.fc1(self.flatten(x)))
        return self.fc3(self.relu(self.fc2(x)))


def load(folder, usage, num_samples=None):
    """This rank's shard of the training set or the test set, in batches."""
    training = usage == "train"
    data = dataset.MnistDataset(
        folder, usage, num_samples, shuffle=training, num_shards=get_group_size(), shard_id=get_rank()
    )
    steps = [
        vision.Resize((32, 32)),
        vision.Rescale(1 / 255, 0),
        vision.Normalize([MEAN], [DEVIATION]),
        vision.HWC2CHW(),
    ]
    data = data.map(steps, input_columns="image").map(transforms.TypeCast(cellnet.int32), input_columns="label")
    # With batches of one size, one graph serves every training step.
    return data.batch(BATCH_SIZE, drop_remainder=training)


def make_model(net, total_steps):
    rate = nn.CosineDecayLR(min_lr=0.0, max_lr=0.03, decay_steps=total_steps)
    return Model(net, LOSS, nn.Momentum(net.trainable_params(), rate, momentum=0.9))


def make_callbacks(folder, steps):
    """A checkpoint, the loss and the time, after each epoch of so many `steps`."""
    config = CheckpointConfig(save_checkpoint_steps=steps, keep_checkpoint_max=3)
    return [ModelCheckpoint("lenet", folder, config), LossMonitor(steps), TimeMonitor()]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True, metavar="DIR", help="the folder of the four MNIST-format files")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--out", default="checkpoints", metavar="DIR", help="for the checkpoints; all ranks read it")
    parser.add_argument("--device", choices=("CPU", "GPU"), default="CPU")
    options = parser.parse_args()

    cellnet.set_context(mode=cellnet.GRAPH_MODE, device_target=options.device)
    init()
    cellnet.set_auto_parallel_context(parallel_mode="data_parallel", gradients_mean=True)
    cellnet.set_seed(1)

    train_set = load(options.data, "train")
    steps = train_set.get_dataset_size()
    saver, *monitors = make_callbacks(options.out, steps)
    make_model(LeNet5(), options.epochs * steps).train(options.epochs, train_set, callbacks=[saver, *monitors])

    # One pass over the test set is done before a graph for it would be compiled.
    cellnet.set_context(mode=cellnet.PYNATIVE_MODE)
    saved = LeNet5()
    cellnet.load_param_into_net(saved, cellnet.load_checkpoint(saver.latest_ckpt_file_name))
    scores = Model(saved, LOSS, metrics={"accuracy"}).eval(load(options.data, "test"))
    if get_rank() == 0:
        print(f"test accuracy: {scores['accuracy']:.4f}")


if __name__ == "__main__":
    main()
