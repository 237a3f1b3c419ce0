"""MindSpore's private ways to the settings of `set_auto_parallel_context`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from cellnet import _config, context

_SETTINGS = (
    "device_num", "enable_parallel_optimizer", "full_batch", "global_rank", "gradients_mean", "parallel_mode",
    "parameter_broadcast", "pipeline_stages",
)  # fmt: skip


class AutoParallelContext:
    """Has ``get_<setting>()`` and ``set_<setting>(value)`` for each setting."""

    def get_device_num_is_set(self) -> bool:
        return _config.parallel.device_num is not None

    def get_global_rank_is_set(self) -> bool:
        return _config.parallel.global_rank is not None

    def get_all_reduce_fusion_split_indices(self, group: str = "") -> list[int]:
        return context.get_auto_parallel_context("all_reduce_fusion_config")

    def set_all_reduce_fusion_split_indices(self, indices: Sequence[int], group: str = "") -> None:
        """Where the buckets of gradients end, which changes no result. The last call counts, whatever its group."""
        context.set_auto_parallel_context(all_reduce_fusion_config=indices)

    def reset(self) -> None:
        context.reset_auto_parallel_context()

    def __getattr__(self, name: str) -> Callable[..., Any]:
        verb, _, key = name.partition("_")
        if verb == "get":
            return lambda: context.get_auto_parallel_context(key)
        if verb == "set":
            return lambda value: context.set_auto_parallel_context(**{key: value})
        raise AttributeError(f"auto_parallel_context() has no attribute {name!r}")


def _is_in_data_parallel_mode() -> bool:
    return _config.parallel.parallel_mode == _config.ParallelMode.DATA_PARALLEL


def _is_in_auto_parallel_mode() -> bool:
    return False


_is_sharding_propagation = _is_in_auto_parallel_mode
globals().update({f"_get_{key}": functools.partial(context.get_auto_parallel_context, key) for key in _SETTINGS})

__all__ = [name for name in globals() if name.startswith(("_get_", "_is_"))]
