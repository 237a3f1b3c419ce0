"""Element types."""

from typing import Any

import numpy as np
import torch

__all__ = [
    "Type", "bfloat16", "bool_", "byte", "cdouble", "cfloat", "complex64", "complex128", "complex_type", "double",
    "dtype_to_nptype", "float16", "float32", "float64", "float_", "float_type", "half", "int8", "int16", "int32",
    "int64", "int_", "int_type", "intc", "intp", "long", "number_type", "pytype_to_dtype", "short", "single", "ubyte",
    "uint", "uint8", "uint16", "uint32", "uint64", "uint_type", "uintc", "uintp", "ushort",
]  # fmt: skip

_BY_TORCH: dict[torch.dtype, "Type"] = {}


class Type:
    """The type of a tensor's elements, such as `float32`. There is one object for each."""

    __slots__ = ("_attribute", "_name", "_torch")

    def __init__(self, name: str, attribute: str) -> None:
        self._name, self._attribute = name, attribute
        self._torch: torch.dtype = getattr(torch, attribute.rstrip("_"))
        _BY_TORCH[self._torch] = self

    def __str__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"cellnet.{self._attribute}"

    def __reduce__(self) -> str:
        return self._attribute


class _Kind(Type):
    """The base of the classes that ``isinstance`` tells apart. ``Float(32)`` is `float32`."""

    __slots__ = ()

    def __new__(cls, bits: int | str = "") -> Any:
        name = f"{cls.__name__}{bits}"
        if name not in _NAMES:
            raise TypeError(f"There is no dtype {name}. Use one such as float32, which is also Float(32).")
        return _BY_TORCH.get(getattr(torch, name.lower())) or super().__new__(cls)

    def __init__(self, bits: int | str = "") -> None:
        name = f"{type(self).__name__}{bits}"
        super().__init__(name, name.lower() if bits else "bool_")


_BITS = {"Int": (8, 16, 32, 64), "UInt": (8, 16, 32, 64), "BFloat": (16,), "Float": (16, 32, 64), "Complex": (64, 128)}
_NAMES = {"Bool", *(f"{kind}{bits}" for kind, sizes in _BITS.items() for bits in sizes)}
Bool, Int, UInt, BFloat, Float, Complex = (type(kind, (_Kind,), {"__slots__": ()}) for kind in ("Bool", *_BITS))

bool_: Type = Bool()
int8: Type = Int(8)
int16: Type = Int(16)
int32: Type = Int(32)
int64: Type = Int(64)
uint8: Type = UInt(8)
uint16: Type = UInt(16)
uint32: Type = UInt(32)
uint64: Type = UInt(64)
bfloat16: Type = BFloat(16)
float16: Type = Float(16)
float32: Type = Float(32)
float64: Type = Float(64)
complex64: Type = Complex(64)
complex128: Type = Complex(128)

half, single, double, float_, cfloat, cdouble = float16, float32, float64, float32, complex64, complex128
byte, short, intc, int_, intp, long = int8, int16, int32, int32, int64, int64
ubyte, ushort, uintc, uint, uintp = uint8, uint16, uint32, uint32, uint64

int_type, uint_type = (int8, int16, int32, int64), (uint8, uint16, uint32, uint64)
float_type, complex_type = (float16, float32, float64, bfloat16), (complex64, complex128)
number_type = (*int_type, *uint_type, *float_type, *complex_type)

_BY_NAME = {item._attribute.rstrip("_"): item for item in _BY_TORCH.values()}


def pytype_to_dtype(obj: Any) -> Type:
    """The dtype for a NumPy dtype, a torch dtype, a Python type or a name."""
    if isinstance(obj, Type):
        return obj
    try:
        if isinstance(obj, torch.dtype):
            return _BY_TORCH[obj]
        if obj is not None:
            return _BY_NAME[obj if isinstance(obj, str) else np.dtype(obj).name]
    except (KeyError, TypeError):
        pass
    raise TypeError(f"{obj!r} is not a dtype that cellnet has. Use one of {', '.join(_BY_NAME)}.")


def dtype_to_nptype(type_: Type) -> type[np.generic]:
    """The NumPy scalar type for a dtype. NumPy has no bfloat16, so that gives float32."""
    return np.float32 if type_ is bfloat16 else getattr(np, type_._attribute)
