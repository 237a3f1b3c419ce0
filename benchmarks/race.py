"""One rank of the benchmark. All contenders share the process and take turns, so drift hits them alike."""

import argparse
import platform
import re
import time
from pathlib import Path

import numpy as np
import psutil
import torch
import torch.distributed as dist

import cellnet
from benchmarks import with_cellnet, with_torch, workload
from cellnet.communication import get_group_size, get_rank, init

CHECKED_STEPS = 10
TOLERANCE = 1e-4
LENET = workload.named("lenet")


def main(options: argparse.Namespace) -> int:
    cellnet.set_context(mode=cellnet.GRAPH_MODE, device_target=options.device.upper())
    init()
    cellnet.set_auto_parallel_context(parallel_mode="data_parallel", gradients_mean=True)
    batches = LENET.batches(get_rank())
    say(f"LeNet, batch {LENET.batch} a rank, float32, {get_group_size()} rank(s) on {hardware(options.device)}")
    if options.memory:
        watch_memory(with_cellnet.build(LENET, batches), options.memory)
        return 0
    steps = contenders(batches, options)
    if not losses_agree(steps):
        return 1
    report(race(steps, options.rounds, options.steps))
    return 0


def contenders(batches: list[workload.Batch], options: argparse.Namespace) -> dict[str, workload.Step]:
    on_gpu = options.device == "gpu"
    device = torch.device("cuda", cellnet.get_context("device_id")) if on_gpu else torch.device("cpu")
    steps = {
        "cellnet": with_cellnet.build(LENET, batches),
        "eager PyTorch": with_torch.build(LENET, batches, device),
        "eager PyTorch, channels last": with_torch.build(LENET, batches, device, channels_last=True),
        "torch.compile": with_torch.build(LENET, batches, device, "default"),
    }
    if on_gpu:
        steps["torch.compile, reduce-overhead"] = with_torch.build(LENET, batches, device, "reduce-overhead")
    say(f"torch {torch.__version__}")
    if not options.without_jax:
        from benchmarks import with_jax

        with_jax.configure(options.device)
        if get_group_size() > 1:
            with_jax.join(device.index)
        steps["JAX"] = with_jax.build(LENET, batches)
        say(f"JAX {with_jax.jax.__version__}")
    return steps


def losses_agree(steps: dict[str, workload.Step]) -> bool:
    """Run the first steps, which also compile, and compare every rank's losses with eager PyTorch's."""
    losses = {name: np.array([step(index) for index in range(CHECKED_STEPS)]) for name, step in steps.items()}
    gaps = slowest(np.array([np.abs(values - losses["eager PyTorch"]).max() for values in losses.values()]))
    for name, gap in zip(steps, gaps, strict=True):
        if not gap <= TOLERANCE:
            say(f"{name} differs from eager PyTorch by {gap:.1e} in the first {CHECKED_STEPS} losses. No race.")
            return False
    say(f"The first {CHECKED_STEPS} losses agree within {gaps.max():.1e}.")
    return True


def race(steps: dict[str, workload.Step], rounds: int, burst: int) -> dict[str, np.ndarray]:
    """For each contender, the seconds a step of each burst, on the slowest rank."""
    names = list(steps)
    seconds = np.zeros((len(names), rounds))
    for turn in range(rounds):
        for row in np.roll(np.arange(len(names)), turn):
            step = steps[names[row]]
            # Lines the ranks up and refills the caches.
            for index in range(3):
                step(index)
            start = time.perf_counter()
            for index in range(turn * burst, (turn + 1) * burst):
                step(index % workload.BATCHES)
            seconds[row, turn] = (time.perf_counter() - start) / burst
    return dict(zip(names, slowest(seconds), strict=True))


def report(seconds: dict[str, np.ndarray]) -> None:
    say("\n| Contender | Median step, ms | Time over cellnet's: median (quartiles) |\n|---|---|---|")
    speedups = {}
    for name, times in seconds.items():
        low, speedups[name], high = np.percentile(times / seconds["cellnet"], [25, 50, 75])
        say(f"| {name} | {np.median(times) * 1e3:.2f} | {speedups[name]:.2f} ({low:.2f} to {high:.2f}) |")
    peer = min(speedups.keys() - {"cellnet"}, key=speedups.__getitem__)
    say(f"\ncellnet is {speedups[peer]:.2f} times as fast as the fastest peer, {peer}.")


def watch_memory(step: workload.Step, count: int) -> None:
    say("\n| After step | Resident MiB, largest rank | GPU MiB |\n|---|---|---|")
    for done in range(1, count + 1):
        step(done % workload.BATCHES)
        if done == 100 or done % max(1, count // 5) == 0:
            resident, gpu = slowest(
                np.array([psutil.Process().memory_info().rss, torch.cuda.memory_allocated()]) / 2**20
            )
            say(f"| {done} | {resident:.1f} | {gpu:.1f} |")


def slowest(values: np.ndarray) -> np.ndarray:
    """The largest of the ranks' values, with NaN as infinity."""
    result = torch.tensor(np.nan_to_num(values, nan=np.inf))
    dist.all_reduce(result, dist.ReduceOp.MAX)
    return result.numpy()


def hardware(device: str) -> str:
    if device == "gpu":
        return torch.cuda.get_device_name()
    if platform.system() != "Linux":
        return platform.processor()
    facts = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    model = (
        f"{facts.get('model name', platform.machine())} (family {facts.get('cpu family')}, model {facts.get('model')})"
    )
    return f"{model}, {torch.backends.cpu.get_cpu_capability()}, one core a rank"


def say(text: str) -> None:
    if get_rank() == 0:
        print(text, flush=True)
