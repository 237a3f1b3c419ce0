"""The Dataset: a pipeline of stages, with the methods that extend it and run it."""

import numbers
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from cellnet import _checks, _messages
from cellnet.dataset import (
    _batching,
    _combining_stages,
    _loading,
    _picking_stages,
    _pipeline_stages,
    _random,
    config,
    samplers,
)  # fmt: skip
from cellnet.dataset._batching import BatchInfo, PadInfo
from cellnet.dataset._iterator import _Iterator
from cellnet.dataset._pipeline_stages import Collate, Stage
from cellnet.dataset._transform import UserFunction, steps_of

Names = str | Sequence[str]


class Dataset:
    """Rows of named columns. A method gives a new dataset and leaves this one as it is.

    >>> from cellnet.dataset import NumpySlicesDataset
    >>> data = NumpySlicesDataset([1, 2, 3], shuffle=False).map(lambda x: 10 * x).batch(2)
    >>> [batch.tolist() for (batch,) in data]
    [[10, 20], [30]]
    """

    def __init__(self, stage: Stage, parent: "Dataset | None" = None) -> None:
        self._stage, self._parent = stage, parent
        self._counted: int | None = None

    def map(
        self,
        operations: Any = None,
        input_columns: Names | None = None,
        output_columns: Names | None = None,
        num_parallel_workers: int | None = None,
        *,
        column_order: Names | None = None,
        python_multiprocessing: bool | None = None,
        max_rowsize: Any = None,
        cache: None = None,
        callbacks: None = None,
        offload: bool | None = None,
    ) -> "Dataset":
        """Apply transforms or functions to each row.

        Args:
            operations: One or a list. A function takes an array for each input column, and returns one value or a
                tuple of them.
            input_columns: The columns to pass; by default the first.
            output_columns: The names of the results; by default those of the inputs.
            num_parallel_workers: The most worker processes to use.
            column_order: The columns to keep afterwards, as in `project`.
            python_multiprocessing: False keeps your functions in this process.
            max_rowsize: Has no meaning here, since shared memory is allocated as needed.
        """
        for name, value in (("cache", cache), ("callbacks", callbacks), ("offload", offload or None)):
            _checks.only("map", name, value, None)
        if _are_names(operations) and not _are_names(input_columns):  # The order of MindSpore 0.x.
            operations, input_columns = input_columns, operations
        steps, workers = steps_of("map", operations), checked_workers("map", num_parallel_workers)
        inputs = self.get_col_names()[:1] if input_columns is None else self._known("map", input_columns)
        outputs = inputs if output_columns is None else checked_names("map", output_columns)
        stage = _pipeline_stages.Map(self._stage, steps, inputs, outputs)
        checked_names("map", stage.facts.names)
        may_fork = (workers or 1) > 1 and python_multiprocessing is not False
        stage.facts = stage.facts.given(workers, not may_fork and any(step._runs_user_code for step in steps))
        return Dataset(stage, self) if column_order is None else Dataset(stage, self).project(column_order)

    def batch(
        self,
        batch_size: int | Callable[[BatchInfo], int],
        drop_remainder: bool = False,
        num_parallel_workers: int | None = None,
        **kwargs: Any,
    ) -> "BatchDataset":
        """Stack each `batch_size` rows into one. `BatchDataset` lists the other arguments, such as `per_batch_map`."""
        return BatchDataset(self, batch_size, drop_remainder, num_parallel_workers, **kwargs)

    def padded_batch(
        self,
        batch_size: int | Callable[[BatchInfo], int],
        drop_remainder: bool = False,
        num_parallel_workers: int | None = None,
        pad_info: PadInfo | None = None,
    ) -> "BatchDataset":
        """As `batch`, after padding or cutting each row's end.

        `pad_info` has ``(shape, value)`` for each column to pad, where None in a shape is the batch's longest. With
        ``{}`` all columns are padded with zeros.
        """
        return BatchDataset(self, batch_size, drop_remainder, num_parallel_workers, pad_info=pad_info)

    def bucket_batch_by_length(
        self,
        column_names: Names,
        bucket_boundaries: Sequence[int],
        bucket_batch_sizes: Sequence[int],
        element_length_function: Callable[..., int] | None = None,
        pad_info: PadInfo | None = None,
        pad_to_bucket_boundary: bool = False,
        drop_remainder: bool = False,
    ) -> "Dataset":
        """Padded batches of rows of similar length. Each boundary is the least length in the next bucket."""
        inputs = self._known("bucket_batch_by_length", column_names)
        details = element_length_function, pad_info, pad_to_bucket_boundary, drop_remainder
        return Dataset(_batching.Buckets(self._stage, inputs, bucket_boundaries, bucket_batch_sizes, *details), self)

    def filter(
        self, predicate: Callable[..., Any], input_columns: Names | None = None, num_parallel_workers: int | None = None
    ) -> "Dataset":
        """The rows for which `predicate` is true. It takes an array for each input column, by default for all."""
        inputs = self.get_col_names() if input_columns is None else self._known("filter", input_columns)
        checked_workers("filter", num_parallel_workers)
        function = UserFunction(_checked_function("filter", "predicate", predicate), "filter")
        return Dataset(_combining_stages.Filter(self._stage, function, inputs), self)

    def concat(self, datasets: "Dataset | Sequence[Dataset]") -> "Source":
        """These rows, and then those of `datasets`, which have the same columns. ``a + b`` does the same."""
        stages = [self._stage, *_stages_of("concat", datasets)]
        if len(names := list(dict.fromkeys(stage.facts.names for stage in stages))) > 1:
            raise ValueError(
                f"concat: the columns must be the same, but are {list(names[0])} and {list(names[1])}. "
                "Use rename or project."
            )
        return Source(_combining_stages.Concat(stages), None, self)

    __add__ = concat

    def zip(self, datasets: "Dataset | Sequence[Dataset]") -> "Dataset":
        """These columns, and beside them those of `datasets`. An epoch ends with the shortest."""
        stage = _combining_stages.Zip([self._stage, *_stages_of("zip", datasets)])
        checked_names("zip", stage.facts.names)
        return Dataset(stage, self)

    def apply(self, apply_func: Callable[["Dataset"], "Dataset"]) -> "Dataset":
        """``apply_func(self)``, which must give a dataset."""
        if not isinstance(result := apply_func(self), Dataset):
            raise TypeError(f"apply: apply_func must return a dataset, but returned {result!r:.80}.")
        return result

    def reset(self) -> None:
        """Does nothing, since each loop over a dataset starts a new epoch by itself."""

    def shuffle(self, buffer_size: int) -> "Dataset":
        """Draw each row at random from the first `buffer_size` that are left, anew in each epoch."""
        return Dataset(
            _pipeline_stages.Shuffle(self._stage, _checks.integer("shuffle", "buffer_size", buffer_size, 2)), self
        )

    def repeat(self, count: int | None = None) -> "Dataset":
        """Make `count` epochs into one. With None or -1 it never ends."""
        count = None if count in (None, -1) else _checks.integer("repeat", "count", count)
        return Dataset(_pipeline_stages.Repeat(self._stage, count), self)

    def take(self, count: int = -1) -> "Dataset":
        """The first `count` rows of each epoch, or with -1 all."""
        stage = (
            self._stage
            if count == -1
            else _pipeline_stages.Window(self._stage, 0, _checks.integer("take", "count", count))
        )
        return Dataset(stage, self)

    def skip(self, count: int) -> "Dataset":
        """All but the first `count` rows of each epoch."""
        return Dataset(_pipeline_stages.Window(self._stage, _checks.integer("skip", "count", count, 0), None), self)

    def project(self, columns: Names) -> "Dataset":
        """Only these columns, in this order."""
        return Dataset(_pipeline_stages.Select(self._stage, self._known("project", columns)), self)

    def rename(self, input_columns: Names, output_columns: Names) -> "Dataset":
        """Give columns new names."""
        old, new = self._known("rename", input_columns), checked_names("rename", output_columns)
        if len(old) != len(new):
            raise ValueError(f"rename: give one new name for each of {old}, but got {new}.")
        stage = _pipeline_stages.Map(self._stage, (), old, new)
        checked_names("rename", stage.facts.names)
        return Dataset(stage, self)

    def split(self, sizes: Sequence[int] | Sequence[float], randomize: bool = True) -> tuple["Source", ...]:
        """Parts that have no row in common, and keep their rows in every epoch, on every rank and in every run.

        Args:
            sizes: Numbers of rows that add up to the size, or fractions that add up to 1.
            randomize: Whether rows are dealt out at random, or in their stored order.
        """
        stage, facts = self._stage, self._stage.facts
        if facts.sharded:
            raise ValueError("split: this dataset is sharded. Split it whole, and shard a part with use_sampler.")
        if not facts.indexed:
            raise ValueError(
                "split needs a source with __getitem__ and __len__, such as a list, and no filter or endless repeat."
            )
        total, seed = stage.length(), config.get_seed()
        _checks.flag("split", "randomize", randomize)
        positions = _random.stream(_random.key_of(seed)).permutation(total) if randomize else np.arange(total)
        parts = np.split(positions, np.cumsum(_part_sizes(sizes, total))[:-1])
        sampler = samplers._Sampler(randomize or facts.shuffled, None)
        return tuple(Source(_pipeline_stages.Part(stage, part, randomize and seed), sampler, self) for part in parts)

    def save(self, file_name: str, num_files: int = 1, file_type: str = "mindrecord") -> None:
        """Write one epoch as MindRecord files. Numbers are widened to 32 or 64 bits, and a first axis may vary."""
        from cellnet.dataset import _saving

        _checks.only("save", "file_type", file_type, "mindrecord")
        if self._stage.facts.endless:
            raise ValueError("save: this dataset repeats for ever. Remove its repeat().")
        _saving.save(self.get_col_names(), _loading.arrays(self._stage, self._stage.epoch(0)), file_name, num_files)

    def create_tuple_iterator(
        self, columns: Names | None = None, num_epochs: int = -1, output_numpy: bool = False, do_copy: bool = False
    ) -> _Iterator:
        """An iterator of lists with a Tensor for each column. Each loop over it is a new epoch.

        Args:
            columns: The columns to give; by default all.
            num_epochs: How many loops are allowed, or -1 for any number.
            output_numpy: Give NumPy arrays.
            do_copy: Has no meaning here, since a row never shares memory with the source or with another row.
        """
        return _Iterator((self if columns is None else self.project(columns))._stage, num_epochs, output_numpy, False)

    def create_dict_iterator(
        self, num_epochs: int = -1, output_numpy: bool = False, do_copy: bool = False
    ) -> _Iterator:
        """As `create_tuple_iterator`, with each row as a dict by column name."""
        return _Iterator(self._stage, num_epochs, output_numpy, True)

    def __iter__(self) -> Iterator[Any]:
        return self.create_tuple_iterator(num_epochs=1)

    def get_dataset_size(self) -> int:
        """The rows in an epoch, which after `batch` are batches. A source with no length is read once to count them.

        An endless `repeat` counts as one round.
        """
        stage = _pipeline_stages.one_round(self._stage)
        size = stage.size()
        if size is not None:
            return size
        if self._counted is None:
            self._counted = sum(map(len, _loading.chunks(stage, stage.epoch(0))))
        return self._counted

    def __len__(self) -> int:
        return self.get_dataset_size()

    def __bool__(self) -> bool:
        return True

    def get_col_names(self) -> list[str]:
        return list(self._stage.facts.names)

    def get_batch_size(self) -> int:
        return self._stage.facts.batch_size

    def get_repeat_count(self) -> int:
        return self._stage.facts.repeats

    def output_shapes(self) -> list[list[int]]:
        """The shape of each column in a first row."""
        return [list(array.shape) for array in self._first_row()]

    def output_types(self) -> list[np.dtype]:
        """The NumPy dtype of each column in a first row."""
        return [array.dtype for array in self._first_row()]

    def num_classes(self) -> int | None:
        """The number of classes of an image folder, and None for other sources."""
        return len(set(self.get_class_indexing().values())) or None

    def get_class_indexing(self) -> dict[str, int]:
        """The label of each class of an image folder, and nothing for other sources."""
        return {} if self._parent is None else self._parent.get_class_indexing()

    if not TYPE_CHECKING:  # With it, a type checker would accept any attribute.

        def __getattr__(self, name):
            raise _messages.lacking("Dataset", name, type(self))

    def _first_row(self) -> tuple[np.ndarray, ...]:
        return next(_loading.arrays(self._stage, replace(self._stage.epoch(0), fixed_order=False)), ())

    def _known(self, owner: str, columns: Names) -> list[str]:
        names, known = checked_names(owner, columns), self.get_col_names()
        for name in names:
            if name not in known:
                raise ValueError(f"{owner}: there is no column {name!r}. The columns are {known}.")
        return names


class BatchDataset(Dataset):
    """What `Dataset.batch` gives.

    Args:
        batch_size: A number, or a function that gets a `BatchInfo` and gives one.
        drop_remainder: Drop the last batch if it is short.
        per_batch_map: A function that takes a list of arrays for each input column and then a `BatchInfo`. It returns
            a tuple with a list or an array for each output column.
        input_columns: The columns to pass to it; by default all.
        pad_info: As for `Dataset.padded_batch`.

    The other arguments are as for `Dataset.map`.
    """

    def __init__(
        self,
        input_dataset: Dataset,
        batch_size: int | Callable[[BatchInfo], int],
        drop_remainder: bool = False,
        num_parallel_workers: int | None = None,
        per_batch_map: Callable[..., Any] | None = None,
        input_columns: Names | None = None,
        output_columns: Names | None = None,
        python_multiprocessing: bool | None = None,
        max_rowsize: Any = None,
        *,
        pad_info: PadInfo | None = None,
    ) -> None:
        child, names = input_dataset._stage, input_dataset.get_col_names()
        drop, workers = _checks.flag("batch", "drop_remainder", drop_remainder), num_parallel_workers
        collate: Collate | None = None if pad_info is None else _batching.Padding("padded_batch", names, pad_info)
        if per_batch_map is not None:
            if collate:
                raise ValueError("batch: give pad_info or per_batch_map, but not both. Pad in per_batch_map.")
            inputs = names if input_columns is None else input_dataset._known("batch", input_columns)
            outputs = inputs if output_columns is None else checked_names("batch", output_columns)
            function = _checked_function("batch", "per_batch_map", per_batch_map)
            collate = _batching.PerBatchMap(child, function, inputs, outputs)
            checked_names("batch", collate.names)
        elif input_columns is not None or output_columns is not None:
            raise ValueError("batch: input_columns and output_columns are those of per_batch_map, but there is none.")
        if callable(batch_size):
            stage: Stage = _batching.SizedByFunction(child, batch_size, drop, collate or Collate(names))
        else:
            stage = _pipeline_stages.Batch(child, _checks.integer("batch", "batch_size", batch_size), drop, collate)
        may_fork = (checked_workers("batch", workers) or 1) > 1 and python_multiprocessing is not False
        stage.facts = stage.facts.given(workers, per_batch_map is not None and not may_fork)
        super().__init__(stage, input_dataset)


class Source(Dataset):
    """A dataset whose samples a sampler picks."""

    def __init__(self, store: Stage, sampler: samplers._Sampler | None, parent: Dataset | None = None) -> None:
        self._store = store
        super().__init__(store if sampler is None else self._sampled(store, sampler), parent)

    def use_sampler(self, new_sampler: samplers.AnySampler) -> None:
        """Replace this dataset's sampler. Datasets that were made from it earlier keep theirs."""
        self._stage, self._counted = self._sampled(self._store, samplers._checked("use_sampler", new_sampler)), None

    def add_sampler(self, new_sampler: samplers.AnySampler) -> None:
        """Let `new_sampler` pick from the samples that this dataset's sampler gives."""
        self._stage, self._counted = self._sampled(self._stage, samplers._checked("add_sampler", new_sampler)), None

    def _sampled(self, store: Stage, sampler: samplers._Sampler) -> Stage:
        if store.facts.indexed:
            return _picking_stages.sampled(store, sampler)
        if sampler._shards > 1 or sampler._first or sampler._shuffle or sampler._child or not sampler._permutes:
            raise ValueError(
                f"{type(self).__name__}: shards and samplers need a source with __getitem__ and __len__, such as a "
                "list. Or let each rank's generator yield its own samples."
            )
        return store if sampler._limit is None else _pipeline_stages.Window(store, 0, sampler._limit)


def zip_datasets(datasets: Sequence[Dataset]) -> Dataset:
    """The columns of `datasets` side by side. An epoch ends with the shortest."""
    if not isinstance(datasets, list | tuple) or len(_stages_of("zip", datasets)) < 2:
        raise TypeError(f"zip takes a tuple of two or more datasets, but got {datasets!r:.80}.")
    return datasets[0].zip(datasets[1:])


def _stages_of(owner: str, datasets: Any) -> list[Stage]:
    listed = datasets if isinstance(datasets, list | tuple) else [datasets]
    if not all(isinstance(dataset, Dataset) for dataset in listed):
        raise TypeError(f"{owner} takes a dataset or several, but got {datasets!r:.80}.")
    return [dataset._stage for dataset in listed]


def _checked_function(owner: str, name: str, function: Any) -> Callable[..., Any]:
    if not callable(function):
        raise TypeError(f"{owner}: {name} must be a function, but got {function!r:.80}.")
    return function


def checked_names(owner: str, names: Any) -> list[str]:
    if not _are_names(names):
        raise TypeError(f"{owner}: columns are named by a string or a list of strings, but got {names!r:.80}.")
    names = [names] if isinstance(names, str) else list(names)
    if len(set(names)) != len(names):
        raise ValueError(f"{owner}: each column needs a name of its own, but they would be {names}.")
    return names


def checked_workers(owner: str, count: int | None) -> int | None:
    return None if count is None else _checks.integer(owner, "num_parallel_workers", count)


def _are_names(value: Any) -> bool:
    listed = isinstance(value, list | tuple) and len(value) > 0 and all(isinstance(item, str) for item in value)
    return listed or isinstance(value, str)


def _part_sizes(sizes: Any, total: int) -> list[int]:
    if not isinstance(sizes, list | tuple) or not sizes:
        raise TypeError(f"split: sizes must be a list of integers or of fractions, but got {sizes!r}.")
    if all(isinstance(size, numbers.Integral) for size in sizes):
        counts = [_checks.integer("split", "each of sizes", size) for size in sizes]
        if sum(counts) != total:
            raise ValueError(f"split: sizes must add up to the dataset's {total} rows, but got {sizes}.")
        return counts
    if abs(sum(_checks.number("split", "each of sizes", size, 0, 1) for size in sizes) - 1) > 1e-5:
        raise ValueError(f"split: fractions must add up to 1, but got {sizes}.")
    counts = [round(size * total) for size in sizes]
    # As in MindSpore, what rounding leaves over goes to the first part that can bear it.
    spare = total - sum(counts)
    counts[next((n for n, count in enumerate(counts) if count + spare > 0), 0)] += spare
    if min(counts) < 1:
        raise ValueError(f"split: {sizes} of {total} rows leaves a part empty. Use more rows, or give whole numbers.")
    return counts
