"""Race cellnet's train step against eager PyTorch, torch.compile and JAX, or watch its memory."""

import argparse
import importlib.util
import os
import sys

from cellnet import _launcher
from cellnet.cli._run import launch


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("-n", dest="ranks", type=int, default=2, help="ranks, with one core each (default: 2)")
    parser.add_argument("--device", choices=("cpu", "gpu"), default="cpu")
    parser.add_argument("--rounds", type=int, default=30, help="bursts for each contender (default: 30)")
    parser.add_argument("--steps", type=int, default=40, help="steps in a burst (default: 40)")
    parser.add_argument("--without-jax", action="store_true", help="for a machine that has no JAX")
    parser.add_argument("--memory", type=int, metavar="STEPS", help="watch cellnet's memory, in place of the race")
    options = parser.parse_args()
    if not (options.without_jax or options.memory or importlib.util.find_spec("jax")):
        parser.error("JAX is not installed. Run `pip install '.[bench]'`, or pass --without-jax.")
    placement = _launcher.discover()
    if placement.launcher is None:
        os.environ["OMP_NUM_THREADS"] = "1"
        launch(options.ranks, [sys.executable, "-m", "benchmarks", *sys.argv[1:]])
    if options.device == "cpu" and sys.platform == "linux":
        # Before any library counts the cores.
        cores = _launcher.cores()
        os.sched_setaffinity(0, {cores[placement.local_rank % len(cores)]})

    from benchmarks import race

    return race.main(options)


sys.exit(main())
