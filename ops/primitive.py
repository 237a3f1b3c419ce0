"""The base of the operation classes."""

from typing import Any, Self

__all__ = ["Primitive"]


class Primitive:
    """An operation whose settings are given first and whose tensors are given in the call."""

    @property
    def name(self) -> str:
        return type(self).__name__

    def add_prim_attr(self, name: str, value: Any) -> Self:
        """Accept a hint for MindSpore's compiler, which has no meaning here."""
        return self

    def __repr__(self) -> str:
        return f"Prim[{self.name}]"
