"""MindSpore's ``runtime`` and ``device_context``, and its check of an installation."""

from collections.abc import Callable
from typing import Any

import torch

from cellnet import _config, _own_version, context
from cellnet._compat import hints, old_spellings
from cellnet.common import Tensor, _tracing

#: The names of ``runtime``.
__all__ = [
    "current_stream", "dispatch_threads_num", "empty_cache", "launch_blocking", "max_memory_allocated",
    "max_memory_reserved", "memory_allocated", "memory_reserved", "reset_peak_memory_stats", "set_cpu_affinity",
    "set_kernel_launch_group", "set_memory", "synchronize",
]  # fmt: skip

# These tune MindSpore's memory pool and threads.
dispatch_threads_num = launch_blocking = set_cpu_affinity = set_kernel_launch_group = set_memory = hints.ignore


def _on_gpu(name: str, otherwise: Any = None) -> Callable[[], Any]:
    def call() -> Any:
        if otherwise is not None:
            _tracing.refuse("reads the memory in use")
        is_real = _config.device().type == "cuda" and not _tracing.state.tracing
        return getattr(torch.cuda, name)() if is_real else otherwise

    return call


synchronize, empty_cache, current_stream = map(_on_gpu, ("synchronize", "empty_cache", "current_stream"))
reset_peak_memory_stats = _on_gpu("reset_peak_memory_stats")
memory_allocated, max_memory_allocated = _on_gpu("memory_allocated", 0), _on_gpu("max_memory_allocated", 0)
memory_reserved, max_memory_reserved = _on_gpu("memory_reserved", 0), _on_gpu("max_memory_reserved", 0)


def conv_allow_tf32(value: bool) -> None:
    context.set_context(gpu_config={"conv_allow_tf32": value})


def matmul_allow_tf32(value: bool) -> None:
    context.set_context(gpu_config={"matmul_allow_tf32": value})


def set_deterministic(deterministic: bool) -> None:
    context.set_context(deterministic="ON" if deterministic else "OFF")


def run_check() -> None:
    """Print the versions, and try a multiplication on the context's device."""
    print(f"cellnet {_own_version}, with the API of MindSpore {old_spellings.MINDSPORE_VERSION}")
    if (product := (Tensor([1.0, 2.0]) * Tensor([3.0, 4.0])).tolist()) != [3, 8]:
        raise RuntimeError(f"[1, 2] * [3, 4] gave {product}. Run `cellnet doctor`.")
    print(f"A multiplication on the {context.get_context('device_target')} is correct. `cellnet doctor` checks more.")
