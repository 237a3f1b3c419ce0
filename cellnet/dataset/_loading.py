"""Runs an epoch of a pipeline in chunks of many rows, here or in the workers of torch's loader."""

import contextlib
import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from cellnet._job import launchers
from cellnet.dataset import _rows, config
from cellnet.dataset._pipeline_stages import Epoch, Facts, Stage
from cellnet.dataset._rows import Column, Reader, Rows

if TYPE_CHECKING:
    from cellnet.common import Tensor

#: A chunk this large spreads the cost of a NumPy call over many samples and still fits a core's cache.
_CHUNK_BYTES = 1 << 20
#: Workers pay only for more than this: to fetch a chunk from one takes a few milliseconds, and to start them longer.
_SECONDS_A_CHUNK, _SECONDS_AN_EPOCH = 0.01, 1.0


def arrays(stage: Stage, epoch: Epoch, start: int = 0) -> Iterator[tuple[np.ndarray, ...]]:
    """The rows of an epoch from `start` on, as contiguous arrays."""
    for rows in chunks(stage, epoch, start):
        yield from zip(*map(_contiguous_cells, rows.columns), strict=True)


def tensors(stage: Stage, epoch: Epoch, start: int = 0) -> Iterator[tuple["Tensor", ...]]:
    """As `arrays`, on the context's device. A Tensor cannot hold strings, so those stay arrays."""
    convert = _converter()
    return (tuple(map(convert, row)) for row in arrays(stage, epoch, start))


def records(stage: Stage, epoch: Epoch) -> Iterator[tuple[Any, ...]]:
    """The rows of an epoch, each with its keys last."""
    for rows in chunks(stage, epoch):
        yield from _rows.each_record(rows)


def chunks(stage: Stage, epoch: Epoch, start: int = 0) -> Iterator[Rows]:
    facts, read = stage.facts, stage.open(epoch)
    end = stage.length(epoch.once) if facts.indexed else sys.maxsize
    workers, count, slow_chunks = _most_workers(facts), 1, 0
    # On a busy machine the wall clock makes any pipeline look slow, but the other costs a system call.
    clock = time.thread_time if workers and not facts.may_wait else time.perf_counter
    while start < end:
        count, began = min(count, end - start), clock()
        with _as_in_a_worker(facts):
            rows = read(np.arange(start, start + count))
        seconds, start, last = clock() - began, start + count, len(rows) < count
        size = rows.nbytes
        if len(rows):
            yield rows
        if last:
            return
        # The clock only decides where rows are made, which changes no bit of them. One slow chunk may be a hiccup.
        slow = seconds >= _SECONDS_A_CHUNK and seconds / count * (end - start) >= _SECONDS_AN_EPOCH
        slow_chunks = slow_chunks + 1 if slow else 0
        count = max(1, min(facts.grain, _CHUNK_BYTES * count // max(size, 1)))
        if workers and slow_chunks == 3 and start < end:
            yield from _from_workers(_Jobs(read, range(start, end, count)), workers)
            return


def _may_fork(facts: Facts) -> bool:
    return (facts.workers or config.get_num_parallel_workers()) > 1 and facts.indexed and not facts.stays_in_process


def _as_in_a_worker(facts: Facts) -> contextlib.AbstractContextManager[None]:
    """A worker's Tensors are on the CPU, and it must make no difference where rows are made."""
    settings = sys.modules.get("cellnet._config")  # It imports torch. Without it no GPU has been chosen.
    return settings.on_cpu() if settings and _may_fork(facts) else contextlib.nullcontext()


def _most_workers(facts: Facts) -> int:
    # Workers are forked, since a pipeline may hold lambdas and large arrays. Only on Linux is that safe.
    if not _may_fork(facts) or sys.platform != "linux" or multiprocessing.current_process().daemon:
        return 0
    return min(facts.workers or config.get_num_parallel_workers(), _spare_cores())


def _spare_cores() -> int:
    cores = len(launchers.cores())
    # A launcher that binds ranks has shared out the cores already.
    sharers = launchers.discover().local_size if cores == os.cpu_count() else 1
    return max(0, cores // sharers - 1)


class _Jobs:
    """The chunks that begin at `starts`, as a dataset for torch's loader."""

    def __init__(self, read: Reader, starts: range) -> None:
        self._read, self._starts = read, starts

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, number: int) -> Rows:
        start = self._starts[number]
        return self._read(np.arange(start, min(start + self._starts.step, self._starts.stop)))


def _from_workers(jobs: Any, workers: int) -> Iterator[Rows]:
    import torch

    def shared(column: Any) -> Any:
        """A torch tensor travels through shared memory, and an array through a pipe."""
        column = _rows.column_of(column) if isinstance(column, list) else column
        large = isinstance(column, np.ndarray) and column.dtype.kind in "biuf" and column.nbytes > 1 << 16
        return torch.from_numpy(_contiguous(column)) if large and config._shared_memory else column

    def pack(rows: Any) -> Rows:
        return rows.each(shared)

    loader = torch.utils.data.DataLoader(
        jobs,
        batch_size=None,
        collate_fn=pack,
        num_workers=workers,
        prefetch_factor=max(1, config.get_prefetch_size() // workers),
        multiprocessing_context="fork",
        # Otherwise the loader would take a number from the stream that dropout draws from.
        generator=torch.Generator(),
    )
    for rows in loader:
        yield rows.each(lambda column: column.numpy() if isinstance(column, torch.Tensor) else column)


def _contiguous(array: np.ndarray) -> np.ndarray:
    # Through one axis, so that axes of length 1 get their usual strides too.
    return np.ascontiguousarray(array, array.dtype.newbyteorder("=")).reshape(-1).reshape(array.shape)


def _contiguous_cells(column: Column) -> list[np.ndarray]:
    return list(map(_contiguous, column)) if isinstance(column, list) else _rows.cells(_contiguous(column))


def _converter() -> Callable[[np.ndarray], Any]:
    import torch

    from cellnet import _config
    from cellnet.common._wrapping import to_device, wrap

    device = _config.device()

    def convert(array: np.ndarray) -> Any:
        return array if array.dtype.kind in "SU" else wrap(to_device(torch.from_numpy(array), device))

    return convert
