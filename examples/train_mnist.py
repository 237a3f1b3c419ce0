"""Train a perceptron with two hidden layers on MNIST-format files. Only rank 0 reads them.

cellnet run -n 2 examples/train_mnist.py --data DIR
"""

import argparse
from pathlib import Path

import cellnet
from cellnet import dataset, nn, parallel
from cellnet.dataset import transforms, vision
from cellnet.models import MLP
from cellnet.train import LogReport, Model, ProgressBar, Snapshot, TerminateOnNaN


def parse():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", default="/usr/share/datasets/fashion-mnist", help="default: Debian's Fashion-MNIST")
    parser.add_argument("--batchsize", "-b", type=int, default=100, help="images for each rank in a step")
    parser.add_argument("--epoch", "-e", type=int, default=20, help="passes over the training set")
    parser.add_argument("--unit", "-u", type=int, default=1000, help="the width of each hidden layer")
    parser.add_argument("--communicator", choices=("pure_nccl", "flat", "naive"), default="pure_nccl")
    parser.add_argument("--gpu", "-g", action="store_true", help="give each rank a GPU")
    parser.add_argument("--out", "-o", default="result", help="the folder for the log and the snapshots")
    parser.add_argument("--resume", "-r", metavar="PATH", help="start from this snapshot, or the newest in this folder")
    options = parser.parse_args()
    if options.gpu and options.communicator == "naive":
        parser.error("the naive communicator is for the CPU. With --gpu use pure_nccl or flat.")
    return options


def shard(options, usage, comm):
    whole = dataset.MnistDataset(options.data, usage, shuffle=usage == "train") if comm.rank == 0 else None
    mine = parallel.scatter_dataset(whole, comm)
    mine = mine.map(vision.Rescale(1 / 255, 0), "image").map(transforms.TypeCast(cellnet.int32), "label")
    return mine.batch(options.batchsize)


def main():
    options = parse()
    cellnet.set_context(mode=cellnet.GRAPH_MODE)
    comm = parallel.create_communicator(options.communicator if options.gpu else "naive")
    cellnet.set_seed(0)
    if comm.rank == 0:
        print(
            f"Using the {options.communicator} communicator."
            if options.gpu
            else "No --gpu: using the naive communicator."
        )
        print(f"{comm.size} rank(s), {options.unit} units, batches of {options.batchsize}, {options.epoch} epoch(s)")

    train_set, test_set = shard(options, "train", comm), shard(options, "test", comm)
    net = MLP(hidden_sizes=(options.unit, options.unit))
    optimizer = parallel.create_multi_node_optimizer(nn.Adam(net.trainable_params()), comm)
    model = Model(net, nn.CrossEntropyLoss(), optimizer, metrics={"accuracy", "loss"})
    snapshot = Snapshot(Path(options.out, "snapshots"), replica_sets=[[0]], resume_from=options.resume)
    callbacks = [LogReport(options.out, verbose=True), ProgressBar(), TerminateOnNaN(), snapshot]
    model.fit(options.epoch, train_set, test_set, callbacks=callbacks)


if __name__ == "__main__":
    main()
