"""``cellnet doctor``: reports what is installed, tries it, and says how to fix what is missing."""

import argparse
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from typing import NamedTuple

import torch

import cellnet
from cellnet._job import launchers
from cellnet.cli import _run
from cellnet.compiler._shared import INSTALL_COMPILER, compiler_works, cpp_compiler

_TRIAL = [sys.executable, "-m", "cellnet.cli._trials"]
_TRIAL_SECONDS = 300


class _Finding(NamedTuple):
    #: ``ok``; ``note`` where cellnet works with less; ``FAIL`` where something that is installed does not work.
    verdict: str
    topic: str
    text: str


def main(options: argparse.Namespace) -> int:
    failed = False
    for finding in _examine():
        print(f"{finding.verdict:5}{finding.topic + ':':16}{finding.text}", flush=True)
        failed |= finding.verdict == "FAIL"
    return int(failed)


def _examine() -> Iterator[_Finding]:
    yield _Finding("ok", "cellnet", f"{cellnet._own_version} on Python {platform.python_version()}")
    vectors = torch.backends.cpu.get_cpu_capability()
    yield _Finding("ok", "torch", f"{torch.__version__}, {len(launchers.cores())} core(s) with {vectors}")
    yield (compiler := _compiler())
    yield _mpi()
    gpus = torch.cuda.device_count()
    yield from _gpus(gpus)
    fix = "With several MPIs installed, set MPI4PY_LIBMPI to mpirun's libmpi; `--launcher torchrun` needs no MPI."
    yield _trial("all-reduce", *_run.command(2, [*_TRIAL, "all-reduce", "CPU"]), fix)
    if compiler.verdict == "ok":
        fix = f"Install a compiler with C++20 and OpenMP ({INSTALL_COMPILER}), or name one in CXX."
        if compiler_works():
            fix = "The compiler itself works. CELLNET_COMPILE=0 runs graphs as traced."
        yield _trial("compile", [*_TRIAL, "compile", "CPU"], launchers.without_launcher(os.environ), fix)
    if gpus:
        fix = "Run again with NCCL_DEBUG=INFO to see why."
        yield _trial("GPU all-reduce", *_run.command(min(gpus, 2), [*_TRIAL, "all-reduce", "GPU"]), fix)
        fix = "Triton needs a C compiler and Python's headers."
        yield _trial("GPU compile", [*_TRIAL, "compile", "GPU"], launchers.without_launcher(os.environ), fix)


def _compiler() -> _Finding:
    path = cpp_compiler()
    if path is None:
        return _Finding("note", "C++ compiler", f"none, so graphs run uncompiled. Install one: {INSTALL_COMPILER}")
    if not os.path.exists(os.path.join(sysconfig.get_path("include"), "Python.h")):
        return _Finding("note", "C++ compiler", f"{path} lacks Python's headers: `sudo apt-get install python3-dev`")
    version = subprocess.run([path, "--version"], capture_output=True, text=True, errors="replace").stdout
    return _Finding("ok", "C++ compiler", version.partition("\n")[0] or path)


def _mpi() -> _Finding:
    mpirun = shutil.which("mpirun")
    if mpirun is None:
        text = "no mpirun, so ranks start with torchrun and talk more slowly: `sudo apt-get install openmpi-bin`"
        return _Finding("note", "MPI", text)
    return _Finding("ok", "MPI", _run.mpi_version(mpirun))


def _gpus(count: int) -> Iterator[_Finding]:
    if count:
        yield _Finding("ok", "GPUs", ", ".join(map(torch.cuda.get_device_name, range(count))))
    else:
        fix = "check the driver with `nvidia-smi`" if torch.version.cuda else "install a CUDA build of torch"
        yield _Finding("note", "GPUs", f"none. If there is one, {fix}. CELLNET_DEVICE=cpu runs GPU programs here.")
    if torch.distributed.is_nccl_available():
        yield _Finding("ok", "NCCL", ".".join(map(str, torch.cuda.nccl.version())))
    else:
        yield _Finding("note", "NCCL", "not in this build of torch. Only jobs on GPUs need it.")


def _trial(topic: str, command: list[str], environment: dict[str, str], fix: str) -> _Finding:
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, errors="replace"
    ) as process:
        try:
            result, errors = process.communicate(timeout=_TRIAL_SECONDS)
        except subprocess.TimeoutExpired:
            # Unlike a kill, this lets a launcher end its ranks.
            process.terminate()
            return _Finding("FAIL", topic, f"no answer in {_TRIAL_SECONDS} s. {fix}")
    if process.returncode == 0:
        return _Finding("ok", topic, result.strip().rpartition("\n")[2])
    causes = [line for line in errors.splitlines() if line.startswith("trial failed: ")] or errors.splitlines()[-1:]
    cause = causes[0].removeprefix("trial failed: ") if causes else f"status {process.returncode}"
    return _Finding("FAIL", topic, f"{cause.rstrip('.')}. {fix}")
