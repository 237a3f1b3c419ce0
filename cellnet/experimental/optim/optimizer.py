"""The base of the optimizers that have ``param_groups``."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from cellnet import _checks, nn
from cellnet.common import Parameter, ParameterTuple, Tensor, Type, _tracing, float32, int32
from cellnet.compiler._shared import Opaque

__all__ = ["Optimizer"]


class _Handle(Opaque):
    """The Parameter under which the program last got a group's rate. It shares the rate's memory."""

    parameter: Parameter | None = None


class Group(dict[str, Any]):
    """An item of ``param_groups``. Assigning to ``"lr"`` writes to the Parameter that graphs read."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._handle = _Handle()

    def __getitem__(self, key: str) -> Any:
        value = super().__getitem__(key)
        if key != "lr" or _tracing.state.inline:
            return value
        if self._handle.parameter is None:
            self._handle.parameter = value._slice(value._storage, value._storage)
        return self._handle.parameter

    def __setitem__(self, key: str, value: Any) -> None:
        if key != "lr" or key not in self:
            super().__setitem__(key, value)
            return
        rate, old = super().__getitem__(key), self._handle.parameter
        value = value if isinstance(value, Tensor) else _checks.number("param_groups", "lr", value)
        if old is not None and not _tracing.state.inline:
            # As in any dict, a value that was read stays: ``group["lr"] = first * factor`` must not compound.
            old._data = old._storage = old._storage.clone()
            self._handle.parameter = None
        rate.set_data(value)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def update(self, *args: Any, **kwargs: Any) -> None:
        for key, value in dict(*args, **kwargs).items():
            self[key] = value

    def __reduce__(self) -> Any:
        return Group, (dict(self.items()),)


class Optimizer(nn.Optimizer):
    """Updates `parameters` when called with their gradients, in that order. A subclass defines `construct`.

    Args:
        params: Parameters, or groups: dicts with ``params`` and any settings of their own.
        defaults: The settings of the groups that lack them, ``lr`` among them.

    Attributes:
        param_groups: A dict of settings for each group. Changing ``"lr"`` needs no new graph; any other setting does.
        lrs: Each group's rate, as a Parameter. As in MindSpore, a checkpoint does not hold these.
        group_start_id: Where each group begins in `parameters`, and the end.
        schedulers: Those that were built for this optimizer. So a snapshot of it holds their state too.
    """

    #: The name, first value and dtype of the step count in MindSpore's checkpoints.
    _counter: ClassVar[tuple[str, Any, Type]] = ("global_step", 0, int32)

    def __init__(self, params: Iterable[Any], defaults: dict[str, Any]) -> None:
        owner = type(self).__name__
        if isinstance(params, Tensor):
            raise TypeError(f"{owner} takes a list of Parameters or of groups, but got one Tensor. Put it in a list.")
        members = list(params)
        given = members if members and isinstance(members[0], dict) else [{"params": members}]
        groups = [_group(owner, index, group, defaults) for index, group in enumerate(given)]
        super().__init__(0.0, [weight for group in groups for weight in group["params"]])
        self.defaults, self.param_groups = defaults, [Group(group) for group in groups]
        self.lrs = [group["lr"] for group in groups]
        self.group_start_id = [0, *itertools.accumulate(len(group["params"]) for group in groups)]
        self.schedulers: list[Any] = []
        del self.learning_rate, self.global_step
        self.is_group_lr = len(groups) > 1
        rates = ParameterTuple(group["lr"] for group in groups for _ in group["params"])
        name, first, dtype = self._counter
        setattr(self, name, Parameter(Tensor(first, dtype), name, requires_grad=False))
        # For the base class and the callbacks, but not as this Cell's own Parameters.
        vars(self).update(learning_rate=rates if self.is_group_lr else self.lrs[0], global_step=getattr(self, name))

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Not implemented: a train step is built for a fixed list of weights."""
        raise NotImplementedError(
            f"{self._describe()} cannot get another group. Pass all groups when you build it, and set "
            "requires_grad = False on the Parameters that are to be trained later."
        )

    def _decay_weight(self, weight_decay: float, params: Sequence[Tensor], gradients: Sequence[Tensor]) -> Any:
        """``gradient + weight_decay * weight`` for each. Subclasses written for MindSpore call it."""
        return (
            tuple(g + weight_decay * w for w, g in zip(params, gradients, strict=True)) if weight_decay else gradients
        )


def _group(owner: str, index: int, given: Any, defaults: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(given, dict) or "params" not in given:
        raise TypeError(f"{owner}: each group must be a dict with 'params', but got {given!r}.")
    group = {"params": None, "weight_decay": 0.0, **defaults, **given}
    group["params"] = [given["params"]] if isinstance(given["params"], Tensor) else list(given["params"])
    rate = group.get("lr")
    rate = _checks.number(owner, "lr", rate.item() if isinstance(rate, Tensor) else rate)
    group["lr"] = Parameter(Tensor(rate, float32), f"learning_rate_group_{index}", requires_grad=False)
    _checks.number(owner, "weight_decay", group["weight_decay"])
    _checks.only(owner, "grad_centralization", group.get("grad_centralization", False), False)
    return group
