"""A small Transformer learns to sort digits. Each train step is one compiled graph.

Run it with ``python examples/transformer.py``, or on two ranks with ``cellnet run -n 2 examples/transformer.py``.
"""

import argparse

import numpy as np

import cellnet as ms
from cellnet import communication, nn
from cellnet.common.initializer import Normal, initializer

DIGITS, LENGTH = 10, 6


class Sorter(nn.Cell):
    """Gives, for each position, the logits of the digit that belongs there."""

    def __init__(self, width=32, heads=4, layers=2):
        super().__init__()
        self.embedding = nn.Embedding(DIGITS, width, embedding_table=Normal(1.0))
        self.positions = ms.Parameter(initializer(Normal(1.0), (LENGTH, width)))
        layer = nn.TransformerEncoderLayer(width, heads, 2 * width, dropout=0.05, batch_first=True, norm_first=True)
        self.encoder = nn.TransformerEncoder(layer, layers, nn.LayerNorm((width,)))
        self.head = nn.Dense(width, DIGITS)

    def construct(self, digits):
        return self.head(self.encoder(self.embedding(digits) + self.positions)).reshape(-1, DIGITS)


def make_batch(random, size):
    digits = random.integers(0, DIGITS, (size, LENGTH), np.int32)
    return ms.Tensor(digits), ms.Tensor(np.sort(digits).ravel())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--batch-size", type=int, default=64, help="on each rank")
    parser.add_argument("--no-compile", action="store_true", help="run the graph as traced, which starts sooner")
    args = parser.parse_args()

    ms.set_context(mode=ms.GRAPH_MODE, compile=not args.no_compile)
    communication.init()
    rank = communication.get_rank()
    ms.set_auto_parallel_context(parallel_mode=ms.ParallelMode.DATA_PARALLEL, gradients_mean=True)
    ms.set_seed(0)

    net = Sorter()
    loss = nn.SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean")
    train_step = nn.TrainOneStepCell(nn.WithLossCell(net, loss), nn.Adam(net.trainable_params(), 5e-3)).set_train()
    random = np.random.default_rng([1, rank])
    for step in range(1, args.steps + 1):
        value = train_step(*make_batch(random, args.batch_size))
        if rank == 0 and step % 100 == 0:
            print(f"step {step}: loss {value:.3f}")

    if rank == 0:
        # One call is not worth a compile.
        ms.set_context(mode=ms.PYNATIVE_MODE)
        digits, expected = make_batch(np.random.default_rng(0), 1000)
        right = net.set_train(False)(digits).argmax(1).asnumpy() == expected.asnumpy()
        print(f"digits in the right place: {right.mean():.1%}")


if __name__ == "__main__":
    main()
