"""The Tensor: a thin wrapper around a ``torch.Tensor``, which a trace erases.

It is no subclass, because MindSpore's ``size``, ``max`` and ``std`` mean something else than torch's.
"""

import importlib
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from cellnet import _checks, _messages
from cellnet._compat import old_spellings
from cellnet.common import _hooks, _indexing, _tracing
from cellnet.common._convert import adopt, copy_to_torch
from cellnet.common._methods import Methods
from cellnet.common._wrapping import Axes as Axes
from cellnet.common._wrapping import Wrapper, optional_dtype, torch_dtype, unwrap, wrap
from cellnet.common.dtype import _BY_TORCH, Type, float32

__all__ = ["Tensor", "tensor"]


class Tensor(Methods):
    """An n-dimensional array on the context's device.

    Args:
        input_data: An array, a number, nested lists or a Tensor, which is copied. An array keeps its dtype; Python
            floats give float32 and Python integers int64. A ``torch.Tensor`` is taken as by `from_torch`.
            No gradient flows back to a Parameter, or to the Tensors of a list: use `ops.stack` for that.
        dtype: The element type, if not that of `input_data`.
        shape: With `init`, the shape. Without it, a shape in which None marks the sizes that change, for `set_inputs`.
        init: An initializer that fills the tensor, in place of `input_data`.

    >>> Tensor([[1.0, 2.0], [3.0, 4.0]]).sum(axis=0).asnumpy()
    array([4., 6.], dtype=float32)
    """

    __slots__ = ()
    # Makes ``array * tensor`` a Tensor.
    __array_priority__ = 100

    def __init__(
        self,
        input_data: Any = None,
        dtype: Any = None,
        shape: Sequence[Any] | None = None,
        init: Any = None,
        const_arg: bool = False,
        device: str | None = None,
    ) -> None:
        _checks.only("Tensor", "const_arg", const_arg, False)
        _checks.only("Tensor", "device", device, None)
        if input_data is None and init is None and dtype is not None and (shape is None or None in shape):
            self.__class__ = _Placeholder
            sizes = [-2] if shape is None else [-1 if size is None else size for size in shape]
            self._described = tuple(sizes), _BY_TORCH[torch_dtype(dtype)]
            return
        if (input_data is None) == (init is None) or (shape is None) != (init is None):
            raise ValueError("Tensor takes either input_data, or both shape and init.")
        target = optional_dtype(dtype)
        if init is not None:
            self._data = copy_to_torch(init._array(shape), target or float32._torch)
        elif isinstance(input_data, Tensor):
            self._data = input_data.copy().to(target or input_data)._data
        elif isinstance(input_data, torch.Tensor):
            self._data = adopt(input_data, target)
        elif isinstance(input_data, list | tuple) and input_data and isinstance(input_data[0], Tensor):
            self._data = adopt(torch.stack([unwrap(item).detach() for item in input_data]), target)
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
        return wrap(adopt(tensor))

    def to_torch(self) -> torch.Tensor:
        """The ``torch.Tensor`` that holds the values, with its autograd history. It works in a trace too."""
        return self._data

    @staticmethod
    def from_numpy(array: np.ndarray) -> "Tensor":
        """A Tensor that on the CPU shares the memory of `array`, if that is contiguous and writable."""
        if not isinstance(array, np.ndarray):
            raise TypeError(f"from_numpy takes a NumPy array, but got {type(array).__name__}. Use Tensor(value).")
        shareable = array.flags.carray and array.dtype.isnative and array.dtype.kind in "biuf" and array.size > 1
        if not shareable:
            return Tensor(array)
        # A graph keeps the values that the array has now, and a trace refuses a write to them.
        return wrap(adopt(torch.from_numpy(array.copy() if _tracing.state.tracing else array)))

    @staticmethod
    def from_dlpack(source: Any) -> "Tensor":
        """A Tensor that shares the memory of a DLPack capsule, or of an object with ``__dlpack__``."""
        _tracing.refuse("takes a tensor through DLPack")
        return wrap(adopt(torch.from_dlpack(source)))

    def to_dlpack(self) -> Any:
        """A DLPack capsule of this Tensor's memory."""
        return self.__dlpack__()

    def __dlpack__(self, **options: Any) -> Any:
        return self._values().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._data.__dlpack_device__()

    @property
    def shape(self) -> tuple[int, ...]:
        return old_spellings.Shape(self._data.shape)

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
    def itemsize(self) -> int:
        return self._data.element_size()

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def device(self) -> str:
        return "CPU" if self._data.is_cpu else f"GPU:{self._data.device.index}"

    @property
    def strides(self) -> tuple[int, ...]:
        """The steps along each axis, in bytes."""
        return tuple(step * self.itemsize for step in self._data.stride())

    @property
    def data(self) -> "Tensor":
        """The same memory, as a constant for gradients. Assigning to it overwrites the values."""
        return self._constant()

    @data.setter
    def data(self, value: Any) -> None:
        if (new := unwrap(value)).shape != self._data.shape:
            self._replace("data =", self._data.new_empty(new.shape))
        self.copy_(new.detach())

    def _constant(self) -> "Tensor":
        return wrap(self._data.detach())

    def value(self) -> "Tensor":
        return self

    def set_dtype(self, dtype: Any) -> Type:
        """Cast this Tensor itself."""
        self._replace("set_dtype", self._data.to(torch_dtype(dtype)))
        return self.dtype

    def _replace(self, owner: str, data: torch.Tensor) -> None:
        self._data = data

    @property
    def mT(self) -> "Tensor":
        return self.swapaxes(-1, -2)

    @property
    def T(self) -> "Tensor":
        return self.transpose()

    def __len__(self) -> int:
        return len(self._data)

    def __hash__(self) -> int:
        return id(self)

    if not TYPE_CHECKING:  # With it, a type checker would accept any attribute.

        def __getattr__(self, name):
            if name[0] != "_":
                importlib.import_module("cellnet.ops")  # It adds most methods, and the program may not have needed it.
                if name in vars(Wrapper):
                    return getattr(self, name)
                if hasattr(self, "_parameter"):
                    return getattr(self._parameter, name)
            raise _messages.lacking("Tensor", name, type(self))

    def register_hook(self, hook: Callable[["Tensor"], "Tensor | None"]) -> _hooks.HookHandle:
        """Call `hook` with this tensor's gradient, in the gradient that is being taken. It may return another."""
        _hooks.check(hook)
        if _hooks.is_tracked(self):
            return _hooks.watch(self, hook)
        if not _tracing.state.inline:
            _messages.warn(
                "This hook will not be called, since no gradient is being taken. Register it inside the function "
                "that is differentiated, or on a Parameter."
            )
        return _hooks.HookHandle(lambda: None)

    # Reading values

    def _values(self) -> torch.Tensor:
        _tracing.refuse("needs a tensor's value")
        return self._data.detach()

    def asnumpy(self) -> np.ndarray:
        """A copy of the values: no later step changes it, and a write to it stays there. bfloat16 comes as float32."""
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
        return _tracing.truth(self._data) if self.size == 1 else self.item()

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

    # Indexing

    def __getitem__(self, index: Any) -> "Tensor":
        return _indexing.get_item(self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        _indexing.set_item(self, index, value)

    def __iter__(self) -> Iterator["Tensor"]:
        return (self[row] for row in range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool((self == value).any())


Wrapper._result_class = Tensor


class _Placeholder(Tensor):
    """A shape and a dtype with no values. As in MindSpore, -1 is a size that changes and ``(-2,)`` any shape."""

    __slots__ = ()
    shape = property(lambda self: self._described[0])
    dtype = property(lambda self: self._described[1])
    ndim = property(lambda self: len(self.shape))

    @property
    def _data(self) -> torch.Tensor:  # type: ignore[override]
        raise ValueError(f"{self!r} has no values: it only describes an argument, for set_inputs. Pass real data.")

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return object.__new__, (_Placeholder,), (None, {"_described": self._described})

    def __repr__(self) -> str:
        return f"Tensor(shape={list(self.shape)}, dtype={self.dtype})"

    __str__ = __repr__


def tensor(*args: Any, **kwargs: Any) -> Tensor:
    """`Tensor` as a function."""
    return Tensor(*args, **kwargs)
