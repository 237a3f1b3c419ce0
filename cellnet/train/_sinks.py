"""Steps that fetch their own batches. MindSpore uses these to queue data on the device; here they are plain loops."""

from collections.abc import Callable, Iterator
from typing import Any

from cellnet import _checks, compiler, nn
from cellnet.common import Tensor
from cellnet.dataset import Dataset
from cellnet.dataset._shared import Shared, feed


def data_sink(
    fn: Callable[..., Any], dataset: Any, sink_size: int = 1, jit_config: Any = None, input_signature: Any = None
) -> Callable[[], Any]:
    """A function that calls `fn` with each of the next `sink_size` batches, and returns the last result.

    After the last batch it goes on with the next epoch. With a `jit_config`, `fn` runs under `jit`. `input_signature`
    has no effect.

    >>> total = data_sink(lambda x: x.sum(), [([1, 2],), ([3, 4],)])
    >>> [total().item() for _ in range(3)]
    [3, 7, 3]
    """
    if not callable(fn):
        raise TypeError(f"data_sink: fn must be a function or a Cell, but got {fn!r}.")
    _checks.integer("data_sink", "sink_size", sink_size)
    step, batches = fn if jit_config is None else compiler.jit(fn), _Batches(dataset)

    def sink_process() -> Any:
        for _ in range(sink_size):
            result = step(*batches.next())
        return result

    return sink_process


class DatasetHelper:
    """Iterates over the steps of an epoch, for a loop such as ``for inputs in helper: network(*inputs)``.

    Args:
        dataset_sink_mode: With False, `inputs` is a batch. With True it is empty, and the network from
            `connect_network_with_dataset` fetches the batch.
        sink_size: In sink mode, the steps in an epoch. With -1 it is one pass.
        epoch_num: Has no effect: it can be iterated any number of times.
    """

    def __init__(self, dataset: Any, dataset_sink_mode: bool = True, sink_size: int = -1, epoch_num: int = 1) -> None:
        self.sink_mode = _checks.flag("DatasetHelper", "dataset_sink_mode", dataset_sink_mode)
        self._size = None if sink_size == -1 else _checks.integer("DatasetHelper", "sink_size", sink_size)
        self._dataset, self._batches = dataset, _Batches(dataset)

    def __iter__(self) -> Iterator[Any]:
        return iter([()] * self.sink_size()) if self.sink_mode else self._batches.one_pass()

    def sink_size(self) -> int:
        """The steps in an epoch in sink mode."""
        return self._size or len(self._dataset)

    def types_shapes(self) -> tuple[list[Any], list[tuple[int, ...]]]:
        """The dtypes and the shapes of a batch's columns."""
        batch = next(feed(self._dataset).epoch(0))
        return [column.dtype for column in batch], [column.shape for column in batch]

    def release(self) -> None:
        """Do nothing: there is no queue to stop, start or free."""

    stop_send = continue_send = release


def connect_network_with_dataset(network: nn.Cell, dataset_helper: DatasetHelper) -> nn.Cell:
    """A Cell with no inputs that calls `network` with the helper's next batch."""
    if not dataset_helper.sink_mode:
        raise RuntimeError("connect_network_with_dataset needs a DatasetHelper with dataset_sink_mode=True.")
    return _Fed(network, dataset_helper._batches.next)


class _Fed(nn.Cell):
    def __init__(self, network: nn.Cell, fetch: Callable[[], Any]) -> None:
        super().__init__(auto_prefix=False)
        self.network, self._fetch = network, fetch

    def __call__(self) -> Any:
        return self.network(*self._fetch())  # Not in construct, since the fetch must stay out of the graph.


class _Batches:
    def __init__(self, dataset: Any) -> None:
        self._dataset, self._feed, self._passes = dataset, feed(dataset), 0
        self._rest: Iterator[list[Tensor]] = iter(())

    def one_pass(self) -> Iterator[list[Tensor]]:
        if isinstance(self._dataset, Dataset):  # It counts its own passes, so each has a new order.
            return self._dataset.create_tuple_iterator(num_epochs=1)
        self._passes += 1
        self._feed.shared = Shared.by_seeding()
        return map(list, self._feed.epoch(self._passes - 1))

    def next(self) -> list[Tensor]:
        if (batch := next(self._rest, None)) is None:
            self._rest = self.one_pass()
            if (batch := next(self._rest, None)) is None:
                raise ValueError("The dataset gave no batch. Give it more samples, or use a smaller batch size.")
        return batch
