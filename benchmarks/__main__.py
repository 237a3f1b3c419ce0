"""Race cellnet's train step against eager PyTorch, torch.compile, JAX and MindSpore."""

import argparse
import importlib.util
import math
import os
import shutil
import sys
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

from benchmarks import contenders, machine, report, results, table, workload
from cellnet._job import launchers
from cellnet.cli._run import launch

RESULTS = Path("out/benchmarks.jsonl")


def positive(kind: type) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 < kind(text) < math.inf:
            raise argparse.ArgumentTypeError(f"must be above 0, but is {text}")
        return kind(text)

    return number


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    count, names = positive(int), workload.NAMES
    add = parser.add_argument
    add("--workloads", nargs="+", choices=names, metavar="NAME", help="%(choices)s (default: lenet)")
    add("--peers", nargs="+", choices=contenders.PEERS, metavar="NAME", help="%(choices)s (default: all that apply)")
    add("--without-jax", action="store_true", help="for a machine that has no JAX")
    add("--mindspore", metavar="PYTHON", help="the Python of an environment that has MindSpore")
    add("--device", choices=("cpu", "gpu"), default="cpu")
    add("--seconds", type=positive(float), default=2.0, help="timed for each contender and workload (default: 2)")
    add("--rounds", type=count, default=20, help="the most bursts for each contender (default: 20)")
    add("--steps", type=count, help="steps in every burst, in place of --seconds")
    add("--check", action="store_true", help="only build the steps and compare their losses, which fills the caches")
    add("--results", type=Path, metavar="FILE", help=f"append each result here (default for the table: {RESULTS})")
    add = parser.add_argument_group("one race").add_argument
    add("-n", "--ranks", type=count, help="(default: 2, or 1 on a GPU)")
    add("--threads", type=count, help="threads and cores for each rank (default: 1)")
    add("--scale", type=count, help="multiplies the batch (default: 1)")
    add("--dtype", choices=("float32", "bfloat16", "float16"), default="float32")
    add("--memory", type=count, metavar="STEPS", help="watch cellnet's memory, in place of the race")
    add = parser.add_argument_group("the whole table").add_argument
    add("--table", nargs="*", choices=table.PARTS, metavar="PART", help="measure what the results lack: %(choices)s")
    add("--again", action="store_true", help="also measure what they have")
    add("--report", action="store_true", help="print the tables, and measure nothing")
    add("--plot", type=Path, metavar="FILE", help="draw the results as .svg or .png")
    return parser


def parse(placement: launchers.Placement) -> argparse.Namespace:
    parser = make_parser()
    options = parser.parse_args()
    whole = options.table is not None or options.report
    if whole and (options.ranks or options.threads or options.scale or options.memory or placement.launcher):
        parser.error("the table starts its own jobs. Leave out the launcher, -n, --threads, --scale and --memory.")
    if not whole and (options.plot or options.again):
        parser.error("--plot and --again need --table or --report.")
    if options.plot and options.plot.suffix not in (".svg", ".png"):
        parser.error(f"--plot takes an .svg or a .png file, but got {options.plot}.")
    usual_ranks, whole_list = (1, list(table.GPU_SCALES)) if options.device == "gpu" else (2, workload.NAMES)
    options.ranks = 1 if whole else placement.size if placement.launcher else options.ranks or usual_ranks
    options.threads, options.scale = options.threads or 1, options.scale or 1
    options.workloads = options.workloads or (whole_list if whole else ["lenet"])
    options.results = options.results or (RESULTS if whole else None)
    if options.mindspore:
        if not (python := shutil.which(options.mindspore)):
            parser.error(f"--mindspore takes a Python, such as venv/bin/python, but {options.mindspore} is no program.")
        options.mindspore = os.path.abspath(python)
    obstacles = {
        "reduce-overhead": options.device != "gpu" and "it needs --device gpu",
        "jax": (options.without_jax or options.dtype != "float32") and "it needs float32, and no --without-jax",
        "mindspore": not (
            options.mindspore and options.ranks == 1 and (options.device, options.dtype) == ("cpu", "float32")
        )
        and "it needs --mindspore PYTHON, -n 1, float32 and the CPU",
        "float32": not (options.peers and options.dtype != "float32") and "it needs another --dtype",
        "sharded": not (options.peers and options.ranks > 1) and "it needs two ranks or more",
    }
    for name in options.peers or ["mindspore"] * bool(options.mindspore):
        if obstacles.get(name):
            parser.error(f"{name} cannot take part: {obstacles[name]}.")
    # Channels last is only for images, so eager PyTorch goes with it.
    wanted = options.peers or [name for name in contenders.PEERS if not obstacles.get(name)]
    wanted += ["eager"] * ("channels-last" in wanted)
    options.peers = [] if options.memory or options.report else [name for name in contenders.PEERS if name in wanted]
    if "jax" in options.peers and not importlib.util.find_spec("jax"):
        parser.error("JAX is not installed. Run `pip install '.[bench]'`, or pass --without-jax.")
    return options


def whole_table(options: argparse.Namespace) -> int:
    measurements = table.Table(options)
    if not options.report:
        measurements.run()
    elif not options.results.is_file():
        sys.exit(f"There is no {options.results}. Run `python -m benchmarks --table` first.")
    for failure in measurements.failed:
        print(f"\nFailed: {failure}", file=sys.stderr)
    if not options.check:
        measured = results.load(options.results)
        print(f"\n{report.everything(measured)}")
        if options.plot:
            report.plot(measured, options.plot)
    return int(bool(measurements.failed))


def main() -> int:
    placement = launchers.discover()
    options = parse(placement)
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path.home() / ".cache/cellnet-benchmarks/jax"))
    if options.table is not None or options.report:
        return whole_table(options)
    os.environ["OMP_NUM_THREADS"] = str(options.threads)
    if placement.launcher is None:
        launch(options.ranks, [sys.executable, "-m", "benchmarks", *sys.argv[1:]])
    on_cpu = options.device == "cpu"
    with machine.pinned(placement.local_rank * options.threads, options.threads) if on_cpu else nullcontext():
        from benchmarks import race

        return race.main(options)


sys.exit(main())
