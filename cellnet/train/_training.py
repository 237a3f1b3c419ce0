"""The loop of `Model.train` and `Model.fit`."""

import contextlib
import itertools
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass

from cellnet import _messages
from cellnet.common import Tensor
from cellnet.dataset._feed import Feed
from cellnet.train._team import Team
from cellnet.train.callback._callback import Hooks, RunContext

Batch = tuple[Tensor, ...]


@dataclass
class Position:
    """How far a run has come, which is the same on all ranks. The loop keeps no count of its own.

    It is ``cb_params._position``. A callback that changes it in ``on_train_begin`` makes the run start from there.
    Together with ``cb_params._feed.seed`` it decides the data that is still to come.
    """

    #: Epochs that are over.
    epoch: int = 0
    #: Steps begun in this epoch, and in this run.
    step: int = 0
    steps: int = 0
    #: Passes over the data that are over, and batches taken from this one. With a sink size a pass is no epoch.
    data_pass: int = 0
    batch: int = 0


class Training:
    """One run up to the end of epoch `last_epoch`. `validate` is called after the steps of each epoch."""

    def __init__(
        self, run_context: RunContext, feed: Feed, last_epoch: int, sink_size: int | None, validate: Callable[[], None]
    ) -> None:
        self._context, self._params = run_context, run_context.original_args()
        self._feed, self._last_epoch, self._sink_size, self._validate = feed, last_epoch, sink_size, validate
        self._position: Position = self._params._position
        self._team = Team.of_step(self._params.train_network)
        self._hooks = Hooks(self._params.list_callback, "train")
        self._length = self._agree_on_length()
        self._params._feed = feed
        self._params.batch_num = sink_size or self._length
        if sink_size and self._length and self._position.epoch:
            self._position.data_pass, self._position.batch = divmod(self._position.epoch * sink_size, self._length)

    def run(self) -> None:
        params, position = self._params, self._position
        self._assign_writers()
        params.train_network.set_train()
        self._hooks.begin(self._context)
        with contextlib.closing(self._endless()) as stream:
            while position.epoch < self._last_epoch:
                params.cur_epoch_num, params.cur_step_num = position.epoch + 1, position.steps
                self._hooks.epoch_begin(self._context)
                self._steps(
                    itertools.islice(stream, self._sink_size - position.step) if self._sink_size else self._pass()
                )
                params.batch_num = params.batch_num or position.step
                self._validate()
                self._hooks.epoch_end(self._context)
                params.pop("metrics", None)
                params.pop("eval_results", None)
                position.epoch, position.step = position.epoch + 1, 0
                if self._team.any(self._context.get_stop_requested()):
                    self._settle_stop()
                    break
        self._hooks.end(self._context)
        # Any rank may now read what another's callbacks wrote.
        self._team.any(False)

    def _steps(self, batches: Iterator[Batch]) -> None:
        context, params, position, hooks, team = self._context, self._params, self._position, self._hooks, self._team
        network, step, has_loss_fn = params.network, params.train_network, params.loss_fn is not None
        for batch in batches:
            if has_loss_fn and len(batch) != 2:
                raise wrong_columns(batch)
            position.step += 1
            position.steps += 1
            params.cur_step_num, params.train_dataset_element = position.steps, list(batch)
            hooks.step_begin(context)
            if not network.training:  # A callback has evaluated by hand.
                step.set_train()
            params.net_outputs = step(*params.train_dataset_element)
            hooks.step_end(context)
            if position.steps % team.steps_between_votes == 0 and team.any(context._stop_requested):
                context.request_stop()
                return

    def _endless(self) -> Generator[Batch, None, None]:
        while True:
            yield from self._pass()

    def _pass(self) -> Iterator[Batch]:
        """What is left of this pass over the data, as far as every rank has a batch."""
        position = self._position
        batches = self._feed.epoch(position.data_pass, position.batch)
        for batch in self._in_step(batches) if self._team.group else batches:
            position.batch += 1
            yield batch
        if position.batch == 0:
            raise ValueError(
                f"The training data gave no batch{' on some rank' if self._team.group else ''}. Give it more samples, "
                "or use a smaller batch size or drop_remainder=False."
            )
        position.data_pass, position.batch = position.data_pass + 1, 0

    def _in_step(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        if self._length is None:
            while not self._team.any((batch := next(batches, None)) is None):
                assert batch is not None
                yield batch
            if any(self._team.gather(batch is not None)) and self._position.epoch == self._params._first_epoch:
                self._warn_of_lengths(f"one has only {self._position.batch}")
            return
        yield from itertools.islice(batches, max(0, self._length - self._position.batch))
        if self._position.batch < self._length:
            raise RuntimeError(
                f"Rank {self._team.rank}'s training data claims {self._feed.steps} batches but gave "
                f"{self._position.batch}, and the other ranks wait for more. Correct its __len__, or remove it."
            )
        # A source's own code after its last batch, such as a shuffle, runs as it would in one process.
        next(batches, None)

    def _agree_on_length(self) -> int | None:
        lengths = self._team.gather(self._feed.steps)
        if None in lengths:
            return None
        if 0 < min(lengths) < max(lengths):
            self._warn_of_lengths(str(lengths))
        return min(lengths)

    def _warn_of_lengths(self, lengths: str) -> None:
        if self._team.rank == 0:
            _messages.warn(
                f"The ranks have unequal numbers of batches ({lengths}), so each pass ends with the shortest and "
                "leaves the others' last batches out. Shard with num_shards and shard_id, or with scatter_dataset."
            )

    def _assign_writers(self) -> None:
        """Of the ranks whose callbacks would write the same files, the lowest does."""
        claims = [callback._claim() for callback in self._params.list_callback]
        lower = self._team.gather(claims)[: self._team.rank]
        self._params._claimed_elsewhere = set(itertools.chain(*lower))

    def _settle_stop(self) -> None:
        self._context.request_stop()
        reasons, restored = zip(*self._team.gather((self._context._reason, self._context._restored)), strict=True)
        if any(reasons) and self._team.rank == 0:
            _messages.report(next(filter(None, reasons)))
        if any(restored):
            self._context._restored = True
            self._team.broadcast(self._params.train_network.get_parameters(), restored.index(True))


def wrong_columns(batch: Batch) -> ValueError:
    return ValueError(
        f"A Model with a loss_fn needs batches of data and labels, but got {len(batch)} column(s). Keep two columns, "
        "or leave loss_fn out and give a network that takes them all and returns the loss."
    )
