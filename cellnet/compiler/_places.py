"""Places in the program's Python state, each with what it held when a trace began."""

import operator
import random
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

MISSING: Any = object()
#: Reads a dict with no call of ``__missing__``, which could insert the key. An absent key reads as None, so whether
#: a key is there is told by the dict's `Entries`.
lookup = dict.get
#: Values that are told apart by equality, not by identity.
PLAIN = (type(None), bool, int, float, complex, str, bytes, range, slice, np.generic, torch.dtype, torch.device)


def same(a: Any, b: Any) -> bool:
    """Whether a trace would go the same way with `a` as with `b`."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(same, a, b))
    # repr tells 0.0 from -0.0, and finds NaN equal to NaN.
    return isinstance(a, PLAIN) and (repr(a) == repr(b) if isinstance(a, float) else bool(a == b))


class Slot:
    """One value: an item of `owner`, or with `get=getattr` an attribute."""

    __slots__ = ("get", "key", "label", "owner", "value")

    def __init__(self, label: str, owner: Any, key: Any, get: Callable[[Any, Any], Any] = operator.getitem) -> None:
        self.label, self.owner, self.key, self.get = label, owner, key, get
        self.value = self.read()

    def read(self) -> Any:
        try:
            return self.get(self.owner, self.key)
        except (LookupError, AttributeError, ValueError):  # An empty closure cell raises ValueError.
            return MISSING

    def changed(self) -> bool:
        return not same(self.read(), self.value)

    def was_unset(self) -> bool:
        return self.value is None or self.value is MISSING

    def restore(self) -> None:
        write, delete = (setattr, delattr) if self.get is getattr else (operator.setitem, operator.delitem)
        if self.value is MISSING:
            delete(self.owner, self.key)
        else:
            write(self.owner, self.key, self.value)


class Whole:
    """All that a mutable object holds."""

    reason = "changes {}"

    def __init__(self, label: str, target: Any) -> None:
        self.label, self.target = label, target
        self.before = self.copy()

    def copy(self) -> Any:
        raise NotImplementedError

    def changed(self) -> bool:
        return bool(self.copy() != self.before)

    def was_unset(self) -> bool:
        """Whether the change, if any, only filled places that were empty."""
        return False

    def restore(self) -> None:
        raise NotImplementedError


class Items(Whole):
    """A list, deque or set."""

    target: list[Any] | deque[Any] | set[Any]

    def copy(self) -> tuple[Any, ...]:
        return tuple(self.target)

    def changed(self) -> bool:
        return self.target != set(self.before) if isinstance(self.target, set) else not same(self.copy(), self.before)

    def restore(self) -> None:
        self.target.clear()
        (self.target.update if isinstance(self.target, set) else self.target.extend)(self.before)


class Entries(Whole):
    """A dict."""

    def copy(self) -> dict[Any, Any]:
        return dict(self.target.items())

    def changed(self) -> bool:
        return not same(tuple(self.target.items()), tuple(self.before.items()))

    def restore(self) -> None:
        self.target.clear()
        for key, value in self.before.items():
            self.target[key] = value


class Attributes(Entries):
    """An object's ``__dict__``."""

    def was_unset(self) -> bool:
        return all(old is None or same(self.target.get(key, MISSING), old) for key, old in self.before.items())


class Array(Whole):
    """A NumPy array."""

    def copy(self) -> tuple[Any, ...]:
        return self.target.shape, self.target.tobytes()

    def restore(self) -> None:
        shape, content = self.before
        self.target[...] = np.frombuffer(content, self.target.dtype).reshape(shape)


class Wrapped(Whole):
    """A Tensor, which an assignment to its elements gives another torch tensor."""

    def copy(self) -> torch.Tensor:
        return self.target._data

    def changed(self) -> bool:
        return self.target._data is not self.before

    def restore(self) -> None:
        self.target._data = self.before


class Memo(Whole):
    """A function under ``functools.cache``. What a trace adds to it may hold fake tensors, and so must go."""

    def copy(self) -> int:
        return self.target.cache_info().misses

    def was_unset(self) -> bool:
        return True

    def restore(self) -> None:
        self.target.cache_clear()
        self.before = 0


class RandomStream(Whole):
    """A generator of Python or NumPy, or the module that holds the global one."""

    TYPES = (random.Random, np.random.RandomState, np.random.Generator)
    reason = "draws random numbers from {}"

    def copy(self) -> Any:
        if isinstance(self.target, np.random.Generator):
            return self.target.bit_generator.state
        return self.target.getstate() if hasattr(self.target, "getstate") else self.target.get_state(legacy=False)

    def changed(self) -> bool:
        return _comparable(self.copy()) != _comparable(self.before)

    def restore(self) -> None:
        if isinstance(self.target, np.random.Generator):
            self.target.bit_generator.state = self.before
        else:
            (self.target.setstate if hasattr(self.target, "setstate") else self.target.set_state)(self.before)


def _comparable(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _comparable(value) for key, value in state.items()}
    return state.tobytes() if isinstance(state, np.ndarray) else state
