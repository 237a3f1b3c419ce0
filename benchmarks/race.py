"""One rank of a race. The contenders share its cores and take turns, so drift hits them alike."""

import argparse
import gc
import os
from contextlib import ExitStack

import numpy as np
import psutil
import torch
import torch.distributed as dist

import cellnet
from benchmarks import child, contenders, machine, report, results, with_torch, workload
from benchmarks.contenders import DEEP_TOLERANCE, LABELS, LOOSER, TOLERANCE, Burst
from cellnet._job import launchers
from cellnet.communication import get_group_size, get_rank, init

#: The first loss checks the network, the second its gradient, and the third the optimizer's state. A batch that
#: returns shows the updates far more clearly than a new one.
CHECKED_BATCHES = (0, 1, 0)
FEWEST_BURSTS = 7
#: A peer that takes this many times as long as the fastest gets no more than its share of the time.
FAR_BEHIND = 5


def main(options: argparse.Namespace) -> int:
    torch.set_num_threads(options.threads)
    cellnet.set_context(mode=cellnet.GRAPH_MODE, device_target=options.device.upper())
    init()
    cellnet.set_auto_parallel_context(parallel_mode="data_parallel", gradients_mean=True)
    versions = [f"torch {torch.__version__}"]
    torch.backends.cudnn.benchmark = True
    if "jax" in options.peers:
        from benchmarks import with_jax

        with_jax.configure(options.device)
        if get_group_size() > 1:
            with_jax.join(cellnet.get_context("device_id") if options.device == "gpu" else None)
        versions.append(f"JAX {with_jax.jax.__version__}")
    status = 0
    with ExitStack() as stack:
        mindspore = None
        if "mindspore" in options.peers:
            environment = launchers.without_launcher(os.environ)
            mindspore = stack.enter_context(child.started("mindspore", options.mindspore, environment))
            versions.append(f"MindSpore {mindspore.version()}")
        setting = {name: getattr(options, name) for name in ("device", "dtype", "threads", "scale")}
        setting |= {"ranks": get_group_size(), "machine": hardware(options.device), "versions": versions}
        say(f"{get_group_size()} rank(s) of {options.threads} thread(s) on {setting['machine']}; {', '.join(versions)}")
        for name in options.workloads:
            result = measure(name, options, mindspore)
            status |= result is None
            if result:
                result |= {"workload": name, **setting}
                say(report.one(result))
                if options.results and get_rank() == 0:
                    results.append(options.results, result)
    return status


def measure(name: str, options: argparse.Namespace, mindspore: child.Child | None) -> results.Result | None:
    """None if the losses are wrong, and empty if they were only to be checked."""
    # Dynamo would give up after eight networks of one class, and run the rest eagerly.
    torch.compiler.reset()
    chosen, count = workload.named(name), max(2, workload.BATCHES // options.scale)
    chosen.dtype = options.dtype
    batches = chosen.batches(get_rank(), count, options.scale)
    say(f"\n{name}: batch {len(batches[0][0])} a rank, {chosen.optimizer}, {chosen.dtype}")
    bursts = {
        contender: mindspore.build(name, count, options.scale)
        if mindspore and contender == "mindspore"
        else contenders.build(contender, chosen, batches, options.device)
        for contender in ["cellnet", *options.peers]
        if contender != "channels-last" or chosen.has_images
    }
    if options.memory:
        return {"kind": "watch", "samples": watch_memory(bursts["cellnet"], options.memory)}
    first = np.array([burst(CHECKED_BATCHES) for burst in bursts.values()])
    is_deep_cnn = chosen.has_images and name not in workload.SMALL
    tolerance = LOOSER.get((options.device, options.dtype), DEEP_TOLERANCE if is_deep_cnn else TOLERANCE)
    if not losses_agree(dict(zip(bursts, first[:, :, 0], strict=True)), tolerance):
        return None
    if options.check:
        return {}
    gc.collect()
    seconds = race(bursts, slowest(first[:, 1:, 1].min(axis=1)), options)
    if seconds is None:
        return None
    flops = with_torch.flops(chosen, batches[0])
    return {"kind": "race", "batch": len(batches[0][0]), "flops": flops, "seconds": seconds}


def losses_agree(losses: dict[str, np.ndarray], tolerance: float = TOLERANCE) -> bool:
    """Whether each rank's losses are those of the first peer."""
    reference = list(losses)[1]
    gaps = slowest(np.array([np.abs(values - losses[reference]).max() for values in losses.values()]))
    for name, gap in zip(losses, gaps, strict=True):
        if gap > tolerance:
            say(f"The first losses of {LABELS[name]} and {LABELS[reference]} differ by {gap:.1e}. No race.")
    if gaps.max() <= tolerance:
        say(f"The first losses agree within {gaps.max():.1e}: {', '.join(losses)}.")
    return bool(gaps.max() <= tolerance)


def plan(step_seconds: np.ndarray, seconds: float, rounds: int) -> tuple[np.ndarray, np.ndarray]:
    """For cellnet and then each peer, the steps in a burst and the number of bursts that take about `seconds`."""
    steps = np.maximum(1, seconds / rounds / step_seconds).astype(int)
    fewest = np.where(step_seconds < FAR_BEHIND * step_seconds[1:].min(), FEWEST_BURSTS, 0)
    turns = np.maximum(fewest, seconds / step_seconds).clip(max=rounds).astype(int)
    turns[0] = turns[1:].max()  # Each burst of a peer is compared with cellnet's in the same round.
    return steps, turns


def race(bursts: dict[str, Burst], checked: np.ndarray, options: argparse.Namespace) -> dict[str, list[float]] | None:
    """For each contender, the seconds a step in each of its bursts, on the slowest rank. None if a loss is not finite.

    `checked` has the seconds of a checked step, which stand as the result of a peer that is too slow for another.
    """
    runs = list(bursts.values())
    # The first steps are slower than the rest, and would make the bursts too short.
    settled = [
        min(seconds for _, seconds in run(range(5))) if estimate < options.seconds / 50 else estimate
        for run, estimate in zip(runs, checked, strict=True)
    ]
    steps, turns = plan(slowest(np.array(settled)), options.seconds, options.rounds)
    if options.steps:
        steps[:], turns[:] = options.steps, options.rounds
    seconds, finite = np.zeros((len(runs), turns[0])), np.ones(len(runs))
    seconds[:, 0] = checked
    for turn in range(turns[0]):
        for row in np.roll(np.arange(len(runs)), turn):
            if turn < turns[row]:
                warm_up = min(3, (steps[row] + 2) // 4)  # Refills the caches, which a long step does by itself.
                length = int(warm_up + steps[row])
                dist.barrier()
                losses, times = np.array(runs[row](range(turn * length, (turn + 1) * length))).T
                seconds[row, turn] = times[warm_up:].mean()
                finite[row] *= np.isfinite(losses).all()
    if diverged := [LABELS[name] for name, bad in zip(bursts, slowest(1 - finite), strict=True) if bad]:
        say(f"The loss of {' and '.join(diverged)} did not stay finite, so the times mean nothing.")
        return None
    rows = zip(bursts, slowest(seconds), turns, strict=True)
    return {name: times[: max(1, count)].tolist() for name, times, count in rows}


def watch_memory(burst: Burst, count: int) -> list[list[float]]:
    """Rows of the steps done, the largest rank's resident MiB and its GPU MiB."""
    samples = []
    for done in range(1, count + 1):
        burst([done])
        if done == 100 or done % max(1, count // 5) == 0:
            used = np.array([psutil.Process().memory_info().rss, torch.cuda.memory_allocated()]) / 2**20
            samples.append([done, *slowest(used).tolist()])
    return samples


def slowest(values: np.ndarray) -> np.ndarray:
    """The largest of the ranks' values, with NaN as infinity."""
    result = torch.tensor(np.nan_to_num(values, nan=np.inf))
    dist.all_reduce(result, dist.ReduceOp.MAX)
    return result.numpy()


def hardware(device: str) -> str:
    cpu = f"{machine.cpu_name()}, {torch.backends.cpu.get_cpu_capability()}"
    name = torch.cuda.get_device_name() if device == "gpu" else cpu
    return name if cellnet.get_context("compile") else f"{name}, with cellnet's compiler off"


def say(text: str) -> None:
    if get_rank() == 0:
        print(text, flush=True)
