"""Finds the Python state that traced code can read or write.

A value is in reach if a path leads to it from the function, its arguments or the globals of code that runs, and every
attribute on that path has a name that such code mentions. Code is announced before its first line runs, so each
place is noted before the trace can have changed it. Objects that the trace itself builds are never in reach.
"""

import functools
import inspect
import logging
import random
import sys
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from types import BuiltinMethodType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from cellnet import _torch_private
from cellnet.common import Parameter, Tensor
from cellnet.common._tracing import Untraceable
from cellnet.compiler import _code
from cellnet.compiler._code import Origin
from cellnet.compiler._places import (
    MISSING,
    PLAIN,
    Array,
    Attributes,
    Entries,
    Items,
    Memo,
    RandomStream,
    Slot,
    Whole,
    Wrapped,
    lookup,
)

_STEPS_AN_ITERATOR = ("next", "__next__", "send")
_MEMOIZED: Any = type(functools.cache(len))


class Opaque:
    """A base for cellnet's own bookkeeping, which hangs off the program's objects but is none of their state."""


# Any logger leads through its manager to all others, and torch switches its own off and on during a trace.
_UNSEEN = (*PLAIN, Opaque, torch.Tensor, logging.Manager)


class Reach:
    """The places in reach so far."""

    def __init__(self) -> None:
        self.slots: list[Slot] = []
        self.wholes: list[Whole] = [RandomStream("random", random), RandomStream("numpy.random", np.random)]
        # Wrappers, `jit`'s among them, call the function in ``__wrapped__`` from code that is not announced.
        # A torch module's state must be noted before its tensors are swapped for the time of a call.
        self.names: set[str] = {"__wrapped__", *_torch_private.MODULE_STATE}
        #: By the id of each torch tensor in a slot: how often it had been written when it came into reach.
        self.write_counts: dict[int, int] = {}
        self._reflects = False
        self._waiting: defaultdict[str, list[Callable[[], None]]] = defaultdict(list)
        self._waiting_for_reflection: list[Callable[[], None]] = []
        self._seen: dict[int, Any] = {}
        self._seen_slots: set[tuple[int, Any]] = set()
        self._queue: deque[tuple[Any, str]] = deque()

    def add_root(self, value: Any, label: str) -> None:
        self._queue.append((value, label))
        self._walk()

    def add_code(self, names: _code.Names, namespace: dict[str, Any], origin: Origin) -> None:
        """Note what code with these `names` and this global `namespace` brings into reach."""
        for name in names.globals:
            value = namespace.get(name, MISSING)
            if origin is Origin.USER or not (value is MISSING or callable(value) or inspect.ismodule(value)):
                self._follow(name, namespace, name, lookup)
        if origin is Origin.USER:
            self._queue.extend((sys.modules.get(name), name) for name in names.imports)
        mentioned = names.attributes | (names.globals if origin is Origin.USER else frozenset())
        for name in mentioned - self.names:
            self.names.add(name)
            for action in self._waiting.pop(name, ()):
                action()
        if names.reflects and origin is Origin.USER and not self._reflects:
            self._reflects = True
            for action in self._waiting_for_reflection:
                action()
        self._walk()

    def changes(self, label: str | None = None) -> list[Slot | Whole]:
        """The places, or those with `label`, that no longer hold what they did. Single values come first."""
        places: list[Slot | Whole] = [*self.slots, *self.wholes]
        return [place for place in places if label in (None, place.label) and place.changed()]

    def undo(self) -> None:
        for whole in self.wholes:
            if whole.changed():
                whole.restore()
        for slot in self.slots:
            if slot.changed():
                slot.restore()

    def _walk(self) -> None:
        while self._queue:
            value, label = self._queue.popleft()
            if value is MISSING or isinstance(value, _UNSEEN) or id(value) in self._seen:
                continue
            self._seen[id(value)] = value
            self._visit(value, label)

    def _visit(self, value: Any, label: str) -> None:
        if isinstance(value, ModuleType):
            if _origin_of_module(value) is Origin.USER:
                self._namespace(value, label)
        elif isinstance(value, type):
            self._class(value)
        elif isinstance(value, Parameter):
            self._instance(value, label)
            if "requires_grad" not in vars(value):
                action = functools.partial(self._follow, f"{label}.requires_grad", value, "requires_grad", getattr)
                self._when_named("requires_grad", action)
        elif isinstance(value, Tensor):
            self.wholes.append(Wrapped(label, value))
        elif isinstance(value, RandomStream.TYPES):
            if not isinstance(value, random.SystemRandom):
                self.wholes.append(RandomStream(label, value))
        elif isinstance(value, np.ndarray):
            self.wholes.append(Array(label, value))
        else:
            self._container(value, label)
            self._callable(value, label)
            self._instance(value, label)

    def _container(self, value: Any, label: str) -> None:
        if isinstance(value, dict):
            self.wholes.append(Entries(label, value))
            for key in value:
                self._follow(f"{label}[{key!r}]" if isinstance(key, PLAIN) else f"{label}[...]", value, key, lookup)
        elif isinstance(value, list | deque | set):
            self.wholes.append(Items(label, value))
        if isinstance(value, list | deque | tuple):
            for index in range(len(value)):
                self._follow(f"{label}[{index}]", value, index)
        elif isinstance(value, set | frozenset):
            self._queue.extend((member, f"a member of {label}") for member in value)
        elif isinstance(value, Iterator):
            for name in _STEPS_AN_ITERATOR:
                self._when_named(name, functools.partial(_refuse_iterator, label))

    def _callable(self, value: Any, label: str) -> None:
        if isinstance(value, FunctionType):
            for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
                self._follow(name, cell, "cell_contents", getattr)
            if _code.origin(value.__code__.co_filename) is Origin.USER:
                self._queue.append(((value.__defaults__, value.__kwdefaults__), f"the defaults of {label}"))
        elif isinstance(value, MethodType):
            self._queue.extend(((value.__self__, "self"), (value.__func__, label)))
        elif isinstance(value, BuiltinMethodType) or type(value).__name__ == "cython_function_or_method":
            self._queue.append((getattr(value, "__self__", None), label))
        elif isinstance(value, functools.partial):
            self._queue.append(((value.func, value.args, value.keywords), label))
        elif isinstance(value, staticmethod | classmethod):
            self._queue.append((value.__func__, label))
        elif isinstance(value, weakref.ref):
            self._queue.append((value(), label))
        elif isinstance(value, property):
            self._queue.append((value.fget, label))
        elif isinstance(value, _MEMOIZED) and _origin_of_module(sys.modules.get(value.__module__)) is Origin.USER:
            self.wholes.append(Memo(label, value))

    def _instance(self, value: Any, label: str) -> None:
        self._queue.append((type(value), label))
        attributes = getattr(value, "__dict__", None)
        if isinstance(attributes, dict) and not isinstance(value, MethodType):
            if not isinstance(value, FunctionType) or attributes:
                self.wholes.append(Attributes(label, attributes))
            for name in attributes:
                action = functools.partial(self._follow, f"{label}.{name}", attributes, name, lookup)
                self._when_named(name, action, reflectable=True)
        for cls in type(value).__mro__:
            if "__slots__" in vars(cls) and _origin_of_class(cls) is Origin.USER:
                for name, member in vars(cls).items():
                    if isinstance(member, MemberDescriptorType):
                        action = functools.partial(self._follow, f"{label}.{name}", value, name, getattr)
                        self._when_named(name, action, reflectable=True)

    def _class(self, cls: type) -> None:
        self._queue.extend((base, base.__name__) for base in cls.__bases__)
        if _origin_of_class(cls) is Origin.USER:
            self._namespace(cls, cls.__name__)

    def _namespace(self, owner: Any, label: str) -> None:
        for name, value in list(vars(owner).items()):
            if not name.startswith("__"):
                action = functools.partial(self._follow_member, f"{label}.{name}", owner, name)
                self._when_named(name, action, reflectable=isinstance(value, PLAIN))
            elif isinstance(value, FunctionType):
                # Python calls special methods with no mention of their names.
                self._queue.append((value, label))

    def _follow_member(self, label: str, owner: Any, name: str) -> None:
        value = vars(owner).get(name)
        if isinstance(owner, type) and hasattr(type(value), "__get__") and not isinstance(value, FunctionType):
            self._queue.append((value, label))
        else:
            self._follow(label, owner, name, getattr)

    def _when_named(self, name: str, action: Callable[[], None], reflectable: bool = False) -> None:
        if name in self.names or (reflectable and self._reflects):
            action()
            return
        self._waiting[name].append(action)
        if reflectable:
            self._waiting_for_reflection.append(action)

    def _follow(self, label: str, owner: Any, key: Any, *get: Callable[[Any, Any], Any]) -> None:
        if (id(owner), key) in self._seen_slots:
            return
        self._seen_slots.add((id(owner), key))
        slot = Slot(label, owner, key, *get)
        self.slots.append(slot)
        data = slot.value._data if isinstance(slot.value, Tensor) else slot.value
        if isinstance(data, torch.Tensor):
            self.write_counts.setdefault(id(data), _torch_private.write_count(data))
        self._queue.append((slot.value, label))


def _refuse_iterator(label: str) -> None:
    raise Untraceable(f"can advance the iterator {label}")


def _origin_of_module(module: ModuleType | None) -> Origin:
    if module is not None and module.__name__ == "__main__":  # It has no file in a notebook.
        return Origin.USER
    return _code.origin(vars(module).get("__file__") if module is not None else None)


def _origin_of_class(cls: type) -> Origin:
    module = sys.modules.get(cls.__module__)
    return Origin.USER if module is None else _origin_of_module(module)
