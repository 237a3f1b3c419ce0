"""Compares random programs across float64, op by op, traced and compiled: ``python -m tests.fuzz``."""

import argparse
import faulthandler
import os
import sys
import time
from contextlib import nullcontext

from tests.fuzz import compare

parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
parser.add_argument("--seed", type=int, default=0, help="the number of the first program")
parser.add_argument("--programs", type=int, default=100)
parser.add_argument("--compiled", action="store_true", help="compile them too")
parser.add_argument(
    "--kernels", action="store_true", help="more of the layers that have kernels, which run at any size"
)
parser.add_argument("--pieces", action="store_true", help="with --compiled, cut each graph as large ones are cut")
parser.add_argument("--dynamic", action="store_true", help="one size changes in each call, and is traced as a symbol")
parser.add_argument("--batch", type=int, help="programs in one graph (default: 8 compiled, or else 1)")
options = parser.parse_args()
faulthandler.enable()
os.environ.setdefault("TORCHINDUCTOR_SIZE_ASSERTS", "1")
size = options.batch or (8 if options.compiled else 1)
outcome, start = compare.Outcome(), time.monotonic()
for seed in range(options.seed, options.seed + options.programs, size):
    known = len(outcome.findings)
    with (
        compare.kernels_at_any_size(outcome) if options.kernels else nullcontext(),
        compare.in_pieces(outcome) if options.pieces else nullcontext(),
    ):
        compare.check(seed, size, options.compiled, outcome, options.kernels, options.dynamic)
    for description, source in outcome.findings[known:]:
        print(f"FOUND {description}\n{source}", flush=True)
print(f"{len(outcome.findings)} findings in {time.monotonic() - start:.0f} s. Programs: {dict(outcome.counts)}")
if options.kernels:
    print(f"Kernels: {dict(outcome.kernels)}")
sys.exit(bool(outcome.findings))
