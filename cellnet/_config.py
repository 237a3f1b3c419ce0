"""The values of the process-wide settings, which `cellnet.context` checks and changes."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import torch

from cellnet import _checks, _environment
from cellnet._job import launchers

GRAPH_MODE = 0
PYNATIVE_MODE = 1


class ParallelMode:
    """Values of ``parallel_mode``. cellnet implements the first two."""

    STAND_ALONE = "stand_alone"
    DATA_PARALLEL = "data_parallel"
    HYBRID_PARALLEL = "hybrid_parallel"
    SEMI_AUTO_PARALLEL = "semi_auto_parallel"
    AUTO_PARALLEL = "auto_parallel"
    MODE_LIST: ClassVar = [STAND_ALONE, DATA_PARALLEL, HYBRID_PARALLEL, SEMI_AUTO_PARALLEL, AUTO_PARALLEL]


@dataclass
class Settings:
    mode: int = PYNATIVE_MODE
    compile: bool = field(default_factory=lambda: _checks.environment_switch("CELLNET_COMPILE"))
    compile_after: int = field(default_factory=lambda: _checks.environment_integer("CELLNET_COMPILE_AFTER", 256, 0))
    device_target: str | None = None
    device_id: int = 0
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    ignored: dict[str, Any] = field(default_factory=dict)
    gpu_config: dict[str, Any] = field(default_factory=dict)
    find_nan: bool = field(default_factory=lambda: _checks.environment_switch("CELLNET_FIND_NAN", "0"))
    said_cpu_stands_in: bool = False
    #: Written by ``communication.init``.
    placement: launchers.Placement | None = None


@dataclass
class ParallelSettings:
    parallel_mode: str = ParallelMode.STAND_ALONE
    device_num: int | None = None
    global_rank: int | None = None
    gradients_mean: bool = False
    all_reduce_fusion_config: tuple[int, ...] = ()
    parameter_broadcast: bool = False
    enable_parallel_optimizer: bool = False


_environment.check()
settings = Settings()
parallel = ParallelSettings()
#: What `set_seed` was last given, and the stream that initializers draw from.
seed: int | None = None
weight_stream: np.random.Generator | None = None
#: The seed that `set_seed` gave torch, if it made one for this rank.
rank_seed: int | None = None


class _Thread(threading.local):
    on_cpu = False


_thread, _CPU = _Thread(), torch.device("cpu")
# A forked process, such as a loader's worker, cannot use its parent's GPU.
os.register_at_fork(after_in_child=lambda: setattr(settings, "device", _CPU))


def device() -> torch.device:
    """Where new tensors go."""
    return _CPU if _thread.on_cpu else settings.device


@contextmanager
def on_cpu() -> Iterator[None]:
    """In this block, this thread's new tensors go on the CPU."""
    outer, _thread.on_cpu = _thread.on_cpu, True
    try:
        yield
    finally:
        _thread.on_cpu = outer


def parallelism() -> tuple[Any, ...]:
    """The parallel settings that a train step's results depend on."""
    if parallel.parallel_mode == ParallelMode.STAND_ALONE:
        return ()
    ranks = parallel.device_num or (settings.placement and settings.placement.size)
    return parallel.gradients_mean, ranks, parallel.enable_parallel_optimizer


def shards_optimizers() -> bool:
    return parallel.enable_parallel_optimizer and settings.placement is not None and settings.placement.size > 1


@contextmanager
def weights_from(own_seed: int | None) -> Iterator[None]:
    """In this block initializers draw from a stream of their own: that of `own_seed`, the global seed or 0."""
    global weight_stream
    outer, weight_stream = weight_stream, np.random.default_rng((seed or 0) if own_seed is None else own_seed)
    try:
        yield
    finally:
        weight_stream = outer
