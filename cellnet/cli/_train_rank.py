"""One rank of ``cellnet train``."""

import argparse
import math
import os
import time
import zlib
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

import cellnet
from cellnet import _environment, communication, dataset, models, nn
from cellnet._job.launchers import Placement
from cellnet.cli import CommandError, _train_report
from cellnet.cli._images import SIDE, Split, describe
from cellnet.communication import _world
from cellnet.dataset import vision
from cellnet.train import Callback, Model, ProgressBar, RunContext, Snapshot, TerminateOnNaN, save_checkpoint

_TEST_BATCH = 250
_CHUNK = 4096


def run(options: argparse.Namespace, placement: Placement, train: Split, test: Split) -> None:
    _join(options.device, placement)
    cellnet.set_seed(options.seed)
    epochs = options.epochs or (5 if options.data else 30)
    train_set, test_set = _datasets(train, test, options.batch_size, placement)
    steps = epochs * train_set.get_dataset_size()
    net = _network(options.model, int(max(train.labels.max(), test.labels.max())) + 1, train.channels)
    optimizer = nn.Momentum(net.trainable_params(), np.linspace(options.lr, 0, steps, endpoint=False), 0.9)
    model = Model(net, nn.SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean"), optimizer, {"accuracy"})
    if placement.rank == 0:
        print(
            f"Training {net.cls_name} on {len(train)} images for {epochs} epoch(s): {placement.size} rank(s) on the "
            f"{cellnet.get_context('device_target')}, {options.batch_size} images a rank and step. "
            f"The first step compiles.\n{describe(train, test)}",
            flush=True,
        )

    settings = {f"--{name}": getattr(options, name) for name in ("model", "lr", "seed")} | {"--epochs": epochs}
    settings["data"] = (
        f"{len(train)} images with the checksum {zlib.crc32(np.ascontiguousarray(train.images).data):08x}"
    )
    record = _Record(settings, optimizer, steps)
    callbacks = [record, TerminateOnNaN(), ProgressBar()]
    if options.snapshot_every:
        callbacks.append(Snapshot(options.out / "snapshots", options.snapshot_every))
    try:
        model.train(epochs, train_set, callbacks)
    except (OSError, ValueError) as error:
        raise CommandError(error) from None
    if placement.rank == 0:
        _train_report.write_files(options.out, net.cls_name, record.losses, record.elapsed())
    weights = [np.array(record.losses[-10:]), *(weight.asnumpy() for weight in optimizer.parameters)]
    if _world.communicator().vote(not all(np.isfinite(values).all() for values in weights)):
        raise CommandError(f"training diverged with --lr {options.lr}. Try a lower rate.")
    if placement.rank == 0:
        try:
            save_checkpoint(net, options.out / "final.ckpt")
        except OSError as error:
            raise CommandError(error.strerror) from None
    # One pass is over before a compile would be.
    cellnet.set_context(mode=cellnet.PYNATIVE_MODE)
    accuracy = model.eval(test_set)["accuracy"]
    if placement.rank == 0:
        joined_batch = min(options.batch_size, math.ceil(len(train) / placement.size)) * placement.size
        _train_report.print_summary(options.out, record.seconds, joined_batch, accuracy)


def _join(device: str | None, placement: Placement) -> None:
    if device is None:
        # With --gpus-per-task, Slurm shows each rank its own GPU alone.
        needed = 1 if "SLURM_GPUS_PER_TASK" in os.environ else placement.local_size
        has_gpus = torch.cuda.device_count() >= needed and _environment.device() != "cpu"
        device = "gpu" if has_gpus else "cpu"
    try:
        cellnet.set_context(mode=cellnet.GRAPH_MODE, device_target=device.upper())
        communication.init()
    except (RuntimeError, ValueError) as error:
        raise CommandError(error) from None
    cellnet.set_auto_parallel_context(parallel_mode="data_parallel", gradients_mean=True)


def _network(name: str, classes: int, channels: int) -> nn.Cell:
    if name == "mlp":
        return models.MLP(classes, channels * SIDE**2)
    kind = next(getattr(models, known) for known in models.__all__ if known.lower() == name)
    return kind(classes, channels, **{"small_images": True} if name in ("resnet18", "resnet50") else {})


def _datasets(train: Split, test: Split, batch_size: int, placement: Placement) -> list[dataset.Dataset]:
    """This rank's shards, with each channel's mean and spread over the training set taken out."""
    last = [vision.Normalize(*_statistics(train)), vision.HWC2CHW()]
    first = [vision.RandomCrop(SIDE, padding=4), vision.RandomHorizontalFlip()] if train.augmented else []

    def shard(split: Split, shuffle: bool) -> dataset.Dataset:
        columns = {"image": _fitted(split.images), "label": split.labels.astype(np.int32)}
        return dataset.NumpySlicesDataset(columns, shuffle=shuffle, num_shards=placement.size, shard_id=placement.rank)

    samples = shard(train, True).map([*first, *last], "image")
    return [
        # With batches of one size, one graph serves every step.
        samples.batch(min(batch_size, samples.get_dataset_size()), drop_remainder=True),
        shard(test, False).map(last, "image").batch(_TEST_BATCH),
    ]


def _statistics(split: Split) -> tuple[list[float], list[float]]:
    channels = torch.from_numpy(split.images).reshape(-1, split.channels).T
    shares = np.array([torch.bincount(channel, minlength=256).numpy() / len(channel) for channel in channels])
    means = shares @ np.arange(256)
    variances = (shares * (np.arange(256) - means[:, None]) ** 2).sum(1)
    return means.tolist(), [math.sqrt(variance) or 1.0 for variance in variances]


def _fitted(images: np.ndarray) -> np.ndarray:
    """`images` as (count, 32, 32, channels). MNIST's size is padded, and any other resized."""
    if images.ndim == 4:
        return images
    if images.shape[1:] == (28, 28):
        return np.pad(images, ((0, 0), (2, 2), (2, 2)))[..., None]
    chunks = torch.from_numpy(images)[:, None].split(_CHUNK)
    resized = (F.interpolate(chunk.float(), (SIDE, SIDE), mode="bilinear", antialias=True) for chunk in chunks)
    return torch.cat([chunk.round().byte() for chunk in resized]).numpy().reshape(-1, SIDE, SIDE, 1)


class _Record(Callback):
    """The loss of each step, and the time of those that this process takes. A resumed run must have its `settings`."""

    def __init__(self, settings: dict[str, Any], optimizer: nn.Optimizer, steps: int) -> None:
        self.losses: list[float] = []
        self.seconds: list[float] = []
        self._settings, self._optimizer, self._steps = settings, optimizer, steps
        self._start = self._first_start = time.perf_counter()

    def elapsed(self) -> float:
        return time.perf_counter() - self._first_start

    def state_dict(self) -> dict[str, Any]:
        losses = np.array(self.losses)
        return {"settings": self._settings, "steps": self._steps, "losses": losses, "elapsed": self.elapsed()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, value in self._settings.items():
            if state["settings"][name] != value:
                raise ValueError(
                    f"the snapshots in --out are of a run with {name} {state['settings'][name]}, not {value}. "
                    "Repeat that run's command, or choose another --out."
                )
        self.losses, self._first_start = state["losses"].tolist(), time.perf_counter() - state["elapsed"]
        # Other ranks or batches take another number of steps, and the rate must still reach zero at the end.
        done = self._optimizer.global_step
        done.set_data(done.item() * self._steps // state["steps"])

    def on_train_step_begin(self, run_context: RunContext) -> None:
        self._start = time.perf_counter()

    def on_train_step_end(self, run_context: RunContext) -> None:
        self.losses.append(run_context.original_args().net_outputs.item())
        self.seconds.append(time.perf_counter() - self._start)
