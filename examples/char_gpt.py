"""A small GPT learns a text one character at a time, and then writes some of its own.

    cellnet run -n 2 examples/char_gpt.py --text book.txt

Stop it at any moment: the same command goes on from the last snapshot. Without ``--text``, it learns the help topics
that come with Python.
"""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

import cellnet
from cellnet import Tensor, nn, ops
from cellnet.communication import get_group_size, get_rank, init
from cellnet.dataset import NumpySlicesDataset
from cellnet.train import LogReport, Model, ProgressBar, Snapshot


class GPT(nn.Cell):
    def __init__(self, characters: int, context: int, width: int, layers: int) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(characters, width), nn.Embedding(context, width)
        layer = nn.TransformerEncoderLayer(width, 4, 4 * width, 0.1, "gelu", batch_first=True, norm_first=True)
        self.blocks = nn.TransformerEncoder(layer, layers, nn.LayerNorm((width,)))
        self.head = nn.Dense(width, characters)

    def construct(self, ids: Tensor) -> Tensor:
        places = ops.arange(ids.shape[1])
        future = places[None, :] > places[:, None]
        return self.head(self.blocks(self.tokens(ids) + self.positions(places), future))


def token_loss(logits: Tensor, labels: Tensor) -> Tensor:
    return ops.cross_entropy(logits.flatten(end_dim=-2), labels.flatten())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--text", type=Path, help="a UTF-8 file")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--context", type=int, default=64, help="how many characters the network sees")
    parser.add_argument("--width", type=int, default=96)
    parser.add_argument("--layers", type=int, default=2)
    parser.add_argument("--sample", type=int, default=300, help="how many characters to write")
    parser.add_argument("--out", type=Path, default=Path("result/char_gpt"), help="a folder for snapshots and the log")
    args = parser.parse_args()

    cellnet.set_context(mode=cellnet.GRAPH_MODE)
    cellnet.set_seed(0)
    init()
    cellnet.set_auto_parallel_context(parallel_mode="data_parallel", gradients_mean=True)

    text = args.text.read_text(encoding="utf-8-sig") if args.text else "".join(topics.values())
    alphabet, ids = np.unique(list(text), return_inverse=True)
    windows = np.lib.stride_tricks.sliding_window_view(ids, args.context + 1)[:: args.context]
    train_set, valid_set = (
        NumpySlicesDataset((part[:, :-1], part[:, 1:]), num_shards=get_group_size(), shard_id=get_rank()).batch(8)
        for part in np.split(windows, [len(windows) * 9 // 10])
    )

    net = GPT(len(alphabet), args.context, args.width, args.layers)
    optimizer = nn.Adam(net.trainable_params(), 3e-3)
    model = Model(net, token_loss, optimizer, {"perplexity"}, accumulate_steps=2, clip_norm=1.0, ema_decay=0.98)
    callbacks = [ProgressBar(), LogReport(args.out), Snapshot(args.out / "snapshots", steps=200)]
    model.fit(args.epochs, train_set, valid_set, callbacks=callbacks, use_ema=True)

    with model.ema_weights():
        scores = model.eval(valid_set)
        if get_rank() == 0:
            print(f"perplexity: {scores['perplexity']:.3f}")
            written = Tensor(ids[None, :1])
            for _ in range(args.sample):
                logits = model.predict(written[:, -args.context :])[:, -1]
                written = ops.cat([written, ops.multinomial(ops.softmax(logits / 0.8), 1)], 1)
            print("".join(alphabet[written.asnumpy()[0]]))


if __name__ == "__main__":
    main()
