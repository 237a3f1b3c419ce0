"""Callbacks that show how a run is going. Only rank 0 prints."""

import math
import time
from typing import Any

from cellnet import _checks
from cellnet.communication import _progress
from cellnet.train._callback_protocol import Callback, RunContext
from cellnet.train._losses import check_losses, last_loss, require_finite
from cellnet.train.callback._run_info import rank, say, step_in_epoch


class LossMonitor(Callback):
    """Prints rank 0's loss every `per_print_times` steps, or with 0 never, and the metrics of `Model.fit`.

    A training loss that is NaN or infinite is a ValueError. On a GPU it may be raised a few steps later, since the
    host does not wait for each step.
    """

    def __init__(self, per_print_times: int = 1) -> None:
        self._per_print_times = _checks.integer("LossMonitor", "per_print_times", per_print_times, minimum=0)

    def step_end(self, run_context: RunContext) -> None:
        params = run_context.original_args()
        due = self._per_print_times and params.cur_step_num % self._per_print_times == 0
        step = f"epoch: {params.get('cur_epoch_num', 1)} step: {step_in_epoch(params)}"
        if params.get("mode") == "eval":
            due = due or not math.isfinite(last_loss(params))
        else:
            require_finite(params, step)
        if due:
            check_losses(params)
            say(f"{step}, loss is {last_loss(params)}")

    def on_train_epoch_end(self, run_context: RunContext) -> None:
        super().on_train_epoch_end(run_context)
        params = run_context.original_args()
        if params.get("metrics"):
            # As in MindSpore: programs read this line from a stand-in for stdout that a flush empties.
            say(f"Eval result: epoch {params.cur_epoch_num}, metrics: {params.metrics}", flush=False)


class _Clock(Callback):
    """A callback whose state is times of this process, which mean nothing to a resumed run."""

    def state_dict(self) -> None:
        return None

    def load_state_dict(self, state: None) -> None:
        pass


class TimeMonitor(_Clock):
    """Prints the time of each epoch and evaluation, and of a step in it. The first ones include a compile.

    Args:
        data_size: Has no effect: the steps are counted.
        data_time: Also print how much of a training epoch passed between its steps, waiting for data.
    """

    def __init__(self, data_size: int | None = None, data_time: bool = False) -> None:
        self.data_size = data_size
        self.data_time = _checks.flag("TimeMonitor", "data_time", data_time)
        self._starts: dict[str, tuple[float, int]] = {}
        self._waited = self._idle_since = 0.0

    def epoch_begin(self, run_context: RunContext) -> None:
        params = run_context.original_args()
        self._starts[params.mode] = time.perf_counter(), params.cur_step_num
        if params.mode == "train":
            self._waited, self._idle_since = 0.0, time.perf_counter()

    def epoch_end(self, run_context: RunContext) -> None:
        params = run_context.original_args()
        start, steps_before = self._starts[params.mode]
        total, steps = (time.perf_counter() - start) * 1e3, max(1, params.cur_step_num - steps_before)
        line = f"{params.mode.title()} epoch time: {total:.3f} ms, per step time: {total / steps:.3f} ms"
        say(f"{line}, data time: {self._waited * 1e3:.3f} ms" if self.data_time and params.mode == "train" else line)

    def on_train_step_begin(self, run_context: RunContext) -> None:
        self._waited += time.perf_counter() - self._idle_since
        self.step_begin(run_context)

    def on_train_step_end(self, run_context: RunContext) -> None:
        self.step_end(run_context)
        self._idle_since = time.perf_counter()

    # So that `Model.fit` calls them.

    def on_eval_epoch_begin(self, run_context: RunContext) -> None:
        self.epoch_begin(run_context)

    def on_eval_epoch_end(self, run_context: RunContext) -> None:
        self.epoch_end(run_context)


class ProgressBar(_Clock):
    """Shows the epoch, the steps, the time left and rank 0's loss on standard error, drawn every `seconds`."""

    def __init__(self, seconds: float = 0.5) -> None:
        self._seconds = _checks.number("ProgressBar", "seconds", seconds)
        self._bar: Any = None
        self._due = self._compiling = 0.0

    def on_train_epoch_begin(self, run_context: RunContext) -> None:
        if self._bar is None and rank() == 0:
            from tqdm import tqdm

            params = run_context.original_args()
            total = params.batch_num and params.batch_num * params.epoch_num
            self._bar = tqdm(total=total, initial=params.cur_step_num, unit="step", mininterval=0, miniters=0)
            self._compiling = _progress.seconds_building

    def on_train_step_end(self, run_context: RunContext) -> None:
        if self._bar is not None and time.monotonic() >= self._due:
            self._draw(run_context.original_args())

    def on_train_end(self, run_context: RunContext) -> None:
        if self._bar is not None and "net_outputs" in run_context.original_args():
            self._draw(run_context.original_args())
        self.__exit__()

    def __exit__(self, *error: Any) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None

    def _draw(self, params: Any) -> None:
        self._due = time.monotonic() + self._seconds
        position = params._position  # Earlier epochs may have had other lengths.
        before, left = position.steps - position.step, params._last_epoch - position.epoch
        self._bar.total = params.batch_num and before + params.batch_num * left
        # A compile says nothing about the time that is left.
        spent, self._compiling = _progress.seconds_building - self._compiling, _progress.seconds_building
        self._bar.start_t += spent
        self._bar.last_print_t += spent
        self._bar.set_description(f"epoch {params.cur_epoch_num}/{params._last_epoch}", refresh=False)
        self._bar.set_postfix_str(f"loss {last_loss(params):.4f}", refresh=False)
        self._bar.update(params.cur_step_num - self._bar.n)
