"""Train a perceptron that is split over two ranks, on MNIST-format files. Each further pair is another replica.

cellnet run -n 2 examples/train_split.py --data DIR
"""

import argparse

import cellnet
from cellnet import dataset, nn, parallel
from cellnet.dataset import transforms, vision


def parse():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", default="/usr/share/datasets/fashion-mnist", help="default: Debian's Fashion-MNIST")
    parser.add_argument("--batchsize", "-b", type=int, default=100, help="images for each replica in a step")
    parser.add_argument("--epoch", "-e", type=int, default=5, help="passes over the training set")
    parser.add_argument("--unit", "-u", type=int, default=1000, help="the width of each hidden layer")
    parser.add_argument("--gpu", "-g", action="store_true", help="give each rank a GPU")
    parser.add_argument("--no-compile", action="store_true", help="run the graphs as traced, which starts sooner")
    return parser.parse_args()


def batches(options, usage, replicas):
    whole = dataset.MnistDataset(options.data, usage, shuffle=usage == "train") if replicas.rank == 0 else None
    mine = parallel.scatter_dataset(whole, replicas, force_equal_length=usage == "train")
    mine = mine.map(vision.Rescale(1 / 255, 0), "image").map(transforms.TypeCast(cellnet.int32), "label")
    return mine.batch(options.batchsize)


def first_half(options, pair, replicas):
    """It has the data, the first and the last layer, and the loss."""
    chain = parallel.MultiNodeChainList(pair)
    chain.add_link(nn.SequentialCell(nn.Flatten(), nn.Dense(784, options.unit, activation="relu")), None, 1)
    chain.add_link(nn.Dense(options.unit, 10), rank_in=1)
    optimizer = parallel.create_multi_node_optimizer(nn.Adam(chain.trainable_params()), replicas)
    step = nn.TrainOneStepCell(nn.WithLossCell(chain, nn.CrossEntropyLoss()), optimizer)

    train_set, test_set = batches(options, "train", replicas), batches(options, "test", replicas)
    pair.bcast((train_set.get_dataset_size(), test_set.get_dataset_size()))
    for epoch in range(1, options.epoch + 1):
        losses = [step(images, labels).item() for images, labels in train_set]
        hits = [hit for images, labels in test_set for hit in (chain(images).argmax(1) == labels).asnumpy().tolist()]
        loss = replicas.allreduce(sum(losses)) / replicas.allreduce(len(losses))
        accuracy = replicas.allreduce(sum(hits)) / replicas.allreduce(len(hits))
        if replicas.rank == 0:
            print(f"epoch {epoch}: loss {loss:.4f}, test accuracy {accuracy:.4f}", flush=True)


def second_half(options, pair, replicas):
    """It has the middle layer, and makes a call for each of the first half's."""
    chain = parallel.MultiNodeChainList(pair)
    chain.add_link(nn.Dense(options.unit, options.unit, activation="relu"), rank_in=0, rank_out=0)
    optimizer = parallel.create_multi_node_optimizer(nn.Adam(chain.trainable_params()), replicas)
    step = nn.TrainOneStepCell(chain, optimizer)

    train_steps, test_steps = pair.bcast(None)
    for _ in range(options.epoch):
        for _ in range(train_steps):
            step()
        for _ in range(test_steps):
            chain()


def main():
    options = parse()
    cellnet.set_context(mode=cellnet.GRAPH_MODE, compile=not options.no_compile)
    comm = parallel.create_communicator("pure_nccl" if options.gpu else "naive")
    if comm.size % 2:
        raise SystemExit(f"The network is split over pairs of ranks, but the job has {comm.size}. Use -n 2 or -n 4.")
    cellnet.set_seed(0)
    pair, replicas = comm.split(comm.rank // 2), comm.split(comm.rank % 2)
    (second_half if pair.rank else first_half)(options, pair, replicas)


if __name__ == "__main__":
    main()
