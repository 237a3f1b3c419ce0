"""Randomness that depends on the seed, the epoch and the sample alone.

Each sample of an epoch has a 64-bit key, and whatever is drawn for it is a hash of that key. So nothing has a state
that workers, chunks or a resumed job would have to carry.
"""

import functools
import itertools
import random
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import numpy as np

from cellnet._job import launchers

T = TypeVar("T")

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_PROBED_CALLS = 32
_unseeded = itertools.count()


def derive(keys: Any, numbers: Any) -> np.ndarray:
    """Independent keys for each pair of a key and a number, by SplitMix64. One of the two must have an axis."""
    with np.errstate(over="ignore"):
        mixed = np.asarray(keys, np.uint64) + (np.asarray(numbers, np.uint64) + np.uint64(1)) * _GOLDEN
    mixed = (mixed ^ (mixed >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> 27)) * np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> 31)


def key_of(*numbers: int) -> int:
    """One key for a sequence of integers of any size."""
    return int(np.random.SeedSequence(list(repr(tuple(map(int, numbers))).encode())).generate_state(1, np.uint64)[0])


def fresh_seed() -> int:
    """A seed for when none was set. It is the same in each run only if the program seeded NumPy, and draws nothing."""
    state: Any = np.random.get_state()
    return key_of(zlib.crc32(state[1]), state[2], next(_unseeded))


def uniform(keys: np.ndarray, count: int) -> np.ndarray:
    """`count` rows of numbers from [0, 1), with a column for each key."""
    return (derive(keys, np.arange(count)[:, None]) >> 11) * 2.0**-53


def stream(key: int) -> np.random.RandomState:
    """A generator whose numbers NumPy promises never to change."""
    return np.random.RandomState(divmod(key, 1 << 32))


def through_buffer(items: Iterable[T], size: int, key: int) -> Iterator[T]:
    """`items`, each drawn at random from the first `size` that are left."""
    draw, buffer = random.Random(key), list[T]()
    for item in items:
        if len(buffer) < size:
            buffer.append(item)
        else:
            slot = int(draw.random() * size)
            yield buffer[slot]
            buffer[slot] = item
    yield from (buffer[slot] for slot in stream(key).permutation(len(buffer)).tolist())


class _Global(NamedTuple):
    """One of the generators that users' code draws from without naming it."""

    seed: Callable[[int], Any]
    get: Callable[[], Any]
    set: Callable[[Any], Any]
    #: A state as something that ``==`` compares.
    plain: Callable[[Any], Any]

    def moved_from(self, state: Any) -> bool:
        return self.plain(self.get()) != self.plain(state)


@functools.cache
def _globals() -> tuple[_Global, ...]:
    import torch

    cpu = torch.default_generator
    # Python and NumPy are both Mersenne Twisters, which must not get the same seed.
    return (
        _Global(random.seed, random.getstate, random.setstate, lambda state: state),
        _Global(
            lambda key: np.random.seed(key >> 32),
            np.random.get_state,
            np.random.set_state,
            lambda state: (state[1].tobytes(), state[2:]),
        ),
        _Global(cpu.manual_seed, cpu.get_state, cpu.set_state, lambda state: state.numpy().tobytes()),
    )


@contextmanager
def _globals_kept() -> Iterator[list[Any]]:
    states = [generator.get() for generator in _globals()]
    try:
        yield states
    finally:
        for generator, state in zip(_globals(), states, strict=True):
            generator.set(state)


class SeededCalls:
    """Calls a user's function with the global generators of Python, NumPy and torch seeded for each sample.

    Seeding all three costs more than most such functions do. So the first calls find out which ones the function
    draws from, and later only those are seeded. If it then draws from another, that chunk is done again.
    """

    def __init__(self) -> None:
        self._drawn_from: set[int] = set()
        self._probed = 0

    def __call__(self, function: Callable[[Any], T], items: Sequence[Any], keys: Sequence[int]) -> list[T]:
        count = min(_PROBED_CALLS - self._probed, len(items))
        self._probed += count
        with _globals_kept() as states:
            results = [self._probe(function, items[n], keys[n]) for n in range(count)]
            if count:
                states = [generator.get() for generator in _globals()]
            while True:
                seeders, rest = [_globals()[n].seed for n in self._drawn_from], []
                for n in range(count, len(items)):
                    for seed in seeders:
                        seed(keys[n])
                    rest.append(function(items[n]))
                if not self._notice_draws(states):
                    return results + rest

    def _probe(self, function: Callable[[Any], T], item: Any, key: int) -> T:
        for generator in _globals():
            generator.seed(key)
        states = [generator.get() for generator in _globals()]
        result = function(item)
        self._notice_draws(states)
        return result

    def _notice_draws(self, states: list[Any]) -> bool:
        new = {n for n, state in enumerate(states) if n not in self._drawn_from and _globals()[n].moved_from(state)}
        self._drawn_from |= new
        return bool(new)


def seedings() -> list[int]:
    """For each global generator, a number that is equal on the ranks that have seeded it alike."""
    import torch

    # Dropout moves torch's state by amounts that depend on a rank's data.
    states = (repr(generator.plain(generator.get())).encode() for generator in _globals()[:2])
    return [*map(zlib.crc32, states), torch.initial_seed()]


class Shared:
    """For each global generator, the seed of the draws in which ranks may agree, or None to leave each its own.

    These are a stream's or a sampler's draws, since a program may shuffle with them and then take every Nth sample.
    """

    def __init__(self, seeds: Sequence[int | None] = (None, None, None)) -> None:
        self.seeds = list(seeds)
        #: Whether the data has drawn from one that has a seed here.
        self.used = False

    @classmethod
    def by_seeding(cls) -> "Shared":
        """For a rank that cannot ask the others. Its seeds equal theirs where its generators do."""
        if launchers.discover().size == 1:
            return cls()
        from cellnet import _config

        *others, of_torch = seedings()
        return cls([*others, None if of_torch == _config.rank_seed else of_torch])


class OwnGlobals:
    """States of the global generators that hold only inside `active` blocks, and go on from one block to the next.

    They come from `key`, or for a generator that is `shared` from ``key_for(its seed)``.
    """

    def __init__(self, key: int, shared: Shared | None = None, key_for: Callable[[int], int] = key_of) -> None:
        self._shared, self._is_first = shared or Shared(), True
        with _globals_kept():
            for generator, seed in zip(_globals(), self._shared.seeds, strict=True):
                generator.seed(key if seed is None else key_for(seed))
            self._states = [generator.get() for generator in _globals()]

    @contextmanager
    def active(self) -> Iterator[None]:
        with _globals_kept():
            for generator, state in zip(_globals(), self._states, strict=True):
                generator.set(state)
            yield
            if self._is_first:
                each = zip(_globals(), self._states, self._shared.seeds, strict=True)
                self._shared.used |= any(seed is not None and g.moved_from(state) for g, state, seed in each)
            self._states, self._is_first = [generator.get() for generator in _globals()], False
