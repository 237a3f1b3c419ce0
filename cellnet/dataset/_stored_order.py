"""All samples of a feed in their stored order, for predictions."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from torch.utils.data import BatchSampler, DistributedSampler, RandomSampler, SequentialSampler

from cellnet._job import launchers
from cellnet.dataset import _feed, _loading, _resharding
from cellnet.dataset._batching import Buckets, SizedByFunction
from cellnet.dataset._columns import Step
from cellnet.dataset._feed import Feed
from cellnet.dataset._pipeline_stages import Batch, Stage
from cellnet.dataset._record_stages import Records, Run


class Place(NamedTuple):
    """Where this rank's samples lie among those of all ranks."""

    shard: int = 0
    shards: int = 1
    #: Whether the shards take turns, sample by sample. Otherwise each is one span.
    in_turn: bool = False
    #: The samples after this many only pad the shard.
    rows: int | None = None


def in_order(feed: Feed) -> tuple[Iterator[Step], Place]:
    """The batches, with no shuffle and with the short last one."""
    found = None
    if isinstance(feed, _feed._Pipeline):
        found = _of_pipeline(feed._stage)
    elif isinstance(feed, _feed._Loader):
        found = _of_loader(feed)
    if found is None and feed.sharded:
        raise NotImplementedError(
            "Model.predict cannot tell the order of these shards' samples. Use a dataset that is only mapped and "
            "batched, or a DataLoader with a batch_size and a DistributedSampler, or data that is not sharded."
        )
    return found or (feed.once(), Place())


def _of_pipeline(stage: Stage) -> tuple[Iterator[Step], Place] | None:
    if stage.facts.endless:
        raise ValueError("This dataset repeats for ever, so a prediction would never end. Remove its repeat().")
    epoch, place = replace(stage.epoch(0, once=True), fixed_order=False), Place()
    if stage.facts.sharded:
        if not (stages := _resharding._sampled(stage)) or (found := _place(stages[-1])) is None:
            return None
        # With the padding, every rank has a batch and so knows the form of the outputs.
        epoch, place = replace(epoch, once=False), found
    return _loading.tensors(_keeping_all(stage), epoch), place


def _place(sample: Any) -> Place | None:
    sampler, store, rows = sample.sampler, sample.child, sample.size(once=True)
    if sampler._shards > 1:
        return None if store.facts.sharded else Place(sampler._first, sampler._shards, True, rows)
    if isinstance(store, Run):
        return Place(store._shard, store._shards, False, rows)
    # A shard of whole files is no span, and one under other stages may not be.
    return None if isinstance(store, Records) or hasattr(store, "child") else _scattered(rows)


def _keeping_all(stage: Stage) -> Stage:
    if isinstance(stage, Buckets):
        raise ValueError(
            "Model.predict keeps the samples' order, which bucket_batch_by_length changes. Use padded_batch instead."
        )
    stage = copy.copy(stage)
    if isinstance(stage, Batch | SizedByFunction):
        stage._drop = False
    elif hasattr(stage, "child"):
        stage.child, stage.others = _keeping_all(stage.child), tuple(map(_keeping_all, stage.others))
    return stage


def _of_loader(feed: _feed._Loader) -> tuple[Iterator[Step], Place] | None:
    batcher: Any = feed._source.batch_sampler
    usual = (SequentialSampler, RandomSampler, DistributedSampler)
    if type(batcher) is not BatchSampler or (feed.sharded and type(batcher.sampler) not in usual):
        return None
    if type(batcher.sampler) not in usual:
        return feed._fetch(0, 0, lambda: BatchSampler(batcher.sampler, batcher.batch_size, False)), Place()
    total, sampler = len(feed._source.dataset), feed._sampler
    indices, place = range(total), _scattered(total - feed._padding) if feed.sharded else Place()
    if sampler is not None and sampler.num_replicas > 1:
        own = indices[sampler.rank :: sampler.num_replicas]
        indices, place = own or indices[:1], Place(sampler.rank, sampler.num_replicas, True, len(own))
    return feed._fetch(0, 0, lambda: BatchSampler(indices, batcher.batch_size, False)), place


def _scattered(rows: int) -> Place:
    placement = launchers.discover()
    return Place(placement.rank, placement.size, False, rows)
