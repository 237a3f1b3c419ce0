"""Reading and writing at positions that are tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from cellnet import _checks
from cellnet._torch_private import map_tensors
from cellnet.common import Tensor, _tracing, int32, int64
from cellnet.common._wrapping import indices as _indices
from cellnet.common._wrapping import unwrap, widened, wrap
from cellnet.ops._declaration import op


@op(primitive="Gather(batch_dims)")
def gather(input_params: Tensor, input_indices: Any, axis: int, batch_dims: int = 0) -> Tensor:
    """The slices at `input_indices`, whose shape replaces `axis`. The first `batch_dims` axes of both go together."""
    data, chosen = unwrap(input_params), _indices(input_indices)
    if not -data.ndim <= axis < data.ndim:
        raise ValueError(f"gather: axis must be an axis of shape {tuple(data.shape)}, but got {axis}.")
    axis, batch = axis % data.ndim, batch_dims + chosen.ndim if batch_dims < 0 else batch_dims
    if not 0 <= batch <= axis or data.shape[:batch] != chosen.shape[:batch]:
        raise ValueError(
            f"gather: batch_dims must be at most axis, {axis}, and count axes that shapes {tuple(data.shape)} and "
            f"{tuple(chosen.shape)} share, but got {batch_dims}."
        )
    shape = (*data.shape[:axis], *chosen.shape[batch:], *data.shape[axis + 1 :])
    values, chosen = widened(data), torch.where(chosen < 0, chosen + data.shape[axis], chosen)
    if batch:
        lined_up = chosen.reshape(*data.shape[:batch], *[1] * (axis - batch), -1, *[1] * (data.ndim - axis - 1))
        picked = values.gather(axis, lined_up.expand(*data.shape[:axis], -1, *data.shape[axis + 1 :]))
    else:
        picked = values.index_select(axis, chosen.flatten())
    return wrap(picked.reshape(shape).to(data.dtype))


@op(synonyms=True, method=True)
def index_select(input: Tensor, axis: int, index: Tensor) -> Tensor:
    """The slices at `index` along `axis`."""
    return gather(input, index, axis)


@op(synonyms=True, method=True, primitive="GatherD")
def gather_elements(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """One element for each of `index`, which gives its position along `dim`."""
    data, chosen = unwrap(input), _indices(index)
    return wrap(widened(data).gather(dim, torch.where(chosen < 0, chosen + data.shape[dim], chosen)).to(data.dtype))


@op(synonyms=True, method=True, in_place=True)
def scatter(input: Tensor, axis: int, index: Tensor, src: Any) -> Tensor:
    """A copy of `input` with `src` at the places that `gather_elements` would read."""
    data, chosen = unwrap(input), _indices(index)
    source = unwrap(src).to(data.dtype)
    return wrap(data.scatter(axis, chosen, source if source.ndim else source.expand(chosen.shape)))


@op()
def tensor_scatter_elements(
    input_x: Tensor, indices: Tensor, updates: Tensor, axis: int = 0, reduction: str = "none"
) -> Tensor:
    """`scatter`, where indices may be negative. With ``reduction='add'`` the updates are added."""
    data, chosen = unwrap(input_x), _indices(indices)
    adds = _checks.choice("tensor_scatter_elements", "reduction", reduction, ("none", "add")) == "add"
    chosen = torch.where(chosen < 0, chosen + data.shape[axis], chosen)
    return wrap((data.scatter_add if adds else data.scatter)(axis, chosen, unwrap(updates).to(data.dtype)))


@op(synonyms=True, method=True, in_place=True)
def index_fill(x: Tensor, axis: int, index: Tensor, value: Any) -> Tensor:
    """A copy of `x` whose slices at `index` along `axis` are full of `value`."""
    data = unwrap(x).movedim(axis, 0)
    return wrap(data.index_put((_indices(index),), unwrap(value).to(data.dtype)).movedim(0, axis))


@op(method=True, primitive="MaskedSelect")
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """The elements where `mask` is true. A step that uses it runs op by op."""
    _tracing.refuse(_tracing.SHAPE_FROM_VALUES)
    return wrap(unwrap(input).masked_select(unwrap(mask)))


@op(method=True)
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """A row of coordinates for each element that is not 0, or their columns. A step that uses it runs op by op."""
    _tracing.refuse(_tracing.SHAPE_FROM_VALUES)
    rows = wrap(widened(unwrap(input)).nonzero())
    return rows.unbind(1) if as_tuple else rows


@op(method=True)
def argwhere(input: Tensor) -> Tensor:
    """`nonzero`."""
    return nonzero(input)


@op(method=True, primitive="GatherNd")
def gather_nd(input_x: Tensor, indices: Tensor) -> Tensor:
    """The slices whose coordinates are the rows of `indices`."""
    return input_x[_indices(indices).unbind(-1)]


@op(primitive="TensorScatterUpdate")
def tensor_scatter_update(input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """A copy of `input_x` with `updates` in the slices that `gather_nd` would read."""
    return wrap(unwrap(input_x).index_put(_indices(indices).unbind(-1), unwrap(updates)))


@op(primitive="TensorScatterAdd")
def tensor_scatter_add(input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """A copy of `input_x` with `updates` added to the slices that `gather_nd` would read."""
    return wrap(unwrap(input_x).index_put(_indices(indices).unbind(-1), unwrap(updates), accumulate=True))


@op(primitive="ScatterNd")
def scatter_nd(indices: Tensor, updates: Tensor, shape: Sequence[int]) -> Tensor:
    """`tensor_scatter_add` into zeros of `shape`."""
    return tensor_scatter_add(updates.new_zeros(shape), indices, updates)


@op(primitive="UnsortedSegmentSum")
def unsorted_segment_sum(input_x: Tensor, segment_ids: Tensor, num_segments: int) -> Tensor:
    """Row `i` is the sum of the slices whose id is `i`. Those with a negative id are left out."""
    ids = _indices(segment_ids)
    rows = unwrap(input_x).reshape(ids.numel(), *input_x.shape[ids.ndim :])
    sums = rows.new_zeros(int(num_segments) + 1, *rows.shape[1:])
    return wrap(sums.index_add(0, ids.flatten().clamp(min=-1) + 1, rows)[1:])


@op(primitive="Unique")
def unique(input: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct elements in the order in which they first come, and the index of each element among them.

    A step that uses it runs op by op.
    """
    _tracing.refuse(_tracing.SHAPE_FROM_VALUES)
    values = input.flatten()
    _, first, inverse = np.unique(values.asnumpy(), return_index=True, return_inverse=True)
    places = Tensor(first.argsort().argsort()[inverse], int64 if input.dtype is int64 else int32)
    return values[np.sort(first)], places.reshape(input.shape)


@op(synonyms=True, method=True)
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """One of each run of equal elements, and if asked each element's run and the runs' lengths.

    A step that uses it runs op by op.
    """
    _tracing.refuse(_tracing.SHAPE_FROM_VALUES)
    return map_tensors(wrap, torch.unique_consecutive(unwrap(input).detach(), return_inverse, return_counts, dim))
