"""``tensor[index]`` and ``tensor[index] = value``."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from cellnet.common import _tracing
from cellnet.common._wrapping import Wrapper, indices, operand, unwrap, widened, wrap

if TYPE_CHECKING:
    from cellnet.common.tensor import Tensor


def get_item(tensor: Tensor, index: Any) -> Tensor:
    parts = _parts(index)
    if any(map(_is_mask, parts)):
        _tracing.refuse(_tracing.SHAPE_FROM_VALUES)
    result = wrap(_pick(tensor._data, parts))
    if _tracing.state.differentiating and not any(isinstance(part, torch.Tensor) for part in parts):
        result._origin = tensor, parts
    return result


def set_item(tensor: Tensor, index: Any, value: Any) -> None:
    """Write in place. While a gradient is taken the Tensor gets new memory, since autograd may still need the old."""
    if not _tracing.state.differentiating:
        put(tensor._data, index, value)
        return
    if hasattr(tensor, "_parameter"):
        tensor._parameter[index] = value
        return
    origin = getattr(tensor, "_origin", None)
    updated = (tensor._data if origin is None else _pick(origin[0]._data, origin[1])).clone()
    put(updated, index, value)
    if origin is not None:  # As in ``x[0][1] = value``.
        origin[0][origin[1]] = wrap(updated)
    elif not tensor._data.requires_grad:
        _tracing.deferred.writes.setdefault(id(tensor), (tensor, tensor._data))
    tensor._data = updated


def _parts(index: Any) -> tuple[Any, ...]:
    def convert(part: Any) -> Any:
        if not isinstance(part, Wrapper | torch.Tensor | np.ndarray | list | tuple):
            return part
        data = unwrap(part)
        return data if data.dtype == torch.bool else indices(data)

    parts = tuple(map(convert, index if isinstance(index, tuple) else (index,)))
    array = next((part for part in parts if isinstance(part, torch.Tensor) and part.ndim), None)
    if array is None:
        return parts

    # Beside an array an integer counts as one too, which decides where the new axes go. In torch it would not.
    def as_array(part: Any) -> Any:
        if isinstance(part, int | np.integer | torch.SymInt) and not isinstance(part, bool):
            return array.new_full((1,), operand(part), dtype=torch.int64)
        return part.reshape(1) if isinstance(part, torch.Tensor) and part.ndim == 0 else part

    return tuple(map(as_array, parts))


def _is_mask(part: Any) -> bool:
    return isinstance(part, torch.Tensor) and part.dtype == torch.bool


def _is_beyond_torch(part: Any) -> bool:
    """torch has no negative step, and reads the value of an index with no axes, which a trace cannot."""
    if isinstance(part, slice):
        return part.step is not None and part.step < 0
    return isinstance(part, torch.Tensor) and part.ndim == 0 and part.dtype != torch.bool


def _axes_taken(part: Any) -> int:
    return 0 if part is None or part is Ellipsis or isinstance(part, bool) else part.ndim if _is_mask(part) else 1


def _pick(data: torch.Tensor, parts: tuple[Any, ...]) -> torch.Tensor:
    if not any(map(_is_beyond_torch, parts)):
        return data[parts]
    spare = data.ndim - sum(map(_axes_taken, parts))
    if spare < 0:
        raise IndexError(f"The index has {data.ndim - spare} axes, but the Tensor has shape {tuple(data.shape)}.")
    values, plain, axis = widened(data), [], 0
    for part in parts:
        if _is_beyond_torch(part) and isinstance(part, slice):
            last = data.shape[axis] - 1
            start, stop, step = part.indices(last + 1)
            values, part = values.flip(axis), slice(last - start, last - stop, -step)
        elif _is_beyond_torch(part):
            values, part = values[(*[slice(None)] * axis, part.reshape(1))], 0
        plain.append(part)
        axis += spare if part is Ellipsis else _axes_taken(part)
    return values[tuple(plain)].to(data.dtype)


def put(data: torch.Tensor, index: Any, value: Any) -> None:
    """``data[index] = value``, in place."""
    parts, target, new = _parts(index), widened(data), operand(value)
    new = new.to(target.dtype) if isinstance(new, torch.Tensor) else target.new_full((), new)
    if len(parts) == 1 and _is_mask(parts[0]) and parts[0].shape == data.shape[: parts[0].ndim] and new.ndim == 0:
        target.copy_(torch.where(parts[0][(..., *[None] * (data.ndim - parts[0].ndim))], new, target))
    elif any(map(_is_mask, parts)) and _tracing.state.tracing:
        _tracing.refuse(_tracing.SHAPE_FROM_VALUES)
    elif any(map(_is_beyond_torch, parts)):
        places = _pick(torch.arange(data.numel(), device=data.device).reshape(data.shape), parts)
        flat = target.flatten().index_put((places.flatten(),), new.expand(places.shape).flatten())
        target.copy_(flat.reshape(data.shape))
    else:
        # The clone is for ``x[1:] = x[:-1]``, where both sides share memory.
        target[parts] = new.clone()
    if target is not data:
        data.copy_(target)
