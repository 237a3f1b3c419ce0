"""Stages that join datasets, or leave some rows out."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cellnet.dataset import _loading, _random, _rows, config
from cellnet.dataset._pipeline_stages import Epoch, Stage
from cellnet.dataset._rows import Reader, Rows
from cellnet.dataset._transform import UserFunction


class _Joined(Stage):
    def __init__(self, children: Sequence[Stage], **changes: Any) -> None:
        facts = [child.facts for child in children]
        most = {
            name: max(getattr(each, name) for each in facts)
            for name in ("sharded", "shuffled", "has_sampler", "shuffles", "draws", "stays_in_process", "may_wait")
        }
        least = {name: min(getattr(each, name) for each in facts) for name in ("grain", "indexed")}
        super().__init__(children[0], as_sampled=False, repeats=1, **most, **least, **changes)
        self.facts = self.facts.given(max(each.workers or 0 for each in facts))
        self.others = tuple(children[1:])

    def _with_own_seeds(self, epoch: Epoch) -> list[tuple[Stage, Epoch]]:
        return [(child, replace(epoch, seed=_random.key_of(epoch.seed, n))) for n, child in enumerate(self.children)]


class Concat(_Joined):
    """The rows of each child in turn."""

    def __init__(self, children: Sequence[Stage]) -> None:
        super().__init__(children, endless=any(child.facts.endless for child in children))

    def size(self, once: bool = False) -> int | None:
        sizes: list[Any] = [child.size(once) for child in self.children]
        return None if None in sizes else sum(sizes)

    def open(self, epoch: Epoch) -> Reader:
        parts = self._with_own_seeds(epoch)
        if not self.facts.indexed:
            return _rows.reader_of(itertools.chain.from_iterable(itertools.starmap(_loading.records, parts)))
        readers = [child.open(own) for child, own in parts]
        starts = np.cumsum([0, *(child.length(epoch.once) for child in self.children)])
        return lambda positions: _rows.by_group(
            np.searchsorted(starts, positions, "right") - 1, lambda n, at: readers[n](positions[at] - starts[n])
        )


class Zip(_Joined):
    """The columns of all children side by side, until one of them ends."""

    def __init__(self, children: Sequence[Stage]) -> None:
        names = tuple(name for child in children for name in child.facts.names)
        super().__init__(children, names=names, endless=all(child.facts.endless for child in children))

    def size(self, once: bool = False) -> int | None:
        sizes: list[Any] = [child.size(once) for child in self.children if not child.facts.endless]
        return None if None in sizes else min(sizes, default=None)

    def open(self, epoch: Epoch) -> Reader:
        # Programs keep images and their masks in step by setting a seed, and unpaired data apart by setting none.
        unpaired = config._chosen_seed() is None
        parts = self._with_own_seeds(epoch) if unpaired else [(child, epoch) for child in self.children]
        if not self.facts.indexed:
            rows = zip(*itertools.starmap(_loading.records, parts), strict=False)
            return _rows.reader_of((*(cell for part in row for cell in part[:-1]), row[0][-1]) for row in rows)
        readers = [child.open(own) for child, own in parts]

        def read(positions: np.ndarray) -> Rows:
            found = [reader(positions) for reader in readers]
            return Rows([column for rows in found for column in rows.columns], found[0].keys)

        return read


class Filter(Stage):
    """The rows for which `predicate` is true. Only reading tells which they are."""

    in_order = True

    def __init__(self, child: Stage, predicate: UserFunction, inputs: Sequence[str]) -> None:
        super().__init__(child, indexed=False, as_sampled=False, draws=child.facts.draws + 1)
        self._predicate, self._places = predicate, [child.facts.names.index(name) for name in inputs]

    def size(self, once: bool = False) -> None:
        return None

    def open(self, epoch: Epoch) -> Reader:
        return _rows.reader_of(self._kept(epoch))

    def _kept(self, epoch: Epoch) -> Iterator[tuple[Any, ...]]:
        for rows in _loading.chunks(self.child, epoch):
            keys = _rows.salted(rows.keys, self.facts.draws)
            first, *more = self._predicate._apply([rows.columns[n] for n in self._places], keys)
            verdicts = _rows.cells(first)
            if more or any(verdict.size != 1 for verdict in verdicts):
                raise ValueError("filter: the predicate gave several values for one row. Return True or False.")
            yield from itertools.compress(_rows.each_record(rows), verdicts)
