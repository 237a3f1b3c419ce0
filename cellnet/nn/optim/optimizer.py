"""The base of optimizers. It owns groups, weight decay, schedules and the loss scale; a subclass is its formula."""

import numbers
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from cellnet import _checks, ops
from cellnet.common import Parameter, ParameterTuple, Tensor, float32, int32
from cellnet.common.tensor import _wrap
from cellnet.nn.cell import Cell

__all__ = ["Optimizer"]

_GROUP_KEYS = ("params", "lr", "weight_decay", "order_params", "grad_centralization")


class Optimizer(Cell):
    """Updates Parameters when called with their gradients.

    A subclass names its state in `slots` and defines `update`. One written for MindSpore defines `construct`.

    Args:
        learning_rate: A number; a list with a rate for each step, whose last rate holds from then on; or a Cell that
            maps the step count to a rate. A number becomes the Parameter `learning_rate`, which ``set_data`` changes.
        parameters: Parameters, or groups: dicts with ``params``, and their own ``lr`` or ``weight_decay``.
        weight_decay: ``weight_decay * weight`` is added to the gradient. Without groups, Parameters with "beta" or
            "gamma" in their names are left out.
        loss_scale: The gradients are divided by it.
    """

    #: For each name, an attribute with one zero-filled Parameter per weight, which `update` receives.
    slots: ClassVar[tuple[str, ...]] = ()

    def __init__(
        self, learning_rate: Any, parameters: Iterable[Any], weight_decay: float = 0.0, loss_scale: float = 1.0
    ) -> None:
        super().__init__(auto_prefix=False)
        owner = type(self).__name__
        self.loss_scale = _checks.number(owner, "loss_scale", loss_scale, minimum=float(np.finfo(np.float32).tiny))
        self.global_step = Parameter(Tensor([0], int32), "global_step", requires_grad=False)
        self.learning_rate = self._rate(learning_rate, "learning_rate")
        members = list(parameters)
        self.is_group = any(isinstance(member, dict) for member in members)
        decay = _checks.number(owner, "weight_decay", weight_decay)
        settings = self._read_groups(members, decay) if self.is_group else self._read_list(members, decay)
        if not settings:
            raise ValueError(f"{owner} got no Parameters. Pass net.trainable_params().")
        self.parameters = ParameterTuple(weight for weight, _, _ in settings)
        if len(set(map(id, self.parameters))) < len(self.parameters):
            twice = next(p for n, p in enumerate(self.parameters) if any(p is q for q in self.parameters[:n]))
            raise ValueError(f"{owner} got the Parameter {twice.name!r} twice. List each one once.")
        # For each weight, the attribute that holds its rate.
        self._rate_names = tuple(rate for _, rate, _ in settings)
        self._decays = tuple(decay for _, _, decay in settings)
        self.is_group_lr = set(self._rate_names) != {"learning_rate"}
        for slot in self.slots:
            state = self.parameters.clone(slot, "zeros")
            for parameter in state:
                parameter.requires_grad = False
            setattr(self, slot, state)

    def update(self, weight: Parameter, grad: Tensor, lr: Tensor, *slots: Parameter) -> None:
        """Apply one step to `weight` and to its state."""
        raise NotImplementedError(f"{type(self).__name__} must define update or construct.")

    def construct(self, gradients: Sequence[Tensor]) -> bool:
        if len(gradients) != len(self.parameters):
            raise ValueError(
                f"{self._describe()} has {len(self.parameters)} Parameters but got {len(gradients)} gradients. "
                "Take the gradients with weights=optimizer.parameters."
            )
        gradients = self.scale_grad(self.decay_weight(gradients))
        state = [vars(self)[slot] for slot in self.slots]
        for weight, grad, lr, *slots in zip(self.parameters, gradients, self._rates(), *state, strict=True):
            if weight.requires_grad:
                self.update(weight, grad, lr, *slots)
        self.global_step.set_data(self.global_step + 1)
        return True

    def get_lr(self) -> Any:
        """The rate of the coming step: one tensor, or one for each weight if groups have their own."""
        rates = self._rates()
        return rates if self.is_group_lr else rates[0]

    def scale_grad(self, gradients: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """The gradients divided by the loss scale."""
        return tuple(gradients if self.loss_scale == 1 else (grad * (1 / self.loss_scale) for grad in gradients))

    def decay_weight(self, gradients: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """The gradients plus the weight decay. Both carry the loss scale, so `scale_grad` comes after."""
        return tuple(
            grad + weight * (decay * self.loss_scale) if decay else grad
            for grad, weight, decay in zip(gradients, self.parameters, self._decays, strict=True)
        )

    def _rates(self) -> tuple[Tensor, ...]:
        now = {name: self._rate_now(vars(self)[name]) for name in dict.fromkeys(self._rate_names)}
        return tuple(now[name] for name in self._rate_names)

    def _rate_now(self, rate: Any) -> Tensor:
        if isinstance(rate, Cell):
            return ops.cast(rate(self.global_step.value()), float32).reshape(())
        if rate.ndim == 0:
            return rate.value()
        step = self.global_step._data.clamp(max=len(rate) - 1)
        return _wrap(rate._data.index_select(0, step).reshape(()))

    def _rate(self, value: Any, name: str) -> Parameter | Cell:
        if isinstance(value, Cell):
            return value
        if not isinstance(value, numbers.Real | Iterable):
            raise TypeError(f"{type(self).__name__}: {name} must be a number, a list or a Cell, but got {value!r}.")
        rates = np.asarray(value if isinstance(value, numbers.Real | Tensor | np.ndarray) else list(value), np.float32)
        if rates.ndim > 1 or rates.size == 0 or not (np.isfinite(rates) & (rates >= 0)).all():
            raise ValueError(f"{type(self).__name__}: {name} must be one or more numbers from 0 up, but got {value!r}.")
        return Parameter(rates, name, requires_grad=False)

    def _read_list(self, members: list[Any], decay: float) -> list[tuple[Parameter, str, float]]:
        return [
            (weight, "learning_rate", 0.0 if "beta" in weight.name or "gamma" in weight.name else decay)
            for weight in ParameterTuple(members)
        ]

    def _read_groups(self, groups: list[Any], decay: float) -> list[tuple[Parameter, str, float]]:
        owner = type(self).__name__
        settings = []
        order: ParameterTuple | None = None
        for index, group in enumerate(groups):
            if not isinstance(group, dict) or not group.keys() & {"params", "order_params"}:
                raise TypeError(f"{owner}: each group must be a dict with 'params', but got {group!r}.")
            for key in group:
                _checks.choice(owner, "a group's key", key, _GROUP_KEYS)
            _checks.only(owner, "grad_centralization", group.get("grad_centralization", False), False)
            if "order_params" in group:
                order = ParameterTuple(group["order_params"])
            rate = f"learning_rate_group_{index}" if "lr" in group else "learning_rate"
            if "lr" in group:
                setattr(self, rate, self._rate(group["lr"], rate))
            own_decay = _checks.number(owner, "weight_decay", group.get("weight_decay", decay))
            settings += [(weight, rate, own_decay) for weight in ParameterTuple(group.get("params", ()))]
        if order is not None:
            places = {id(weight): place for place, weight in enumerate(order)}
            if places.keys() != {id(weight) for weight, _, _ in settings}:
                raise ValueError(f"{owner}: order_params must list exactly the Parameters of the groups.")
            settings.sort(key=lambda setting: places[id(setting[0])])
        return settings
