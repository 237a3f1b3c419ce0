"""The Python state that traced code has read or may write, as places with the values that they held before.

An object is *in reach* if it was there before the trace, and the trace has come to it from its function, its arguments
or a global. Only what is then read of it is guarded. Where it is *released* to code that is not followed, such as
``sum`` or a ``for`` loop, all items of a container count as read. The objects among them come back as unknown values,
so a name that is *mentioned* on an unknown value counts as read on every object in reach.
"""

import functools
import gc
import io
import logging
import operator
import random
import sys
import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import (
    CodeType,
    FunctionType,
    MappingProxyType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np

from cellnet import _torch_private
from cellnet.common import Parameter, Tensor
from cellnet.common._tracing import NeedsSetUp, Untraceable
from cellnet.compiler._guards import objects
from cellnet.compiler._guards.saved_values import (
    MISSING,
    PLAIN,
    Array,
    Entries,
    Items,
    Member,
    Memo,
    Namespace,
    RandomStream,
    Slot,
    Whole,
    Wrapped,
    call_with,
    is_plain,
    lookup,
)
from cellnet.compiler._support import origins
from cellnet.compiler._support.origins import Origin

_MEMOIZED: Any = type(functools.cache(len))
_GLOBAL_STREAMS = {module: module.random.__self__ for module in (random, np.random)}
_VIEWS: tuple[type, ...] = (MappingProxyType, type({}.keys()), type({}.values()), type({}.items()))


class Opaque:
    """A base for cellnet's own bookkeeping, which hangs off the program's objects but is none of their state."""


class Fixed:
    """A base for cellnet's objects whose attributes never change, and so need no guard."""


# Any logger leads through its manager to all others, and torch switches its own off and on during a trace.
_UNSEEN = (*PLAIN, Opaque, logging.Manager)


class ReadSet:
    """The places in reach so far."""

    def __init__(self) -> None:
        self.slots: list[Slot] = []
        self.wholes: list[Whole] = []
        #: The ids of torch tensors that were come to in another way than through a slot.
        self.pinned: set[int] = set()
        # Wrappers, `jit`'s among them, call the function in ``__wrapped__`` from code that is not followed.
        # A torch module's state must be noted before its tensors are swapped for the time of a call.
        self._mentioned: set[str] = {"__wrapped__", *_torch_private.MODULE_STATE}
        self._holders: defaultdict[str, list[Any]] = defaultdict(list)
        self._objects: dict[int, tuple[Any, str]] = {}
        self._places: set[Any] = set()
        self._namespaces: dict[int, Namespace] = {}
        self._released: set[int] = set()
        self._opened: set[int] = set()
        self._all_open = self._steps_unknown_iterators = False
        self._released_iterator: str | None = None
        #: By the id of a code object: what to do when it runs.
        self._on_run: defaultdict[int, list[Callable[[], Any]]] = defaultdict(list)
        self._ran: dict[int, CodeType] = {}
        self._memos: dict[int, tuple[Any, int]] = {}
        self._tasks: deque[Callable[[], Any]] = deque()
        for module, stream in _GLOBAL_STREAMS.items():
            self.note(stream, module.__name__)

    def has(self, value: Any) -> bool:
        return id(value) in self._objects

    def is_tracked(self, container: Any) -> bool:
        """Whether the items of `container` come into reach one by one, as they are read."""
        return id(container) in self._objects and id(container) not in self._released

    def label(self, value: Any) -> str:
        return self._objects[id(value)][1]

    def is_namespace(self, value: Any) -> bool:
        return id(value) in self._namespaces

    def changes(self, label: str | None = None) -> list[Slot | Whole]:
        """The places, or those with `label`, that no longer hold what they did. Single values come first."""
        places: list[Slot | Whole] = [*self.slots, *self.wholes]
        return [place for place in places if label in (None, place.label) and place.changed()]

    def undo(self) -> None:
        # The latest first, since a whole may have been copied after one of its items had changed.
        places: list[Slot | Whole] = [*reversed(self.wholes), *reversed(self.slots)]
        for place in places:
            if place.changed():
                place.restore()

    # Places

    def slot(self, label: str, owner: Any, key: Any, get: Callable[[Any, Any], Any], cls: type | None = None) -> Any:
        """The value that is there now. The one that was there first is guarded and in reach."""
        place = id(cls or owner), key, get
        if place in self._places:
            return Slot.value_in(owner, key, get)
        self._places.add(place)
        slot = Slot(label, owner, key, get) if cls is None else Member(label, cls, key)
        self.slots.append(slot)
        self.note(slot.value, label, in_slot=True)
        return slot.value

    def whole(self, kind: Callable[..., Whole], label: str, target: Any, *part: Any) -> None:
        if (place := (kind, id(target), repr(part))) not in self._places:
            self.wholes.append(kind(label, target, *part))
            self._places.add(place)

    def namespace(self, names: Any, label: str, cls: type | None = None) -> Namespace:
        """The place that tells whether `names`, the attributes of an object or of `cls`, gains one that matters."""
        key = id(cls or names)
        if key not in self._namespaces:
            self._namespaces[key] = Namespace(label, names, cls)
            self.wholes.append(self._namespaces[key])
        return self._namespaces[key]

    def own_attribute(self, owner: Any, names: dict[str, Any], name: str) -> Any:
        """The attribute in `names`, the ``__dict__`` of `owner`, or MISSING."""
        if isinstance(owner, Fixed):
            self.note(names.get(name), f"{self.label(owner)}.{name}")
            return names.get(name, MISSING)
        namespace = self.namespace(names, self.label(owner))
        if name in namespace.before:
            return self.slot(f"{self.label(owner)}.{name}", names, name, lookup)
        namespace.absent.add(name)
        return names.get(name, MISSING)

    def member(self, cls: type, name: str) -> Any:
        """What `cls` or the first of its bases has under `name`, or MISSING."""
        self.note(cls, cls.__name__)
        for base in cls.__mro__:
            namespace = self._namespaces.get(id(base))
            if namespace is not None and name not in namespace.before:
                namespace.absent.add(name)
            if name in vars(base):
                return self._own_member(base, name)
        return MISSING

    def _own_member(self, cls: type, name: str) -> Any:
        value, namespace = vars(cls).get(name, MISSING), self._namespaces.get(id(cls))
        is_private = name[0] == "_" and name != "__call__" and origins.origin_of_class(cls) is Origin.LAYER
        if namespace is None or (is_private and type(value) is FunctionType):
            if type(value) is not FunctionType and callable(value):
                self.note(value, f"{cls.__name__}.{name}")
        elif name in namespace.before:
            self.slot(f"{cls.__name__}.{name}", namespace.target, name, operator.getitem, cls)
        return value

    # What the program does

    def note(self, value: Any, label: str, in_slot: bool = False) -> None:
        """Bring `value` into reach, with nothing of it read yet."""
        if not in_slot and (data := objects.data_in(value)) is not None:
            self.pinned.add(id(data))
        if id(value) not in self._objects and value is not MISSING and not isinstance(value, _UNSEEN):
            self._objects[id(value)] = value, label
            self._do(self._visit, value, label)

    def release(self, value: Any) -> None:
        """Count all items of `value` as read."""
        if type(value) is MethodType:  # Each access makes a new one.
            self.release(value.__func__)
            value = value.__self__
        elif isinstance(value, type | ModuleType):
            self.note(value, value.__name__)
        if id(value) in self._objects and id(value) not in self._released:
            self._released.add(id(value))
            self._do(self._release_items, value, self.label(value))

    def mention(self, name: str) -> None:
        if name not in self._mentioned:
            self._mentioned.add(name)
            for holder in self._holders.pop(name, ()):
                self._do(self._release_attribute, holder, name, True)

    def open(self, value: Any) -> None:
        """Count all attributes of `value`, which is in reach, as read."""
        if id(value) in self._opened or not self.has(value):
            return
        self._opened.add(id(value))
        self.release(value)
        for holder in value.__mro__ if isinstance(value, type) else (value, *type(value).__mro__):
            if objects.holds_state(holder) and (holder is value or origins.origin_of_class(holder) is Origin.USER):
                self._opened.add(id(holder))
                if namespace := self._namespace_of(holder):
                    namespace.watches_all = True
                for name in objects.attribute_names(holder):
                    if not name.startswith("__"):
                        self._do(self._release_attribute, holder, name, False)

    def open_all(self) -> None:
        if not self._all_open:
            self._all_open = True
            for value, _ in list(self._objects.values()):
                self._open_unless_library(value)

    def run(self, code: CodeType) -> None:
        """Note that `code` is about to run."""
        for function, misses in self._memos.values():
            # The new result would be made of fake tensors.
            if getattr(function.__wrapped__, "__code__", None) is code and function.cache_info().misses != misses:
                raise NeedsSetUp(f"fills the cache of {self.label(function)}")
        if id(code) not in self._ran:
            self._ran[id(code)] = code
            for action in self._on_run.pop(id(code), ()):
                self._do(action)

    def cached_result(self, function: Any, arguments: tuple[Any, ...]) -> tuple[Any] | None:
        """``(function(*arguments),)``, if it is under ``functools.cache`` and has that result."""
        if id(function) not in self._memos or not all(is_plain(value) or self.has(value) for value in arguments):
            return None
        if not Memo.has_result(function, arguments):
            return None
        return (self.slot(f"{self.label(function)}()", function, arguments, call_with),)

    def refuse_use(self, function: Any, owner: Any, by_user: bool, is_sure: bool = True) -> None:
        """End the trace if a graph could not repeat a call of `function`, or a use of its `owner`.

        Unless the call `is_sure` to come, a generator's state tells later whether it did.
        """
        if function is owner and callable(function):
            function = function.func if type(function) is functools.partial else function
            owner = objects.bound_to(function)
        if self.has(owner):
            if isinstance(owner, RandomStream.TYPES) and function is not owner and is_sure:
                raise Untraceable(RandomStream.reason.format(self.label(owner)))
            if isinstance(owner, Iterator):
                raise Untraceable(f"can advance the iterator {self.label(owner)}")
        if by_user and (effect := origins.effect(function)):
            raise Untraceable(effect)

    def refuse_iterators(self) -> None:
        """Note that an unknown iterator is advanced."""
        self._steps_unknown_iterators = True
        if self._released_iterator is not None:
            raise Untraceable(f"can advance the iterator {self._released_iterator}")

    # The walk

    def _do(self, task: Callable[..., Any], *arguments: Any) -> None:
        """Run `task`, and those that it adds, with no recursion."""
        self._tasks.append(functools.partial(task, *arguments))
        if len(self._tasks) == 1:
            try:
                while self._tasks:
                    self._tasks[0]()
                    self._tasks.popleft()
            finally:
                self._tasks.clear()

    def _visit(self, value: Any, label: str) -> None:
        if isinstance(value, Parameter):
            self.slot(f"{label}.requires_grad", value, "requires_grad", getattr)
            self.slot(f"the number of times that {label} got new memory", value, "_cellnet_moves", getattr)
            if not value.requires_grad:  # Sharding gives an optimizer's state other memory.
                self.slot(f"the sharding of {label}", value, "_cellnet_sharded", getattr)
        elif isinstance(value, Tensor) and objects.data_in(value) is not None:
            self.whole(Wrapped, label, value)
        elif isinstance(value, type):
            self._visit_class(value)
        elif parts := [part for part in objects.functions_in(value) if part is not value]:
            self._note_and_release(parts, label)
        elif callable(value):
            self._visit_callable(value, label)
        if not objects.holds_state(value):
            return
        kind = type(value)
        if not isinstance(value, type | ModuleType | FunctionType):
            self.note(kind, kind.__name__)
            if origins.origin_of_class(kind) is Origin.USER:
                self.slot(f"the class of {label}", value, "__class__", getattr)
        if namespace := self._namespace_of(value):
            namespace.mentioned = self._mentioned
        for name in objects.attribute_names(value):
            if name in self._mentioned:
                self._release_attribute(value, name, True)
            else:
                self._holders[name].append(value)
        if self._all_open:
            self._open_unless_library(value)

    def _visit_class(self, cls: type) -> None:
        for other in (*cls.__bases__, type(cls)):
            self.note(other, other.__name__)
        origin = origins.origin_of_class(cls)
        if origin is Origin.MACHINERY:
            return
        self.namespace(vars(cls), cls.__name__, cls)
        # Python and torch call some methods with no mention of their names.
        for name, member in list(vars(cls).items()):
            for function in objects.functions_in(member) if origin is Origin.USER or name == "__call__" else ():
                self._when_run(function.__code__, self._own_member, cls, name)

    def _visit_callable(self, value: Any, label: str) -> None:
        if isinstance(value, FunctionType):
            if origins.origin(value.__code__.co_filename) is not Origin.MACHINERY:
                self._when_run(value.__code__, self._guard_function, value, label)
                return
            for cell in value.__closure__ or ():
                with suppress(ValueError):  # The variable has no value yet.
                    self._note_and_release(filter(callable, [cell.cell_contents]), label)
        elif isinstance(value, functools.partial):
            self._note_and_release((value.func, *value.args, value.keywords), label)
        elif isinstance(value, weakref.ref):
            self._note_and_release([value()], label)
        elif isinstance(value, operator.attrgetter | operator.methodcaller):
            self.open_all()
        elif isinstance(value, _MEMOIZED) and objects.is_programs(value.__wrapped__):
            self._memos[id(value)] = value, value.cache_info().misses
        else:
            self.note(objects.bound_to(value), "self" if type(value) is MethodType else label)
            self.note(value.__func__ if type(value) is MethodType else None, label)

    def _guard_function(self, function: FunctionType, label: str) -> None:
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            if name != "__class__":
                self.slot(name, cell, "cell_contents", getattr)
        if origins.origin(function.__code__.co_filename) is Origin.USER:
            self.slot(f"the code of {label}", function, "__code__", getattr)
            for default in self.slot(f"the defaults of {label}", function, "__defaults__", getattr) or ():
                self.note(default, f"a default of {label}")
            for name in (defaults := function.__kwdefaults__) or ():
                self.slot(f"a default of {label}", defaults, name, lookup)

    def _when_run(self, code: CodeType, action: Callable[..., Any], *arguments: Any) -> None:
        if id(code) in self._ran:
            action(*arguments)
        else:
            self._on_run[id(code)].append(functools.partial(action, *arguments))

    def _release_items(self, value: Any, label: str) -> None:
        if isinstance(value, dict) and value is not sys.modules:
            self.whole(Entries, label, value)
            for key in dict.keys(value):
                self._note_and_release([key], f"a key of {label}")
                self.release(
                    self.slot(f"{label}[{repr(key) if isinstance(key, PLAIN) else '...'}]", value, key, lookup)
                )
        elif isinstance(value, list | deque):
            self.whole(Items, label, value)
            get = list.__getitem__ if isinstance(value, list) else deque.__getitem__
            for index in range(len(value)):
                self.release(self.slot(f"{label}[{index}]", value, index, get))
        elif isinstance(value, tuple):
            for index, item in enumerate(tuple.__iter__(value)):
                self._note_and_release([item], f"{label}[{index}]")
        elif isinstance(value, set | frozenset):
            if isinstance(value, set):
                self.whole(Items, label, value)
            self._note_and_release(value, f"a member of {label}")
        elif isinstance(value, np.ndarray):
            self.whole(Array, label, value, ...)
            self._note_and_release(value.flat if value.dtype == object else (), f"an element of {label}")
        elif isinstance(value, _VIEWS):
            self._note_and_release(gc.get_referents(value), label)
        elif isinstance(value, RandomStream.TYPES) and not isinstance(value, random.SystemRandom):
            self.whole(RandomStream, label, value)
        elif value is random or value is np.random:
            self.release(_GLOBAL_STREAMS[value])
        elif isinstance(value, Iterator) and not isinstance(value, io.IOBase):
            self._released_iterator = label
            if self._steps_unknown_iterators:
                self.refuse_iterators()
        elif id(value) in self._memos:
            self.wholes.append(memo := Memo(label, value))
            self._note_and_release(memo.results(), f"{label}()")
        elif callable(value):
            self.release(objects.bound_to(value))

    def _note_and_release(self, values: Any, label: str) -> None:
        for value in values:
            self.note(value, label)
            self.release(value)

    def _release_attribute(self, holder: Any, name: str, by_name: bool) -> None:
        names = objects.attributes_of(holder)
        if isinstance(holder, type):
            value = self._own_member(holder, name)
        elif names is not None and name in names and not isinstance(holder, threading.local):
            value = self.own_attribute(holder, names, name)
        else:
            value = self.slot(f"{self.label(holder)}.{name}", holder, name, getattr)
        # An attribute ``log = print`` must not be taken for a tensor's logarithm.
        if by_name and callable(value) and value is not print:
            self.refuse_use(value, value, by_user=True, is_sure=False)
        self.release(value)

    def _open_unless_library(self, value: Any) -> None:
        if objects.holds_state(value) and (
            not isinstance(value, type) or origins.origin_of_class(value) is Origin.USER
        ):
            self.open(value)

    def _namespace_of(self, value: Any) -> Namespace | None:
        if isinstance(value, type):
            return self._namespaces.get(id(value))
        names = objects.attributes_of(value)
        return None if names is None or isinstance(value, Fixed) else self.namespace(names, self.label(value))
