"""MindSpore's types of whole values, which graph code asks for with ``typeof``."""

from dataclasses import dataclass
from typing import Any

from cellnet.common import Tensor, Type, bool_, float32, int64


@dataclass(frozen=True)
class TensorType:
    """The type of a Tensor."""

    element: Type | None = None

    def element_type(self) -> Type | None:
        return self.element


@dataclass(frozen=True)
class Tuple:
    """The type of a tuple."""


@dataclass(frozen=True)
class List:
    """The type of a list."""


tensor_type = TensorType()


def typeof(value: Any) -> Any:
    """The type of a Tensor, a tuple or a list, or the dtype of a number."""
    if isinstance(value, Tensor):
        return TensorType(value.dtype)
    for kind, found in ((bool, bool_), (int, int64), (float, float32), (tuple, Tuple()), (list, List())):
        if isinstance(value, kind):
            return found
    raise TypeError(f"typeof takes a Tensor, a number, a tuple or a list, but got {type(value).__name__}. Use type().")
