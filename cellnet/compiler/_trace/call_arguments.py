"""Splits a call's arguments into the tensors, which a graph takes, and the rest, which selects the graph."""

from abc import ABC
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from types import MethodType
from typing import Any, Generic

import torch

from cellnet.common import Tensor
from cellnet.common._tree import DICTS, Tagged, is_sequence, leaves, map_leaves
from cellnet.common._wrapping import wrap
from cellnet.compiler._guards.saved_values import PLAIN
from cellnet.compiler._support.origins import Origin, origin_of_class


@dataclass(eq=False)
class Instance:
    """In a graph's result: an object that the call builds, such as a dataclass or a decoder's cache."""

    cls: type
    attributes: dict[str, Any]


def is_record(value: Any) -> bool:
    """Whether `value` is of a class of the program's, and all that it holds is in its ``__dict__``."""
    *own, _ = type(value).__mro__
    is_plain = all(origin_of_class(cls) is Origin.USER or cls in (ABC, Generic) for cls in own)
    return is_plain and hasattr(value, "__dict__") and not any(vars(cls).get("__slots__") for cls in own)


class _ByIdentity:
    """An argument that is state, such as a Cell or a Parameter."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByIdentity) and other.value is self.value

    def __str__(self) -> str:
        return f"a {type(self.value).__name__}"


def split(value: Any, tensors: list[torch.Tensor]) -> Any:
    """The hashable key of `value`. Its tensors are appended to `tensors`."""
    kind = type(value)
    if kind is Tensor or kind is torch.Tensor:
        data = value._data if kind is Tensor else value
        tensors.append(data)
        return kind, data.shape, data.dtype, data.device
    if kind in DICTS:
        return kind, tuple(value), *[split(item, tensors) for item in value.values()]
    if is_sequence(value):
        return kind, *[split(item, tensors) for item in value]
    if issubclass(kind, Tagged):
        return kind, split(value._data, tensors), split(value._tag, tensors)
    if kind is MethodType:  # Each access makes a new one.
        return kind, _ByIdentity(value.__self__), _ByIdentity(value.__func__)
    return (kind, repr(value)) if isinstance(value, PLAIN) else _ByIdentity(value)


def without_sizes(key: Any) -> Any:
    """A key from `split`, with the number of each tensor's axes in place of its shape."""
    if type(key) is torch.Size:
        return len(key)
    return tuple(map(without_sizes, key)) if type(key) is tuple else key


def repeats(tensors: list[torch.Tensor]) -> tuple[int, ...]:
    """For each of `tensors`, where it first comes. It is empty if none comes twice."""
    if len(set(map(id, tensors))) == len(tensors):
        return ()
    first: dict[int, int] = {}
    return tuple(first.setdefault(id(data), place) for place, data in enumerate(tensors))


def stand_ins(value: Any, tensors: Iterable[torch.Tensor]) -> Any:
    """`replace_tensors`, such that a tensor which comes twice in `value` does so in the result too."""
    replaced = iter(leaves(replace_tensors(value, iter(tensors))))
    first: dict[int, Any] = {}
    return map_leaves(lambda leaf: first.setdefault(id(leaf), next(replaced)), value)


def replace_tensors(value: Any, tensors: Iterator[torch.Tensor]) -> Any:
    """`value` with `tensors` in the places where `split` found its own."""

    def replace(leaf: Any) -> Any:
        if type(leaf) is Tensor:
            return wrap(next(tensors))
        if type(leaf) is Instance:
            built: Any = object.__new__(leaf.cls)
            vars(built).update(map_leaves(replace, leaf.attributes))
            return built
        if issubclass(type(leaf), Tagged):
            return type(leaf)(next(tensors), next(tensors))
        return next(tensors) if type(leaf) is torch.Tensor else leaf

    return map_leaves(replace, value)


def describe_change(old: Any, new: Any) -> tuple[str, str]:
    """The name of the first argument in which the keys of two calls differ, and a description of how."""
    (_, (_, *old_positional), (_, old_names, *old_named)), (_, (_, *positional), (_, names, *named)) = old, new
    if len(old_positional) == len(positional) and old_names == names:
        labels = [*range(len(positional)), *names]
        for label, before, after in zip(labels, old_positional + old_named, positional + named, strict=True):
            if before != after:
                return f"argument {label}", f"argument {label} changed from {show(before)} to {show(after)}"
    return "arguments", "the number or the names of the arguments changed"


def show(key: Any) -> str:
    """A key from `split`, in words."""
    if isinstance(key, _ByIdentity):
        return str(key)
    kind, *rest = key
    if kind is Tensor or kind is torch.Tensor:
        shape = f"{rest[0]} axes" if type(rest[0]) is int else f"shape {tuple(rest[0])}"
        return f"{shape} of {str(rest[1]).removeprefix('torch.')} on {rest[2]}"
    if issubclass(kind, PLAIN):
        return rest[0]
    return f"({', '.join(map(show, rest[1:] if kind in DICTS else rest))})"
