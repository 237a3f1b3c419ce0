"""The methods that a Cell shares with a PyTorch module: buffers, ``state_dict`` and ``to``."""

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

import torch

from cellnet import _config
from cellnet.common import Parameter, Tensor, _tracing
from cellnet.common._wrapping import torch_dtype, unwrap


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


class StateDict:
    """A base of `Cell`. Its methods don't call each other, since a subclass may use their names for its own ends."""

    #: The attributes that are buffers, and whether each is in the state dict.
    _cellnet_buffers: Mapping[str, bool] = {}

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Hold `tensor` as the attribute `name`. If `persistent`, it is in `state_dict`, but never in a checkpoint."""
        if not isinstance(tensor, Tensor | None):
            raise TypeError(f"The buffer {name!r} must be a Tensor or None, but got {type(tensor).__name__}.")
        if not name or "." in name or (hasattr(self, name) and name not in self._cellnet_buffers):
            raise KeyError(f"A buffer cannot have the name {name!r}, which is empty, has a dot or is an attribute.")
        self._cellnet_buffers = {**self._cellnet_buffers, name: persistent}
        setattr(self, name, tensor)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """Each buffer with its attribute path."""
        seen, prefix = set(), prefix and f"{prefix}."
        for path, cell in _every_path(self, prefix) if recurse else [(prefix, self)]:
            for name, buffer in _own_buffers(cell):
                if not (remove_duplicate and id(buffer) in seen):
                    seen.add(id(buffer))
                    yield path + name, buffer

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """Each buffer once."""
        return (buffer for _, buffer in StateDict.named_buffers(self, recurse=recurse))

    def state_dict(
        self, *, destination: dict[str, Tensor] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Tensor]:
        """The Parameters and persistent buffers themselves, whatever `keep_vars` is, under each attribute path."""
        destination = OrderedDict() if destination is None else destination
        for path, cell in _every_path(self, prefix):
            saved = ((name, buffer) for name, buffer in _own_buffers(cell) if cell._cellnet_buffers[name])
            destination.update((path + name, tensor) for name, tensor in (*cell._cellnet_own_parameters(), *saved))
        return destination

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> IncompatibleKeys:
        """Copy in the values of a `state_dict`, or on an error none. With `strict`, its keys must be this Cell's."""
        _tracing.refuse("loads a state dict")
        own, owner = StateDict.state_dict(self), type(self).__name__
        keys = IncompatibleKeys([k for k in own if k not in state_dict], [k for k in state_dict if k not in own])
        if strict and any(keys):
            raise RuntimeError(
                f"The state dict for {owner} lacks the keys {keys.missing_keys} and has the unknown keys "
                f"{keys.unexpected_keys}. To load the rest, pass strict=False."
            )
        pairs = []
        for key in (key for key in own if key in state_dict):
            target, data = own[key], unwrap(state_dict[key]).detach()
            if data.shape != target.shape:
                raise RuntimeError(
                    f"{key!r} has shape {target.shape} in {owner}, but {tuple(data.shape)} in the state dict. "
                    "Build the network as it was saved, or leave that key out and pass strict=False."
                )
            pairs.append((target._storage if isinstance(target, Parameter) else target._data, data))
        # The values may be this Cell's own tensors in another order.
        written = {target.data_ptr() for target, _ in pairs}
        for memory, data in [(t, d.clone() if d.data_ptr() in written else d) for t, d in pairs]:
            memory.copy_(data)
        return keys

    def to(self, *args: Any, device: Any = None, dtype: Any = None, non_blocking: bool = False) -> Self:
        """Convert the floating Parameters and buffers to a dtype, or to that of a Tensor. Do so before the optimizer.

        A device may be named, but must be the one that `set_context` chose, where they are already.
        """
        for given in args:
            if isinstance(given, str | torch.device):
                device = given
            elif not isinstance(given, bool):
                dtype = given.dtype if isinstance(given, Tensor) else given
        here = _config.device()
        if device is not None and str(device).lower().replace("gpu", "cuda") not in (here.type, str(here)):
            raise ValueError(
                f"A Cell cannot move to {device!r}, since all tensors are on {str(here)!r}. Choose the device with "
                "set_context(device_target=...) before building it."
            )
        if dtype is not None:
            _convert(self, torch_dtype(dtype))
        return self


def _convert(root: Any, dtype: torch.dtype) -> None:
    if not dtype.is_floating_point:
        raise TypeError(f"Cell.to takes a floating dtype, but got {dtype}.")
    held = (*(parameter for _, parameter in root.parameters_and_names()), *StateDict.buffers(root))
    for tensor in held:
        if tensor.is_floating_point() and tensor._data.dtype != dtype:
            tensor._replace("Cell.to", tensor._data.detach().to(dtype))


def _every_path(cell: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    """`cell` and the Cells below it, after the prefix of their keys. A shared Cell comes once for each path."""
    yield prefix, cell
    for name, child in cell._cells.items():
        yield from _every_path(child, f"{prefix}{name}.")


def _own_buffers(cell: Any) -> Iterator[tuple[str, Tensor]]:
    for name in cell._cellnet_buffers:
        if isinstance(value := getattr(cell, name, None), Tensor):
            yield name, value
