"""Batches that are more than a fixed number of stacked rows: padded, made by a function, or of varying size."""

import bisect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from cellnet import _checks
from cellnet.dataset import _loading, _random, _rows
from cellnet.dataset._pipeline_stages import Collate, Epoch, Stage, names_after
from cellnet.dataset._rows import Reader, Rows

Record = tuple[Any, ...]
#: For some columns: the shape, where None is the batch's longest, and the value to pad with.
PadInfo = Mapping[str, tuple[Sequence[int | None] | None, Any] | None]


class BatchInfo:
    """Tells a `per_batch_map` or `batch_size` function which batch it is making."""

    def __init__(self, epoch: int, batch: int) -> None:
        self._epoch, self._batch = epoch, batch

    def get_epoch_num(self) -> int:
        """The epoch, from 0."""
        return self._epoch

    def get_batch_num(self) -> int:
        """The batch's place in its epoch, from 0. It starts again in each round of a later `repeat`."""
        return self._batch


class Padding(Collate):
    """Pads the columns that `pad_info` names, or all if it is empty."""

    def __init__(self, owner: str, names: Sequence[str], pad_info: PadInfo) -> None:
        super().__init__(names)
        if not isinstance(pad_info, Mapping) or not all(name in names for name in pad_info):
            raise ValueError(f"{owner}: pad_info must be a dict whose keys are among {list(names)}, not {pad_info!r}.")
        self._owner, self._padded = owner, {}
        for name, info in (pad_info or dict.fromkeys(names)).items():
            if info is not None and not (isinstance(info, list | tuple) and len(info) == 2):
                raise TypeError(f"{owner}: pad_info[{name!r}] must be (shape, value) or None, but got {info!r}.")
            shape, value = info or (None, None)
            self._padded[name] = _rows.checked_shape(owner, shape), value

    def stacked(self, rows: Rows, epoch: Epoch, number: int, length: int | None = None) -> list[np.ndarray]:
        """`length` stands for each None in a shape, in place of the batch's longest."""
        columns = dict(zip(self.names, map(_rows.cells, rows.columns), strict=True))
        for name, (shape, value) in self._padded.items():
            owner, cells = f"{self._owner}, in the column {name!r}", columns[name]
            longest = [length or max(sizes) for sizes in zip(*(cell.shape for cell in cells), strict=False)]
            wanted = (
                longest if shape is None else [n or m for n, m in itertools.zip_longest(shape, longest[: len(shape)])]
            )
            # An empty list became floats, which must not decide the batch's dtype.
            dtype = next((cell.dtype for cell in cells if cell.size), cells[0].dtype)
            columns[name] = [_rows.padded(owner, c if c.size else c.astype(dtype), wanted, value) for c in cells]
        return [_rows.stacked(cells, name) for name, cells in columns.items()]


class PerBatchMap(Collate):
    """Gives a function a list of arrays for each input column, and stacks what it returns."""

    runs_user_code = True

    def __init__(self, child: Stage, function: Callable[..., Any], inputs: list[str], outputs: list[str]) -> None:
        super().__init__(names_after(child.facts.names, inputs, outputs))
        self._before, self._salt = child.facts.names, child.facts.draws + 1
        self._function, self._inputs, self._outputs = function, inputs, outputs
        self._calls = _random.SeededCalls()

    def stacked(self, rows: Rows, epoch: Epoch, number: int) -> list[np.ndarray]:
        named = dict(zip(self._before, map(_rows.cells, rows.columns), strict=True))
        inputs = [named.pop(name) for name in self._inputs]

        def call(info: BatchInfo) -> Any:
            # Copies, since the function may change its input and be called on it again.
            return self._function(*([cell.copy() for cell in cells] for cells in inputs), info)

        key = _random.derive(_rows.first_keys(rows.keys)[:1], self._salt).tolist()
        (result,) = self._calls(call, [BatchInfo(epoch.of_loop, number)], key)
        results = result if isinstance(result, list | tuple if len(self._outputs) > 1 else tuple) else (result,)
        if len(results) != len(self._outputs):
            raise ValueError(
                f"batch: per_batch_map gave {len(results)} value(s) for the columns {self._outputs}. "
                "Return a tuple with a list or an array for each of output_columns."
            )
        made = {name: _rows.stacked(cells, name) for name, cells in named.items()}
        for name, value in zip(self._outputs, results, strict=True):
            if isinstance(value, list | tuple):
                made[name] = _rows.stacked([_rows.as_array(cell, "per_batch_map") for cell in value], name)
            else:
                made[name] = _rows.as_array(value, "per_batch_map")
        return [made[name] for name in self.names]


class _Uneven(Stage):
    """Batches whose sizes vary, so that only reading tells how many there are."""

    in_order = True

    def __init__(self, child: Stage, drop_remainder: bool, collate: Collate) -> None:
        draws = child.facts.draws + collate.runs_user_code
        changes = {"indexed": False, "as_sampled": False, "grain": 1, "batch_size": -1}
        super().__init__(child, names=collate.names, draws=draws, **changes)
        self._drop, self._collate = drop_remainder, collate

    def size(self, once: bool = False) -> None:
        return None

    def open(self, epoch: Epoch) -> Reader:
        return _rows.reader_of(self._batches(_loading.records(self.child, epoch), epoch))

    def _batches(self, records: Iterator[Record], epoch: Epoch) -> Iterator[Record]:
        raise NotImplementedError

    def _batch(self, records: list[Record], *details: Any) -> Record:
        rows = _rows.from_records(records)
        return *self._collate.stacked(rows, *details), _rows.stacked(_rows.cells(rows.keys), None)


class SizedByFunction(_Uneven):
    def __init__(self, child: Stage, size: Callable[[BatchInfo], int], drop_remainder: bool, collate: Collate) -> None:
        super().__init__(child, drop_remainder, collate)
        self._size, self._calls = size, _random.SeededCalls()

    def _batches(self, records: Iterator[Record], epoch: Epoch) -> Iterator[Record]:
        for number, first in enumerate(records):
            key = _random.key_of(epoch.seed, epoch.number, 2, number)
            (size,) = self._calls(self._size, [BatchInfo(epoch.of_loop, number)], [key])
            batch = [first, *itertools.islice(records, _checks.integer("batch", "what batch_size gives", size) - 1)]
            if len(batch) == size or not self._drop:
                yield self._batch(batch, epoch, number)


class Buckets(_Uneven):
    """Rows of similar length wait in a bucket until they fill its batch."""

    def __init__(
        self,
        child: Stage,
        inputs: Sequence[str],
        boundaries: Sequence[int],
        sizes: Sequence[int],
        measure: Callable[..., int] | None,
        pad_info: PadInfo | None,
        to_boundary: bool,
        drop_remainder: bool,
    ) -> None:
        owner, names = "bucket_batch_by_length", child.facts.names
        super().__init__(child, drop_remainder, Padding(owner, names, pad_info or {}))
        self._boundaries = [_checks.integer(owner, "each of bucket_boundaries", end) for end in boundaries]
        self._sizes = [_checks.integer(owner, "each of bucket_batch_sizes", size) for size in sizes]
        if self._boundaries != sorted(set(self._boundaries)) or len(sizes) != len(boundaries) + 1:
            raise ValueError(
                f"{owner} needs rising bucket_boundaries and one more of bucket_batch_sizes, but got {boundaries} and "
                f"{sizes}."
            )
        if measure is None and len(inputs) != 1:
            raise ValueError(f"{owner}: name one column, or give an element_length_function for {list(inputs)}.")
        self._measure: Callable[..., int] = measure or len
        self._places, self._to_boundary = [names.index(name) for name in inputs], to_boundary

    def _batches(self, records: Iterator[Record], epoch: Epoch) -> Iterator[Record]:
        buckets: list[list[Record]] = [[] for _ in self._sizes]

        def emptied(n: int) -> Record:
            batch, buckets[n] = buckets[n], []
            return self._batch(batch, epoch, 0, self._boundaries[n] - 1 if self._to_boundary else None)

        for record in records:
            length = int(self._measure(*(record[place] for place in self._places)))
            n = bisect.bisect(self._boundaries, length)
            if self._to_boundary and n == len(self._boundaries):
                raise ValueError(
                    f"bucket_batch_by_length: with pad_to_bucket_boundary, a row of length {length} needs a boundary "
                    f"above that, but they are {self._boundaries}."
                )
            buckets[n].append(record)
            if len(buckets[n]) == self._sizes[n]:
                yield emptied(n)
        if not self._drop:
            yield from (emptied(n) for n, bucket in enumerate(buckets) if bucket)
