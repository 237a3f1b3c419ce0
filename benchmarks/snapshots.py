"""What a snapshot of ResNet-18 costs, as a share of 100 steps: ``cellnet run -n 2 python -m benchmarks.snapshots``.

Bursts of steps that begin with a snapshot take turns with bursts that do not. A burst lasts until the snapshot is on
disk, so it pays for the writing in the background too.
"""

import argparse
import statistics
import tempfile
import time

import numpy as np

import cellnet
from benchmarks import machine
from cellnet import Tensor, communication, models, nn
from cellnet.train import Snapshot

INTERVAL = 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small-images", action="store_true", help="the CIFAR-10 form, whose steps take far longer")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--burst", type=int, default=6, help="steps")
    parser.add_argument("--folder", help="where the snapshots go for the time of the run")
    options = parser.parse_args()
    cellnet.set_context(mode=cellnet.GRAPH_MODE)
    communication.init()
    cellnet.set_auto_parallel_context(parallel_mode="data_parallel", gradients_mean=True)
    rank = communication.get_rank()
    net = models.ResNet18(10, small_images=options.small_images)
    optimizer = nn.Momentum(net.trainable_params(), 0.001, 0.9)
    step = nn.TrainOneStepCell(nn.WithLossCell(net, nn.CrossEntropyLoss()), optimizer).set_train()
    draw = np.random.default_rng(rank)
    batch = Tensor(draw.standard_normal((32, 3, 32, 32), np.float32)), Tensor(draw.integers(0, 10, 32, np.int32))

    with (
        tempfile.TemporaryDirectory(dir=options.folder) as folder,
        machine.pinned(communication.get_local_rank()),
        Snapshot(folder) as snapshot,
    ):
        snapshot.resume(step=step)

        def burst(saves: bool) -> float:
            start = time.perf_counter()
            if saves:
                snapshot.save()
            for _ in range(options.burst):
                step(*batch).item()
                snapshot.advance()
            snapshot._store.settle()
            return time.perf_counter() - start

        burst(True)
        rounds = [(burst(False), burst(True)) for _ in range(options.rounds)]
    if rank == 0:
        step_seconds = statistics.median(plain for plain, _ in rounds) / options.burst
        low, cost, high = statistics.quantiles(saving - plain for plain, saving in rounds)
        print(f"{communication.get_group_size()} rank(s) on {machine.cpu_name()}: a step takes {step_seconds:.3f} s.")
        print(f"A snapshot costs {cost:.3f} s (quartiles {low:.3f} to {high:.3f}).")
        print(f"That is {cost / (cost + INTERVAL * step_seconds):.2%} of a run with one every {INTERVAL} steps.")


if __name__ == "__main__":
    main()
