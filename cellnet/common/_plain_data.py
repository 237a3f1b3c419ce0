"""Plain data as JSON, with its arrays and tensors set aside."""

import collections
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import torch

from cellnet import _config
from cellnet.common import Parameter, Tensor
from cellnet.common._wrapping import wrap
from cellnet.common.tensor import _Placeholder

Tensors = dict[str, torch.Tensor]

_NOT_DATA = (Parameter, torch.nn.Parameter, _Placeholder)
_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}


class NotPlain(TypeError):
    """The value is more than data."""


def encode(value: Any, path: str, tensors: Tensors) -> Any:
    """`value` for JSON. Copies of its arrays and tensors go into `tensors`, under names that begin with `path`."""
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if kind is list:
        return [encode(item, f"{path}/{place}", tensors) for place, item in enumerate(value)]
    if kind in _COLLECTIONS.values():
        return {kind.__name__: encode(list(value), path, tensors)}
    if kind is collections.deque:
        return {"deque": encode(list(value), path, tensors), "limit": value.maxlen}
    if isinstance(value, dict):
        return {"dict": encode([list(item) for item in value.items()], path, tensors)}
    if isinstance(value, PurePath):
        return {"path": str(value)}
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        if isinstance(value, np.generic):
            return {"number": value.item(), "dtype": value.dtype.name}
        tensors[path] = torch.from_numpy(np.array(value, value.dtype.newbyteorder("="), order="C"))
        return {"array": path}
    if isinstance(value, Tensor | torch.Tensor) and not isinstance(value, _NOT_DATA):
        data = value._data if isinstance(value, Tensor) else value
        tensors[path] = copy(data)
        return {"Tensor" if isinstance(value, Tensor) else "torch": path, "cpu": data.is_cpu}
    raise NotPlain(f"{path} is a {kind.__name__}")


def decode(value: Any, tensors: Tensors) -> Any:
    match value:
        case list():
            return [decode(item, tensors) for item in value]
        case {"deque": items, "limit": limit}:
            return collections.deque(decode(items, tensors), limit)
        case {"dict": items}:
            return dict(decode(items, tensors))
        case {"path": text}:
            return Path(text)
        case {"number": number, "dtype": name}:
            return np.dtype(name).type(number)
        case {"array": name}:
            return tensors[name].numpy().copy()
        case {"Tensor": name}:
            return wrap(tensors[name].to(_config.device(), copy=True))
        case {"torch": name, "cpu": on_cpu}:
            return tensors[name].to("cpu" if on_cpu else _config.device(), copy=True)
        case dict():
            ((kind, items),) = value.items()
            return _COLLECTIONS[kind](decode(items, tensors))
    return value


def copy(data: torch.Tensor) -> torch.Tensor:
    return data.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
