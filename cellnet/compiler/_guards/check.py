"""Tells, before each call, whether the Python state that a trace read is still as it was."""

import operator
import reprlib
import weakref
from contextlib import suppress
from itertools import repeat
from typing import Any

import torch

from cellnet.common import Parameter
from cellnet.compiler._guards.objects import data_in
from cellnet.compiler._guards.read_set import ReadSet
from cellnet.compiler._guards.saved_values import (
    MISSING,
    PLAIN,
    Array,
    Entries,
    Items,
    Namespace,
    RandomStream,
    Slot,
    Whole,
    Wrapped,
    lookup,
    same,
)
from cellnet.compiler._support.memory_overlap import address


def layout(value: Any) -> tuple[Any, ...] | None:
    """All that a trace knows about a tensor."""
    if (data := data_in(value)) is None:
        return None
    return type(value), data.shape, data.dtype, data.device, data.is_contiguous() or data.stride()


class Guards:
    """The checks for one trace.

    Args:
        reach: What the trace could read.
        inputs: Slots that may hold any tensor of the same layout, because the graph takes it anew on each call.
    """

    def __init__(self, read_set: ReadSet, inputs: list[Slot]) -> None:
        loose, passed = set(map(id, inputs)), {id(slot.value) for slot in inputs}
        self._inputs = [(slot, layout(slot.value)) for slot in inputs]
        self._slots = [slot for slot in read_set.slots if id(slot) not in loose]
        self._sized: list[Whole] = []
        self._contents: list[Whole] = []
        for whole in read_set.wholes:
            if isinstance(whole, Items | Entries | Namespace) and not isinstance(whole.target, set):
                self._sized.append(whole)
            elif not (isinstance(whole, RandomStream) or (isinstance(whole, Wrapped) and id(whole.target) in passed)):
                self._contents.append(whole)
        self._flatten()

    def hold(self) -> bool:
        """The check of every call. It costs a few microseconds unless an object has been replaced."""
        with suppress(LookupError, AttributeError, ValueError, RuntimeError):
            values = map(operator.call, self._getters, self._owners, self._keys)
            if all(map(operator.is_, values, self._values)) and self._outline() == self._last_outline:
                return self._changed_content() is None
        if self.first_change() is not None:
            return False
        self._flatten()
        return True

    def first_change(self) -> tuple[str, str] | None:
        """The name of a place that differs from the trace's, and a description of how."""
        for slot in self._slots:
            if slot.changed():
                return slot.label, f"{slot.label} changed from {_show(slot.value)} to {_show(slot.read())}"
        for whole in self._sized:
            if _resized(whole):
                change = f"gained {min(whole.gained())}" if isinstance(whole, Namespace) else "gained or lost a member"
                return whole.label, f"{whole.label or 'the module'} {change}"
        label = self._changed_content()
        return None if label is None else (label, f"{label} changed")

    def forget_changed(self) -> None:
        """Stop guarding the places that have just changed, such as a counter that the function itself keeps."""
        moved = {id(whole.target) for whole in self._sized if _resized(whole) and type(whole) is not Namespace}
        self._slots = [slot for slot in self._slots if not slot.changed() and id(slot.owner) not in moved]
        self._sized = [whole for whole in self._sized if not _resized(whole)]
        self._contents = [whole for whole in self._contents if not whole.changed()]
        self._inputs = []
        self._flatten()

    def largest_array(self) -> tuple[int, str]:
        """The most bytes of one array that each check compares, and the name of that array."""
        return max(
            ((len(whole.before), whole.label) for whole in self._contents if isinstance(whole, Array)), default=(0, "")
        )

    def name_of(self, data: torch.Tensor) -> str:
        """What the program calls the state that lies where `data` does."""
        for slot in (*(slot for slot in self._slots if isinstance(slot.owner, Parameter)), *self._slots):
            holder = slot.owner if isinstance(slot.owner, Parameter) else slot.value
            held = data_in(holder)
            # An argument's list is in reach too, and holds fake tensors.
            if held is not None and type(held) in (torch.Tensor, torch.nn.Parameter) and address(held) == address(data):
                return f"Parameter {holder.name!r}" if isinstance(holder, Parameter) else slot.label
        return f"a tensor of shape {tuple(data.shape)} that it updates"

    def let_go_of(self, owner: Any) -> None:
        """Hold `owner`, which holds these guards, weakly. The cycle would keep it until a garbage collection."""
        for slot in self._slots:
            if slot.owner is owner and slot.get is getattr:
                slot.owner = weakref.proxy(owner)
        self._flatten()

    def _changed_content(self) -> str | None:
        for slot, expected in self._inputs:
            if layout(slot.read()) != expected:
                return f"the shape or type of {slot.label}"
        for whole in self._contents:
            if whole.changed():
                return whole.label
        return None

    def _outline(self) -> tuple[list[Any], ...]:
        # A name that is new to a namespace is its last.
        last_names = map(next, map(reversed, self._namespaces), repeat(None))
        return list(map(len, self._counted)), list(map(tuple, self._dicts)), list(last_names)

    def _flatten(self) -> None:
        """Lay the checks out in lists that `map` runs through at the speed of C."""
        checks: list[tuple[Any, ...]] = []
        for slot in self._slots:
            value = slot.read()
            if slot.get is lookup and (value is None or value is MISSING):  # It gives None for both.
                checks.append((dict.__contains__, slot.owner, slot.key, value is None))
                value = None
            checks.append((slot.get, slot.owner, slot.key, value))
        self._getters, self._owners, self._keys, self._values = ([check[n] for check in checks] for n in range(4))
        self._namespaces = [whole.target for whole in self._sized if isinstance(whole, Namespace)]
        self._counted = [whole.target for whole in self._sized if not isinstance(whole, Entries)]
        self._dicts = [whole.target for whole in self._sized if isinstance(whole, Entries)]
        self._last_outline = self._outline()


def _resized(whole: Whole) -> bool:
    if isinstance(whole, Namespace):
        return whole.changed()
    if isinstance(whole, Entries):
        return not same(tuple(whole.target), tuple(whole.before))
    return len(whole.target) != len(whole.before)


def _show(value: Any) -> str:
    if value is MISSING:
        return "nothing"
    return reprlib.repr(value) if isinstance(value, PLAIN) else f"a {type(value).__name__}"
