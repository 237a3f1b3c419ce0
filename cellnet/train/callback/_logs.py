"""Callbacks that keep a run's figures in files. Only rank 0 writes, and the training figures are of its batches."""

import copy
import json
import math
import os
import time
from pathlib import Path
from typing import Any

from cellnet import _checks, nn
from cellnet._io import training_log
from cellnet.common import Tensor, _tracing
from cellnet.dataset._shared import samples_in
from cellnet.nn._shared import recipe_of
from cellnet.train._callback_protocol import Callback, RunContext
from cellnet.train._losses import unread_loss
from cellnet.train._rank_group import RankGroup
from cellnet.train.callback._run_info import rank, say, scalars

_OF_THE_RUN = ("lr", "grad_norm", "samples_per_second")


class _Recorder(Callback):
    """Calls `_record` on rank 0 after each epoch and every `steps` steps, with the means since the last time."""

    def __init__(self, directory: str | os.PathLike[str], steps: int | None) -> None:
        self._directory = Path(directory)
        self._steps = None if steps is None else _checks.integer(type(self).__name__, "steps", steps)
        self._writes = False
        #: Steps in all runs so far.
        self._iteration = 0
        self._loss_sum, self._loss_count = 0.0, 0
        self._counts_before = [0, 0]
        self._counting_loss: Any = None
        #: This process's samples since the last record, the seconds that they took, and when the last step ended.
        self._samples, self._seconds, self._since = 0, 0.0, 0.0

    def state_dict(self) -> dict[str, Any]:
        now = self._counting_loss.counts() if self._counting_loss is not None else self._counts_before
        counts = [count - before for count, before in zip(now, self._counts_before, strict=True)]
        return {"iteration": self._iteration, "loss": [float(self._loss_sum), self._loss_count], "hits": counts}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._iteration, (self._loss_sum, self._loss_count) = state["iteration"], state["loss"]
        if self._counting_loss is not None:
            self._counts_before = [now - n for now, n in zip(self._counting_loss.counts(), state["hits"], strict=True)]

    def _record(self, epoch: int, training: dict[str, float], validation: dict[str, float]) -> None:
        raise NotImplementedError

    def on_train_begin(self, run_context: RunContext) -> None:
        params = run_context.original_args()
        self._writes, self._counting_loss = rank() == 0, params._counting_loss
        if params._first_epoch and params.batch_num:
            self._iteration = params._first_epoch * params.batch_num
        if params._counting_loss is not None:
            params._counting_loss.counting = True
            self._counts_before = params._counting_loss.counts()
        if self._writes:
            self._directory.mkdir(parents=True, exist_ok=True)

    def on_train_epoch_begin(self, run_context: RunContext) -> None:
        self._since = time.perf_counter()

    def on_train_step_end(self, run_context: RunContext) -> None:
        if self._writes:
            params, now = run_context.original_args(), time.perf_counter()
            self._samples += samples_in(params.train_dataset_element)
            self._seconds, self._since = self._seconds + now - self._since, now
            self._iteration += 1
            self._loss_sum += unread_loss(params)
            self._loss_count += 1
            # An epoch's last step waits for the validation, so that they share a record.
            if self._steps and self._iteration % self._steps == 0 and params._position.step != params.batch_num:
                self._record(params.cur_epoch_num, self._means(params), {})

    def on_train_epoch_end(self, run_context: RunContext) -> None:
        params = run_context.original_args()
        if self._writes and (self._loss_count or "eval_results" in params):
            validation = scalars(params.get("eval_results", {}))
            if "eval_loss" in validation:
                validation = {"loss": validation.pop("eval_loss")} | validation
            self._record(params.cur_epoch_num, self._means(params), validation)

    def _means(self, params: Any) -> dict[str, float]:
        means = {"loss": float(self._loss_sum) / self._loss_count} if self._loss_count else {}
        self._loss_sum, self._loss_count = 0.0, 0
        if params._counting_loss is not None:
            (hits_before, before), (hits, samples) = self._counts_before, params._counting_loss.counts()
            self._counts_before = [hits, samples]
            if samples > before:
                means["accuracy"] = (hits - hits_before) / (samples - before)
        if (rate := _learning_rate(params.optimizer)) is not None:
            means["lr"] = rate
        recipe = recipe_of(params.train_network)
        if recipe.clip_norm is not None and (norm := recipe.grad_norm.item()):  # It is 0 before the first update.
            means["grad_norm"] = norm
        if self._samples and self._seconds:
            means["samples_per_second"] = self._samples * RankGroup.of_step(params.train_network).size / self._seconds
        self._samples, self._seconds = 0, 0.0
        return means


def _learning_rate(optimizer: Any) -> float | None:
    """The first weight's rate in the last update, unless the program's own optimizer keeps it in another way."""
    rate = getattr(optimizer, "learning_rate", None)
    rate = rate[0] if isinstance(rate, tuple | nn.CellList) else rate
    if isinstance(rate, nn.Cell):
        # A schedule may count its calls, and this one must not count.
        state = [(parameter, parameter.value()) for _, parameter in rate.parameters_and_names()]
        with _tracing.scope():
            # A schedule that is a table has no entry for the update after the run's last.
            rate = copy.copy(rate)((optimizer.global_step - 1).clamp(min=0)) * 1
        for parameter, value in state:
            parameter.set_data(value)
    return float(rate) if isinstance(rate, float) or (isinstance(rate, Tensor) and rate.size == 1) else None


class LogReport(_Recorder):
    """Keeps the file ``<directory>/log``, a JSON array with a record for each epoch. `log` is that list.

    A record has ``main/loss``, ``main/accuracy``, ``validation/main/<metric>``, ``lr``, ``grad_norm``,
    ``samples_per_second``, ``epoch``, ``iteration`` and ``elapsed_time``. A run with an ``initial_epoch`` keeps the
    file's records up to that epoch.

    Args:
        steps: Also make a record every so many steps.
        verbose: Print each record.
    """

    def __init__(
        self, directory: str | os.PathLike[str] = "result", steps: int | None = None, verbose: bool = False
    ) -> None:
        super().__init__(directory, steps)
        self._verbose = _checks.flag("LogReport", "verbose", verbose)
        self._path = self._directory / "log"
        self.log: list[dict[str, Any]] = []
        self._start = 0.0

    def on_train_begin(self, run_context: RunContext) -> None:
        super().on_train_begin(run_context)
        first_epoch = run_context.original_args()._first_epoch
        if self._writes and first_epoch and self._path.exists():
            self.log = [record for record in training_log.read(self._path) if record["epoch"] <= first_epoch]
        if self.log:
            self._iteration = max(self._iteration, self.log[-1]["iteration"])
        self._start = time.monotonic() - (self.log[-1]["elapsed_time"] if self.log else 0)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"log": json.dumps(self.log), "elapsed": time.monotonic() - self._start}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.log, self._start = json.loads(state["log"]), time.monotonic() - state["elapsed"]
        if self._writes:
            training_log.write(self._path, self.log)

    def _record(self, epoch: int, training: dict[str, float], validation: dict[str, float]) -> None:
        figures = {f"main/{name}": value for name, value in training.items() if name not in _OF_THE_RUN}
        for name, value in validation.items():
            figures[f"validation/main/{'accuracy' if name.lower() in ('acc', 'accuracy') else name}"] = value
        further = {name: training[name] for name in _OF_THE_RUN if name in training}
        # JSON has no NaN.
        record: dict[str, Any] = {name: v if math.isfinite(v) else None for name, v in (figures | further).items()}
        self.log.append(
            record | {"epoch": epoch, "iteration": self._iteration, "elapsed_time": time.monotonic() - self._start}
        )
        training_log.write(self._path, self.log)
        if self._verbose:
            shown = [f"{name} {value:.4f}" for name, value in figures.items()]
            say("  ".join([f"epoch {epoch}", *shown, *(f"{name} {value:.4g}" for name, value in further.items())]))


class TensorBoard(_Recorder):
    """Writes TensorBoard scalars in `directory`: `LogReport`'s, as ``train/<name>`` and ``validation/<metric>``.

    Args:
        steps: A training point is the mean of so many steps. With None there is one for each epoch.
    """

    def __init__(self, directory: str | os.PathLike[str] = "runs", steps: int | None = 100) -> None:
        super().__init__(directory, steps)
        self._writer: Any = None

    def on_train_begin(self, run_context: RunContext) -> None:
        super().on_train_begin(run_context)
        self._open(None)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        # TensorBoard then hides the points that the killed run wrote after its snapshot.
        self._open(self._iteration + 1)

    def _open(self, purge_step: int | None) -> None:
        if self._writes:
            from tensorboardX import SummaryWriter

            self.__exit__()
            self._writer = SummaryWriter(str(self._directory.resolve()), purge_step=purge_step, flush_secs=10)

    def __exit__(self, *error: Any) -> None:
        if self._writer is not None:
            self._writer.close()
        self._writer = None

    def _record(self, epoch: int, training: dict[str, float], validation: dict[str, float]) -> None:
        for group, figures in ("train", training), ("validation", validation):
            for name, value in figures.items():
                self._writer.add_scalar(f"{group}/{name}", value, self._iteration)
