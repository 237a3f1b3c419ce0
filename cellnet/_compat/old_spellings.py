"""Spellings from MindSpore 0.x and 1.x, and settings that have no meaning here.

Old names of classes and functions are aliases in the ``__init__`` of the package that had them.
"""

import functools
import opcode
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

#: The release whose names and results cellnet follows.
MINDSPORE_VERSION = "2.10.0"

RENAMED_SETTINGS = {"mirror_mean": "gradients_mean"}

#: These tune MindSpore's own compiler, memory pool or logs, and change no result.
IGNORED_SETTINGS = frozenset({
    "check_bprop", "compile_cache_path", "debug_level", "enable_auto_mixed_precision", "enable_compile_cache",
    "enable_dynamic_memory", "enable_graph_kernel", "enable_loop_sink", "enable_mem_reuse", "enable_reduce_precision",
    "enable_sparse", "enable_task_sink", "graph_kernel_flags", "inter_op_parallel_num", "jit_config", "jit_level",
    "jit_syntax_level", "max_call_depth", "max_device_memory", "memory_optimize_level", "mempool_block_size",
    "pynative_synchronize", "reserve_class_name_in_scope", "runtime_num_threads", "save_graphs", "save_graphs_path",
    "variable_memory_max_size",
    # These are for Ascend, and in MindSpore have no effect on other devices either.
    "ascend_config", "auto_tune_mode", "enable_ge", "memory_offload", "op_timeout",
})  # fmt: skip

#: These only tune the parallel modes that cellnet refuses, or how messages are packed. Each reads as given here.
IGNORED_PARALLEL_SETTINGS = {
    "auto_parallel_search_mode": "recursive_programming",
    "comm_fusion": None,
    "enable_alltoall": False,
    "search_mode": "recursive_programming",
    "strategy_ckpt_load_file": "",
    "strategy_ckpt_save_file": "",
}

#: Parallel settings that are accepted at MindSpore's default value alone.
DEFAULT_ONLY_PARALLEL_SETTINGS = {
    "dataset_strategy": "data_parallel",
    "full_batch": False,
    "grad_accumulation_step": 1,
    "gradient_fp32_sync": True,
    "loss_repeated_mean": True,
    "pipeline_stages": 1,
}


def pad_mode(value: Any) -> Any:
    """``'SAME'`` is ``'same'``."""
    return value.lower() if isinstance(value, str) else value


def is_grad(init: Callable[..., None]) -> Callable[..., None]:
    """``SoftmaxCrossEntropyWithLogits(is_grad=False, sparse=True)`` gives the batch mean."""

    @functools.wraps(init)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> None:
        if "is_grad" in kwargs:
            if kwargs.pop("is_grad") and kwargs.get("sparse"):
                raise NotImplementedError(
                    "SoftmaxCrossEntropyWithLogits: is_grad=True, which returned a gradient in place of the loss, "
                    "is not implemented. Use is_grad=False, and value_and_grad for the gradient."
                )
            if kwargs.get("reduction") is None:
                kwargs["reduction"] = "mean" if kwargs.get("sparse") else "none"
        init(self, *args, **kwargs)

    return wrapper


def leading_name(init: Callable[..., None]) -> Callable[..., None]:
    """``GradOperation('get_all', get_all=True)`` began with a name, which meant nothing."""

    @functools.wraps(init)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> None:
        init(self, *args[bool(args) and isinstance(args[0], str) :], **kwargs)

    return wrapper


class _Tuple(tuple[Any, ...]):
    __slots__ = ()

    @classmethod
    def _make(cls, items: Iterable[Any]) -> Self:
        """As a named tuple's. With it a trace treats the class as a tuple."""
        return cls(items)


class Shape(_Tuple):
    """A Tensor's shape, which was a method: ``x.shape()``."""

    __slots__ = ()

    def __call__(self) -> tuple[int, ...]:
        return tuple(self)


class Results(_Tuple):
    """Results of which an assignment may name just the first few, like MindSpore's graph mode: ``y, h = lstm(...)``."""

    __slots__ = ()

    def __iter__(self) -> Iterator[Any]:
        caller = sys._getframe(1)
        instruction, count = caller.f_code.co_code[caller.f_lasti : caller.f_lasti + 2]
        return iter(self[: count if instruction == opcode.opmap["UNPACK_SEQUENCE"] else None])
