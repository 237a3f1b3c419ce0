"""Callbacks that change the learning rate."""

import math
import statistics
from collections.abc import Callable
from typing import Any

from cellnet import _checks
from cellnet.common import Parameter, ParameterTuple
from cellnet.train._callback_protocol import Callback, RunContext
from cellnet.train._rank_group import RankGroup
from cellnet.train.callback._monitored_value import Watcher
from cellnet.train.callback._run_info import say


class ReduceLROnPlateau(Watcher):
    """Multiplies the learning rate by `factor` when `monitor` has not improved for `patience` epochs in a row.

    The ranks of a data-parallel step all need it. They watch the mean of their values, so their rates stay equal.
    `monitor`, `mode` and `min_delta` are as in `EarlyStopping`.

    Args:
        verbose: Print each new rate.
        cooldown: Epochs after a reduction until the count starts again.
        min_lr: No rate is lowered below it.
    """

    def __init__(
        self,
        monitor: str = "eval_loss",
        factor: float = 0.1,
        patience: int = 10,
        verbose: bool = False,
        mode: str = "auto",
        min_delta: float = 1e-4,
        cooldown: int = 0,
        min_lr: float = 0,
    ) -> None:
        owner = "ReduceLROnPlateau"
        super().__init__(monitor, mode, min_delta)
        self.factor = _checks.number(owner, "factor", factor)
        if not 0 < self.factor < 1:
            raise ValueError(f"{owner}: factor must be above 0 and below 1, but got {factor}.")
        self.patience = _checks.integer(owner, "patience", patience, minimum=0)
        self.verbose = _checks.flag(owner, "verbose", verbose)
        self.cooldown = _checks.integer(owner, "cooldown", cooldown, minimum=0)
        self.min_lr = _checks.number(owner, "min_lr", min_lr)
        self.wait, self.cooldown_counter, self.best = 0, 0, -self._sign * math.inf

    def on_train_begin(self, run_context: RunContext) -> None:
        _rates(self, run_context.original_args())
        self.wait, self.cooldown_counter, self.best = 0, 0, -self._sign * math.inf

    def on_train_epoch_end(self, run_context: RunContext) -> None:
        params = run_context.original_args()
        value = self._read(params)
        if value is None:
            return
        if (step := params.get("train_network")) is not None:
            value = statistics.mean(RankGroup.of_step(step).gather(value))
        self.cooldown_counter = max(0, self.cooldown_counter - 1)
        if self._beats(value, self.best):
            self.best, self.wait = value, 0
        elif not self.cooldown_counter:
            self.wait += 1
            if self.wait >= self.patience:
                self._reduce(params)
                self.wait, self.cooldown_counter = 0, self.cooldown

    def _reduce(self, params: Any) -> None:
        for rate in _rates(self, params):
            if rate > self.min_lr:
                rate.set_data((rate * self.factor).clip(self.min_lr, None))
                if self.verbose:
                    epoch = params.cur_epoch_num
                    say(f"Epoch {epoch:05d}: ReduceLROnPlateau reducing learning rate to {rate.item():g}.")


class LearningRateScheduler(Callback):
    """After each step, sets the learning rate to ``learning_rate_function(rate, step)``. Steps count from 1."""

    def __init__(self, learning_rate_function: Callable[[float, int], float]) -> None:
        if not callable(learning_rate_function):
            raise TypeError(f"LearningRateScheduler takes a function, but got {learning_rate_function!r}.")
        self.learning_rate_function = learning_rate_function

    def step_end(self, run_context: RunContext) -> None:
        params = run_context.original_args()
        for rate in _rates(self, params) if params.get("mode", "train") == "train" else ():
            now = float(str(rate.asnumpy().reshape(())))  # 0.1, and not float32's 0.10000000149.
            rate.set_data(float(self.learning_rate_function(now, params.cur_step_num)))


def _rates(callback: Callback, params: Any) -> list[Parameter]:
    """The optimizer's rates, each once: the weights of a group share one."""
    optimizer = params.get("optimizer")
    if optimizer is None:
        optimizer = getattr(params.get("train_network"), "optimizer", None)
    held = getattr(optimizer, "learning_rate", None)
    if not isinstance(held, Parameter | ParameterTuple):
        raise ValueError(
            f"{type(callback).__name__} needs an optimizer whose learning rate is a number, not a list or schedule."
        )
    return [held] if isinstance(held, Parameter) else list({id(rate): rate for rate in held}.values())
