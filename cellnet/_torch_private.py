"""Every private or experimental torch API that cellnet uses. Each has a test.

The tracing imports take seconds, so they wait until a function needs them.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_flatten, tree_map, tree_unflatten

__all__ = ["tree_flatten", "tree_map", "tree_unflatten"]


def trace_on_fake_tensors(function: Callable[..., Any], examples: Sequence[torch.Tensor]) -> torch.fx.GraphModule:
    """The ATen operations of ``function(*examples)``. A real tensor that it touches becomes a ``get_attr`` node."""
    from torch.fx.experimental.proxy_tensor import make_fx

    return make_fx(function, tracing_mode="fake", _allow_non_fake_inputs=True)(*examples)


def real_tensors() -> AbstractContextManager[Any]:
    """Inside this block of a trace, operations really run and are not recorded."""
    return _disable_current_modes()


def write_count(tensor: torch.Tensor) -> int:
    """A number that grows whenever `tensor` or a view of it is written in place, in a trace too."""
    return tensor._version


def assert_on_device(condition: torch.Tensor, message: str) -> None:
    """Fail if `condition` is false, without making the host wait for the device."""
    torch._assert_async(condition, message)


def compiler_errors() -> tuple[type[Exception], ...]:
    """What ``torch.compile`` raises when it cannot build a graph. Nothing of the graph has run by then."""
    from torch._dynamo.exc import TorchDynamoException

    return (TorchDynamoException,)
