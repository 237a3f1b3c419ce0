"""The Dataset: a pipeline of stages, with the methods that extend it and run it."""

import math
import numbers
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from cellnet import _checks, _messages
from cellnet.dataset import _loading, _pipeline_stages, _random, config, samplers
from cellnet.dataset._pipeline_stages import Stage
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
        stage.facts = stage.facts.given(workers, not may_fork and any(isinstance(s, UserFunction) for s in steps))
        return Dataset(stage, self) if column_order is None else Dataset(stage, self).project(column_order)

    def batch(
        self, batch_size: int, drop_remainder: bool = False, num_parallel_workers: int | None = None, **kwargs: Any
    ) -> "Dataset":
        """Stack each `batch_size` rows into one. The last batch may be short, unless `drop_remainder` drops it."""
        for name, value in kwargs.items():
            if value is not None and name not in ("python_multiprocessing", "max_rowsize"):
                raise NotImplementedError(f"batch: {name} is not implemented. A map after batch gets whole batches.")
        size = _checks.integer("batch", "batch_size", batch_size)
        stage = _pipeline_stages.Batch(self._stage, size, _checks.flag("batch", "drop_remainder", drop_remainder))
        stage.facts = stage.facts.given(checked_workers("batch", num_parallel_workers))
        return Dataset(stage, self)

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
                "split needs a source with __getitem__ and __len__, such as a list, and no endless repeat."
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
    ) -> "_Iterator":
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
    ) -> "_Iterator":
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
        return next(_loading.arrays(self._stage, self._stage.epoch(0)), ())

    def _known(self, owner: str, columns: Names) -> list[str]:
        names, known = checked_names(owner, columns), self.get_col_names()
        for name in names:
            if name not in known:
                raise ValueError(f"{owner}: there is no column {name!r}. The columns are {known}.")
        return names


class Source(Dataset):
    """A dataset whose samples a sampler picks."""

    def __init__(self, store: Stage, sampler: samplers._Sampler, parent: Dataset | None = None) -> None:
        self._store = store
        super().__init__(self._sampled(sampler), parent)

    def use_sampler(self, new_sampler: samplers._Sampler) -> None:
        """Replace this dataset's sampler. Datasets that were made from it earlier keep theirs."""
        self._stage = self._sampled(samplers._from_arguments("use_sampler", None, None, new_sampler, None, None))
        self._counted = None

    def _sampled(self, sampler: samplers._Sampler) -> Stage:
        if self._store.facts.indexed:
            return _pipeline_stages.Sample(self._store, sampler)
        if sampler._shards > 1 or sampler._first or sampler._shuffle:
            raise ValueError(
                f"{type(self).__name__}: shards and samplers need a source with __getitem__ and __len__, such as a "
                "list. Or let each rank's generator yield its own samples."
            )
        return self._store if sampler._limit is None else _pipeline_stages.Window(self._store, 0, sampler._limit)


class _Iterator:
    """Ends after each epoch, and then goes on with the next."""

    #: The passes that loops have begun over random data, which a `Snapshot` must know of.
    random_passes = 0

    def __init__(self, stage: Stage, epochs: int, numpy: bool, named: bool) -> None:
        self._stage, self._named = stage, named
        self._epochs = math.inf if epochs == -1 else _checks.integer("An iterator", "num_epochs", epochs)
        self._load = _loading.arrays if _checks.flag("An iterator", "output_numpy", numpy) else _loading.tensors
        self._rows: Iterator[tuple[Any, ...]] | None = None
        self._begun = 0

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        facts = self._stage.facts
        if self._rows is None:
            if self._begun == self._epochs:
                raise RuntimeError(
                    f"This iterator has given its {self._epochs} epoch(s). Make a new one, or pass num_epochs=-1."
                )
            self._rows = self._load(self._stage, self._stage.epoch(facts.origin.passes))
            self._begun += 1
            facts.origin.passes += 1
            _Iterator.random_passes += bool(facts.shuffled or facts.draws or facts.shuffles > 1)
        try:
            row = next(self._rows)
        except StopIteration:
            self._rows = None
            raise
        return dict(zip(facts.names, row, strict=True)) if self._named else list(row)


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
