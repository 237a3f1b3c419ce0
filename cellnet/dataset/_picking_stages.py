"""Stages for the samplers that may take any samples, and any of them several times."""

import copy
import functools
import itertools
import numbers
import random
from dataclasses import replace
from typing import Any

import numpy as np

from cellnet import _messages
from cellnet._job import launchers
from cellnet.dataset import _random, _rows, config, samplers
from cellnet.dataset._pipeline_stages import ENDLESS_ROUNDS, Epoch, Sample, Stage
from cellnet.dataset._rows import Reader

#: A sampler that gives this many indices, and a hundred for each sample, is taken to be endless.
_ENDLESS = 1 << 22
#: A shuffle after a repeat may ask for a round after it has asked for later ones.
_KEPT_PASSES = 8


def sampled(store: Stage, sampler: samplers._Sampler) -> Stage:
    """The samples of an indexed `store` that `sampler` picks."""
    store = store if sampler._child is None else sampled(store, sampler._child)
    if isinstance(sampler, samplers._Own):
        return _PickedByUser(store, sampler)
    return Sample(store, sampler) if sampler._permutes else _Picked(store, sampler)


class _Picked(Stage):
    def __init__(self, child: Stage, sampler: samplers._Sampler) -> None:
        super().__init__(
            child, shuffled=sampler._shuffle, as_sampled=False, has_sampler=True, shuffles=child.facts.shuffles + 1
        )
        self._sampler = sampler

    @property
    def _total(self) -> int:
        return self.child.length()

    def size(self, once: bool = False) -> int:
        return self._sampler._count(self._total, False)

    def _indices(self, epoch: Epoch) -> np.ndarray:
        return self._sampler._indices(self._total, False, epoch.order_key(self.facts.shuffles))

    def open(self, epoch: Epoch) -> Reader:
        indices, rank = self._indices(epoch), launchers.discover().rank
        # A sample needs other draws each time that it comes, on this rank or on another.
        order, turns = np.argsort(indices, kind="stable"), np.empty_like(indices)
        turns[order] = np.arange(len(indices)) - np.searchsorted(indices[order], indices[order])

        @functools.lru_cache(64)
        def store(turn: int) -> Reader:
            return self.child.open(replace(epoch, once=False, salt=(*epoch.salt, rank, turn)))

        return lambda positions: _rows.by_group(turns[positions], lambda n, at: store(n)(indices[positions[at]]))


class _PickedByUser(_Picked):
    """A user's sampler may count its epochs or keep a generator, so it is run once for each epoch, in their order.

    A job that resumes first runs it for the epochs that are over, unless the program has set its state itself.
    """

    def __init__(self, child: Stage, sampler: samplers._Own) -> None:
        super().__init__(child, sampler)
        self._source, self._name = sampler._source, f"The sampler {type(sampler._source).__name__}"
        self._measure()
        self._passes, self._recent, self._state = 0, dict[int, np.ndarray](), self._counters()

    def size(self, once: bool = False) -> int:
        if self._lengths() != self._known_lengths:  # The program has changed the data or the sampler.
            self._measure()
            self._recent.clear()
        return self._size

    def _measure(self) -> None:
        if isinstance(self._source, samplers.Sampler):
            self._source.dataset_size = self._total
        self._size, self._known_lengths = len(self._trial()), self._lengths()

    def _lengths(self) -> tuple[int, int | None]:
        try:
            return self._total, len(self._source)
        except (TypeError, NotImplementedError):
            return self._total, None

    def _indices(self, epoch: Epoch) -> np.ndarray:
        size = self.size()
        indices = self._trial() if epoch.once or epoch.fixed_order is not None else self._of_pass(epoch)
        if len(indices) != size:
            if not len(indices):
                raise ValueError(f"{self._name} is used up. Let its __iter__ start again each time that it is called.")
            _messages.warn_once(
                f"{self._name} gives another number of indices than the {size} that it gave at first. "
                "Each epoch is cut to that number, or filled up with its first samples. To change the length, "
                "change what its __len__ returns before the epoch begins."
            )
        return np.resize(indices, size)

    def _of_pass(self, epoch: Epoch) -> np.ndarray:
        untouched, before = self._counters() == self._state, epoch.number % ENDLESS_ROUNDS
        if not untouched:
            self._recent.clear()
        if epoch.number not in self._recent:
            missed = max(0, before - self._passes) if untouched else 0
            for number in range(epoch.number - missed, epoch.number + 1):
                indices = self._run(self._source, self._generators(epoch, number))
                self._recent = dict([*self._recent.items(), (number, indices)][-_KEPT_PASSES:])
            self._passes, self._state, self._known_lengths = before + 1, self._counters(), self._lengths()
        return self._recent[epoch.number]

    def _generators(self, epoch: Epoch, number: int) -> _random.OwnGlobals:
        def key_for(seed: int) -> int:
            return _random.key_of(seed, number, 0, self.facts.shuffles)

        # The key has no rank in it, so with a seed for datasets the ranks agree already.
        return _random.OwnGlobals(key_for(epoch.seed), epoch.shared if config._chosen_seed() is None else None, key_for)

    def _trial(self) -> np.ndarray:
        """A pass that leaves the sampler's counters, generators and lists as they are."""
        # Not a deep copy, since it may hold all the data too.
        twin = copy.copy(self._source)
        for name, value in getattr(twin, "__dict__", {}).items():
            if isinstance(value, random.Random | np.random.RandomState | np.random.Generator):
                vars(twin)[name] = copy.deepcopy(value)
            elif isinstance(value, list) or (isinstance(value, np.ndarray) and value.ndim == 1):
                vars(twin)[name] = copy.copy(value)
        return self._run(twin, _random.OwnGlobals(_random.key_of(config.get_seed())))

    def _counters(self) -> dict[str, Any]:
        values = getattr(self._source, "__dict__", {})
        return {name: x for name, x in values.items() if isinstance(x, numbers.Real) and name != "dataset_size"}

    def _run(self, source: Any, generators: _random.OwnGlobals) -> np.ndarray:
        is_subclass = isinstance(source, samplers.Sampler)
        limit = self._sampler._limit or (source.num_samples if is_subclass else None)
        most = max(_ENDLESS, 100 * self._total)
        with generators.active():
            items = list(itertools.islice(source, limit or most))
            if is_subclass:
                source.reset()
        if not limit and len(items) == most:
            raise ValueError(f"{self._name} does not end. Give the dataset num_samples, the length of an epoch.")
        for item in items:
            if not hasattr(item, "__index__") or len(getattr(item, "shape", ())):
                raise TypeError(f"{self._name} must give one integer at a time, but gave {item!r:.80}.")
        return samplers._within(self._name, np.fromiter(map(int, items), np.int64, len(items)), self._total)
