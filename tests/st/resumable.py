"""A job with all that makes resuming hard: dropout, BatchNorm, augmentation, a schedule and a dynamic loss scale.

Rank 0 writes final.ckpt and log into its folder, and each rank its own statistics.
"""

import argparse
import os
import signal
import subprocess
import time
from pathlib import Path

import numpy as np

import cellnet
from cellnet import communication, compiler, dataset, nn
from cellnet.dataset import vision
from cellnet.train import Callback, DynamicLossScaleManager, LogReport, Model, Snapshot

STEPS_AN_EPOCH = 24

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--every", type=int, default=5)
parser.add_argument("--sets", action="store_true", help="each rank writes for itself, in a folder of its own")
parser.add_argument("--recipe", action="store_true", help="accumulate four batches, clip, and keep an EMA")
parser.add_argument("--widths", action="store_true", help="Adam, on batches whose width differs by step and by rank")
parser.add_argument("--at", nargs=4, metavar=("RANK", "STEP", "SECONDS", "SIGNAL"), help="signal that rank, once")
parser.add_argument("--die", nargs=2, type=int, metavar=("RANK", "STEP"), help="SIGKILL, once the last step is saved")
parser.add_argument("--pause", type=int, help="at this step rank 0 makes the file paused and waits until it is gone")
parser.add_argument("--slow-disk", type=float, default=0, help="seconds that the last write takes")


class MeanOfEachRow(nn.Cell):
    def construct(self, x):
        return x.mean(-1)


class Trouble(Callback):
    def __init__(self, options):
        self.options, self.killer = options, None

    def on_train_step_begin(self, run_context):
        options, place = self.options, (communication.get_rank(), run_context.original_args().cur_step_num)
        if options.at and place == tuple(map(int, options.at[:2])) and not (mark := Path(f"hit{place}")).exists():
            mark.touch()
            # Another process can strike at any instruction, which a thread of this one cannot.
            script = 'sleep "$1"; kill -s "$2" "$3"'
            self.killer = subprocess.Popen(["sh", "-c", script, "sh", *options.at[2:], str(os.getpid())])
            if options.at[3] != "KILL":
                self.killer.wait()
        if list(place) == options.die:
            while not list(Path("snapshots").glob(f"*-step-{place[1] - 1}/manifest-0.json")):
                time.sleep(0.05)
            signal.raise_signal(signal.SIGKILL)
        if place == (0, options.pause):
            Path("paused").touch()
            while Path("paused").exists():
                time.sleep(0.05)
            fsync = os.fsync
            delays = [options.slow_disk]
            os.fsync = lambda descriptor: (time.sleep(delays.pop() if delays else 0), fsync(descriptor))

    def on_train_end(self, run_context):
        if self.killer:
            self.killer.wait()


def main():
    options = parser.parse_args()
    cellnet.set_context(mode=cellnet.GRAPH_MODE)
    communication.init()
    cellnet.set_auto_parallel_context(parallel_mode="data_parallel", gradients_mean=True)
    cellnet.set_seed(3)
    rank, size = communication.get_rank(), communication.get_group_size()
    random = np.random.default_rng(0)
    labels = random.integers(0, 4, STEPS_AN_EPOCH * 32, np.int32)
    images = (random.integers(0, 200, (len(labels), 8, 8, 1)) + 15 * labels[:, None, None, None]).astype(np.uint8)
    data = dataset.NumpySlicesDataset({"image": images, "label": labels}, num_shards=size, shard_id=rank)
    augment = [vision.RandomCrop(8, padding=1), vision.RandomHorizontalFlip(), vision.ToTensor()]
    data = data.map(augment, "image").batch(16)

    head = nn.Flatten(), nn.Dropout(p=0.3), nn.Dense(256, 4)
    if options.widths:
        cellnet.set_context(compile_after=12)
        data = data.map(lambda x: np.tile(x, 4)[..., : 3 + int(255 * x.sum()) % 30], "image")
        head = MeanOfEachRow(), *head[:2], nn.Dense(32, 4)
    net = nn.SequentialCell(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), *head)
    rate = nn.CosineDecayLR(1e-4, 0.02, STEPS_AN_EPOCH * options.epochs)
    optimizer = (nn.Adam if options.widths else nn.Momentum)(net.trainable_params(), rate, 0.9)
    # The scale starts near float32's limit and grows quickly, so steps keep overflowing.
    scale = DynamicLossScaleManager(2.0**126, scale_window=4)
    recipe = {"accumulate_steps": 4, "clip_norm": 0.5, "ema_decay": 0.9} if options.recipe else {}
    model = Model(net, nn.CrossEntropyLoss(), optimizer, loss_scale_manager=scale, **recipe)
    folder, sets = (f"snapshots{rank}", [[other] for other in range(size)]) if options.sets else ("snapshots", None)
    snapshot = Snapshot(folder, options.every, replica_sets=sets)
    model.train(options.epochs, data, [Trouble(options), LogReport(".", steps=2), snapshot])
    cellnet.save_checkpoint(model.train_network, "final.ckpt" if rank == 0 else f"final{rank}.ckpt")
    counts = compiler.stats(model.train_network)
    print(f"Rank {rank}: {counts.dynamic} dynamic, {counts.deferred_calls} deferred, {counts.op_by_op_calls} refused")


if __name__ == "__main__":
    main()
