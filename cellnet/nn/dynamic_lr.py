"""Learning rates as lists, with one rate for each of `total_step` steps. The rate changes once an epoch."""

from collections.abc import Sequence

import torch

from cellnet import _checks
from cellnet.nn import learning_rate_schedule as schedules

__all__ = [
    "cosine_decay_lr", "exponential_decay_lr", "inverse_decay_lr", "natural_exp_decay_lr", "piecewise_constant_lr",
    "polynomial_decay_lr", "warmup_lr",
]  # fmt: skip


def piecewise_constant_lr(milestone: Sequence[int], learning_rates: Sequence[float]) -> list[float]:
    """Each of `learning_rates` until the step count reaches its `milestone`.

    >>> piecewise_constant_lr([2, 3], [0.1, 0.01])
    [0.1, 0.1, 0.01]
    """
    owner = "piecewise_constant_lr"
    if len(milestone) != len(learning_rates):
        raise ValueError(
            f"{owner} needs a rate for each milestone, but got {len(learning_rates)} for {len(milestone)}."
        )
    rates: list[float] = []
    for end, rate in zip(milestone, learning_rates, strict=True):
        steps = _checks.integer(owner, "the next milestone", end, minimum=max(len(rates), 1)) - len(rates)
        rates += [_checks.number(owner, "each learning rate", rate)] * steps
    return rates


def exponential_decay_lr(
    learning_rate: float,
    decay_rate: float,
    total_step: int,
    step_per_epoch: int,
    decay_epoch: int,
    is_stair: bool = False,
) -> list[float]:
    """`ExponentialDecayLR` of each step's epoch."""
    schedule = schedules.ExponentialDecayLR(learning_rate, decay_rate, decay_epoch, is_stair)
    return _by_epoch(schedule, total_step, step_per_epoch)


def natural_exp_decay_lr(
    learning_rate: float,
    decay_rate: float,
    total_step: int,
    step_per_epoch: int,
    decay_epoch: int,
    is_stair: bool = False,
) -> list[float]:
    """`NaturalExpDecayLR` of each step's epoch."""
    schedule = schedules.NaturalExpDecayLR(learning_rate, decay_rate, decay_epoch, is_stair)
    return _by_epoch(schedule, total_step, step_per_epoch)


def inverse_decay_lr(
    learning_rate: float,
    decay_rate: float,
    total_step: int,
    step_per_epoch: int,
    decay_epoch: int,
    is_stair: bool = False,
) -> list[float]:
    """`InverseDecayLR` of each step's epoch."""
    schedule = schedules.InverseDecayLR(learning_rate, decay_rate, decay_epoch, is_stair)
    return _by_epoch(schedule, total_step, step_per_epoch)


def cosine_decay_lr(
    min_lr: float, max_lr: float, total_step: int, step_per_epoch: int, decay_epoch: int
) -> list[float]:
    """`CosineDecayLR` of each step's epoch."""
    return _by_epoch(schedules.CosineDecayLR(min_lr, max_lr, decay_epoch), total_step, step_per_epoch)


def polynomial_decay_lr(
    learning_rate: float,
    end_learning_rate: float,
    total_step: int,
    step_per_epoch: int,
    decay_epoch: int,
    power: float,
    update_decay_epoch: bool = False,
) -> list[float]:
    """`PolynomialDecayLR` of each step's epoch."""
    schedule = schedules.PolynomialDecayLR(learning_rate, end_learning_rate, decay_epoch, power, update_decay_epoch)
    return _by_epoch(schedule, total_step, step_per_epoch)


def warmup_lr(learning_rate: float, total_step: int, step_per_epoch: int, warmup_epoch: int) -> list[float]:
    """`WarmUpLR` of each step's epoch."""
    return _by_epoch(schedules.WarmUpLR(learning_rate, warmup_epoch), total_step, step_per_epoch)


def _by_epoch(schedule: schedules.LearningRateSchedule, total_step: int, step_per_epoch: int) -> list[float]:
    owner = f"The list of {type(schedule).__name__}"
    steps = torch.arange(_checks.integer(owner, "total_step", total_step), dtype=torch.float64, device="cpu")
    return schedule._at(steps // _checks.integer(owner, "step_per_epoch", step_per_epoch)).tolist()
