"""The whole set of measurements, and the targets that they are held to."""

import argparse
import functools
import subprocess
import sys
from collections.abc import Callable, Sequence

from benchmarks import fresh, machine, results
from benchmarks.contenders import EAGER, PEERS
from benchmarks.workload import FAMILIES, RANDOM_CNNS, RANDOM_MLPS, REAL_SIZE, SMALL
from cellnet.cli._run import command

PARTS = ["speed", "threads", "batch", "start", "cold", "peak", "memory"]

#: cellnet's speed over the fastest peer's, by workload and ranks.
TARGETS: dict[tuple[str, int], float] = {
    ("resnet18", 1): 1.5,
    ("mobilenet", 1): 1.8,
    ("gpt", 1): 1.3,
    ("lstm", 1): 1.2,
    ("recommender", 1): 1,
    **{(name, 2): 1 for name in REAL_SIZE},
    **{(name, 1): 1 for family in FAMILIES.values() for name in family},
    ("lenet", 1): 3,
    ("lenet", 2): 4,
    ("mlp", 1): 1.2,
    ("mlp", 2): 1.2,
    ("gelu_mlp", 1): 1,
    ("resnet20", 2): 1.4,
    ("transformer", 1): 1.25,
    **{(name, 1): 2 for name in RANDOM_CNNS},
    **{(name, 1): 1 for name in RANDOM_MLPS},
}
#: The workloads on a GPU, each with what its batch is multiplied by.
GPU_SCALES = {"lenet": 1, "resnet18": 8, "gpt": 8}
#: cellnet's speed on a GPU over that of the fastest of some peers.
GPU_TARGETS = [("lenet", EAGER, 5), *((name, PEERS, 1) for name in GPU_SCALES)]
THREADS_TARGET = 1
START_TARGET = 1
#: The most time for a first step with empty caches, over that of ``torch.compile``.
COLD_TARGETS = {"resnet18": 0.5, "mobilenet": 0.5, "gpt": 0.5, "lenet": 1}
#: The most memory, over eager PyTorch's.
MEMORY_TARGET = 1.2

WATCHED_STEPS = 10_000


class Table:
    """Measures what the results file lacks. One failure does not stop the rest."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.failed: list[str] = []

    def run(self) -> None:
        parts, peers = self.options.table or PARTS, self.options.peers
        if self.options.device == "gpu":
            for name, scale in GPU_SCALES.items():
                self._job([name], peers, device="gpu", scale=scale)
                self._job(
                    [name], [peer for peer in peers if peer != "jax"], device="gpu", scale=scale, dtype="bfloat16"
                )
            return
        eager = [name for name in peers if name in EAGER] or EAGER
        if "speed" in parts:
            self._job([name for name, ranks in TARGETS if ranks == 1], peers)
            several = [name for name in peers if name != "mindspore"] or EAGER
            self._job([name for name, ranks in TARGETS if ranks == 2], several, ranks=2)
        if "threads" in parts:
            self._job(REAL_SIZE + SMALL, eager, threads=2)
        if "batch" in parts:
            self._job(["resnet20"], eager)  # To compare with: its target is for two ranks.
            self._job(["lenet", "mlp", "resnet20", "transformer"], eager, scale=10)
        if self.options.check:
            return
        if "start" in parts:
            starters = [name for name in peers if name != "channels-last"]
            self._once("start", "lenet", lambda: fresh.start_times("lenet", starters, self.options.mindspore))
        if "cold" in parts:
            for name in COLD_TARGETS:
                self._once("cold", name, functools.partial(fresh.first_steps, name))
        if "peak" in parts:
            self._once("peak", None, lambda: {"kind": "peak", "gflops": machine.peak_gflops()})
        if "memory" in parts:
            for name in [*REAL_SIZE, "resnet20"]:
                self._once("memory", name, functools.partial(fresh.peak_memory, name))
            self._job(["lenet"], [], kind="watch", ranks=2)

    def _is_due(self, **measurement: object) -> bool:
        options = self.options
        if measurement["workload"] not in (*options.workloads, None):
            return False
        done = map(results.key, results.load(options.results))
        return options.again or options.check or results.key(measurement) not in done

    def _job(self, workloads: Sequence[str], peers: Sequence[str], kind: str = "race", **setting: int | str) -> None:
        options = self.options
        if not (due := [name for name in workloads if self._is_due(kind=kind, workload=name, **setting)]):
            return
        flags = {"ranks": 1, **setting, "results": options.results}
        flags |= {name: getattr(options, name) for name in ("seconds", "rounds", "steps")}
        flags["memory"] = WATCHED_STEPS if kind == "watch" else None
        flags["mindspore"] = options.mindspore if "mindspore" in peers else None
        arguments = [f"--{name}={value}" for name, value in flags.items() if value is not None]
        arguments += ["--workloads", *due, *(["--peers", *peers] if peers else []), *["--check"] * options.check]
        line, environment = command(int(setting.get("ranks", 1)), [sys.executable, "-m", "benchmarks", *arguments])
        if subprocess.run(line, env=environment).returncode:
            self.failed.append(f"python -m benchmarks {' '.join(arguments)}")

    def _once(self, kind: str, workload: str | None, measure: Callable[[], results.Result]) -> None:
        if self._is_due(kind=kind, workload=workload):
            print(f"\nMeasuring: {kind}", flush=True)
            try:
                results.append(self.options.results, measure())
            except (OSError, subprocess.CalledProcessError) as error:
                self.failed.append(f"{kind}: {error}")
