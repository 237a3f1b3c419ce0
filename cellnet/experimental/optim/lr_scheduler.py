"""PyTorch's learning-rate schedulers. Their state is in Parameters, so `step` works inside and between graphs."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from cellnet import _checks, _messages, ops
from cellnet.common import Parameter, Tensor, float32, float64
from cellnet.experimental.optim.optimizer import Optimizer

__all__ = [
    "ConstantLR", "CosineAnnealingLR", "CosineAnnealingWarmRestarts", "CyclicLR", "ExponentialLR", "LRScheduler",
    "LambdaLR", "LinearLR", "MultiStepLR", "MultiplicativeLR", "PolynomialLR", "ReduceLROnPlateau", "SequentialLR",
    "StepLR",
]  # fmt: skip

if not TYPE_CHECKING:
    __getattr__ = _messages.explain_lacking(__name__)


def _state(name: str, value: float) -> Parameter:
    return Parameter(Tensor(value, float64), name, requires_grad=False)


class _Scheduler:
    def __init__(self, optimizer: Optimizer, last_epoch: int) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(
                f"{type(self).__name__} needs an optimizer of mint.optim or experimental.optim, but got "
                f"{type(optimizer).__name__}. One of nn takes its schedule as learning_rate."
            )
        self.optimizer, self.groups_num, self._last_lr = optimizer, len(optimizer.lrs), optimizer.lrs
        self.last_epoch = _state("last_epoch", _checks.integer(type(self).__name__, "last_epoch", last_epoch, -1))
        optimizer.schedulers.append(self)

    def get_last_lr(self) -> list[Tensor]:
        """Each group's present rate."""
        return [rate.value() for rate in self._last_lr]

    def state_dict(self) -> dict[str, Any]:
        """The scheduler's numbers, and the optimizer's rates."""
        state = {name: value.item() if isinstance(value, Parameter) else value for name, value in vars(self).items()}
        numbers = {name: value for name, value in state.items() if isinstance(value, int | float)}
        return numbers | {"rates": [rate.item() for rate in self._last_lr]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Go on from what `state_dict` gave."""
        for name, value in state_dict.items():
            if name == "rates":
                self._set_rates(value)
            elif isinstance(held := getattr(self, name, None), Parameter):
                held.set_data(value)
            else:
                setattr(self, name, value)

    def _set_rates(self, values: Iterable[Any]) -> None:
        for rate, value in zip(self._last_lr, self._each_group("the list of rates", list(values)), strict=True):
            rate.set_data(value)

    def _each_group(self, name: str, value: Any, optimizer: Optimizer | None = None) -> list[Any]:
        count = len(getattr(self.optimizer if optimizer is None else optimizer, "lrs", ()))
        if isinstance(value, tuple | list) and count not in (0, len(value)):
            raise ValueError(f"{type(self).__name__}: {name} has {len(value)} items, but there are {count} groups.")
        return list(value) if isinstance(value, tuple | list) else [value] * count


class LRScheduler(_Scheduler):
    """The base of schedulers. A subclass defines `get_lr` from `last_epoch` and `base_lrs`.

    Building one takes its first step. With a `last_epoch` other than -1, each group needs an ``"initial_lr"``.
    """

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        super().__init__(optimizer, last_epoch)
        for index, group in enumerate(optimizer.param_groups):
            if last_epoch != -1 and "initial_lr" not in group:
                raise KeyError(f"With last_epoch={last_epoch}, param_groups[{index}] needs an 'initial_lr'.")
            group.setdefault("initial_lr", group["lr"].value())
        self.base_lrs = [Tensor(group["initial_lr"], float32) for group in optimizer.param_groups]
        self.step()

    def get_lr(self) -> list[Any]:
        """Each group's rate for the step that `last_epoch` has just reached."""
        raise NotImplementedError(f"{type(self).__name__} must define get_lr.")

    def _get_closed_form_lr(self) -> list[Any]:
        return self.get_lr()

    def step(self, epoch: Any = None) -> None:
        """Set the rates for the next step, or for the step `epoch`."""
        self.last_epoch.set_data(self.last_epoch + 1 if epoch is None else epoch)
        self._set_rates(self.get_lr() if epoch is None else self._get_closed_form_lr())


class _Factor(LRScheduler):
    """The rate is ``eta_min + (base - eta_min) * _factor(epoch)``.

    If something else has changed it, such as a second scheduler, a step scales it by the change of the factor.
    """

    eta_min = 0.0
    _factor: Callable[[Tensor], Tensor]

    def _scaled(self, rate: Tensor, factor: Tensor) -> Tensor:
        return (self.eta_min + (rate.to(float64) - self.eta_min) * factor).to(float32)

    def _get_closed_form_lr(self) -> list[Any]:
        return [self._scaled(base, self._factor(self.last_epoch)) for base in self.base_lrs]

    def get_lr(self) -> list[Any]:
        now = self._factor(self.last_epoch)
        before = ops.where(self.last_epoch > 0, self._factor(self.last_epoch - 1), 1.0)
        # Where it can be used, the closed form keeps rounding errors from adding up.
        return [
            ops.where(
                (rate == self._scaled(base, before)) | ((before == 0) & (now != 0)),
                self._scaled(base, now),
                self._scaled(rate, ops.where(before == 0, 1.0, now / before)),
            )
            for base, rate in zip(self.base_lrs, self._last_lr, strict=True)
        ]


class StepLR(_Factor):
    """Multiplies the rate by `gamma` every `step_size` steps."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1) -> None:
        self.step_size = _checks.integer("StepLR", "step_size", step_size)
        self.gamma = _checks.number("StepLR", "gamma", gamma)
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: Tensor) -> Tensor:
        return self.gamma ** (epoch // self.step_size)


class MultiStepLR(_Factor):
    """Multiplies the rate by `gamma` at each of `milestones`."""

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones = [_checks.integer("MultiStepLR", "each milestone", n, minimum=0) for n in milestones]
        self.gamma = _checks.number("MultiStepLR", "gamma", gamma)
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: Tensor) -> Tensor:
        return self.gamma ** (epoch >= Tensor(self.milestones, float64)).to(float64).sum()


class ExponentialLR(_Factor):
    """Multiplies the rate by `gamma` at each step."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = _checks.number("ExponentialLR", "gamma", gamma)
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: Tensor) -> Tensor:
        return self.gamma**epoch


class ConstantLR(_Factor):
    """The rate times `factor` for the first `total_iters` steps."""

    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1) -> None:
        self.factor = _checks.number("ConstantLR", "factor", factor, maximum=1.0)
        self.total_iters = _checks.number("ConstantLR", "total_iters", total_iters)
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: Tensor) -> Tensor:
        return self.factor ** (epoch < self.total_iters).to(float64)


class LinearLR(_Factor):
    """The rate times a factor that goes from `start_factor` to `end_factor` in `total_iters` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self.start_factor = _checks.number("LinearLR", "start_factor", start_factor, maximum=1.0)
        self.end_factor = _checks.number("LinearLR", "end_factor", end_factor, maximum=1.0)
        self.total_iters = _checks.number("LinearLR", "total_iters", total_iters)
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: Tensor) -> Tensor:
        return self.start_factor + (self.end_factor - self.start_factor) * _share(epoch, self.total_iters)


class PolynomialLR(_Factor):
    """The rate times ``(1 - step / total_iters) ** power``, and 0 from `total_iters` on."""

    def __init__(self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1) -> None:
        self.total_iters = _checks.number("PolynomialLR", "total_iters", total_iters)
        self.power = _checks.number("PolynomialLR", "power", power)
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: Tensor) -> Tensor:
        return (1 - _share(epoch, self.total_iters)) ** self.power


def _share(epoch: Tensor, total: float) -> Tensor:
    """How much of `total` steps is done. As in PyTorch, a schedule of no steps stays at its start."""
    return (epoch / total).clip(0, 1) if total else epoch * 0


class CosineAnnealingLR(_Factor):
    """Half a cosine from the rate down to `eta_min` in `T_max` steps. After that it rises again."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        self.T_max = _checks.number("CosineAnnealingLR", "T_max", T_max, minimum=1)
        self.eta_min = _checks.number("CosineAnnealingLR", "eta_min", eta_min)
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: Tensor) -> Tensor:
        return (1 + ops.cos(math.pi * epoch / self.T_max)) / 2


class CosineAnnealingWarmRestarts(_Factor):
    """Half cosines down to `eta_min`. The first takes `T_0` steps, and each is `T_mult` times as long as the last."""

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0, last_epoch: int = -1
    ) -> None:
        owner = "CosineAnnealingWarmRestarts"
        self.T_0, self.T_mult = _checks.integer(owner, "T_0", T_0), _checks.integer(owner, "T_mult", T_mult)
        self.eta_min = _checks.number(owner, "eta_min", eta_min)
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: Tensor) -> Tensor:
        share, growth = epoch % self.T_0 / self.T_0, self.T_mult
        if growth > 1:
            position = epoch * (growth - 1) / self.T_0 + 1
            # The margin keeps a rounded logarithm from missing a restart.
            start = growth ** (ops.log(position) / math.log(growth) + 1e-12).floor()
            share = (position / start - 1) / (growth - 1)
        return (1 + ops.cos(math.pi * share)) / 2

    def get_lr(self) -> list[Any]:
        return self._get_closed_form_lr()


class LambdaLR(LRScheduler):
    """The first rate times ``lr_lambda(step)``. That gets a Tensor, and there may be a list with one for each group."""

    def __init__(self, optimizer: Optimizer, lr_lambda: Any, last_epoch: int = -1) -> None:
        self.lr_lambdas = self._each_group("lr_lambda", lr_lambda, optimizer)
        super().__init__(optimizer, last_epoch)

    def _times_lambdas(self, rates: Sequence[Tensor]) -> list[Any]:
        pairs = zip(rates, self.lr_lambdas, strict=True)
        return [rate.to(float64) * function(self.last_epoch.value()) for rate, function in pairs]

    def get_lr(self) -> list[Any]:
        return self._times_lambdas(self.base_lrs)


class MultiplicativeLR(LambdaLR):
    """Multiplies the rate by ``lr_lambda(step)`` at each step."""

    def get_lr(self) -> list[Any]:
        return self._times_lambdas(self._last_lr) if self.last_epoch > 0 else self.get_last_lr()


class CyclicLR(LRScheduler):
    """Up from `base_lr` to `max_lr` and down again, in straight lines. See ``torch.optim.lr_scheduler.CyclicLR``."""

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: Any,
        max_lr: Any,
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[Tensor], Any] | None = None,
        scale_mode: str = "cycle",
        last_epoch: int = -1,
    ) -> None:
        self._lows = self._each_group("base_lr", base_lr, optimizer)
        self.max_lrs = self._each_group("max_lr", max_lr, optimizer)
        self.step_size_up = _checks.number("CyclicLR", "step_size_up", step_size_up, minimum=1)
        down = step_size_up if step_size_down is None else step_size_down
        self.step_size_down = _checks.number("CyclicLR", "step_size_down", down, minimum=1)
        modes = ("triangular", "triangular2", "exp_range")
        self.mode = mode if scale_fn else _checks.choice("CyclicLR", "mode", mode, modes)
        self.scale_mode = _checks.choice("CyclicLR", "scale_mode", scale_mode, ("cycle", "iterations"))
        self.gamma, self.scale_fn = _checks.number("CyclicLR", "gamma", gamma), scale_fn
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        epoch, period = self.last_epoch.value(), self.step_size_up + self.step_size_down
        cycle, place = epoch // period + 1, epoch % period
        height = ops.minimum(place / self.step_size_up, (period - place) / self.step_size_down)
        if self.scale_fn is not None:
            height = height * self.scale_fn(cycle if self.scale_mode == "cycle" else epoch)
        elif self.mode != "triangular":
            height = height * (0.5 ** (cycle - 1) if self.mode == "triangular2" else self.gamma**epoch)
        return [low + (high - low) * height for low, high in zip(self._lows, self.max_lrs, strict=True)]


class SequentialLR(_Scheduler):
    """Follows each of `schedulers` in turn. At each of `milestones` the next one starts from its step 0."""

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[Any], milestones: Sequence[int], last_epoch: int = -1
    ) -> None:
        if not all(isinstance(one, LRScheduler | SequentialLR) and one.optimizer is optimizer for one in schedulers):
            raise ValueError("SequentialLR needs schedulers of its own optimizer, and no ReduceLROnPlateau.")
        if len(milestones) != len(schedulers) - 1 or list(milestones) != sorted(milestones):
            raise ValueError(
                f"SequentialLR needs {len(schedulers) - 1} ascending milestones, one between each two schedulers, but "
                f"got {milestones!r}."
            )
        super().__init__(optimizer, last_epoch)
        self._schedulers, self._milestones = list(schedulers), list(milestones)
        self._set_rates(group["initial_lr"] for group in optimizer.param_groups)
        self.step(last_epoch + 1)

    def step(self, epoch: Any = None) -> None:
        """Set the rates for the next step, or for the step `epoch`."""
        now = self.last_epoch.set_data(self.last_epoch + 1 if epoch is None else epoch)
        index = next((n for n, end in enumerate(self._milestones) if now < end), len(self._milestones))
        start = self._milestones[index - 1] if index else 0
        if epoch is not None or now == start:
            self._schedulers[index].step(now - start)
        else:
            self._schedulers[index].step()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"schedulers": [scheduler.state_dict() for scheduler in self._schedulers]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for scheduler, state in zip(self._schedulers, state_dict["schedulers"], strict=True):
            scheduler.load_state_dict(state)
        super().load_state_dict({name: value for name, value in state_dict.items() if name != "schedulers"})


class ReduceLROnPlateau(_Scheduler):
    """Multiplies the rate by `factor` once more than `patience` steps in a row have not improved the metric.

    See ``torch.optim.lr_scheduler.ReduceLROnPlateau`` for the other arguments.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: Any = 0,
        eps: float = 1e-8,
    ) -> None:
        owner = "ReduceLROnPlateau"
        self.mode = _checks.choice(owner, "mode", mode, ("min", "max"))
        self.threshold_mode = _checks.choice(owner, "threshold_mode", threshold_mode, ("rel", "abs"))
        self.factor = _checks.number(owner, "factor", factor, maximum=1.0)
        self.patience = _checks.number(owner, "patience", patience)
        self.cooldown = _checks.number(owner, "cooldown", cooldown)
        self.threshold, self.eps = _checks.number(owner, "threshold", threshold), _checks.number(owner, "eps", eps)
        self.min_lrs = self._each_group("min_lr", min_lr, optimizer)
        super().__init__(optimizer, 0)
        self.best = _state("best", math.inf if mode == "min" else -math.inf)
        self.wait, self.cooldown_counter = _state("wait", 0), _state("cooldown_counter", 0)

    @property
    def in_cooldown(self) -> Tensor:
        """Whether the last reduction was at most `cooldown` steps ago."""
        return self.cooldown_counter > 0

    def step(self, metrics: Any) -> None:
        """Count one step with this value of the metric."""
        value, sign = Tensor(metrics, float64).reshape(()), -1 if self.mode == "min" else 1
        margin = sign * self.threshold
        goal = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        is_better = sign * value > sign * goal
        wait = ops.where(is_better | self.in_cooldown, 0.0, self.wait + 1)
        is_due = wait > self.patience
        self.last_epoch.set_data(self.last_epoch + 1)
        self.best.set_data(ops.where(is_better, value, self.best))
        self.wait.set_data(ops.where(is_due, 0.0, wait))
        self.cooldown_counter.set_data(ops.where(is_due, self.cooldown, (self.cooldown_counter - 1).clip(0, None)))
        for rate, least in zip(self._last_lr, self.min_lrs, strict=True):
            lower = (rate * self.factor).clip(least, None)
            rate.set_data(ops.where(is_due & (rate - lower > self.eps), lower, rate))
