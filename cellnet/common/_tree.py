"""Values nested in tuples, lists and dicts, as the arguments and results of Cells are."""

from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch

from cellnet.common._wrapping import unwrap, wrap
from cellnet.common.parameter import Parameter
from cellnet.common.tensor import Tensor


class Fields(dict[Any, Any]):
    """A torch module's named outputs, which can be read by key, by attribute and by position."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"The module's output has no {name!r}. It has {', '.join(map(repr, self))}.")
        return self[name]

    def __getitem__(self, key: Any) -> Any:
        by_position = isinstance(key, slice) or (isinstance(key, int) and key not in self)
        return self.to_tuple()[key] if by_position else super().__getitem__(key)

    def to_tuple(self) -> tuple[Any, ...]:
        return tuple(self.values())


class Keywords(dict[str, Any]):
    """A network's keyword arguments, on their way through Cells that pass on positional ones alone."""


DICTS = frozenset({dict, OrderedDict, Fields, Keywords})
_NO_ARRAYS = frozenset({Tensor, Parameter, type(None), bool, int, float})


class Tagged(Tensor):
    """A base for Tensors that carry a second torch tensor, which goes into and out of graphs with them."""

    __slots__ = ()

    def __init__(self, data: torch.Tensor, tag: torch.Tensor) -> None:
        self._data, self._tag = data, tag


def with_tag_of(source: Tensor, result: Tensor) -> Tensor:
    """`result`, which was computed from `source` element by element, with the tag of that one if it has any."""
    if isinstance(source, Tagged) and result.shape == source.shape:
        return type(source)(result._data, source._tag)
    return result


def arrays_to_tensors(value: Any) -> Any:
    """`value` with a Tensor for each NumPy array. A container that holds none stays the same object."""
    if type(value) in _NO_ARRAYS:
        return value
    if isinstance(value, np.ndarray):
        return wrap(unwrap(value))
    if type(value) in DICTS or is_sequence(value):
        items = list(value.values() if type(value) in DICTS else value)
        converted = [arrays_to_tensors(item) for item in items]
        if any(new is not old for new, old in zip(converted, items, strict=True)):
            return _rebuild(value, converted)
    return value


def tensor_arguments(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """`arrays_to_tensors` for a call. Every Cell's call comes here, and most have nothing to convert."""
    if _NO_ARRAYS.issuperset(map(type, args)) and (not kwargs or _NO_ARRAYS.issuperset(map(type, kwargs.values()))):
        return args, kwargs
    return arrays_to_tensors((args, kwargs))


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply `function` to all that is in `value`'s tuples, lists and dicts."""
    if type(value) in DICTS or is_sequence(value):
        return _rebuild(
            value, [map_leaves(function, item) for item in (value.values() if type(value) in DICTS else value)]
        )
    return function(value)


def leaves(value: Any) -> list[Any]:
    """All that is in `value`'s tuples, lists and dicts."""
    found: list[Any] = []
    map_leaves(found.append, value)
    return found


def tensors_in(value: Any) -> list[torch.Tensor]:
    """The data of the Tensors among the `leaves` of `value`."""
    return [leaf._data for leaf in leaves(value) if isinstance(leaf, Tensor)]


def with_tensors(value: Any, tensors: Iterable[torch.Tensor]) -> Any:
    """`value` with `tensors` in the places of those that `tensors_in` finds."""
    remaining = iter(tensors)
    return map_leaves(lambda leaf: wrap(next(remaining)) if isinstance(leaf, Tensor) else leaf, value)


def is_sequence(value: Any) -> bool:
    return type(value) is tuple or type(value) is list or (isinstance(value, tuple) and hasattr(value, "_make"))


def _rebuild(like: Any, items: list[Any]) -> Any:
    if type(like) in DICTS:
        return type(like)(zip(like, items, strict=True))
    return like._make(items) if hasattr(like, "_make") else type(like)(items)
