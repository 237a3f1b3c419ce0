"""Reads an optimizer's arguments into a learning rate and a weight decay for each Parameter."""

import numbers
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from cellnet import _checks
from cellnet.common import Parameter, ParameterTuple, Tensor, Type, float32
from cellnet.common._wrapping import unwrap, wrap
from cellnet.nn.cell import Cell
from cellnet.nn.learning_rate_schedule import LearningRateSchedule

_GROUP_KEYS = ("params", "lr", "weight_decay", "order_params", "grad_centralization")


class Setting(NamedTuple):
    weight: Parameter
    rate: Parameter | Cell
    decay: Tensor | Cell
    decays: bool


class ListedRate(LearningRateSchedule):
    """A schedule that looks the step up in a Parameter, whose last value holds from then on."""

    def __init__(self, learning_rate: Parameter) -> None:
        super().__init__()
        self.learning_rate = learning_rate

    def construct(self, global_step: Tensor) -> Tensor:
        rates = self.learning_rate._data.reshape(-1)
        steps = unwrap(global_step).clamp(max=len(rates) - 1)
        return wrap(rates.index_select(0, steps.reshape(-1)).reshape(steps.shape))


def rate(owner: str, value: Any, name: str, dtype: Type = float32) -> Parameter | Cell:
    """A Parameter for a number, and a Cell for anything that changes with the step."""
    if isinstance(value, Cell):
        return value
    if isinstance(value, str) or not isinstance(value, numbers.Real | Iterable):
        raise TypeError(f"{owner}: {name} must be a number, a list or a Cell, but got {value!r}.")
    rates = np.asarray(value if isinstance(value, numbers.Real | Tensor | np.ndarray) else list(value), np.float64)
    rates = Tensor(rates, dtype).asnumpy()
    if rates.ndim > 1 or rates.size == 0 or not (np.isfinite(rates) & (rates >= 0)).all():
        raise ValueError(f"{owner}: {name} must be one or more numbers from 0 up, but got {value!r}.")
    parameter = Parameter(rates, name, requires_grad=False)
    return ListedRate(parameter) if rates.ndim else parameter


def read(
    owner: str, members: list[Any], learning_rate: Any, weight_decay: Any, loss_scale: float, dtype: Type
) -> list[Setting]:
    """The settings of a list of Parameters or of groups. The decays carry the loss scale, as gradients do."""
    default = rate(owner, learning_rate, "learning_rate", dtype)
    if any(isinstance(member, dict) for member in members):
        settings = _read_groups(owner, members, default, weight_decay, loss_scale, dtype)
    else:
        decay, decays = _decay(owner, weight_decay, loss_scale, dtype)
        settings = [
            Setting(weight, default, decay, decays and "beta" not in weight.name and "gamma" not in weight.name)
            for weight in ParameterTuple(members)
        ]
    if not settings:
        raise ValueError(f"{owner} got no Parameters. Pass net.trainable_params().")
    seen = set()
    for setting in settings:
        if id(setting.weight) in seen:
            raise ValueError(f"{owner} got the Parameter {setting.weight.name!r} twice. List each one once.")
        seen.add(id(setting.weight))
    return settings


def _read_groups(
    owner: str, groups: list[Any], default: Parameter | Cell, weight_decay: Any, loss_scale: float, dtype: Type
) -> list[Setting]:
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
        own_rate = rate(owner, group["lr"], f"learning_rate_group_{index}", dtype) if "lr" in group else default
        decay, decays = _decay(owner, group.get("weight_decay", weight_decay), loss_scale, dtype)
        settings += [Setting(weight, own_rate, decay, decays) for weight in ParameterTuple(group.get("params", ()))]
    if order is not None:
        places = {id(weight): place for place, weight in enumerate(order)}
        if places.keys() != {id(setting.weight) for setting in settings}:
            raise ValueError(f"{owner}: order_params must list exactly the Parameters of the groups.")
        settings.sort(key=lambda setting: places[id(setting.weight)])
    return settings


def _decay(owner: str, value: Any, loss_scale: float, dtype: Type) -> tuple[Tensor | Cell, bool]:
    if isinstance(value, Cell):
        return value, True
    decay = _checks.number(owner, "weight_decay", value)
    return Tensor(decay * loss_scale, dtype), decay > 0
