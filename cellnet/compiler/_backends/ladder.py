"""Builds a graph with the fastest backend that works, and warns if that is not the fastest one that suits it."""

from cellnet import _messages
from cellnet.compiler._backends.any_size import AnySize
from cellnet.compiler._backends.cpu.backend import CpuStep
from cellnet.compiler._backends.cuda_graph import CudaGraph
from cellnet.compiler._backends.protocol import Backend, Request, Unsuited, cause
from cellnet.compiler._backends.torch_compile import TorchCompile
from cellnet.compiler._backends.traced import Traced
from cellnet.compiler._kernels import launch
from cellnet.compiler._support import memory_overlap

#: The fastest comes first. `Traced`, which cannot fail, comes after them all.
BACKENDS: tuple[type[Backend], ...] = (CpuStep, CudaGraph, TorchCompile)

# By a graph's key: the backend that worked after another failed, which is not worth a second try.
_fallbacks: dict[str, type[Backend]] = {}


def build(request: Request) -> Backend:
    on_cpu = not any(data.is_cuda for data in request.inputs)
    if on_cpu and launch.cpp_compiler() is None:
        return _traced(
            request,
            "No C++ compiler was found, so graphs run as traced, which is slower. For the full speed install one "
            f"({launch.INSTALL_COMPILER}), or name it in CXX.",
        )
    # Compiled code orders its reads and writes as if no two inputs shared memory.
    written_state = [place - request.moving for place in request.written if place >= request.moving]
    if memory_overlap.overlap_a_write(request.inputs[request.moving :], written_state):
        return _traced(
            request,
            "A graph runs as traced, which is slower, because it writes to a tensor whose memory it also reaches "
            "through another, as with two slices of one buffer. Keep the buffer, and slice it inside construct.",
        )
    failed = reason = ""
    known = AnySize if AnySize.suits(request) else _fallbacks.get(request.key)
    for backend in [known] if known else (backend for backend in BACKENDS if backend.suits(request)):
        try:
            built = backend.build(request)
        except Exception as error:
            if request.with_passes:
                failed, reason = backend.name, cause(error)
            # Unless it was only the form of Inductor's code, the cause may be in a pass.
            request.with_passes &= isinstance(error, Unsuited)
            if on_cpu and not launch.compiler_works():
                break
        else:
            if failed:
                _fallbacks[request.key] = backend
                _messages.warn_once(
                    f"A graph runs through plain {backend.name}, which is slower than a {failed}: {reason}."
                )
            return built
    return _traced(
        request,
        f"Compiling failed, so a graph runs as traced, which is slower: {reason}. "
        "`cellnet doctor` checks the compiler.",
    )


def _traced(request: Request, warning: str) -> Backend:
    _messages.warn_once(warning)
    return Traced.build(request)
