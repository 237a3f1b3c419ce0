"""What only a new process shows: the time from launch to the first loss, and the peak memory."""

import compileall
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager

from benchmarks import child, machine
from benchmarks.contenders import CACHED_JAX, TOLERANCE
from benchmarks.results import Result
from cellnet import _messages

LAUNCHES = 3
MEMORY_STEPS = 10


def start_times(workload: str, peers: Sequence[str], mindspore: str | None) -> Result:
    """The peers' disk caches are warm. cellnet starts once with empty ones, and then with what that left."""
    losses = {}
    compileall.compile_dir(_messages.PACKAGE_DIR, quiet=1)  # As pip has for the peers.
    with tempfile.TemporaryDirectory() as cache, machine.pinned():

        def launch(name: str) -> float:
            start = time.perf_counter()
            with _started(name, cache, mindspore) as process:
                [(losses[name], _)] = process.build(workload, count=1)([0])
                return time.perf_counter() - start

        cold = launch("cellnet")
        peers = [*peers, *[CACHED_JAX] * ("jax" in peers)]
        for name in {"compile", CACHED_JAX}.intersection(peers):
            launch(name)
        rounds = [{name: launch(name) for name in ["cellnet", *peers]} for _ in range(LAUNCHES)]
    _check(losses)
    warm = {name: statistics.median(seconds[name] for seconds in rounds) for name in rounds[0]}
    return {"kind": "start", "workload": workload, "cold": cold, "warm": warm}


def first_steps(workload: str) -> Result:
    """The seconds of the first step of cellnet and of ``torch.compile``, each with empty caches."""
    seconds, losses = {}, {}
    for name in ("cellnet", "compile"):
        with tempfile.TemporaryDirectory() as cache, machine.pinned(), _started(name, cache) as process:
            [(losses[name], seconds[name])] = process.build(workload, count=1)([0])
    _check(losses)
    return {"kind": "cold", "workload": workload, "seconds": seconds}


def peak_memory(workload: str) -> Result:
    with tempfile.TemporaryDirectory() as cache, machine.pinned():

        def peak(name: str) -> float:
            with _started(name, cache) as process:
                process.build(workload, count=2)(range(MEMORY_STEPS))
                return process.peak_mib()

        cold, warm, eager = peak("cellnet"), peak("cellnet"), peak("eager")
    return {"kind": "memory", "workload": workload, "cold": cold, "warm": warm, "eager": eager}


def _check(losses: dict[str, float]) -> None:
    if not all(abs(loss - losses["cellnet"]) <= TOLERANCE for loss in losses.values()):
        raise ChildProcessError(f"The first losses differ: {losses}")


def _started(name: str, cache: str, mindspore: str | None = None) -> AbstractContextManager[child.Child]:
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    if name in ("cellnet", "compile"):
        # Inductor keeps its precompiled headers in the temporary folder, wherever its cache is.
        folders = {"CELLNET_CACHE_DIR": f"{cache}/cellnet", "TORCHINDUCTOR_CACHE_DIR": f"{cache}/inductor"}
        environment |= folders | {"TMPDIR": cache}
    if name == "jax":
        environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    name = "jax" if name == CACHED_JAX else name
    return child.started(name, mindspore if name == "mindspore" and mindspore else sys.executable, environment)
