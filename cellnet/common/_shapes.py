"""Operations that rearrange or pick elements. Tensor and `cellnet.ops` both offer them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch

from cellnet.common import _tracing
from cellnet.common._wrapping import Axes, any_spelling, axes, indices, sizes, unwrap, widened, wrap

if TYPE_CHECKING:
    from cellnet.common.tensor import Tensor

__all__ = [
    "broadcast_to", "chunk", "expand_dims", "flip", "gather", "gather_elements", "index_select", "masked_select",
    "moveaxis", "narrow", "nonzero", "permute", "repeat_interleave", "reshape", "roll", "scatter", "split", "squeeze",
    "swapaxes", "t", "tile", "tril", "triu", "unbind", "unsqueeze", "unstack",
]  # fmt: skip

_SHAPE_FROM_VALUES = "gives a shape that depends on a tensor's values"


def reshape(input: Tensor, shape: Sequence[int]) -> Tensor:
    """The same elements in another shape, of which one size may be -1."""
    return wrap(unwrap(input).reshape(sizes(shape)))


def permute(input: Tensor, axis: Sequence[int]) -> Tensor:
    """Put the axes in the order `axis`."""
    return wrap(unwrap(input).permute(sizes(axis)))


def swapaxes(input: Tensor, axis0: int, axis1: int) -> Tensor:
    """Exchange two axes."""
    return wrap(unwrap(input).transpose(axis0, axis1))


def moveaxis(x: Tensor, source: Any, destination: Any) -> Tensor:
    """Move axes to new places, and keep the order of the others."""
    return wrap(unwrap(x).movedim(source, destination))


def t(input: Tensor) -> Tensor:
    """The transpose of a matrix."""
    return wrap(unwrap(input).t())


@any_spelling
def squeeze(input: Tensor, axis: Axes = None) -> Tensor:
    """Remove the axes of size 1, or those of them that are in `axis`."""
    data, chosen = unwrap(input), axes(axis)
    return wrap(data.squeeze() if chosen is None else data.squeeze(chosen))


@any_spelling
def expand_dims(input_x: Tensor, axis: int) -> Tensor:
    """Insert an axis of size 1."""
    return wrap(unwrap(input_x).unsqueeze(axis))


unsqueeze = expand_dims


def broadcast_to(input: Tensor, shape: Sequence[int]) -> Tensor:
    """Repeat `input` along new axes and those of size 1. A size of -1 keeps the axis as it is."""
    # In torch's view, a write to one element would show in all its repeats.
    return wrap(unwrap(input).expand(sizes(shape)).contiguous())


def tile(input: Tensor, dims: Sequence[int]) -> Tensor:
    """Repeat the whole tensor ``dims[i]`` times along each of the last axes."""
    return wrap(unwrap(input).tile(sizes(dims)))


@any_spelling
def repeat_interleave(input: Tensor, repeats: Any, axis: int | None = None) -> Tensor:
    """Repeat each slice along `axis`, or each element, `repeats` times: one count, or one for each."""
    data, counts = unwrap(input), sizes(repeats)
    if len(counts) == 1:
        return wrap(data.repeat_interleave(counts[0], axis))
    return wrap(data.repeat_interleave(indices(counts), axis, output_size=sum(counts)))


@any_spelling
def split(tensor: Tensor, split_size_or_sections: int | Sequence[int], axis: int = 0) -> tuple[Tensor, ...]:
    """Pieces of one size, of which the last may be smaller, or of the listed sizes."""
    return tuple(map(wrap, unwrap(tensor).split(split_size_or_sections, axis)))


@any_spelling
def chunk(input: Tensor, chunks: int, axis: int = 0) -> tuple[Tensor, ...]:
    """At most `chunks` pieces of one size, of which the last may be smaller."""
    return tuple(map(wrap, unwrap(input).chunk(chunks, axis)))


@any_spelling
def unstack(input_x: Tensor, axis: int = 0) -> tuple[Tensor, ...]:
    """The slices along `axis`, each without that axis."""
    return tuple(map(wrap, unwrap(input_x).unbind(axis)))


unbind = unstack


@any_spelling
def narrow(input: Tensor, axis: int, start: int, length: int) -> Tensor:
    """`length` slices along `axis`, from `start` on."""
    return wrap(unwrap(input).narrow(axis, start, length))


def flip(input: Tensor, dims: Sequence[int]) -> Tensor:
    """Reverse the order along each of `dims`."""
    data = unwrap(input)
    return wrap(widened(data).flip(sizes(dims)).to(data.dtype))


def roll(input: Tensor, shifts: Any, dims: Axes = None) -> Tensor:
    """Shift cyclically along `dims`, or in the flattened tensor."""
    return wrap(unwrap(input).roll(sizes(shifts), axes(dims) or ()))


def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """Zero what is above `diagonal`."""
    return wrap(unwrap(input).tril(diagonal))


def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """Zero what is below `diagonal`."""
    return wrap(unwrap(input).triu(diagonal))


def gather(input_params: Tensor, input_indices: Any, axis: int, batch_dims: int = 0) -> Tensor:
    """The slices at `input_indices`, whose shape replaces `axis`. The first `batch_dims` axes of both go together."""
    data, chosen = unwrap(input_params), indices(input_indices)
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


@any_spelling
def index_select(input: Tensor, axis: int, index: Tensor) -> Tensor:
    """The slices at `index` along `axis`."""
    return gather(input, index, axis)


@any_spelling
def gather_elements(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """One element for each of `index`, which gives its position along `dim`."""
    data, chosen = unwrap(input), indices(index)
    return wrap(widened(data).gather(dim, torch.where(chosen < 0, chosen + data.shape[dim], chosen)).to(data.dtype))


@any_spelling
def scatter(input: Tensor, axis: int, index: Tensor, src: Any) -> Tensor:
    """A copy of `input` with `src` at the places that `gather_elements` would read."""
    data, chosen = unwrap(input), indices(index)
    source = unwrap(src).to(data.dtype)
    return wrap(data.scatter(axis, chosen, source if source.ndim else source.expand(chosen.shape)))


def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """The elements where `mask` is true. A step that uses it runs op by op."""
    _tracing.refuse(_SHAPE_FROM_VALUES)
    return wrap(unwrap(input).masked_select(unwrap(mask)))


def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """A row of coordinates for each element that is not 0, or their columns. A step that uses it runs op by op."""
    _tracing.refuse(_SHAPE_FROM_VALUES)
    rows = wrap(widened(unwrap(input)).nonzero())
    return unstack(rows, 1) if as_tuple else rows
