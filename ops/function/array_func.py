"""Shapes, types, slices and joins."""

import builtins
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch

from cellnet.common import Parameter, Tensor, Type
from cellnet.common._tree import map_leaves
from cellnet.common._wrapping import Axes, as_tensor, axes, sizes, unwrap, widened, wrap
from cellnet.common._wrapping import indices as _indices
from cellnet.ops._declaration import op
from cellnet.ops.function import _gathers
from cellnet.ops.function._gathers import *  # noqa: F403

if not TYPE_CHECKING:  # Type checkers follow the star import, but not a computed list.
    __all__ = _gathers.__all__


@op(primitive="Shape")
def shape(input_x: Tensor) -> tuple[int, ...]:
    """The size of each axis."""
    return input_x.shape


@op(primitive="Rank")
def rank(input_x: Tensor) -> int:
    """The number of axes."""
    return input_x.ndim


@op(primitive="Size")
def size(input_x: Tensor) -> int:
    """The number of elements."""
    return input_x.size


@op(primitive="DType")
def dtype(x: Tensor) -> Type:
    """The type of the elements."""
    return x.dtype


@op()
def is_tensor(obj: Any) -> bool:
    """Whether `obj` is a Tensor."""
    return isinstance(obj, Tensor)


@op()
def is_floating_point(input: Tensor) -> bool:
    """Whether the elements are floats."""
    return input.is_floating_point()


@op(primitive="Cast")
def cast(input: Any, dtype: Any) -> Tensor:
    """`input` with elements of `dtype`."""
    return input.astype(dtype, copy=isinstance(input, Parameter)) if isinstance(input, Tensor) else Tensor(input, dtype)


@op()
def mixed_precision_cast(dst_dtype: Any, x: Any) -> Any:
    """`x` with the floating tensors that are nested in it cast to `dst_dtype`."""
    return map_leaves(lambda leaf: cast(leaf, dst_dtype) if is_tensor(leaf) and leaf.is_floating_point() else leaf, x)


@op(primitive="Reshape", numpy="reshape(x, new_shape)")
def reshape(input: Tensor, shape: int | Sequence[int]) -> Tensor:
    """The same elements in another shape, of which one size may be -1."""
    return wrap(unwrap(input).reshape(sizes(shape)))


@op()
def permute(input: Tensor, axis: Sequence[int]) -> Tensor:
    """Put the axes in the order `axis`."""
    return wrap(unwrap(input).permute(sizes(axis)))


@op(alias="swapdims", method=True, numpy="swapaxes(x, axis1, axis2)")
def swapaxes(input: Tensor, axis0: int, axis1: int) -> Tensor:
    """Exchange two axes."""
    return wrap(unwrap(input).transpose(axis0, axis1))


@op(alias="movedim", method=True, numpy="moveaxis(a, source, destination)")
def moveaxis(x: Tensor, source: Any, destination: Any) -> Tensor:
    """Move axes to new places, and keep the order of the others."""
    return wrap(unwrap(x).movedim(source, destination))


@op(method=True)
def t(input: Tensor) -> Tensor:
    """The transpose of a matrix."""
    return wrap(unwrap(input).t())


@op(synonyms=True, method=True, numpy="squeeze(a, axis)")
def squeeze(input: Tensor, axis: Axes = None) -> Tensor:
    """Remove the axes of size 1, or those of them that are in `axis`."""
    data, chosen = unwrap(input), axes(axis)
    return wrap(data.squeeze() if chosen is None else data.squeeze(chosen))


@op(alias="unsqueeze", synonyms=True, method=True, primitive="ExpandDims", numpy="expand_dims(a, axis)")
def expand_dims(input_x: Tensor, axis: int) -> Tensor:
    """Insert an axis of size 1."""
    return wrap(unwrap(input_x).unsqueeze(axis))


@op(primitive="BroadcastTo(shape)", numpy="broadcast_to(array, shape)")
def broadcast_to(input: Tensor, shape: int | Sequence[int]) -> Tensor:
    """Repeat `input` along new axes and those of size 1. A size of -1 keeps the axis as it is."""
    # In torch's view, a write to one element would show in all its repeats.
    return wrap(unwrap(input).expand(sizes(shape)).contiguous())


@op(method=True, primitive="Tile", numpy="tile(a, reps)")
def tile(input: Tensor, dims: int | Sequence[int]) -> Tensor:
    """Repeat the whole tensor ``dims[i]`` times along each of the last axes."""
    return wrap(unwrap(input).tile(sizes(dims)))


@op(synonyms=True, method=True, numpy="repeat(a, repeats, axis)")
def repeat_interleave(input: Tensor, repeats: Any, axis: int | None = None) -> Tensor:
    """Repeat each slice along `axis`, or each element, `repeats` times: one count, or one for each."""
    data, counts = unwrap(input), sizes(repeats)
    if len(counts) == 1:
        return wrap(data.repeat_interleave(counts[0], axis))
    return wrap(data.repeat_interleave(_indices(counts), axis, output_size=sum(counts)))


@op(synonyms=True, method=True)
def split(tensor: Tensor, split_size_or_sections: int | Sequence[int], axis: int = 0) -> tuple[Tensor, ...]:
    """Pieces of one size, of which the last may be smaller, or of the listed sizes."""
    return tuple(map(wrap, unwrap(tensor).split(split_size_or_sections, axis)))


@op(synonyms=True, method=True)
def chunk(input: Tensor, chunks: int, axis: int = 0) -> tuple[Tensor, ...]:
    """At most `chunks` pieces of one size, of which the last may be smaller."""
    return tuple(map(wrap, unwrap(input).chunk(chunks, axis)))


@op(synonyms=True, method=True, numpy="array_split(x, indices_or_sections, axis)")
def tensor_split(input: Tensor, indices_or_sections: int | Sequence[int], axis: int = 0) -> tuple[Tensor, ...]:
    """The pieces between the listed indices, or that many pieces whose sizes differ by 1 at most."""
    return tuple(map(wrap, unwrap(input).tensor_split(indices_or_sections, axis)))


@op(alias="unbind", synonyms=True, method="unbind")
def unstack(input_x: Tensor, axis: int = 0) -> tuple[Tensor, ...]:
    """The slices along `axis`, each without that axis."""
    return tuple(map(wrap, unwrap(input_x).unbind(axis)))


@op(synonyms=True, method=True)
def narrow(input: Tensor, axis: int, start: int, length: int) -> Tensor:
    """`length` slices along `axis`, from `start` on."""
    return wrap(unwrap(input).narrow(axis, start, length))


@op(method=True)
def flip(input: Tensor, dims: Sequence[int]) -> Tensor:
    """Reverse the order along each of `dims`."""
    data = unwrap(input)
    return wrap(widened(data).flip(sizes(dims)).to(data.dtype))


@op(method=True)
def roll(input: Tensor, shifts: Any, dims: Axes = None) -> Tensor:
    """Shift cyclically along `dims`, or in the flattened tensor."""
    return wrap(unwrap(input).roll(sizes(shifts), axes(dims) or ()))


@op(method=True, primitive="Tril(diagonal)", numpy="tril(m, k)")
def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """Zero what is above `diagonal`."""
    return wrap(unwrap(input).tril(diagonal))


@op(method=True, primitive="Triu(diagonal)", numpy="triu(m, k)")
def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """Zero what is below `diagonal`."""
    return wrap(unwrap(input).triu(diagonal))


@op()
def flatten(input: Tensor, order: str = "C", *, start_dim: int = 1, end_dim: int = -1) -> Tensor:
    """Join the axes from `start_dim` to `end_dim`. By default the first axis is kept."""
    input = as_tensor(input)
    if input.ndim < 2 and start_dim == 1:
        return input.reshape(-1)
    return input.flatten(order, start_dim=start_dim, end_dim=end_dim)


@op(primitive="Transpose")
def transpose(input: Tensor, dims: Sequence[int]) -> Tensor:
    """Put the axes in the order `dims`."""
    return permute(input, dims)


def _joinable(owner: str, tensors: Sequence[Tensor]) -> list[torch.Tensor]:
    if isinstance(tensors, Tensor) or not len(tensors):
        raise TypeError(f"{owner} takes a tuple or list of one or more tensors, but got {type(tensors).__name__}.")
    parts = list(map(unwrap, tensors))
    common = functools.reduce(torch.promote_types, (part.dtype for part in parts))
    return [part.to(common) for part in parts]


@op(synonyms=True, primitive="Concat(axis)")
def concat(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Join tensors along an axis that they have."""
    return wrap(torch.cat(_joinable("concat", tensors), axis))


@op(synonyms=True, primitive="Stack(axis)", numpy="stack(arrays, axis)")
def stack(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis."""
    return wrap(torch.stack(_joinable("stack", tensors), axis))


@op(numpy="vstack(tup)")
def vstack(inputs: Sequence[Tensor]) -> Tensor:
    """Join tensors along the first axis. A vector counts as a row."""
    return wrap(torch.vstack(_joinable("vstack", inputs)))


@op(numpy="hstack(tup)")
def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join tensors along the second axis, or vectors end to end."""
    return wrap(torch.hstack(_joinable("hstack", tensors)))


@op()
def repeat_elements(x: Tensor, rep: int, axis: int = 0) -> Tensor:
    """Repeat each slice along `axis`."""
    return repeat_interleave(x, rep, axis)


@op(primitive="ReverseV2(axis)(input)")
def reverse(x: Tensor, axis: Sequence[int]) -> Tensor:
    """Reverse the order along each of the axes."""
    return flip(x, axis)


@op(method=True, primitive="Diag")
def diag(input: Tensor) -> Tensor:
    """Zeros with twice the axes of `input`, which lies on their diagonal."""
    return wrap(unwrap(input).flatten().diag().reshape(input.shape * 2))


@op(method=True, numpy="diagonal(a, offset, axis1, axis2)")
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """The diagonals of the matrices in two axes, along a new last axis. A positive `offset` is above the main one."""
    return wrap(unwrap(input).diagonal(offset, dim1, dim2))


@op()
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Matrices of zeros whose `diagonal` is the last axis of `input`."""
    return wrap(unwrap(input).diag_embed(offset, dim1, dim2))


@op(method=True)
def rot90(input: Tensor, k: int, dims: Sequence[int]) -> Tensor:
    """Turn `k` times by a right angle, from the first of two axes towards the second."""
    return wrap(unwrap(input).rot90(k, sizes(dims)))


@op(method=True, primitive="ReverseSequence(seq_dim, batch_dim)")
def reverse_sequence(x: Tensor, seq_lengths: Tensor, seq_dim: int, batch_dim: int = 0) -> Tensor:
    """Reverse the first ``seq_lengths[i]`` steps of each sequence, and leave the rest."""
    data = unwrap(x).movedim((batch_dim, seq_dim), (0, 1))
    lengths, times = _indices(seq_lengths)[:, None], torch.arange(data.shape[1], device=data.device)
    order = torch.where(times < lengths, lengths - 1 - times, times)[(..., *[None] * (data.ndim - 2))]
    return wrap(data.gather(1, order.expand(data.shape)).movedim((0, 1), (batch_dim, seq_dim)))


@op(primitive="Slice")
def slice(input_x: Tensor, begin: Sequence[int], size: Sequence[int]) -> Tensor:
    """The block of shape `size` that starts at `begin`. A size of -1 reaches the end."""
    starts, lengths = sizes(begin), sizes(size)
    if not len(starts) == len(lengths) == input_x.ndim:
        raise ValueError(f"slice needs a begin and a size for each axis of {input_x.shape}, but got {begin}, {size}.")
    for axis, (start, length) in enumerate(zip(starts, lengths, strict=True)):
        extent = input_x.shape[axis]
        input_x = input_x.narrow(axis, start, extent - start % extent if length == -1 else length)
    return input_x


@op(primitive="StridedSlice(begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)")
def strided_slice(
    input_x: Tensor,
    begin: Sequence[int],
    end: Sequence[int],
    strides: Sequence[int],
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Tensor:
    """``input_x[begin[0]:end[0]:strides[0], ...]``.

    Bit `i` of a mask leaves out the start or the end of part `i`, or makes it ``...``, ``None`` or ``begin[i]``.
    """
    if not len(sizes(begin)) == len(sizes(end)) == len(sizes(strides)):
        raise ValueError(f"strided_slice needs begin, end and strides of one length, but got {begin, end, strides}.")
    index: list[Any] = []
    for n, (start, stop, step) in enumerate(zip(sizes(begin), sizes(end), sizes(strides), strict=True)):
        bit = 1 << n
        span = builtins.slice(None if begin_mask & bit else start, None if end_mask & bit else stop, step)
        special = ((ellipsis_mask, ...), (new_axis_mask, None), (shrink_axis_mask, start))
        index.append(next((part for mask, part in special if mask & bit), span))
    return input_x[tuple(index)]
