"""Maps over sequences, and functions that are chosen by the types of their arguments."""

from collections.abc import Callable
from typing import Any

from cellnet import _messages
from cellnet.common import Tensor, Type

__all__ = ["HyperMap", "Map", "MultitypeFuncGraph"]

_KINDS: dict[str, Any] = {
    "Bool": bool, "Int": int, "Float": float, "Number": int | float, "String": str, "None": type(None),
    "NoneType": type(None), "Tensor": Tensor, "Tuple": tuple, "List": list, "Dictionary": dict, "Slice": slice,
    "TypeType": Type, "Function": Callable,
    # cellnet's gradients are always Tensors, so the versions for sparse ones are never chosen.
    "RowTensor": (), "COOTensor": (), "CSRTensor": (), "SparseTensor": (), "MapTensor": (),
}  # fmt: skip
#: These also match what a narrower kind does, so they come second.
_WIDE_KINDS = ("Int", "Number", "Function")


class MultitypeFuncGraph:
    """A function with one version for each list of argument types.

    >>> double = MultitypeFuncGraph("double")
    >>> @double.register("Number")
    ... def _(x):
    ...     return 2 * x
    >>> HyperMap()(double, (1, (2, 3)))
    (2, (4, 6))

    Args:
        name: For error messages.
        read_value: Has no effect; a version always gets the values.
    """

    def __init__(self, name: str, read_value: bool = False) -> None:
        self.name = name
        self._versions: list[tuple[tuple[str, ...], Callable[..., Any]]] = []

    def register(self, *type_names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
        """A decorator that adds the version for these types, such as ``"Number", "Tensor"``."""
        for name in type_names:
            if name not in _KINDS:
                hint = _messages.did_you_mean(str(name), _KINDS) or f" Use one of {', '.join(_KINDS)}."
                raise ValueError(f"MultitypeFuncGraph {self.name!r} knows no type {name!r}.{hint}")

        def add(function: Callable[..., Any]) -> Callable[..., Any]:
            self._versions.append((type_names, function))
            self._versions.sort(key=lambda version: [version[0].count(kind) for kind in reversed(_WIDE_KINDS)])
            return function

        return add

    def __call__(self, *args: Any) -> Any:
        if len(self._versions) == 1:  # MindSpore checks no types then, and programs rely on it.
            return self._versions[0][1](*args)
        for kinds, function in self._versions:
            if len(kinds) == len(args) and all(map(isinstance, args, map(_KINDS.__getitem__, kinds))):
                return function(*args)
        raise ValueError(
            f"MultitypeFuncGraph {self.name!r} has no version for ({', '.join(type(arg).__name__ for arg in args)}). "
            f"It has {[kinds for kinds, _ in self._versions]}; add one with register."
        )


class Map:
    """``Map()(function, xs, ys)`` is the tuple of ``function(x, y)`` for each pair.

    Args:
        ops: The function, which the call then leaves out.
        reverse: Call it from the last elements to the first. The results keep their order.
    """

    def __init__(self, ops: Callable[..., Any] | None = None, reverse: bool = False) -> None:
        self.ops, self.reverse = ops, reverse

    def __call__(self, *args: Any) -> Any:
        return self._over(args[0], args[1:]) if self.ops is None else self._over(self.ops, args)

    def _over(self, function: Callable[..., Any], sequences: tuple[Any, ...]) -> Any:
        lengths = [len(item) if isinstance(item, tuple | list) else type(item).__name__ for item in sequences]
        if len(set(lengths)) != 1 or not isinstance(lengths[0], int):
            raise ValueError(f"{type(self).__name__} needs tuples or lists of one length, but got {lengths}.")
        step = -1 if self.reverse else 1
        return tuple(self._apply(function, row) for row in list(zip(*sequences, strict=True))[::step])[::step]

    def _apply(self, function: Callable[..., Any], row: tuple[Any, ...]) -> Any:
        return function(*row)


class HyperMap(Map):
    """A `Map` that goes into nested tuples and lists too."""

    def _over(self, function: Callable[..., Any], sequences: tuple[Any, ...]) -> Any:
        if all(isinstance(item, tuple | list) for item in sequences):
            return super()._over(function, sequences)
        return function(*sequences)

    def _apply(self, function: Callable[..., Any], row: tuple[Any, ...]) -> Any:
        return self._over(function, row)
