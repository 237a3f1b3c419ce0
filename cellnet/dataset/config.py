"""Settings for all datasets."""

from collections.abc import Callable
from typing import Any

from cellnet import _checks, _messages

__all__ = [
    "get_auto_num_workers", "get_enable_autotune", "get_enable_shared_mem", "get_enable_watchdog",
    "get_multiprocessing_timeout_interval", "get_num_parallel_workers", "get_numa_enable", "get_prefetch_size",
    "get_seed", "set_auto_num_workers", "set_enable_autotune", "set_enable_shared_mem", "set_enable_watchdog",
    "set_multiprocessing_timeout_interval", "set_num_parallel_workers", "set_numa_enable", "set_prefetch_size",
    "set_seed",
]  # fmt: skip

_DEFAULT_SEED = 5489

_seed: int | None = None
_workers = 8
_prefetch = 16
_shared_memory = True


def set_seed(seed: int) -> None:
    """Set the seed of order and augmentation. For datasets it overrides ``cellnet.set_seed``."""
    global _seed
    _seed = _checks.integer("dataset.config.set_seed", "seed", seed, minimum=0)


def get_seed() -> int:
    """The seed from `set_seed`, or else that from ``cellnet.set_seed``, or else 5489."""
    seed = _chosen_seed()
    return _DEFAULT_SEED if seed is None else seed


def set_num_parallel_workers(num: int) -> None:
    """Set the most worker processes for a pipeline that names no number and runs no Python code of yours."""
    global _workers
    _workers = _checks.integer("dataset.config.set_num_parallel_workers", "num", num)


def get_num_parallel_workers() -> int:
    return _workers


def set_prefetch_size(size: int) -> None:
    """Set how many pieces of work, a batch or a few small ones each, the workers together may be ahead."""
    global _prefetch
    _prefetch = _checks.integer("dataset.config.set_prefetch_size", "size", size)


def get_prefetch_size() -> int:
    return _prefetch


def set_enable_shared_mem(enable: bool) -> None:
    """With False, workers send their results through pipes. That is slower, but needs no room in ``/dev/shm``."""
    global _shared_memory
    _shared_memory = _checks.flag("dataset.config.set_enable_shared_mem", "enable", enable)


def get_enable_shared_mem() -> bool:
    return _shared_memory


def _hint(default: Any) -> tuple[Callable[..., None], Callable[[], Any]]:
    values = [default]

    def setter(*args: Any, **kwargs: Any) -> None:
        """Tunes MindSpore's own workers and changes no row, so the value is only kept for the getter."""
        values[0] = (*args, *kwargs.values())[0]

    return setter, lambda: values[0]


set_auto_num_workers, get_auto_num_workers = _hint(False)
set_enable_autotune, get_enable_autotune = _hint(False)
set_enable_watchdog, get_enable_watchdog = _hint(True)
set_multiprocessing_timeout_interval, get_multiprocessing_timeout_interval = _hint(300)
set_numa_enable, get_numa_enable = _hint(False)


def _chosen_seed() -> int | None:
    from cellnet.common import seed

    return seed.get_seed() if _seed is None else _seed


__getattr__ = _messages.explain_lacking(__name__)
