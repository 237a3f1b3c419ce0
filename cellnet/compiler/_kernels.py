"""Builds the templates of ``_kernels.cpp`` for given sizes, and runs them as one torch operator."""

import ctypes
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import torch

# By torch's name for the CPU's vector unit: floats in a vector, vector registers, and the compiler's flags.
_TARGETS = {"AVX512": (16, 32, ["-mavx512f", "-mavx512dq", "-mfma"]), "AVX2": (8, 16, ["-mavx2", "-mfma"])}
LANES, _REGISTERS, _TARGET_FLAGS = _TARGETS.get(torch.backends.cpu.get_cpu_capability(), (4, 16, []))

_functions: dict[str, Callable[..., None]] = {}


class BuildError(Exception):
    """The C++ compiler failed."""


def cpp_compiler() -> str | None:
    """The path of the C++ compiler, chosen as Inductor chooses it."""
    return shutil.which(os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++"))


def name(template: str, sizes: Iterable[int], function: str) -> str:
    """The C++ name of a kernel."""
    return f"{template}<{', '.join(map(str, sizes))}>::{function}"


def build(names: Iterable[str]) -> None:
    """Make the kernels with these names ready to run."""
    missing = sorted(set(names) - _functions.keys())
    if not missing:
        return
    source = Path(__file__).with_suffix(".cpp").read_text(encoding="utf-8") + "".join(
        f'extern "C" void kernel{index}(void* a, void* b, void* c) {{ call({kernel}, a, b, c); }}\n'
        for index, kernel in enumerate(missing)
    )
    # Apple's compiler has no OpenMP.
    threads = 1 if sys.platform == "darwin" else torch.get_num_threads()
    flags = [
        "-std=c++17",
        "-O2",
        "-ffp-contract=fast",
        "-shared",
        "-fPIC",
        *_TARGET_FLAGS,
        *["-fopenmp"] * (threads > 1),
    ]
    flags += [f"-DLANES={LANES}", f"-DREGISTERS={_REGISTERS}", f"-DTHREADS={threads}"]
    with tempfile.TemporaryDirectory(prefix="cellnet-") as folder:
        path = os.path.join(folder, "kernels.so")
        command = [str(cpp_compiler()), *flags, "-x", "c++", "-", "-o", path]
        result = subprocess.run(command, input=source, capture_output=True, text=True, errors="replace")
        if result.returncode:
            raise BuildError(f"{command[0]} ended with status {result.returncode}: {result.stderr}")
        try:
            library = ctypes.CDLL(path)
        except OSError as error:
            raise BuildError(f"{error}. Set TMPDIR to a folder whose files may be executed") from None
    for index, kernel in enumerate(missing):
        _functions[kernel] = function = library[f"kernel{index}"]
        function.argtypes, function.restype = [ctypes.c_void_p] * 3, None


def _run(kernel: str, shape: Sequence[int], first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    result, first, second = first.new_empty(shape), first.contiguous(), second.contiguous()
    _functions[kernel](result.data_ptr(), first.data_ptr(), second.data_ptr())
    return result


def _empty_result(kernel: str, shape: Sequence[int], first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    return first.new_empty(shape)


_library = torch.library.Library("cellnet", "FRAGMENT")
# Without the tag, Inductor computes a copy of an input for each kernel that reads it.
_library.define(
    "kernel(str kernel, int[] shape, Tensor first, Tensor second) -> Tensor", tags=torch.Tag.flexible_layout
)
_library.impl("kernel", _run, "CPU")
torch.library.register_fake("cellnet::kernel", _empty_result, lib=_library)
