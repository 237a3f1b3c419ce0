"""Tells, before each call, whether the Python state that a trace read is still as it was."""

import operator
import reprlib
from typing import Any

import torch

from cellnet.common import Tensor
from cellnet.compiler._places import MISSING, PLAIN, Array, Attributes, Entries, Items, Slot, Whole, Wrapped, same
from cellnet.compiler._reach import Reach


def layout(value: Any) -> tuple[Any, ...] | None:
    """All that a trace knows about a tensor."""
    data = value._data if isinstance(value, Tensor) else value
    return (type(value), data.shape, data.dtype, data.device) if isinstance(data, torch.Tensor) else None


class Guards:
    """The checks for one trace.

    Args:
        reach: What the trace could read.
        inputs: Slots that may hold any tensor of the same layout, because the graph takes it anew on each call.
    """

    def __init__(self, reach: Reach, inputs: list[Slot]) -> None:
        loose = set(map(id, inputs))
        self._names = reach.names
        self._inputs = [(slot, layout(slot.value)) for slot in inputs]
        # A tuple's items never change, and the slot that holds the tuple is guarded.
        self._slots = [slot for slot in reach.slots if id(slot) not in loose and not isinstance(slot.owner, tuple)]
        self._sized = [whole for whole in reach.wholes if isinstance(whole, Items | Entries)]
        self._contents = [whole for whole in reach.wholes if isinstance(whole, Array) or isinstance(whole.target, set)]
        passed = {id(slot.value) for slot in inputs}
        self._contents += [w for w in reach.wholes if isinstance(w, Wrapped) and id(w.target) not in passed]
        self._flatten()

    def hold(self) -> bool:
        """The check of every call. It costs a few microseconds unless an object has been replaced."""
        try:
            values = map(operator.call, self._getters, self._owners, self._keys)
            identical = all(map(operator.is_, values, self._values)) and self._outline() == self._last_outline
        except (LookupError, AttributeError, ValueError):
            identical = False
        if identical:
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
            if self._resized(whole):
                return whole.label, f"{whole.label} gained or lost a member"
        label = self._changed_content()
        return None if label is None else (label, f"{label} changed")

    def forget_changed(self) -> None:
        """Stop guarding the places that have just changed, such as a counter that the function itself keeps."""
        moved = {id(whole.target) for whole in self._sized if self._resized(whole) and type(whole) is not Attributes}
        self._slots = [slot for slot in self._slots if not slot.changed() and id(slot.owner) not in moved]
        self._sized = [whole for whole in self._sized if not self._resized(whole)]
        self._contents = [whole for whole in self._contents if not whole.changed()]
        self._inputs = []
        self._flatten()

    def _changed_content(self) -> str | None:
        for slot, expected in self._inputs:
            if layout(slot.read()) != expected:
                return f"the shape or type of {slot.label}"
        for whole in self._contents:
            if whole.changed():
                return whole.label
        return None

    def _resized(self, whole: Whole) -> bool:
        if isinstance(whole, Attributes):
            return not self._names.isdisjoint(whole.target.keys() ^ whole.before.keys())
        if isinstance(whole, Entries):
            return not same(tuple(whole.target), tuple(whole.before))
        return len(whole.target) != len(whole.before)

    def _outline(self) -> tuple[list[int], list[tuple[Any, ...]]]:
        return list(map(len, self._sequences)), list(map(tuple, self._dicts))

    def _flatten(self) -> None:
        """Lay the checks out in lists that `map` runs through at the speed of C."""
        self._getters = [slot.get for slot in self._slots]
        self._owners = [slot.owner for slot in self._slots]
        self._keys = [slot.key for slot in self._slots]
        self._values = [slot.read() for slot in self._slots]
        self._sequences = [whole.target for whole in self._sized if isinstance(whole, Items)]
        self._dicts = [whole.target for whole in self._sized if isinstance(whole, Entries)]
        self._last_outline = self._outline()


def _show(value: Any) -> str:
    if value is MISSING:
        return "nothing"
    return reprlib.repr(value) if isinstance(value, PLAIN) else f"a {type(value).__name__}"
