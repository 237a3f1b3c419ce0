"""Gathers the counts of all functions that are called while a snapshot is open, and hands saved ones back."""

import gc
import json
import weakref
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from cellnet.compiler._counts import Counts

State = dict[str, list[dict[str, Any]]]


class Census:
    """A function goes by its name and, if its owner is in the snapshot, by that one's path. `paths` has those by id."""

    def __init__(self, paths: dict[int, str]) -> None:
        self._paths = paths
        #: The label of each graph cache, in the order of their first calls.
        self.members: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
        self._unclaimed: State = {}

    @contextmanager
    def taking(self) -> Iterator[None]:
        running.append(self)
        try:
            yield
        finally:
            running.remove(self)

    def enrol(self, cache: Any, outline: str) -> Counts | None:
        """Note the first call of `cache`. Returns the counts that it is to go on from, unless it has them already."""
        self.members[cache] = label = self._label(cache.owner(), cache.name)
        if not (saved := self._unclaimed.get(label)):
            return None
        # Functions of one name are told apart by their arguments, and then by their order.
        found = list(map(Counts.from_state, saved))
        fitting = (n for n, own in enumerate(found) if any(p.signature.outline == outline for p in own.places))
        del saved[number := next(fitting, 0)]
        return None if json.dumps(found[number].state()) == json.dumps(cache.counts.state()) else found[number]

    def state(self) -> State:
        if len(set(self.members.values())) < len(self.members):
            gc.collect()  # A function that the program has dropped must not be taken for its successor.
        state: State = defaultdict(list)
        for cache, label in list(self.members.items()):
            state[label].append(cache.counts.state())
        for label, saved in self._unclaimed.items():
            state[label] += saved
        return dict(state)

    def restore(self, state: State) -> None:
        self.members.clear()
        self._unclaimed = {label: list(saved) for label, saved in state.items()}

    def restore_traces(self, owner: Any, traces: dict[str, list[str]]) -> None:
        """From a snapshot of version 1: by name, the arguments that the functions of `owner` were traced for."""
        for name, arguments in traces.items():
            self._unclaimed.setdefault(self._label(owner, name), []).append(Counts.from_traces(arguments).state())

    def _label(self, owner: Any, name: str) -> str:
        return f"{name} at {self._paths[id(owner)]}" if id(owner) in self._paths else name


running: list[Census] = []
