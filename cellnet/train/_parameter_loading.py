"""Giving a Cell's Parameters the values of a checkpoint: all of them, or on an error none."""

import operator
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import torch

from cellnet import _config, _messages
from cellnet.common import Parameter, Tensor, _tracing
from cellnet.common._wrapping import unwrap, wrap

# ``moments.fc.weight`` is not ``fc.weight`` under a prefix.
_OPTIMIZER_SLOTS = frozenset({
    "accum", "accum_update", "adam_m", "adam_v", "ax_", "lamb_m", "lamb_v", "mean_grad", "mean_square", "moment",
    "moment1", "moment2", "moments", "prev", "stat", "step_size", "vhat",
    "ax", "exp_avg", "exp_avg_sq", "exp_inf", "max_exp_avg_sq", "momentum_buf",
})  # fmt: skip


class _OnHost(Parameter):
    """A checkpoint's Parameter, which goes to the GPU only when it is first computed with."""

    __slots__ = ()

    def __init__(self, data: torch.Tensor, name: str) -> None:
        vars(self).update(_host=wrap(data), _gpu=_config.device(), name=name)
        self.requires_grad, self.layerwise_parallel = True, False

    def __getattr__(self, name: str) -> Any:
        if name in ("_data", "_storage"):
            _tracing.run_untraced(self._move)
            return self._data
        return super().__getattr__(name)  # type: ignore[misc]

    def __reduce_ex__(self, protocol: Any) -> Any:
        """For ``copy`` and ``pickle``, which cannot follow a class that changes while they read the object."""
        _tracing.run_untraced(self._move)
        return self.__reduce_ex__(protocol)

    def _move(self) -> None:
        self._storage = self._data = vars(self).pop("_host")._data.to(vars(self).pop("_gpu"), copy=True)
        self.__class__ = Parameter  # type: ignore[assignment]


for _name in ("asnumpy", "device", "dtype", "ndim", "shape", "size"):
    setattr(_OnHost, _name, property(operator.attrgetter(f"_host.{_name}")))


def loaded(data: torch.Tensor, name: str) -> Parameter:
    """What `load_checkpoint` returns for `data`. On a GPU, a whole file beside the network might not fit."""
    if _config.device().type != "cpu":
        return _OnHost(data, name)
    parameter = Parameter(data.new_empty(0), name)
    parameter._storage = parameter._data = data  # Nothing else holds it, so it needs no copy.
    return parameter


def unmoved(value: Any) -> Any:
    """`value`, in a form that can be read without moving it to the GPU."""
    return value._host if isinstance(value, _OnHost) else value


def match(
    parameters: list[Parameter], keys: Collection[str], strict: bool, source: str, renamings: list[dict[str, str]]
) -> dict[str, str]:
    """The key that each Parameter's name stands under, if any.

    One of `renamings` is applied, to all Parameters, if it finds as many and explains a key that is otherwise unused.
    """
    names = Counter(parameter.name for parameter in parameters)
    found = _keys(parameters, {}, keys, strict, source)
    for renaming in renamings:
        other = _keys(parameters, renaming, keys, strict or len(found) == len(names), source)
        if len(other) >= len(found) and set(other.values()) - set(found.values()):
            found = other
        elif len(other) == len(found) and other != found:
            name = next(name for name in other if other[name] != found.get(name))
            _messages.warn(
                f"{source} fits this network both by cellnet's names, which are used, and by MindSpore's. If MindSpore "
                f"wrote it, rename its keys first: {other[name]!r} is {name!r} here."
            )
    for name in found:
        if names[name] > 1:
            raise ValueError(
                f"The network has {names[name]} Parameters named {name!r}, so it is not clear which one {source} "
                "holds. Name them apart with update_parameters_name."
            )
    return found


def _keys(
    parameters: list[Parameter], renaming: dict[str, str], keys: Collection[str], strict: bool, source: str
) -> dict[str, str]:
    wanted = {p.name: renaming.get(p.name, p.name) for p in parameters if renaming.get(p.name) != ""}
    found = {name: key for name, key in wanted.items() if key in keys}
    if not strict and not any(parameter.requires_grad and parameter.name in found for parameter in parameters):
        missing, used = {name: key for name, key in wanted.items() if name not in found}, set(found.values())
        prefix = _prefix(set(missing.values()), [key for key in keys if key not in used], source)
        found |= {name: prefix + key for name, key in missing.items() if prefix + key in keys}
    return found


def _prefix(names: Collection[str], keys: list[str], source: str) -> str:
    """The path, such as ``backbone.``, under which `keys` have most of `names`."""
    counts = Counter(
        key[: dot + 1]
        for key in keys
        if key.partition(".")[0] not in _OPTIMIZER_SLOTS
        for dot, letter in enumerate(key)
        if letter == "." and key[dot + 1 :] in names
    )
    # One that only adds to another holds some state of the weights there.
    ranked = [(prefix, n) for prefix, n in counts.most_common() if prefix.partition(".")[2] not in counts]
    if len(ranked) > 1 and ranked[0][1] == ranked[1][1]:
        raise ValueError(
            f"{source} has this network's names under both {ranked[0][0]!r} and {ranked[1][0]!r}. "
            "Keep one of them with load_checkpoint's choice_func."
        )
    return ranked[0][0] if ranked else ""


def assign(parameters: list[Parameter], values: Mapping[str, Any], strict: bool, source: str) -> None:
    """Copy the values into the memory of the Parameters with their names, where compiled steps read them."""
    ready = [(p._storage, _fitted(p, values[p.name], strict, source)) for p in parameters if p.name in values]
    written = {storage.data_ptr() for storage, _ in ready}
    ready = [(storage, value.clone() if value.data_ptr() in written else value) for storage, value in ready]
    for storage, value in ready:
        storage.copy_(value)


def _fitted(parameter: Parameter, value: Any, strict: bool, source: str) -> torch.Tensor:
    if not isinstance(value, Tensor | torch.Tensor | np.ndarray):
        raise TypeError(f"{parameter.name!r} is a Parameter of the network, but a {type(value).__name__} in {source}.")
    data, storage = unwrap(unmoved(value)).detach(), parameter._storage
    if data.shape != storage.shape and not data.numel() == storage.numel() == 1:
        raise RuntimeError(
            f"{parameter.name!r} has shape {parameter.shape} in the network, but {tuple(data.shape)} in {source}. "
            "Build the network as it was saved, or leave that name out with load_checkpoint's choice_func."
        )
    if data.dtype != storage.dtype:
        clash = f"{parameter.name!r} is {parameter.dtype} in the network, but {wrap(data).dtype} in {source}"
        if strict or data.is_floating_point() != storage.is_floating_point():
            raise RuntimeError(f"{clash}. Cast it first{', or use strict_load=False' if strict else ''}.")
        cast = data.to(storage.dtype)
        lost = cast.isinf() != data.isinf() if data.is_floating_point() else cast.double() != data.double()
        if lost.any():
            raise RuntimeError(f"{clash}, with a value that is too large for {parameter.dtype}.")
        data = cast
    return data.reshape(storage.shape)
