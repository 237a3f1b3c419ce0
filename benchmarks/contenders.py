"""Who takes part. Building a contender imports its own framework and no other."""

import dataclasses
import importlib
import itertools
import sys
import time
from collections.abc import Callable, Sequence

from benchmarks.workload import Batch, Step, Workload

LABELS = {
    "cellnet": "cellnet",
    "eager": "eager PyTorch",
    "channels-last": "eager, channels last",
    "compile": "torch.compile",
    "reduce-overhead": "reduce-overhead",
    "jax": "JAX",
    "mindspore": "MindSpore",
    "sharded": "cellnet, sharded",
    "float32": "cellnet, float32",
}
PEERS = list(LABELS)[1:]
#: Takes part in the start times alone. JAX keeps no compiled code unless it is told where.
CACHED_JAX = "JAX with a compilation cache"
EAGER = ["eager", "channels-last"]

#: By how much two contenders' losses may differ.
TOLERANCE = 1e-4
#: The same for deep CNNs. Rounding flips some ReLUs, so that eager PyTorch's two layouts differ by up to 8e-4.
DEEP_TOLERANCE = 2e-3
#: The same where operands are rounded: to TF32 in a GPU's convolutions, or to half precision.
LOOSER = {("gpu", "float32"): 1e-2} | dict.fromkeys(itertools.product(("cpu", "gpu"), ("bfloat16", "float16")), 1e-1)

#: Trains on the batches with the given indices, and returns each step's loss and seconds.
Burst = Callable[[Sequence[int]], list[tuple[float, float]]]


def build(name: str, workload: Workload, batches: list[Batch], device: str = "cpu") -> Burst:
    step = _step(name, workload, batches, device)

    def burst(indices: Sequence[int]) -> list[tuple[float, float]]:
        if name in ("cellnet", "sharded"):
            sys.modules["cellnet"].set_auto_parallel_context(enable_parallel_optimizer=name == "sharded")
        steps = []
        for index in indices:
            start = time.perf_counter()
            loss = step(index % len(batches))
            steps.append((loss, time.perf_counter() - start))
        return steps

    return burst


def _step(name: str, workload: Workload, batches: list[Batch], device: str) -> Step:
    if name == "float32":
        return _step("cellnet", dataclasses.replace(workload, dtype=name), batches, device)
    if name in ("cellnet", "sharded", "mindspore"):
        root = sys.modules["cellnet"] = importlib.import_module("mindspore" if name == "mindspore" else "cellnet")
        root.set_context(mode=root.GRAPH_MODE, device_target=device.upper())
        from benchmarks import with_cellnet

        return with_cellnet.build(workload, batches)
    if name == "jax":
        from benchmarks import with_jax

        with_jax.configure(device)
        return with_jax.build(workload, batches)
    from benchmarks import with_torch

    mode = {"compile": "default", "reduce-overhead": "reduce-overhead"}.get(name)
    return with_torch.build(workload, batches, "cuda" if device == "gpu" else "cpu", mode, name == "channels-last")
