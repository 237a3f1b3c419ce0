"""One interface for `Model` to all that it can train on."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, IterableDataset, Subset

from cellnet._job import launchers
from cellnet.common.tensor import Tensor
from cellnet.dataset import _frames, _loading, _random, _source_stages, config
from cellnet.dataset._columns import Step, step_of
from cellnet.dataset._dataset import Dataset

Batches = Callable[[], Iterable[list[Any]]]
#: A batch's indices, with the epoch's key and the place of its first sample.
_Job = tuple[list[Any], tuple[int, int]]
_BATCHES_AHEAD = 256


class Feed:
    """The data of each step, as Tensors on the context's device."""

    #: The steps in an epoch when the feed was made, if that is known without reading one.
    steps: int | None
    #: Whether the other ranks have the rest of the data.
    sharded: bool
    #: With an epoch's number it decides order and augmentation. A job that resumes assigns the one that it had.
    seed: int
    #: Likewise, for the draws in which the ranks agree.
    shared = _random.Shared()
    #: The names of a pipeline's columns.
    columns: tuple[str, ...] = ()

    def length(self, number: int) -> int | None:
        """The steps in this epoch, which is about to begin."""
        raise NotImplementedError

    def epoch(self, number: int, start: int = 0) -> Iterator[Step]:
        """The steps of an epoch from `start` on, both counted from 0. The same arguments give the same steps."""
        raise NotImplementedError

    def once(self) -> Iterator[Step]:
        """This rank's samples without those that pad its shard. There may be none."""
        raise NotImplementedError


def feed(source: Any) -> Feed:
    """A Feed for a Dataset, for torch's ``Dataset`` or ``DataLoader``, or for anything that can be iterated again."""
    if isinstance(source, Dataset):
        return _Pipeline(source)
    if isinstance(source, DataLoader):
        as_it_is = isinstance(source.dataset, IterableDataset) or type(source).__iter__ is not DataLoader.__iter__
        return _Iterable(source) if as_it_is else _Loader(source)
    is_arrays = isinstance(source, Mapping | np.ndarray | Tensor | torch.Tensor) or _frames.is_frame(source)
    if not (is_arrays or isinstance(source, str | bytes)):
        own_order = (
            isinstance(source, Iterable) and not isinstance(source, Sequence) and not hasattr(source, "_padding")
        )
        if _source_stages.is_indexed(source) and not own_order:
            return _Sequence(source)
        if isinstance(source, Iterable):
            return _Iterable(source)
    raise TypeError(
        f"The data must be a Dataset, a torch DataLoader or a list of batches, but got {type(source).__name__}. "
        "For arrays, use NumpySlicesDataset((inputs, labels)).batch(size)."
    )


class _Pipeline(Feed):
    def __init__(self, dataset: Dataset) -> None:
        self._stage = stage = dataset._stage
        self.steps, self.sharded, self.seed = stage.size(), stage.facts.sharded, stage.epoch(0).seed
        self.columns = stage.facts.names

    def length(self, number: int) -> int | None:
        return self._stage.size()

    def epoch(self, number: int, start: int = 0) -> Iterator[Step]:
        epoch = replace(self._stage.epoch(number), seed=self.seed, shared=self.shared)
        return _loading.tensors(self._stage, epoch, start)

    def once(self) -> Iterator[Step]:
        if self._stage.facts.endless:
            raise ValueError("This dataset repeats for ever, so an evaluation would never end. Remove its repeat().")
        return _loading.tensors(self._stage, self._stage.epoch(0, once=True))


class _Foreign(Feed):
    def __init__(self, source: Any, samples: Any) -> None:
        self._source, self._padding = source, getattr(samples, "_padding", 0)
        self.sharded = hasattr(samples, "_padding")
        self._is_stacked = getattr(source, "collate_fn", None) is torch.utils.data.default_collate
        chosen, of_torch = config._chosen_seed(), isinstance(source, DataLoader | torch.utils.data.Dataset)
        self.seed = chosen if chosen is not None else torch.initial_seed() if of_torch else _random.fresh_seed()
        try:
            self.steps = len(source)
        except TypeError:
            self.steps = None

    def length(self, number: int) -> int | None:
        _set_epoch(self._source, number)
        return None if self.steps is None else len(self._source)

    def _generators(self, number: int) -> _random.OwnGlobals:
        return _random.OwnGlobals(self._key(number), self.shared, lambda seed: _random.key_of(seed, number, 0))

    def _key(self, number: int) -> int:
        return _random.key_of(self.seed, number, launchers.discover().rank)


class _Sequence(_Foreign):
    """Each item is a step's data, and they come in their order."""

    def __init__(self, source: Any) -> None:
        super().__init__(source, source)
        self._calls = None if type(source) in (list, tuple) else _random.SeededCalls()

    def epoch(self, number: int, start: int = 0) -> Iterator[Step]:
        return self._items(range(start, len(self._source)), self._key(number))

    def once(self) -> Iterator[Step]:
        return self._items(range(len(self._source) - self._padding), self._key(0))

    def _items(self, indices: range, key: int) -> Iterator[Step]:
        for index in indices:
            if self._calls is None:
                yield step_of(self._source[index])
            else:
                yield step_of(*self._calls(self._source.__getitem__, [index], _random.derive(key, [index]).tolist()))


class _Iterable(_Foreign):
    """Steps can be skipped only by reading them."""

    def __init__(self, source: Any) -> None:
        super().__init__(source, source)
        self._items, self._sampler = _source_stages.Restarted("The data", source), _distributed_sampler(source)
        self.sharded |= self._sampler is not None or hasattr(getattr(source, "dataset", None), "_padding")

    def epoch(self, number: int, start: int = 0) -> Iterator[Step]:
        _set_epoch(self._source, number)
        generators, items = self._generators(number), itertools.islice(self._items, start, None)
        while True:
            with generators.active():
                found = list(itertools.islice(items, 1))
            if not found:
                return
            yield step_of(found[0], self._is_stacked)

    def once(self) -> Iterator[Step]:
        if self.sharded:
            raise NotImplementedError(
                f"A sharded {type(self._source).__name__} has an __iter__ of its own, so the samples that pad its "
                "shard cannot be left out of an evaluation. Use a plain DataLoader, or one that is not sharded."
            )
        return self.epoch(0)


class _Loader(_Foreign):
    """Lists the batches of a DataLoader's sampler, and has a loader with the same settings fetch those it needs."""

    def __init__(self, source: DataLoader[Any]) -> None:
        super().__init__(source, source.dataset)
        self._sampler = _distributed_sampler(source)
        self.sharded |= self._sampler is not None and self._sampler.num_replicas > 1
        self._jobs = _Jobs()
        settings = ("num_workers", "pin_memory", "timeout", "worker_init_fn", "multiprocessing_context")
        self._loader: DataLoader[Any] = DataLoader(
            _Batches(source),  # type: ignore[arg-type]
            batch_size=None,
            sampler=self._jobs,
            collate_fn=_unchanged,
            generator=torch.Generator(),
            **{name: getattr(source, name) for name in (*settings, "prefetch_factor", "persistent_workers")},
        )

    def epoch(self, number: int, start: int = 0) -> Iterator[Step]:
        return self._fetch(number, start, self._batches)

    def once(self) -> Iterator[Step]:
        return self._fetch(0, 0, self._batches_once if self.sharded else self._batches)

    def _fetch(self, number: int, start: int, listed: Batches) -> Iterator[Step]:
        key = self._key(number)
        _set_epoch(self._source, number)

        def jobs() -> Iterator[_Job]:
            # A sample's key is that of its place in the epoch, since an index may be of any type, or come twice.
            first = 0
            for batch in _drawn(self._source, number, self._generators(number), listed):
                yield batch, (key, first)
                first += len(batch)

        self._jobs.current = itertools.islice(jobs(), start, None)
        self._loader.generator.manual_seed(key)
        for batch in self._loader:
            yield step_of(batch, self._is_stacked)

    def _batches(self) -> Iterable[list[Any]]:
        source = self._source
        return ([index] for index in source.sampler) if source.batch_sampler is None else source.batch_sampler

    def _batches_once(self) -> list[list[Any]]:
        source, sampler, batcher = self._source, self._sampler, self._source.batch_sampler
        plain, total = type(batcher) is BatchSampler, len(source.dataset)
        if sampler is None:
            batches = list(BatchSampler(batcher.sampler, batcher.batch_size, False)) if plain else self._batches()
            kept = ([index for index in batch if index < total - self._padding] for batch in batches)
            return [batch for batch in kept if batch]
        # As one process would, drop the short batch of the whole data set, and not that of each shard.
        whole = total - total % batcher.batch_size if plain and batcher.drop_last else total
        own = range(sampler.rank, whole, sampler.num_replicas)
        if plain and type(sampler) is DistributedSampler:
            return list(BatchSampler(own, batcher.batch_size, False))
        left = iter(own)  # The samples that pad a shard come last in it.
        kept = ([index for index, _ in zip(batch, left, strict=False)] for batch in self._batches())
        return [batch for batch in kept if batch]


class _Jobs:
    """A sampler whose jobs can be replaced, so that one loader, with its workers, serves every epoch."""

    current: Iterable[_Job] = ()

    def __iter__(self) -> Iterator[_Job]:
        return iter(self.current)


class _Batches:
    """Makes a DataLoader's batch from its indices, with the global generators seeded for each sample."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        self.dataset, self._collate, self._batched = loader.dataset, loader.collate_fn, loader.batch_sampler is not None
        self._item_calls, self._batch_calls = _random.SeededCalls(), _random.SeededCalls()

    def __getitem__(self, job: _Job) -> Any:
        indices, (key, first) = job
        keys = _random.derive(key, np.arange(first, first + len(indices)))
        batch_keys = _random.derive(keys[:1], 0).tolist()
        # A Subset has the method too, but only to call __getitem__ in turn.
        if self._batched and getattr(self.dataset, "__getitems__", None) and type(self.dataset) is not Subset:
            (items,) = self._item_calls(self.dataset.__getitems__, [indices], keys.tolist())  # type: ignore[attr-defined]
        else:
            items = self._item_calls(self.dataset.__getitem__, indices, keys.tolist())
        items = items if self._batched else items[0]
        if self._collate is torch.utils.data.default_collate:
            return self._collate(items)
        return self._batch_calls(self._collate, [items], batch_keys)[0]

    def __getattr__(self, name: str) -> Any:
        """A ``worker_init_fn`` finds this object in place of its dataset."""
        return getattr(object.__getattribute__(self, "dataset"), name)


def _unchanged(batch: Any) -> Any:
    return batch


def _samplers(loader: Any) -> list[Any]:
    batcher = getattr(loader, "batch_sampler", None)
    return [getattr(loader, "sampler", None), batcher, getattr(batcher, "sampler", None)]


def _distributed_sampler(loader: Any) -> DistributedSampler[Any] | None:
    return next((sampler for sampler in _samplers(loader) if isinstance(sampler, DistributedSampler)), None)


def _set_epoch(loader: Any, number: int) -> None:
    for sampler in _samplers(loader):
        if hasattr(sampler, "set_epoch"):
            sampler.set_epoch(number)


def _drawn(loader: DataLoader[Any], number: int, generators: _random.OwnGlobals, listed: Batches) -> Iterator[Any]:
    """The batches' indices. A sampler's own generator is where its seed and the epoch put it, whatever it gave before.

    They are drawn a few hundred ahead, since to swap the generators takes time, and a sampler may never end.
    """
    found = (getattr(sampler, "generator", None) for sampler in _samplers(loader))
    own = next((generator for generator in found if isinstance(generator, torch.Generator)), torch.Generator())
    state = torch.Generator(own.device).manual_seed(_random.key_of(own.initial_seed(), number)).get_state()
    batches = None
    while True:
        outer = own.get_state()
        own.set_state(state)
        try:
            with generators.active():
                batches = iter(listed()) if batches is None else batches
                some = list(itertools.islice(batches, _BATCHES_AHEAD))
            state = own.get_state()
        finally:
            own.set_state(outer)
        yield from some
        if len(some) < _BATCHES_AHEAD:
            return
