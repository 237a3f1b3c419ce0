"""All that the next step depends on, saved so that a killed job can go on with the same bits."""

import contextlib
import dataclasses
import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from cellnet import _checks, _messages
from cellnet._io.snapshot_folder import State
from cellnet._job import signals
from cellnet.common import Tensor
from cellnet.communication import _progress
from cellnet.dataset._shared import Feed, Shared, _Iterator, feed, layout
from cellnet.train import _shuffles
from cellnet.train._callback_protocol import Callback
from cellnet.train._position import Position
from cellnet.train._rank_group import RankGroup
from cellnet.train._snapshots import exchange
from cellnet.train._snapshots.state import Keeper, Mismatch
from cellnet.train._snapshots.store import Store


class Snapshot(Callback):
    """Saves a run in `directory`, and resumes it when the same program starts again. Every rank needs one.

    On SIGTERM, SIGUSR1 or Ctrl-C the ranks agree on a step, save and exit with status 0. In a notebook an interrupt
    saves and raises KeyboardInterrupt. Give it to `Model.train` as a callback, or use it in your own loop:

    >>> import tempfile
    >>> from cellnet import Parameter
    >>> def count(directory, epochs):
    ...     total = Parameter(0)
    ...     with Snapshot(directory) as snapshot:
    ...         snapshot.resume(total=total)
    ...         for _ in snapshot.epochs(epochs):
    ...             for (number,) in snapshot.batches([1, 2, 3]):
    ...                 total.set_data(total + number)
    ...     return total.item(), snapshot.step
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     count(directory, 1), count(directory, 2)
    ((6, 3), (12, 6))

    Args:
        steps: The steps between two snapshots. By default there is one after each epoch. The run's end always has one.
        keep: How many of the newest stay.
        replica_sets: Lists of ranks. The lowest of each writes for all of it, and the ranks that are not listed form
            one more set. By default rank 0 writes for the whole job.
        resume_from: A snapshot, or a folder of them, to start from until this run has saved its own.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str] = "snapshots",
        steps: int | None = None,
        keep: int = 3,
        replica_sets: Iterable[Iterable[int]] | None = None,
        resume_from: str | os.PathLike[str] | None = None,
    ) -> None:
        self._directory = Path(directory).resolve()
        self._steps = None if steps is None else _checks.integer("Snapshot", "steps", steps)
        self._keep = _checks.integer("Snapshot", "keep", keep)
        self._sets = [list(ranks) for ranks in replica_sets or ()]
        self._origin = None if resume_from is None else Path(resume_from).resolve()
        self._position = Position()
        self._open: contextlib.ExitStack | None = None
        self._feed: Feed | None = None
        self._source: Any = None
        #: The seed and the layout of the data in the snapshot, until a feed has taken them over.
        self._data: dict[str, Any] | None = None
        self._first_layout: dict[str, Any] = {}
        self._undo: Callable[[], None] | None = None
        #: While a step or an epoch is under way: what its end does to the position.
        self._ending: Callable[[Position], None] | None = None
        #: Where the snapshot belongs that `save` has put off until then.
        self._wanted: Position | None = None
        #: The calls of `batches` that this process has made in this epoch.
        self._loops = 0
        self._random_passes = 0
        self._store: Store

    @property
    def step(self) -> int:
        """The steps that are done, those before a resume included."""
        return self._position.steps

    @property
    def epoch(self) -> int:
        """The epochs that are over."""
        return self._position.epoch

    def resume(self, **objects: Any) -> bool:
        """Name what your loop's state is, and restore it in place from the newest snapshot. Returns if there was one.

        An object is a Cell, such as the train step with its optimizer; a Parameter, Tensor or array; a Metric; a random
        generator; a `jit` function, with the Cells that it uses; a Dataset that you iterate yourself; anything with
        ``state_dict`` and ``load_state_dict``; or a dict or list of those and of plain data. The global random streams
        are always kept.
        """
        return self._resume(Keeper(objects, {}), Position())

    def epochs(self, count: int) -> Iterator[int]:
        """The numbers, from 0, of the epochs up to `count` that are not over."""
        position = self._resumed_position()
        while position.epoch < count:
            self._undo = self._undoing() if position.step else None
            self._loops, self._ending = 0, _end_of_begun_epoch
            try:
                yield position.epoch
            finally:
                self._ending = None
            if self._feed is None and not self._keeper.keeps_a_dataset():
                self._warn_of_own_passes("Loop over snapshot.batches(dataset), or name the dataset in resume.")
            position.end_epoch()
            self._after_epoch(last=position.epoch == count)

    def batches(self, dataset: Any) -> Iterator[tuple[Tensor, ...]]:
        """The batches of the training data that this epoch still has. Each counts as a step when its loop body ends.

        In an epoch that is resumed, what the code before this call has changed in the state is changed back, since the
        snapshot has its effect already.
        """
        position = self._resumed_position()
        self._loops += 1
        # The snapshot was taken in a later loop of this epoch.
        if self._ending is _end_of_begun_epoch and self._loops <= position.loops:
            return
        is_first = self._feed is None
        if dataset is not self._source:
            self._source, data = dataset, feed(dataset)
            _shuffles.agree(self._team, data)
            self._use(data)
        assert self._feed is not None
        if self._undo:
            self._undo()
        epoch, outer = position.epoch, self._ending
        self._undo, self._ending = None, Position.end_batch
        try:
            for batch in position.rest_of(self._feed).epoch(position.data_pass, position.batch):
                if is_first:
                    is_first = False
                    _shuffles.check_first(self._team, self._feed, batch)
                yield batch
                position.end_batch()
                self._after_step()
        finally:  # A break ends the pass too.
            self._ending = outer
            position.end_pass()
            # A loop that was left, but that a variable holds, may get here only in the next epoch.
            position.loops += outer is _end_of_begun_epoch and position.epoch == epoch

    def advance(self) -> None:
        """Count a step of a loop that does not use `batches`. It saves if that is due, and exits after a signal."""
        position = self._resumed_position()
        position.step, position.steps = position.step + 1, position.steps + 1
        if self._feed is None:
            self._warn_of_own_passes("Loop over snapshot.batches(dataset), and leave advance out.")
        self._after_step()

    def save(self) -> None:
        """Take a snapshot: in a callback or the body of `epochs` or `batches`, when that step or epoch ends."""
        position = self._resumed_position()
        if self._ending is None:
            self._take()
        else:
            self._wanted = dataclasses.replace(position)
            self._ending(self._wanted)

    def close(self) -> None:
        """Wait until the last snapshot is safe, and free the folder. The end of a ``with`` block does this."""
        self.__exit__(None)

    def __exit__(self, *error: Any) -> None:
        if self._open is not None:
            with self._open:
                self._open = None
                kind = error[0] if error else None
                # The program has left its loop after a call of save.
                leaves = self._wanted is not None and kind in (None, SystemExit)
                if leaves:
                    vars(self._position).update(vars(self._wanted))
                    self._take()
                if leaves or kind is None:
                    self._store.settle()

    def _take(self) -> None:
        self._wanted = None
        self._store.save(self._capture, self._position)
        self._saved = dataclasses.replace(self._position)

    def _warn_of_own_passes(self, advice: str) -> None:
        if _Iterator.random_passes != self._random_passes and self._team.rank == 0:
            self._random_passes = _Iterator.random_passes
            _messages.warn_once(
                f"A resumed run would get other batches from the dataset that this loop reads. {advice}"
            )

    def _resume(self, keeper: Keeper, position: Position) -> bool:
        if self._open is not None:
            raise RuntimeError("This Snapshot has been resumed already. Name all of the state in one call of resume.")
        keeper.check()
        self._keeper, self._position, self._team = keeper, position, RankGroup.of_job()
        self._feed = self._source = self._data = self._undo = self._ending = self._wanted = None
        self._random_passes = _Iterator.random_passes
        self._open = contextlib.ExitStack()
        try:
            self._open.enter_context(signals.noting())
            self._open.enter_context(keeper.census.taking())
            self._store = self._open.enter_context(Store(self._directory, self._team, self._sets, self._keep))
            found = self._store.find(self._origin)
            if found:
                self._restore(found)
        except BaseException as error:
            self.__exit__(error)
            raise
        self._saved = dataclasses.replace(position)
        return found is not None

    def _restore(self, found: exchange.Found) -> None:
        def plan() -> list[Callable[[], Any]]:
            try:
                return self._keeper.plan(found.state)
            except Mismatch as error:
                raise ValueError(
                    f"The run cannot resume from {found.path}, because {error}. To start anew, use another folder."
                ) from None

        actions = exchange.together(self._team, plan)
        self._keeper.start_steps()
        for action in actions:
            action()
        vars(self._position).update(found.state.tree["position"])
        self._data, _progress.steps = found.state.tree["data"], self.step
        before, now = found.manifest["ranks"], self._team.size
        if self._data and before != now:  # These ranks agree anew.
            self._data = self._data | {"shared_seeds": None}
        change = f" It was taken on {before} rank(s) and this job has {now}, so the bits will differ." * (before != now)
        self._say(f"resuming from {found.path}, after step {self.step}.{change}")

    def _use(self, data: Feed) -> None:
        """Make `data` the training data, and go on in it where the snapshot ended."""
        self._feed, before, self._data, self._first_layout = data, self._data, None, layout(data)
        if before is None:
            return
        data.seed = before["seed"]
        # A snapshot without the key is of ranks that each had their own draws.
        if (seeds := before.get("shared_seeds", Shared().seeds)) is not None:
            data.shared = Shared(seeds)
        # The program may change the data's length as an epoch begins, which is yet to happen here.
        is_same = before.get("first_layout") == self._first_layout
        # The ranks' own data may differ, but their position may not.
        if self._team.any(not (is_same or self._position.fit(before["layout"], data))):
            self._position.taken, self._position.batch = [], 0
            self._say("the training data has changed, or is dealt out by your own code, so this epoch's starts over.")
        elif not is_same and before["layout"].get("batch_size") != self._first_layout.get("batch_size"):
            self._say("the batch size has changed, so the bits will differ.")

    def _capture(self) -> State:
        state = self._keeper.capture()
        data = self._feed and {
            "seed": self._feed.seed,
            "shared_seeds": self._feed.shared.seeds,
            "layout": layout(self._feed),
            "first_layout": self._first_layout,
        }
        state.tree |= {"position": dataclasses.asdict(self._position), "data": data or self._data}
        return state

    def _undoing(self) -> Callable[[], None]:
        """A function that brings the state back to what it is now."""
        actions = self._keeper.plan(self._keeper.capture(with_settings=True))

        def undo() -> None:
            for action in actions:
                action()

        return undo

    def _is_due(self) -> bool:
        return self._wanted is not None or (self._steps is not None and self._position.steps % self._steps == 0)

    def _after_step(self) -> None:
        if self._is_due():
            self._take()
        self._vote()

    def _after_epoch(self, last: bool) -> None:
        if last or self._steps is None or self._wanted:
            self._take()
        if not last:
            self._vote()

    def _vote(self) -> None:
        """Exit if any rank has had a signal, and raise if any has failed to write."""
        own = signal.NSIG if self._store.has_failed() else signals.received
        if number := self._team.group.vote(own, "a snapshot's vote") if self._team.group else own:
            # This save may take longer than CELLNET_TIMEOUT, as a compile may.
            with _progress.compiling():
                if self._saved != self._position:
                    self._take()
                self._store.settle()
            if number == signal.SIGINT and hasattr(sys, "ps1"):  # A notebook or a prompt, which must go on.
                self._say(f"saved after step {self.step}. Run the same code again to resume.")
                raise KeyboardInterrupt
            self._say(f"{signal.Signals(number).name}: saved after step {self.step}. The same command resumes the job.")
            raise SystemExit(0)

    def _resumed_position(self) -> Position:
        if self._open is None:
            raise RuntimeError("Call the Snapshot's resume first, with the objects whose state it is to keep.")
        return self._position

    def _say(self, message: str) -> None:
        if self._team.rank == 0:
            _messages.report(message)


def _end_of_begun_epoch(position: Position) -> None:
    if position.step:
        position.end_epoch()
