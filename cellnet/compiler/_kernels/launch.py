"""Builds the kernels' C++ templates for given sizes, and runs them as one torch operator."""

import ctypes
import functools
import itertools
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import torch

from cellnet import _imports
from cellnet.compiler._support import disk_cache, shared_work

# By torch's name for the CPU's vector unit: floats in a vector, vector registers, and the compiler's flags.
_TARGETS = {"AVX512": (16, 32, ["-mavx512f", "-mavx512dq", "-mfma"]), "AVX2": (8, 16, ["-mavx2", "-mfma"])}
_FOUR_LANES = (4, 32 if platform.machine() in ("aarch64", "arm64") else 16, list[str]())
LANES, _REGISTERS, _TARGET_FLAGS = _TARGETS.get(torch.backends.cpu.get_cpu_capability(), _FOUR_LANES)

INSTALL_COMPILER = "`xcode-select --install`" if sys.platform == "darwin" else "`sudo apt-get install g++`"

_HEADERS = Path(__file__).parent
_functions: dict[tuple[str, int], Callable[..., None]] = {}


class BuildError(Exception):
    """The C++ compiler failed."""


class Result(NamedTuple):
    """A tensor in C order that a kernel fills."""

    shape: Sequence[int]
    dtype: torch.dtype = torch.float32


def cpp_compiler() -> str | None:
    """The path of the C++ compiler, chosen as Inductor chooses it."""
    return shutil.which(os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++"))


def compiler_works() -> bool:
    """Whether the C++ compiler builds an empty library of the kind that Inductor needs."""
    try:
        return bool(_compiled("", ["-std=c++20", "-shared", *["-fopenmp"] * (sys.platform != "darwin")]))
    except (BuildError, OSError):
        return False


def compiler_identity() -> tuple[str, int] | None:
    """A value that changes with the compiler."""
    path = cpp_compiler()
    return None if path is None else (os.path.realpath(path), os.path.getsize(path))


def name(template: str, sizes: Iterable[int], function: str, *flags: object) -> str:
    """The C++ name of a kernel."""
    options = f"<{', '.join(str(int(flag) if isinstance(flag, bool) else flag) for flag in flags)}>" if flags else ""
    return f"{template}<{', '.join(str(int(size)) for size in sizes)}>::{function}{options}"


def build(names: Iterable[str]) -> None:
    """Make the kernels with these names ready to run."""
    with building(names):
        pass


@contextmanager
def building(names: Iterable[str]) -> Iterator[None]:
    """`build` on other threads, while this block runs. Each template's kernels are one library."""
    threads, wanted = torch.get_num_threads(), sorted(set(names))
    flags, groups = _flags(threads), {}
    for template, members in itertools.groupby(wanted, lambda kernel: kernel.partition("<")[0]):
        kernels = list(members)
        if not all((kernel, threads) in _functions for kernel in kernels):
            groups[disk_cache.key(kernels, flags, compiler_identity())] = template, kernels
    builders = [(key, functools.partial(_library_of, *group, flags)) for key, group in groups.items()]
    with ThreadPoolExecutor(threads) as pool:
        shares = [pool.submit(shared_work.entries, dict(builders[n::threads])) for n in range(threads) if builders[n:]]
        yield
    for key, entry in (item for share in shares for item in share.result().items()):
        library = load_library(entry["kernels.so"])
        for index, kernel in enumerate(groups[key][1]):
            _functions[kernel, threads] = ctypes.CFUNCTYPE(None).in_dll(library, f"kernel{index}")


def kernels_in(graph: torch.fx.Graph) -> list[str]:
    return [str(node.args[0]) for node in graph.find_nodes(op="call_function", target=OPERATOR)]


def _library_of(template: str, kernels: list[str], flags: list[str]) -> disk_cache.Entry:
    [header] = (path for path in _HEADERS.glob("*/*.h") if f"struct {template} {{" in path.read_text())
    exports = "".join(f"EXPORT(kernel{index}, {kernel})\n" for index, kernel in enumerate(kernels))
    return {"kernels.so": _compiled(f'#include "{header.relative_to(_HEADERS)}"\n{exports}', flags)}


def function(kernel: str) -> Callable[..., None]:
    """The C function of a kernel. It takes the addresses of its results and then of its inputs."""
    if (kernel, torch.get_num_threads()) not in _functions:
        build([kernel])
    return _functions[kernel, torch.get_num_threads()]


class Address:
    """An argument of a C function: the address of a tensor in C order, or of such a copy that lives as long as this."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor = tensor.contiguous()
        self._as_parameter_ = ctypes.c_void_p(self._tensor.data_ptr())


def load_library(content: bytes) -> ctypes.CDLL:
    """Load the shared library that has these bytes."""
    try:
        with tempfile.NamedTemporaryFile(prefix="cellnet-", suffix=".so") as file:
            file.write(content)
            file.flush()
            return ctypes.CDLL(file.name)
    except OSError as error:
        raise BuildError(f"{error}. Set TMPDIR to a folder whose files may be executed") from None


def _flags(threads: int) -> list[str]:
    # Apple's compiler has no OpenMP.
    threads = 1 if sys.platform == "darwin" else threads
    flags = ["-std=c++17", "-O2", "-ffp-contract=fast", "-fno-exceptions", "-fvisibility=hidden", "-shared", "-fPIC"]
    flags += _TARGET_FLAGS
    return [*flags, f"-DLANES={LANES}", f"-DREGISTERS={_REGISTERS}", f"-DTHREADS={threads}"] + ["-fopenmp"] * (
        threads > 1
    )


def _compiled(source: str, flags: list[str]) -> bytes:
    with tempfile.TemporaryDirectory(prefix="cellnet-") as folder:
        path = Path(folder, "kernels.so")
        command = [str(cpp_compiler()), *flags, f"-I{_HEADERS}", "-x", "c++", "-", "-o", str(path)]
        result = subprocess.run(command, input=source, capture_output=True, text=True, errors="replace")
        if result.returncode:
            raise BuildError(f"{command[0]} ended with status {result.returncode}: {result.stderr}")
        return path.read_bytes()


def as_text(results: Iterable[Result]) -> str:
    """`results` as an operator's argument, which cannot be a nested list."""
    return json.dumps([[list(shape), str(dtype).removeprefix("torch.")] for shape, dtype in results])


def from_text(results: str) -> list[Result]:
    return [Result(shape, getattr(torch, dtype)) for shape, dtype in json.loads(results)]


def _run(kernel: str, results: str, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    tensors = _empty_results(kernel, results, inputs)
    function(kernel)(*map(Address, [*tensors, *inputs]))
    return tensors


def _empty_results(kernel: str, results: str, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    return [inputs[0].new_empty(shape, dtype=dtype) for shape, dtype in from_text(results)]


_imports.introduce(__name__)
_library = torch.library.Library("cellnet", "FRAGMENT")
# Without the tag, Inductor computes a copy of an input for each kernel that reads it.
_library.define("kernel(str kernel, str results, Tensor[] inputs) -> Tensor[]", tags=torch.Tag.flexible_layout)
_library.impl("kernel", _run, "CPU")
torch.library.register_fake("cellnet::kernel", _empty_results, lib=_library)
OPERATOR = torch.ops.cellnet.kernel.default
