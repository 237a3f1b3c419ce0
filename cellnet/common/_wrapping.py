"""Between Tensors and the torch tensors in them, and between Tensor and the operations that are its methods."""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np
import torch

from cellnet.common._convert import adopt, copy_to_torch
from cellnet.common._tracing import SYMBOLS
from cellnet.common._transfer import to_device as to_device
from cellnet.common.dtype import pytype_to_dtype

if TYPE_CHECKING:
    from cellnet.common.tensor import Tensor

Axes = int | Sequence[int] | None
T = TypeVar("T")

#: torch stores these but has few kernels for them, so they are computed with as int64.
WIDE_UNSIGNED = frozenset({torch.uint16, torch.uint32, torch.uint64})

_NUMBERS = (int, float, complex, *SYMBOLS)
_SYNONYMS = (("axis", "dim"), ("keepdims", "keep_dims", "keepdim"))


class Wrapper:
    """The data of a Tensor. Each declaration in `cellnet.ops` adds its methods here."""

    __slots__ = ("__weakref__", "_data", "_described", "_origin", "_parameter", "_tag")
    _data: torch.Tensor
    #: Set, in place of the data, in a Tensor that stands for an argument of `set_inputs`: its shape and dtype.
    _described: tuple[tuple[int, ...], Any]
    #: While a gradient is taken: the Tensor that this one is a slice of, and the index. Otherwise it is not set.
    _origin: tuple[Tensor, Any]
    #: Set in ``parameter.data``, which leaves writes and attributes such as `name` to that Parameter.
    _parameter: Tensor
    #: Set in a `Tagged`. The slot is here so that one can turn into a plain Tensor.
    _tag: torch.Tensor
    #: `Tensor`, which is defined after the functions that return one.
    _result_class: ClassVar[type[Tensor]]


class _Functions:
    def __getattr__(self, name: str) -> Any:
        importlib.import_module("cellnet.ops")
        return object.__getattribute__(self, name)


#: Each declaration in `cellnet.ops` adds its function here. That package needs this one, so it is loaded on first use.
functions = _Functions()


def wrap(data: torch.Tensor) -> Tensor:
    """A Tensor around `data`, with no copy."""
    tensor = object.__new__(Wrapper._result_class)
    tensor._data = data
    return tensor


def unwrap(value: Any) -> torch.Tensor:
    """The torch tensor of a Tensor, or a new one for anything that `Tensor` accepts."""
    if isinstance(value, Wrapper):
        return value._data
    return adopt(value) if isinstance(value, torch.Tensor) else copy_to_torch(value)


def as_tensor(value: Any) -> Tensor:
    """`value` itself if it is a Tensor, and otherwise a new one."""
    return value if isinstance(value, Wrapper._result_class) else Wrapper._result_class(value)


def operand(value: Any) -> Any:
    """Like `unwrap`, but a number stays a number, so that it takes the other operand's dtype."""
    if isinstance(value, np.generic):
        return value.item()
    return value if isinstance(value, _NUMBERS) else unwrap(value)


def widened(data: torch.Tensor) -> torch.Tensor:
    return data.long() if data.dtype in WIDE_UNSIGNED else data


def indices(value: Any) -> torch.Tensor:
    """`value` as int64 positions."""
    data = unwrap(value)
    if data.is_floating_point() and data.numel():
        raise TypeError(f"An index must hold integers, but got {wrap(data).dtype}. Cast it with astype(int32).")
    return data.long()


def torch_dtype(dtype: Any) -> torch.dtype:
    return pytype_to_dtype(dtype)._torch


def optional_dtype(dtype: Any) -> torch.dtype | None:
    return None if dtype is None else torch_dtype(dtype)


def axes(axis: Axes) -> tuple[int, ...] | None:
    """torch's form of a reduction's axes. Both None and ``()`` mean all."""
    return None if axis is None else sizes(axis) or None


def sizes(*values: Any) -> tuple[int, ...]:
    """Integers that were given one by one, as a sequence or as a Tensor."""
    if len(values) == 1 and isinstance(values[0], Wrapper | np.ndarray):
        values = (values[0].tolist(),)  # type: ignore[union-attr]
    return tuple(values[0] if len(values) == 1 and isinstance(values[0], Sequence) else values)


def any_spelling(function: Callable[..., T]) -> Callable[..., T]:
    """Accept ``dim`` for ``axis``, ``keepdim`` for ``keepdims`` and the reverse, as MindSpore's methods do."""
    own = inspect.signature(function).parameters
    renamed = {other: name for group in _SYNONYMS for name in group if name in own for other in group if other != name}

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> T:
        spelled = {renamed.get(name, name): value for name, value in kwargs.items()}
        if len(spelled) != len(kwargs):
            raise TypeError(f"{function.__name__} got one argument under two names, among {', '.join(kwargs)}.")
        return function(*args, **spelled)

    return wrapper
