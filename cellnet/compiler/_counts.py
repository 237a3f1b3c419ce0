"""The counts that decide which calls of a function get a graph.

Compiled code rounds differently. So all that decides it is here, as whole numbers that a snapshot can keep, and nothing
depends on a clock or on the disk cache.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch

from cellnet import _torch_private

#: Of each tensor among a call's arguments.
Shapes = tuple[tuple[int, ...], ...]
#: The number of a tensor, and one of its axes.
Axis = tuple[int, int]

# A call counts once more for each so many elements that its average operator gives, up to `_MOST_CREDIT` in all.
_ELEMENTS_PER_CREDIT = 2**18
_MOST_CREDIT = 8
# With more waiting shapes than this, a size keeps changing.
_FEW_SHAPES = 8
_MOST_WAITING = 1024
# A graph is out of use after so many calls that went elsewhere, and has repaid its compile after so many of its own.
_IDLE_CALLS = 1000
_REPAYING_CALLS = 256


class Signature(NamedTuple):
    """What a graph is traced for."""

    #: The arguments in words, without their sizes.
    outline: str
    shapes: Shapes
    #: The sizes that are symbols. For those, `shapes` has the example that the graph is tuned for.
    axes: tuple[Axis, ...] = ()

    def covers(self, call: "Signature") -> bool:
        return self.outline == call.outline and set(_differing([self.shapes, call.shapes])) <= set(self.axes)


@dataclass(eq=False)
class Place:
    """One of the traces that a function may have."""

    signature: Signature
    last_call: int
    calls: int = 0
    #: False if the code needs one of the symbols as a number.
    is_usable: bool = True


class Counts:
    def __init__(self) -> None:
        self.calls = 0
        self.places: list[Place] = []
        #: The credit of each shape that has no graph, with the latest last.
        self._waiting: dict[Signature, int] = {}
        #: Of the first graph: the elements of its average operator's result, and those of its arguments.
        self._work = 0, 0

    def is_first(self) -> bool:
        return not any(place.is_usable for place in self.places)

    def has_graph(self, call: Signature) -> bool:
        """Whether just these shapes have been traced, whatever the other arguments were."""
        return any(not place.signature.axes and place.signature.shapes == call.shapes for place in self.places)

    def has_symbols(self, wanted: Signature) -> bool:
        """Whether these symbols have been traced, whatever the other sizes were."""
        known = (place.signature for place in self.places)
        return any(other.outline == wanted.outline and set(wanted.axes) <= set(other.axes) for other in known)

    def covering(self, call: Signature) -> dict[Signature, bool]:
        """The signatures with symbols that `call` is a case of, and whether each is usable."""
        return {p.signature: p.is_usable for p in self.places if p.signature.axes and p.signature.covers(call)}

    def measure(self, module: torch.fx.GraphModule, shapes: Shapes) -> None:
        """Take the work of a call from the first graph without symbols."""
        if self._work == (0, 0):
            nodes = [node for node in module.graph.nodes if _torch_private.gives_new_memory(node.target)]
            sizes = [value.numel() for node in nodes if torch.is_tensor(value := node.meta.get("val"))]
            known = [size for size in sizes if type(size) is int]
            self._work = sum(known) // max(len(known), 1), _elements(shapes)

    def wait(self, call: Signature) -> int:
        """Count a call that has no graph, and return the credit of its shapes."""
        result, arguments = self._work
        # Larger arguments don't count for more, since the first graph's work may have been that on its weights.
        work = result * min(_elements(call.shapes), arguments) // max(arguments, 1)
        credit = self._waiting.pop(call, 0) + min(1 + work // _ELEMENTS_PER_CREDIT, _MOST_CREDIT)
        self._waiting[call] = credit
        for oldest in list(self._waiting)[:-_MOST_WAITING] if len(self._waiting) > _MOST_WAITING else ():
            self._waiting.pop(oldest, None)
        return credit

    def alike(self, call: Signature) -> list[Signature]:
        """The waiting calls that differ from `call` in sizes alone."""
        return [other for other in list(self._waiting) if other.outline == call.outline]

    def changing(self, call: Signature, price: int) -> Signature | None:
        """A signature with symbols for the calls `alike`, if they are many and together have earned a compile."""
        if sum(self._waiting.values()) < price:
            return None
        alike = self.alike(call)
        credits = [self._waiting.get(other, 0) for other in alike]
        # The most frequent one, such as a sampler's full context, is on its way to a graph of its own.
        if len(alike) <= _FEW_SHAPES or sum(credits) - max(credits) < price:
            return None
        known = [place.signature for place in self.places if place.signature.outline == call.outline]
        axes = {*_differing([other.shapes for other in alike]), *(axis for other in known for axis in other.axes)}
        # A symbol stands for 2 or more. The largest size is often special too, as the whole of a table of positions.
        examples = [other.shapes for other in alike if all(other.shapes[n][axis] > 1 for n, axis in axes)]
        examples.sort(key=lambda shapes: (_elements(shapes), shapes))
        return Signature(call.outline, examples[-2], tuple(sorted(axes))) if len(examples) > 1 else None

    def stop_waiting(self, calls: Iterable[Signature]) -> None:
        for call in calls:
            self._waiting.pop(call, None)

    def out_of_use(self, has_earned: bool) -> Place | None:
        """The place to take for a new trace. For one that has not earned it, only a graph that has paid makes way."""
        idle = [place for place in self.places if self.calls - place.last_call >= _IDLE_CALLS]
        free = [place for place in idle if has_earned or place.calls >= _REPAYING_CALLS]
        return min(free, key=lambda place: place.last_call, default=None)

    def state(self) -> dict[str, Any]:
        """Plain data, for JSON and for messages between ranks."""
        places = [[list(place.signature), place.last_call, place.calls, place.is_usable] for place in self.places]
        waiting = [[list(signature), credit] for signature, credit in list(self._waiting.items())]
        return {"calls": self.calls, "work": self._work, "places": places, "waiting": waiting}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        counts = cls()
        counts.calls, counts._work = state["calls"], tuple(state["work"])
        counts.places = [Place(_signature(*signature), *rest) for signature, *rest in state["places"]]
        counts._waiting = {_signature(*signature): credit for signature, credit in state["waiting"]}
        return counts

    @classmethod
    def from_traces(cls, traces: Sequence[str]) -> Self:
        """From a snapshot of version 1, which has the arguments of each trace in words."""
        counts, shape = cls(), re.compile(r"shape \(([\d, ]*)\)")
        for text in traces:
            shapes = [map(int, re.findall(r"\d+", sizes)) for sizes in shape.findall(text)]
            outline = shape.sub(lambda found: "{} axes".format(len(re.findall(r"\d+", found[1]))), text)
            counts.places.append(Place(_signature(outline, shapes, ()), 0))
        return counts


def _signature(outline: str, shapes: Iterable[Iterable[int]], axes: Iterable[Sequence[int]]) -> Signature:
    return Signature(outline, tuple(map(tuple, shapes)), tuple((n, axis) for n, axis in axes))


def _differing(calls: Sequence[Shapes]) -> list[Axis]:
    first = calls[0]
    axes = ((n, axis) for n, shape in enumerate(first) for axis in range(len(shape)))
    return [(n, axis) for n, axis in axes if any(other[n][axis] != first[n][axis] for other in calls)]


def _elements(shapes: Shapes) -> int:
    return sum(torch.Size(shape).numel() for shape in shapes)
