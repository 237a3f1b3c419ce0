"""The latest value of each summary op, until a `SummaryRecord` takes it.

A graph copies the value into a buffer that stays at one address, as it would write a Parameter. So the step calls no
Python and waits for no GPU, and every backend can run it.
"""

from collections.abc import Hashable, Iterator

import torch

from cellnet import _torch_private
from cellnet.common import _tracing

_NONE = -1


class _Series:
    def __init__(self, device: torch.device) -> None:
        #: A value of any shape, and then a buffer for each shape and dtype that a graph writes.
        self.values: dict[Hashable, torch.Tensor] = {None: torch.empty(0)}
        #: The place in `values` of the one that was written last.
        self.latest = torch.tensor(_NONE, device=device)


_series: dict[tuple[str, str, torch.device], _Series] = {}


def check(owner: str, plugin: str, tag: str, data: torch.Tensor) -> None:
    if not isinstance(tag, str) or not tag:
        raise ValueError(f"{owner}: the name must be a string that is not empty, but got {tag!r}.")
    if plugin == "scalar" and data.numel() != 1:
        raise ValueError(f"{owner}: {tag!r} must be one number, but has shape {tuple(data.shape)}. Take its mean.")
    if plugin == "image" and not (data.ndim == 4 and data.shape[1] in (1, 3)):
        raise ValueError(f"{owner}: {tag!r} must have shape (N, 1 or 3, H, W), but has {tuple(data.shape)}.")


def put(plugin: str, tag: str, data: torch.Tensor) -> None:
    """Keep `data` as the value of `tag`, in place of an earlier one."""
    shape, dtype, device = tuple(data.shape), data.dtype, data.device
    with _torch_private.real_tensors():
        series = _series.get((plugin, tag, device)) or _series.setdefault((plugin, tag, device), _Series(device))
        if _tracing.state.tracing and (shape, dtype) not in series.values:
            series.values[shape, dtype] = torch.zeros(shape, dtype=dtype, device=device)
    if (shape, dtype) in series.values:
        series.values[shape, dtype].copy_(data.detach())
        series.latest.fill_(list(series.values).index((shape, dtype)))
    else:
        series.values[None] = data.detach().clone()
        series.latest.fill_(0)


def take() -> Iterator[tuple[str, str, torch.Tensor]]:
    """The plugin, tag and value of each op that has run since the last time."""
    for (plugin, tag, _), series in _series.items():
        if (place := int(series.latest)) != _NONE:
            series.latest.fill_(_NONE)
            yield plugin, tag, list(series.values.values())[place]
