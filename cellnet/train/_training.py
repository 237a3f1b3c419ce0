"""The loop of `Model.train` and `Model.fit`."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from typing import Any

from cellnet import _messages
from cellnet.common import _plain_data
from cellnet.dataset._shared import Feed, Step
from cellnet.train import _shuffles
from cellnet.train._arguments import Arguments
from cellnet.train._callback_protocol import Hooks, RunContext
from cellnet.train._losses import check_losses
from cellnet.train._position import Position
from cellnet.train._rank_group import RankGroup
from cellnet.train._snapshots.state import Keeper
from cellnet.train.callback import Snapshot


class Training:
    """One run up to the end of epoch `last_epoch`. `validate` is called after the steps of each epoch."""

    def __init__(
        self, run_context: RunContext, feed: Feed, last_epoch: int, sink_size: int | None, validate: Callable[[], None]
    ) -> None:
        self._context, self._params = run_context, run_context.original_args()
        self._feed, self._last_epoch, self._sink_size, self._validate = feed, last_epoch, sink_size, validate
        self._position: Position = self._params._position
        self._team = RankGroup.of_step(self._params.train_network)
        self._hooks = Hooks(self._params.list_callback, "train")
        self._arguments = Arguments(self._params.train_network, feed.columns)
        self._snapshot = self._only_snapshot()
        self._is_first, self._has_warned = True, False
        length = self._agree_on_length(feed.steps)
        self._params._feed = feed
        self._params.batch_num = sink_size or length
        if sink_size and length and self._position.epoch:
            self._position.data_pass, self._position.batch = divmod(self._position.epoch * sink_size, length)

    def run(self) -> None:
        params, position = self._params, self._position
        self._assign_writers()
        params.train_network.set_train()
        self._hooks.begin(self._context)
        _shuffles.agree(self._team, self._feed)
        if self._snapshot:
            self._resume(self._snapshot)
        with contextlib.closing(self._endless()) as stream:
            while position.epoch < self._last_epoch and not position.stopped and self._epoch(stream):
                pass
        if self._snapshot:
            self._snapshot._ending = self._snapshot._wanted = None
        check_losses(params)
        self._hooks.end(self._context)
        # Any rank may now read what another's callbacks wrote.
        self._team.any(False)

    def _epoch(self, stream: Iterator[Step]) -> bool:
        """Run an epoch, or the rest of one. False means that a stop was requested."""
        params, position, snapshot = self._params, self._position, self._snapshot
        params.cur_epoch_num, params.cur_step_num = position.epoch + 1, position.steps
        # The callbacks are told that a resumed epoch begins, but the state has the effects of that already.
        undo = snapshot._undoing() if snapshot and position.step else None
        if snapshot:
            snapshot._ending = lambda position: None  # A step is counted when it begins.
        self._hooks.epoch_begin(self._context)
        if undo:
            undo()
        batches = itertools.islice(stream, self._sink_size - position.step) if self._sink_size else self._pass()
        is_whole = self._steps(batches)
        if not params.batch_num or (is_whole and self._feed.steps is None):
            params.batch_num = position.step
        if snapshot:
            snapshot._ending = Position.end_epoch
        if is_whole or not self._team.any(self._context._exiting):
            self._validate()
        self._hooks.epoch_end(self._context)
        params.pop("metrics", None)
        params.pop("eval_results", None)
        position.end_epoch()
        stops = self._team.any(self._context.get_stop_requested())
        if stops:
            self._settle_stop()
        if snapshot and is_whole and self._context._reason is None:
            snapshot._after_epoch(last=stops or position.epoch == self._last_epoch)
        return not stops

    def _steps(self, batches: Iterator[Step]) -> bool:
        """False means that a stop has cut them short."""
        snapshot = self._snapshot
        context, params, position, hooks, team = self._context, self._params, self._position, self._hooks, self._team
        network, step, arguments = params.network, params.train_network, self._arguments
        for batch in batches:
            inputs = arguments.of(batch)
            position.step += 1
            position.steps += 1
            params.cur_step_num, params.train_dataset_element = position.steps, inputs
            hooks.step_begin(context)
            if not network.training:  # A callback has evaluated by hand.
                step.set_train()
            params.net_outputs = arguments.call(params.train_dataset_element)
            hooks.step_end(context)
            is_due = position.steps % team.steps_between_votes == 0 or (snapshot and snapshot._is_due())
            if is_due and team.any(context._stop_requested):
                context.request_stop()
                # The next run goes on from here, unless the loss is NaN.
                if snapshot and not team.any(context._reason is not None):
                    snapshot._take()
                return False
            if snapshot:
                snapshot._after_step()
        return True

    def _only_snapshot(self) -> Snapshot | None:
        snapshots = [callback for callback in self._params.list_callback if isinstance(callback, Snapshot)]
        if (counts := set(self._team.gather(len(snapshots)))) not in ({0}, {1}):
            raise ValueError(f"Every rank needs one Snapshot, or none has any, but the ranks have {sorted(counts)}.")
        return next(iter(snapshots), None)

    def _resume(self, snapshot: Snapshot) -> None:
        params, position = self._params, self._position
        callbacks: dict[str, Any] = {}
        counts: Counter[str] = Counter()
        for callback in params.list_callback:
            if callback is not snapshot:
                counts[kind := type(callback).__name__] += 1
                callbacks[f"{kind} {counts[kind]}"] = callback
        keeper = Keeper({"train_network": params.train_network, "outputs": _Outputs(params)}, callbacks)
        resumed = snapshot._resume(keeper, position)
        snapshot._use(self._feed)
        if resumed:
            params.cur_epoch_num, params.cur_step_num = position.epoch + bool(position.step), position.steps
            if position.stopped or position.epoch >= self._last_epoch:
                snapshot._say("that run is over, so nothing is trained. For a new run, use another folder.")

    def _endless(self) -> Generator[Step, None, None]:
        while True:
            yield from self._pass()

    def _pass(self) -> Iterator[Step]:
        """What is left of this pass over the data, as far as every rank has a batch."""
        position = self._position
        feed = position.rest_of(self._feed)
        own = feed.steps if position.taken else feed.length(position.data_pass)
        length = self._agree_on_length(own)
        if length and not (self._sink_size or position.taken):
            self._params.batch_num = length
        batches = feed.epoch(position.data_pass, position.batch)
        for batch in self._in_step(batches, length, own) if self._team.group else batches:
            if self._is_first:
                self._is_first = False
                _shuffles.check_first(self._team, feed, batch)
            position.batch += 1
            yield batch
        if position.batch == 0 and not position.taken:
            raise ValueError(
                f"The training data gave no batch{' on some rank' if self._team.group else ''}. Give it more samples, "
                "or use a smaller batch size or drop_remainder=False."
            )
        position.end_pass()

    def _in_step(self, batches: Iterator[Step], length: int | None, own: int | None) -> Iterator[Step]:
        if length is None:
            while not self._team.any((batch := next(batches, None)) is None):
                assert batch is not None
                yield batch
            if any(self._team.gather(batch is not None)):
                self._warn_of_lengths(f"one has only {self._position.batch}")
            return
        yield from itertools.islice(batches, max(0, length - self._position.batch))
        if self._position.batch < length:
            raise RuntimeError(
                f"Rank {self._team.rank}'s training data claims {own} batches but gave "
                f"{self._position.batch}, and the other ranks wait for more. Correct its __len__, or remove it."
            )
        # A source's own code after its last batch, such as a shuffle, runs as it would in one process.
        if next(batches, None) is not None and own == length and not self._has_warned:
            self._has_warned = True
            _messages.warn(
                f"Rank {self._team.rank}'s training data claims {own} batches but has more, which are left out. "
                "Correct its __len__, or remove it."
            )

    def _agree_on_length(self, own: int | None) -> int | None:
        lengths = self._team.gather(own)
        if None in lengths:
            return None
        if 0 < min(lengths) < max(lengths):
            self._warn_of_lengths(str(lengths))
        return min(lengths)

    def _warn_of_lengths(self, lengths: str) -> None:
        if self._team.rank == 0 and not self._has_warned:
            self._has_warned = True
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
        context = self._context
        reasons, restored, final = zip(
            *self._team.gather((context._reason, context._restored, context._final)), strict=True
        )
        context._reason, self._position.stopped = next(filter(None, reasons), None), any(final)
        if context._reason and self._team.rank == 0:
            _messages.report(context._reason)
        if any(restored):
            self._context._restored = True
            self._team.broadcast(self._params.train_network.get_parameters(), restored.index(True))


class _Outputs:
    """What callbacks read of the steps before: the last one's outputs, and the length of data that tells none."""

    def __init__(self, params: Any) -> None:
        self._params = params

    def state_dict(self) -> dict[str, Any]:
        check_losses(self._params)  # A snapshot of weights that are NaN would push out a good one.
        state = {"batch_num": self._params.batch_num}
        try:
            _plain_data.encode(self._params["net_outputs"], "", {})
        except (KeyError, _plain_data.NotPlain):
            return state
        return state | {"net_outputs": self._params.net_outputs}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._params.update(state, batch_num=self._params.batch_num or state.get("batch_num"))
