"""One rank of ``cellnet train``."""

import argparse
import math
import os
import time
from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from tqdm import tqdm

import cellnet
from cellnet import Tensor, communication, nn
from cellnet._launcher import Placement
from cellnet.cli import CommandError, _train_report
from cellnet.cli._images import Split
from cellnet.communication import _world
from cellnet.models import LeNet

_SIDE = 32
_TEST_BATCH = 500


def run(options: argparse.Namespace, placement: Placement, train: Split, test: Split) -> None:
    _join(options.device, placement)
    cellnet.set_seed(options.seed)
    epochs = options.epochs or (5 if options.data else 30)
    steps = epochs * math.ceil(len(train) / (options.batch_size * placement.size))
    net = LeNet(num_class=int(max(train.labels.max(), test.labels.max())) + 1)
    loss = nn.SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean")
    optimizer = nn.Momentum(net.trainable_params(), np.linspace(options.lr, 0, steps, endpoint=False), 0.9)
    step = nn.TrainOneStepCell(nn.WithLossCell(net, loss), optimizer).set_train()
    prepare = _Preparer(train)
    if placement.rank == 0:
        print(
            f"Training LeNet on {len(train)} images for {epochs} epoch(s): {placement.size} rank(s) on the "
            f"{cellnet.get_context('device_target')}, {options.batch_size} images a rank and step. "
            "The first step compiles.",
            flush=True,
        )

    losses, seconds = [], []
    batches = _batches(len(train), epochs, options.batch_size, options.seed, placement)
    start = time.perf_counter()
    with tqdm(batches, total=steps, unit="step", disable=placement.rank > 0, mininterval=0.5) as progress:
        for indices in progress:
            images, labels = prepare(train.images[indices]), Tensor(train.labels[indices], cellnet.int32)
            before = time.perf_counter()
            losses.append(step(images, labels).asnumpy())
            seconds.append(time.perf_counter() - before)
            progress.set_postfix_str(f"loss {losses[-1]:.4f}", refresh=False)
    elapsed = time.perf_counter() - start

    accuracy = _accuracy(net, prepare, test, placement)
    if placement.rank == 0:
        _train_report.write_files(options.out, losses, elapsed)
        if not all(np.isfinite(weight.asnumpy()).all() for weight in net.get_parameters()):
            raise CommandError(f"training diverged with --lr {options.lr}. Try a lower rate.")
        _train_report.print_summary(options.out, seconds, options.batch_size * placement.size, accuracy)


def _join(device: str | None, placement: Placement) -> None:
    if device is None:
        # With --gpus-per-task, Slurm shows each rank its own GPU alone.
        needed = 1 if "SLURM_GPUS_PER_TASK" in os.environ else placement.local_size
        has_gpus = torch.cuda.device_count() >= needed and os.environ.get("CELLNET_DEVICE") != "cpu"
        device = "gpu" if has_gpus else "cpu"
    try:
        cellnet.set_context(mode=cellnet.GRAPH_MODE, device_target=device.upper())
        communication.init()
    except (RuntimeError, ValueError) as error:
        raise CommandError(error) from None
    cellnet.set_auto_parallel_context(parallel_mode="data_parallel", gradients_mean=True)


def _batches(count: int, epochs: int, size: int, seed: int, placement: Placement) -> Iterator[np.ndarray]:
    """This rank's share of each batch. An epoch's last batch is filled up from its first, so all have one shape."""
    joined = size * placement.size
    for epoch in range(epochs):
        order = np.random.default_rng([seed, epoch]).permutation(count)
        yield from np.resize(order, (math.ceil(count / joined), joined))[:, placement.rank :: placement.size]


class _Preparer:
    """Makes LeNet's input of images: 32 pixels a side, with the training set's mean and spread taken out."""

    def __init__(self, train: Split) -> None:
        shares = torch.bincount(torch.from_numpy(train.images).ravel(), minlength=256).numpy() / train.images.size
        self._mean = float(shares @ np.arange(256))
        self._spread = math.sqrt(shares @ (np.arange(256) - self._mean) ** 2) or 1.0

    def __call__(self, images: np.ndarray) -> Tensor:
        pixels = torch.from_numpy(images)[:, None].float()
        if images.shape[1:] == (28, 28):
            pixels = F.pad(pixels, (2, 2, 2, 2))
        else:
            pixels = F.interpolate(pixels, (_SIDE, _SIDE), mode="bilinear", antialias=True)
        return Tensor(((pixels - self._mean) / self._spread).numpy())


def _accuracy(net: nn.Cell, prepare: _Preparer, test: Split, placement: Placement) -> float:
    """Each rank scores its share. One pass is over before a compile would be, so it runs op by op."""
    cellnet.set_context(mode=cellnet.PYNATIVE_MODE)
    net.set_train(False)
    mine = np.arange(placement.rank, len(test), placement.size)
    correct = 0
    for start in range(0, len(mine), _TEST_BATCH):
        indices = mine[start : start + _TEST_BATCH]
        correct += int((net(prepare(test.images[indices])).argmax(1).asnumpy() == test.labels[indices]).sum())
    return _world.communicator().all_reduce(torch.tensor([correct])).item() / len(test)
