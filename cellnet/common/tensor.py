"""The Tensor: a thin wrapper around a ``torch.Tensor``, which a trace erases.

It is no subclass, because MindSpore's ``size``, ``max`` and ``std`` mean something else than torch's.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from cellnet import _checks
from cellnet.common import _tracing
from cellnet.common._convert import adopt, copy_to_torch
from cellnet.common.dtype import _BY_TORCH, Type, _to_torch, float32

__all__ = ["Tensor"]

Axes = int | Sequence[int] | None


def _operator(function: Callable[[Any, Any], torch.Tensor], *, reflected: bool = False) -> Callable[..., "Tensor"]:
    def method(self: "Tensor", other: Any) -> "Tensor":
        if not isinstance(other, _OPERANDS):
            return NotImplemented
        left, right = self._data, _operand(other)
        return _wrap(function(right, left) if reflected else function(left, right))

    return method


class Tensor:
    """An n-dimensional array on the context's device.

    Args:
        input_data: An array, a number, nested lists or a Tensor, which is copied. An array keeps its dtype; Python
            floats give float32 and Python integers int64. A ``torch.Tensor`` is taken as by `from_torch`.
        dtype: The element type, if not that of `input_data`.
        shape: With `init`, the shape.
        init: An initializer that fills the tensor, in place of `input_data`.

    >>> Tensor([[1.0, 2.0], [3.0, 4.0]]).sum(axis=0).asnumpy()
    array([4., 6.], dtype=float32)
    """

    __slots__ = ("__weakref__", "_data")
    _data: torch.Tensor
    # Makes ``array * tensor`` a Tensor.
    __array_priority__ = 100

    def __init__(
        self, input_data: Any = None, dtype: Any = None, shape: Sequence[int] | None = None, init: Any = None
    ) -> None:
        if (input_data is None) == (init is None) or (shape is None) != (init is None):
            raise ValueError("Tensor takes either input_data, or both shape and init.")
        target = None if dtype is None else _to_torch(dtype)
        if init is not None:
            self._data = copy_to_torch(init._array(shape), target or float32._torch)
        elif isinstance(input_data, Tensor):
            self._data = input_data._data.to(target or input_data._data.dtype, copy=True)
        elif isinstance(input_data, torch.Tensor):
            self._data = adopt(input_data, target)
        else:
            self._data = copy_to_torch(input_data, target)

    # Sharing memory with other libraries

    @staticmethod
    def from_torch(tensor: torch.Tensor) -> "Tensor":
        """A Tensor that shares the memory and the autograd history of `tensor`. It works in a trace too.

        A tensor on another device than the context's is copied there.
        """
        if not isinstance(tensor, torch.Tensor):
            raise TypeError(f"from_torch takes a torch.Tensor, but got {type(tensor).__name__}. Use Tensor(value).")
        return _wrap(adopt(tensor))

    def to_torch(self) -> torch.Tensor:
        """The ``torch.Tensor`` that holds the values, with its autograd history. It works in a trace too."""
        return self._data

    @staticmethod
    def from_numpy(array: np.ndarray) -> "Tensor":
        """A Tensor that on the CPU shares the memory of `array`, if that is contiguous and writable."""
        if not isinstance(array, np.ndarray):
            raise TypeError(f"from_numpy takes a NumPy array, but got {type(array).__name__}. Use Tensor(value).")
        shareable = array.flags.carray and array.dtype.isnative and array.dtype.kind in "biuf" and array.size > 1
        return _wrap(adopt(torch.from_numpy(array))) if shareable and not _tracing.state.tracing else Tensor(array)

    @staticmethod
    def from_dlpack(source: Any) -> "Tensor":
        """A Tensor that shares the memory of a DLPack capsule, or of an object with ``__dlpack__``."""
        _tracing.refuse("takes a tensor through DLPack")
        return _wrap(adopt(torch.from_dlpack(source)))

    def to_dlpack(self) -> Any:
        """A DLPack capsule of this Tensor's memory."""
        return self.__dlpack__()

    def __dlpack__(self, **options: Any) -> Any:
        return self._values().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._data.__dlpack_device__()

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._data.shape)

    @property
    def dtype(self) -> Type:
        return _BY_TORCH[self._data.dtype]

    @property
    def ndim(self) -> int:
        return self._data.ndim

    @property
    def size(self) -> int:
        """The number of elements."""
        return self._data.numel()

    @property
    def T(self) -> "Tensor":
        return self.transpose()

    def __len__(self) -> int:
        return len(self._data)

    def __hash__(self) -> int:
        return id(self)

    # Reading values

    def _values(self) -> torch.Tensor:
        _tracing.refuse("needs a tensor's value")
        return self._data.detach()

    def asnumpy(self) -> np.ndarray:
        """A copy of the values, which no later step changes. bfloat16 comes as float32."""
        values = self._values()
        return (values.float() if values.dtype == torch.bfloat16 else values).cpu().numpy().copy()

    def numpy(self) -> np.ndarray:
        return self.asnumpy()

    def item(self) -> Any:
        """The value of a tensor with one element, as a Python number."""
        if self.size != 1:
            raise ValueError(f"Only a Tensor with one element is a single value, but this one has shape {self.shape}.")
        return self._values().item()

    def tolist(self) -> Any:
        return self._values().tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.asnumpy(), dtype)

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __index__(self) -> int:
        return operator.index(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __str__(self) -> str:
        return str(self.asnumpy())

    def __repr__(self) -> str:
        return f"Tensor(shape={list(self.shape)}, dtype={self.dtype}, value= {self.asnumpy()})"

    # Arithmetic

    __add__ = __radd__ = _operator(operator.add)
    __mul__ = __rmul__ = _operator(operator.mul)
    __sub__, __rsub__ = _operator(operator.sub), _operator(operator.sub, reflected=True)
    __truediv__, __rtruediv__ = _operator(operator.truediv), _operator(operator.truediv, reflected=True)
    __floordiv__, __rfloordiv__ = _operator(operator.floordiv), _operator(operator.floordiv, reflected=True)
    __mod__, __rmod__ = _operator(operator.mod), _operator(operator.mod, reflected=True)
    __pow__, __rpow__ = _operator(operator.pow), _operator(operator.pow, reflected=True)
    __matmul__, __rmatmul__ = _operator(operator.matmul), _operator(operator.matmul, reflected=True)
    __lt__, __le__ = _operator(operator.lt), _operator(operator.le)
    __gt__, __ge__ = _operator(operator.gt), _operator(operator.ge)
    __eq__: Any = _operator(operator.eq)
    __ne__: Any = _operator(operator.ne)

    def __neg__(self) -> "Tensor":
        return _wrap(-self._data)

    def abs(self) -> "Tensor":
        return _wrap(self._data.abs())

    __abs__ = abs

    def sum(self, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> "Tensor":
        target = None if dtype is None else _to_torch(dtype)
        return _wrap(self._data.sum(_axes(axis), keepdim=keepdims, dtype=target))

    def mean(self, axis: Axes = None, keep_dims: bool = False) -> "Tensor":
        return _wrap(self._data.mean(_axes(axis), keepdim=keep_dims))

    def argmax(self, axis: int | None = None, keepdims: bool = False) -> "Tensor":
        return _wrap(self._data.argmax(axis, keepdim=keepdims))

    # Shape and type

    def astype(self, dtype: Any, copy: bool = True) -> "Tensor":
        return _wrap(self._data.to(_to_torch(dtype), copy=copy))

    def copy(self) -> "Tensor":
        return _wrap(self._data.clone())

    def reshape(self, *shape: Any) -> "Tensor":
        return _wrap(self._data.reshape(*shape))

    view = reshape

    def transpose(self, *axes: Any) -> "Tensor":
        """Put the axes in the given order, or reverse them."""
        return _wrap(self._data.permute(*axes or (tuple(reversed(range(self.ndim))),)))

    def flatten(self, order: str = "C", *, start_dim: int = 0, end_dim: int = -1) -> "Tensor":
        _checks.only("flatten", "order", order, "C")
        return _wrap(self._data.flatten(start_dim, end_dim))

    def __getitem__(self, index: Any) -> "Tensor":
        parts = index if isinstance(index, tuple) else (index,)
        return _wrap(self._data[tuple(part._data if isinstance(part, Tensor) else part for part in parts)])

    def __iter__(self) -> Iterator["Tensor"]:
        return map(_wrap, self._data)


_OPERANDS = (Tensor, torch.Tensor, int, float, np.ndarray, np.generic, list, tuple)


def _wrap(data: torch.Tensor) -> Tensor:
    """A Tensor around `data`, with no copy."""
    tensor = object.__new__(Tensor)
    tensor._data = data
    return tensor


def _unwrap(value: Any) -> torch.Tensor:
    """The torch tensor of a Tensor, or a new one for anything that `Tensor` accepts."""
    if isinstance(value, Tensor):
        return value._data
    return adopt(value) if isinstance(value, torch.Tensor) else copy_to_torch(value)


def _as_tensor(value: Any) -> Tensor:
    return value if isinstance(value, Tensor) else Tensor(value)


def _operand(value: Any) -> Any:
    """Like `_unwrap`, but a number stays a number, so that it takes the other operand's dtype."""
    if isinstance(value, np.generic):
        return value.item()
    return value if isinstance(value, int | float) else _unwrap(value)


def _axes(axis: Axes) -> tuple[int, ...] | None:
    """torch's form of a reduction's axes. Both None and ``()`` mean all."""
    if axis is None:
        return None
    return (tuple(axis) or None) if isinstance(axis, Sequence) else (axis,)
