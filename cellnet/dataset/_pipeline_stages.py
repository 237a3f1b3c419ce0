"""The stages of a pipeline.

A stage is a function from positions in an epoch to rows. Nothing runs until rows are asked for, and only those rows
are made, so an epoch can begin anywhere and any process can make any part of it.
"""

import copy
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cellnet.dataset import _random, _rows, config
from cellnet.dataset._rows import Reader, Rows
from cellnet.dataset._transform import Step
from cellnet.dataset.samplers import _Sampler

#: Under an endless repeat, the rounds of each epoch are numbered from a multiple of this.
ENDLESS_ROUNDS = 1 << 32


@dataclass(frozen=True)
class Epoch:
    """All that the rows of one pass depend on."""

    seed: int
    number: int
    #: For an evaluation: without the samples that pad a shard.
    once: bool = False
    #: Under a split, whose parts must never trade samples: the seed of a fixed order, or False for the stored order.
    fixed_order: int | bool | None = None
    #: Under a sampler that deals samples out to ranks, which must therefore all hold the same ones.
    dealt: bool = False
    #: Under a sampler that may take a sample again: what tells this time's draws from the others'.
    salt: tuple[int, ...] = ()
    #: The epoch as the user's loop counts it. Under a repeat, `number` counts its rounds.
    of_loop: int = 0
    #: The draws of a program's stream or sampler in which the ranks agree.
    shared: _random.Shared | None = None

    def order_key(self, depth: int) -> int | None:
        """The key for a shuffle that has `depth` others before it."""
        if self.fixed_order is None:
            return _random.key_of(self.seed, self.number, 0, depth)
        return None if self.fixed_order is False else _random.key_of(self.fixed_order, depth)

    def sample_key(self, rank: int = 0) -> int:
        return _random.key_of(self.seed, self.number, 1, rank, *self.salt)


@dataclass
class Origin:
    """What all datasets that come from one source share."""

    #: How many passes hand-written loops have begun.
    passes: int = 0
    entropy: int = field(default_factory=_random.fresh_seed)
    #: False once it has resumed from a snapshot whose ranks all had draws of their own.
    shares_draws: bool = True


@dataclass(frozen=True)
class Facts:
    """What a stage knows without reading a row."""

    names: tuple[str, ...]
    #: The most rows to read at a time, so that what the stages hold between them stays small.
    grain: int
    origin: Origin = field(default_factory=Origin)
    #: Whether rows can be read in any order. The size is then known.
    indexed: bool = True
    endless: bool = False
    sharded: bool = False
    #: Whether the source shuffles, and whether the rows are still its samples in that order.
    shuffled: bool = False
    as_sampled: bool = True
    has_sampler: bool = False
    #: How many shuffles and how many random transforms there are so far. Each gets keys of its own.
    shuffles: int = 0
    draws: int = 0
    #: The most workers that any stage was given, and whether one runs a user's code that was given none.
    workers: int | None = None
    stays_in_process: bool = False
    #: Whether a stage may spend its time waiting, as for a disk.
    may_wait: bool = False
    batch_size: int = 1
    repeats: int = 1

    def given(self, workers: int | None, stays_in_process: bool = False) -> "Facts":
        most = max(workers or 0, self.workers or 0) or None
        return replace(self, workers=most, stays_in_process=stays_in_process or self.stays_in_process)


class Stage:
    """By itself, one that passes on the rows of `child`."""

    #: The children after the first.
    others: tuple["Stage", ...] = ()
    #: Whether it is never indexed, even if its children are.
    in_order = False

    def __init__(self, child: "Stage", **changes: Any) -> None:
        self.child = child
        self.facts: Facts = replace(child.facts, **changes)

    @property
    def children(self) -> tuple["Stage", ...]:
        return self.child, *self.others

    def size(self, once: bool = False) -> int | None:
        """The rows in an epoch, unless only counting would tell."""
        return self.child.size(once)

    def open(self, epoch: Epoch) -> Reader:
        return self.child.open(epoch)

    def length(self, once: bool = False) -> int:
        """The size of an indexed stage."""
        size = self.size(once)
        assert size is not None
        return size

    def in_whole_batches(self, size: int) -> int:
        """How many of this shard's samples one process would keep if it dropped the last, short batch."""
        return self.child.in_whole_batches(size)

    def epoch(self, number: int, once: bool = False) -> Epoch:
        # Shards must agree on the order, and cannot ask each other: one rank may be reading alone.
        agreed = self.facts.sharded or once or config._chosen_seed() is not None
        return Epoch(config.get_seed() if agreed else self.facts.origin.entropy, number, once, of_loop=number)


class Sample(Stage):
    """The samples of a store that a sampler picks."""

    def __init__(self, child: Stage, sampler: _Sampler) -> None:
        sharded, shuffles = child.facts.sharded or sampler._shards > 1, child.facts.shuffles + 1
        super().__init__(
            child, sharded=sharded, shuffled=sampler._shuffle, as_sampled=True, has_sampler=True, shuffles=shuffles
        )
        self.sampler = sampler

    def size(self, once: bool = False) -> int:
        return self.sampler._count(self.child.length(once), once)

    def open(self, epoch: Epoch) -> Reader:
        read = self._store(epoch)
        key = epoch.order_key(self.facts.shuffles)
        indices = self.sampler._indices(self.child.length(epoch.once), epoch.once, key)
        return lambda positions: read(indices[positions])

    def _store(self, epoch: Epoch) -> Reader:
        return self.child.open(replace(epoch, dealt=epoch.dealt or self.sampler._shards > 1))

    def in_whole_batches(self, size: int) -> int:
        if self.child.facts.sharded:  # It was scattered, and the other ranks' sizes are not known here.
            return self.size(once=True)
        total, sampler = self.child.length(), self.sampler
        total = min(total, (sampler._limit or total) * sampler._shards)
        return sampler._count(total - total % size, once=True)


class Part(Stage):
    """One part of a split."""

    def __init__(self, child: Stage, positions: np.ndarray, order: int | bool) -> None:
        super().__init__(child, origin=Origin())
        self._positions, self._order = positions, order

    def size(self, once: bool = False) -> int:
        return len(self._positions)

    def open(self, epoch: Epoch) -> Reader:
        read = self.child.open(replace(epoch, fixed_order=self._order))
        return lambda positions: read(self._positions[positions])


class Select(Stage):
    """Some of the columns, in any order."""

    def __init__(self, child: Stage, names: Sequence[str]) -> None:
        super().__init__(child, names=tuple(names))

    def open(self, epoch: Epoch) -> Reader:
        places = [self.child.facts.names.index(name) for name in self.facts.names]
        return _then(self.child.open(epoch), lambda rows: Rows([rows.columns[n] for n in places], rows.keys))


class Map(Stage):
    def __init__(self, child: Stage, steps: Sequence[Step], inputs: Sequence[str], outputs: Sequence[str]) -> None:
        draws = child.facts.draws + sum(step._draws for step in steps)
        may_wait = child.facts.may_wait or any(step._runs_user_code for step in steps)
        super().__init__(child, names=names_after(child.facts.names, inputs, outputs), draws=draws, may_wait=may_wait)
        self._steps, self._inputs, self._outputs = steps, inputs, outputs

    def open(self, epoch: Epoch) -> Reader:
        return _then(self.child.open(epoch), self._apply)

    def _apply(self, rows: Rows) -> Rows:
        named = dict(zip(self.child.facts.names, rows.columns, strict=True))
        columns, draws = [named.pop(name) for name in self._inputs], self.child.facts.draws
        for step in self._steps:
            draws += step._draws
            columns = step._apply(columns, _rows.salted(rows.keys, draws) if step._draws else rows.keys)
        if len(columns) != len(self._outputs):
            raise ValueError(
                f"map: the operations gave {len(columns)} value(s) for the columns {list(self._outputs)}. "
                "Name one column for each value in output_columns."
            )
        for name, column in zip(self._outputs, columns, strict=True):
            pictures = isinstance(column, list) and any(map(_rows.is_picture, column))
            named[name] = _rows.column_of([np.array(value) for value in column]) if pictures else column
        return Rows([named[name] for name in self.facts.names], rows.keys)


class Collate:
    """Makes some rows into one batch, whose columns have `names`."""

    runs_user_code = False

    def __init__(self, names: Sequence[str]) -> None:
        self.names = tuple(names)

    def stacked(self, rows: Rows, epoch: Epoch, number: int) -> list[np.ndarray]:
        """The columns of the epoch's batch `number`."""
        return [_rows.stacked(_rows.cells(c), name) for c, name in zip(rows.columns, self.names, strict=True)]


class Batch(Stage):
    def __init__(self, child: Stage, size: int, drop_remainder: bool, collate: Collate | None = None) -> None:
        super().__init__(child, grain=max(1, child.facts.grain // size), as_sampled=False, batch_size=size)
        if collate:
            self.facts = replace(self.facts, names=collate.names, draws=self.facts.draws + collate.runs_user_code)
        self._size, self._drop, self._collate = size, drop_remainder, collate

    def _samples(self, once: bool) -> int | None:
        count, facts = self.child.size(once), self.child.facts
        if count is None or not self._drop:
            return count
        if once and facts.sharded and facts.as_sampled:
            return self.child.in_whole_batches(self._size)
        return count - count % self._size

    def size(self, once: bool = False) -> int | None:
        count = self._samples(once)
        return None if count is None else -(-count // self._size)

    def open(self, epoch: Epoch) -> Reader:
        read, size, facts = self.child.open(epoch), self._size, self.child.facts
        end = self._samples(epoch.once) if facts.indexed else None

        def batches(positions: np.ndarray) -> Rows:
            wanted = (positions[:, None] * size + np.arange(size)).ravel()
            if end is not None and (wanted[:-size] >= end).any():  # A later shuffle has moved the short batch.
                return _rows.joined([batches(positions[n : n + 1]) for n in range(len(positions))])
            wanted = wanted if end is None else wanted[wanted < end]
            rows = _rows.joined([read(wanted[n : n + facts.grain]) for n in range(0, len(wanted), facts.grain)])
            if self._drop and end is None:
                rows = rows.each(lambda column: column[: len(column) - len(column) % size])
            if not len(rows):
                return _rows.nothing()
            keys = _rows.in_batches(rows.keys, size, None)
            if self._collate:
                parts = (rows.pick(np.arange(n, min(n + size, len(rows)))) for n in range(0, len(rows), size))
                made = map(self._collate.stacked, parts, itertools.repeat(epoch), positions.tolist())
                return _rows.rows_of(list(made), keys)
            columns = [_rows.in_batches(c, size, name) for c, name in zip(rows.columns, facts.names, strict=True)]
            return Rows(columns, keys)

        return batches


class Shuffle(Stage):
    def __init__(self, child: Stage, buffer_size: int) -> None:
        super().__init__(child, shuffles=child.facts.shuffles + 1)
        self._buffer_size = buffer_size

    def open(self, epoch: Epoch) -> Reader:
        read, facts, key = self.child.open(epoch), self.child.facts, epoch.order_key(self.facts.shuffles)
        # A second shuffle would make the order no more random. Without it the ranks together have always seen the
        # beginning of one order, whatever their number.
        if key is None or (facts.shuffled and facts.as_sampled):
            return read
        if not facts.indexed:
            return _rows.reader_of(_random.through_buffer(_rows.records(read, facts.grain), self._buffer_size, key))
        order = np.fromiter(_random.through_buffer(range(self.length(epoch.once)), self._buffer_size, key), np.int64)
        return lambda positions: read(order[positions])


class Repeat(Stage):
    """`count` epochs of `child` as one. With None they never end."""

    def __init__(self, child: Stage, count: int | None) -> None:
        facts = child.facts
        super().__init__(child, repeats=facts.repeats * count if count and facts.repeats > 0 else -1)
        if count != 1:
            endless = facts.endless or count is None
            self.facts = replace(self.facts, as_sampled=False, endless=endless, indexed=facts.indexed and not endless)
        self._count = count

    def size(self, once: bool = False) -> int | None:
        size = self.child.size(once)
        return None if size is None or self._count is None else size * self._count

    def open(self, epoch: Epoch) -> Reader:
        first = epoch.number * self._count if self._count else (epoch.number + 1) * ENDLESS_ROUNDS

        def open_round(number: int) -> Reader:
            return self.child.open(replace(epoch, number=first + number))

        if self._count == 1:
            return open_round(0)
        if not self.child.facts.indexed:
            return _rows.reader_of(self._in_turn(open_round))
        size, opened, reached = self.child.length(epoch.once), dict[int, Reader](), 0.0

        def read(positions: np.ndarray) -> Rows:
            nonlocal reached
            rounds, places = np.divmod(positions, size)
            reached = positions.max() if positions.min() >= reached else np.inf
            if reached < np.inf:  # It has been read in order, so earlier rounds are over.
                for number in [number for number in opened if number < rounds[0]]:
                    del opened[number]
            opened.update({number: open_round(number) for number in sorted({*rounds.tolist()} - opened.keys())})
            return _rows.by_group(rounds, lambda number, at: opened[number](places[at]))

        return read if size else lambda positions: _rows.nothing()

    def _in_turn(self, open_round: Callable[[int], Reader]) -> Iterator[tuple[Any, ...]]:
        for number in itertools.islice(itertools.count(), self._count):
            row = None
            for row in _rows.records(open_round(number), self.facts.grain):
                yield row
            if row is None:
                return


class Window(Stage):
    """At most `count` rows from `start` on."""

    def __init__(self, child: Stage, start: int, count: int | None) -> None:
        super().__init__(child, as_sampled=False, endless=child.facts.endless and count is None)
        self._start, self._count = start, count

    def size(self, once: bool = False) -> int | None:
        size = self.child.size(once)
        if size is None:
            return self._count if self.child.facts.endless else None
        return len(range(size)[self._start :][: self._count])

    def open(self, epoch: Epoch) -> Reader:
        read = self.child.open(epoch)

        def window(positions: np.ndarray) -> Rows:
            positions = positions if self._count is None else positions[positions < self._count]
            return read(positions + self._start) if len(positions) else _rows.nothing()

        return window


def one_round(stage: Stage) -> Stage:
    """`stage` without the repeats that make it endless."""
    if not stage.facts.endless:
        return stage
    if isinstance(stage, Repeat) and stage._count is None:
        return one_round(stage.child)
    stage = copy.copy(stage)
    stage.child, stage.others = one_round(stage.child), tuple(map(one_round, stage.others))
    indexed = not stage.in_order and all(child.facts.indexed for child in stage.children)
    stage.facts = replace(stage.facts, endless=False, indexed=indexed)
    return stage


def names_after(before: Sequence[str], inputs: Sequence[str], outputs: Sequence[str]) -> tuple[str, ...]:
    """As many outputs as inputs take their places. Otherwise they come first."""
    if len(inputs) != len(outputs):
        return *outputs, *(name for name in before if name not in inputs)
    renamed = dict(zip(inputs, outputs, strict=True))
    return tuple(renamed.get(name, name) for name in before)


def _then(read: Reader, function: Callable[[Rows], Rows]) -> Reader:
    return lambda positions: function(rows) if len(rows := read(positions)) else rows
