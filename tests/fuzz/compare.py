"""Runs a batch of programs in float64, op by op, traced and compiled, and finds those that differ."""

import math
import os
import tempfile
import traceback
import warnings
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from unittest import mock

import torch

import cellnet
from cellnet import Tensor, compiler
from cellnet.common import _tree
from cellnet.compiler import _jit
from cellnet.compiler._backends import pipeline
from cellnet.compiler._backends.cpu import assembly, backend
from cellnet.compiler._backends.protocol import Unsuited
from cellnet.compiler._backends.traced import Traced
from cellnet.compiler._kernels import launch
from cellnet.compiler._kernels.channels_last import convolutions
from cellnet.compiler._kernels.gelu import rules as gelu
from cellnet.compiler._kernels.row_sums import rules as row_sums
from tests.fuzz import programs
from tests.fuzz.runtime import Program

CALLS = 4
TOLERANCE = 2e-4


@dataclass
class Outcome:
    #: Programs by the rung that they ran on. "unstable" counts those that were excused.
    counts: Counter = field(default_factory=Counter)
    #: A description and the source of each program that differs, or that fell to a lower rung.
    findings: list = field(default_factory=list)
    #: The calls of each kernel template, under `kernels_at_any_size`.
    kernels: Counter = field(default_factory=Counter)


@contextmanager
def kernels_at_any_size(outcome):
    """In this block the passes overlook that a tensor is small, and a graph that is only traced gets them too."""

    def optimized(module):
        module = passes(module)
        launch.build(names := launch.kernels_in(module.graph))
        outcome.kernels.update(name.partition("<")[0] for name in names)
        return module

    passes, run_as_traced, gain = pipeline.optimized, Traced.__init__, convolutions.winograd_gain
    with (
        mock.patch.object(pipeline, "optimized", optimized),
        mock.patch.object(Traced, "__init__", lambda self, module: run_as_traced(self, optimized(module))),
        mock.patch.object(convolutions, "winograd_gain", lambda layer: 1e9 * gain(layer)),
        mock.patch.object(row_sums, "_MIN_SIZE", 0),
        mock.patch.object(gelu, "_MIN_SIZE", 0),
    ):
        yield


@contextmanager
def in_pieces(outcome):
    """In this block every compiled graph is cut into pieces if it can be, whatever that saves."""

    def counted(*args):
        try:
            code = cut(*args)
        except Unsuited as error:
            outcome.counts[f"not cut, since {error}"] += 1
            raise
        except Exception as error:
            outcome.findings.append((f"in pieces: {error!r}", traceback.format_exc()))
            raise
        outcome.counts["graphs in pieces"] += 1
        return code

    cut = assembly._in_pieces
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, CELLNET_CACHE_DIR=folder),
        mock.patch.object(backend, "_built", {}),
        mock.patch.multiple(assembly, LEAST_SAVING=-math.inf, _in_pieces=counted),
    ):
        yield


def check(seed, size, compiled, outcome, kernels=False, dynamic=False):
    """Compare programs `seed` to ``seed + size - 1``, which share one graph, and add to `outcome`."""
    # Each path of a branch is a trace of the whole batch, and each change of code another compile.
    number = seed // size
    retraces = number % (6 if compiled else 2) == 1
    branches = (number % 7 == 3) + (number % 21 == 3 and not compiled)
    sources = [programs.generate(seed + n, branches * (n == 0), retraces, kernels, dynamic) for n in range(size)]
    aliased = number % 5 == 0 and not dynamic
    if dynamic and size > 1:  # One that needs its size as a number would take the others with it.
        sources = [source for source in sources if _reference(source, aliased, dynamic) and _is_dynamic(source)]
    expected = [_reference(source, aliased, dynamic) for source in sources]
    sources = [source for source, values in zip(sources, expected, strict=True) if values]
    expected = list(filter(None, expected))
    for mode in ["op by op", "traced", *["compiled"] * compiled] if sources else ():
        try:
            results, rungs, warned = run(sources, mode, aliased, dynamic=dynamic)
        except Exception as error:
            outcome.findings.append((f"{mode}, batch {seed}: {error!r}", "\n".join(sources)))
            continue
        outcome.findings += [(f"{mode}, batch {seed}: {text}", "") for text in warned if "shares memory" not in text]
        outcome.counts[mode if mode == "op by op" else "/".join(sorted(rungs - {"not run yet"}))] += len(sources)
        for source, got, wanted in zip(sources, results, expected, strict=True):
            if wrong := _differences(got, wanted):
                if _is_unstable(source, aliased, wanted, *next(iter(wrong.items()))):
                    outcome.counts["unstable"] += 1
                else:
                    outcome.findings.append((f"{mode}, batch {seed}: {dict(list(wrong.items())[:4])}", source))


def run(sources, mode, aliased, dtype=torch.float32, dynamic=False, **options):
    """Each program's results and state after each call, by name; the rungs of the graphs; and the warnings."""
    cellnet.set_context(mode=cellnet.PYNATIVE_MODE, compile=mode == "compiled", compile_after=100 * dynamic)
    _jit._used_once.clear()
    torch.set_default_dtype(dtype)
    try:
        batch = [Program(source, dtype, **options) for source in sources]
        steps = [(program.names["step"], program.state) for program in batch]

        def together(arguments):
            return [step(state, *pair) for (step, state), pair in zip(steps, arguments, strict=True)]

        function = together if mode == "op by op" else cellnet.jit(together, dynamic=dynamic)
        values = [{} for _ in batch]
        with warnings.catch_warnings(record=True, action="always", category=cellnet.CellnetWarning) as caught:
            for call in range(CALLS):
                for program in batch if call == 2 else ():
                    program.names["change"](program.state)
                results = function([program.arguments(call, aliased and call == CALLS - 1) for program in batch])
                for program, result, seen in zip(batch, results, values, strict=True):
                    named = {f"result {n}": leaf for n, leaf in enumerate(_tree.leaves(result))}
                    seen |= {f"{name} of call {call}": _copy(x) for name, x in (named | program.values()).items()}
    finally:
        torch.set_default_dtype(torch.float32)
    warned = [str(item.message) for item in caught if item.category is cellnet.CellnetWarning]
    stats = compiler.stats(function)
    return values, {*stats.rungs, *["dynamic"] * (stats.dynamic and not stats.deferred_calls)}, warned


def _is_dynamic(source):
    return "dynamic" in run([source], "traced", False, dynamic=True)[1]


def _reference(source, aliased, dynamic):
    """The values in float64, or None if torch itself refuses the program, as it may a gradient or an overlap."""
    try:
        (values,), _, _ = run([source], "op by op", aliased, torch.float64, plain=True)
    except RuntimeError:
        return None
    except (IndexError, ValueError):
        if dynamic:  # Its statements were tried with two of the sizes only.
            return None
        raise
    return values if all(value.abs().max() < 1e4 for value in values.values()) else None


def _is_unstable(source, aliased, wanted, name, error):
    """Whether a change of the data about as small as rounding moves the value `name` about as far, as at a tie."""
    for noise in (3e-6, -3e-6, 4e-6, -4e-6):
        (values,), _, _ = run([source], "op by op", aliased, plain=True, noise=noise)
        if _differences(values, wanted).get(name, 0) >= error / 10:
            return True
    return False


def _differences(got, wanted):
    errors = {
        name: ((got[name] - value).abs().max() / value.abs().max().clamp(min=1)).item()
        if got[name].shape == value.shape
        else float("inf")
        for name, value in wanted.items()
    }
    return {name: error for name, error in errors.items() if not error <= TOLERANCE}


def _copy(leaf):
    return (leaf.to_torch() if isinstance(leaf, Tensor) else leaf).to(torch.float64, copy=True)
