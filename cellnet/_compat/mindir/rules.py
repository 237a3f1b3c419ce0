"""Expresses operators by those that `primitives` translates, where torch has no decomposition that does."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cellnet import _torch_private
from cellnet.ops import _labels, _recurrence  # noqa: F401

aten, prims = torch.ops.aten, torch.ops.prims

#: A rule gets all of the operator's arguments. With NotImplemented it leaves the call as it is.
RULES: dict[Any, Callable[..., Any]] = {
    torch.ops.cellnet.recurrence.default: lambda *args: _recurrence._loop(*args[:-1], *args[-1]),
    torch.ops.cellnet.in_range.default: lambda values, *_: values.long(),
    prims.convert_element_type.default: lambda x, dtype: x.to(dtype, copy=True),
    prims.div.default: torch.div,
    prims.var.default: lambda x, axes, correction, _: x.var(axes, correction=correction),
    prims.sum.default: lambda x, axes, _: x.sum(axes),
    prims.prod.default: lambda x, axes, _: functools.reduce(torch.prod, sorted(axes, reverse=True), x),
    aten.lift_fresh_copy.default: lambda x: x.clone(),
    aten.copy.default: lambda x, source, _: source.to(x.dtype).expand(x.shape).clone(),
    aten.fill.Tensor: lambda x, source: source.to(x.dtype).expand(x.shape).clone(),
    aten.fill.Scalar: torch.full_like,
    aten.zero.default: lambda x: torch.full_like(x, 0),
    aten.empty.memory_format: lambda shape, dtype, _, device, *__: torch.full(shape, 0, dtype=dtype, device=device),
    aten.empty_like.default: lambda x, dtype, *_: torch.full_like(x, 0, dtype=dtype),
    aten.log2.default: lambda x: x.log() / math.log(2),
    aten.log10.default: lambda x: x.log() / math.log(10),
    aten.isnan.default: lambda x: x != x,
    aten.bitwise_not.default: lambda x: x.logical_not() if x.dtype == torch.bool else -1 - x,
    aten.sum.default: lambda x, dtype: x.flatten().sum(0, dtype=dtype),
    aten.mean.default: lambda x, dtype: x.flatten().mean(0, dtype=dtype),
    aten.prod.default: lambda x, dtype: x.flatten().prod(0, dtype=dtype),
    aten.max.default: lambda x: x.amax(),
    aten.min.default: lambda x: x.amin(),
    aten.max.dim: lambda x, axis, keep: (x.amax(axis, keep), x.argmax(axis, keep)),
    aten.min.dim: lambda x, axis, keep: (x.amin(axis, keep), x.argmin(axis, keep)),
    aten.any.default: lambda x: x.bool().amax(),
    aten.any.dim: lambda x, axis, keep: x.bool().amax(axis, keep),
    aten.any.dims: lambda x, axes, keep: x.bool().amax(axes or (), keep),
    aten.sort.default: lambda x, axis, descending: x.topk(x.shape[axis], axis, descending),
    aten.sort.stable: lambda x, _, axis, descending: x.topk(x.shape[axis], axis, descending),
    aten.select_scatter.default: lambda x, part, axis, at: x.slice_scatter(
        part.unsqueeze(axis), axis, at, at + 1 or None
    ),
    aten.rand_like.default: lambda x, dtype, *_: torch.rand(x.shape, dtype=dtype or x.dtype, device=x.device),
    aten.randn_like.default: lambda x, dtype, *_: torch.randn(x.shape, dtype=dtype or x.dtype, device=x.device),
    aten.bernoulli.p: lambda x, p, _: (torch.rand(x.shape, device=x.device) < p).to(x.dtype),
    aten.bernoulli.default: lambda p, _: (torch.rand_like(p) < p).to(p.dtype),
    aten.uniform.default: lambda x, low, high, _: torch.rand_like(x) * (high - low) + low,
    aten.normal_functional.default: lambda x, mean, deviation, _: torch.randn_like(x) * deviation + mean,
}


def _rule(*operators: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        RULES.update(dict.fromkeys(operators, function))
        return function

    return register


@_rule(prims.where.default)
def _where(condition: Tensor, *sides: Any) -> Tensor:
    dtype = torch.result_type(*sides)
    yes, no = (x if isinstance(x, Tensor) else condition.new_full((), x, dtype=dtype) for x in sides)
    return torch.where(condition, yes, no)


@_rule(aten.div.Tensor_mode, aten.div.Scalar_mode)
def _divide(x: Tensor, y: Any, rounding: str | None) -> Tensor:
    if rounding == "trunc":
        return (x / y).trunc() if torch.result_type(x, y).is_floating_point else (x - x.fmod(y)) // y
    return x // y if rounding else x / y


@_rule(aten.fmod.Tensor, aten.fmod.Scalar)
def _fmod(x: Tensor, y: Any) -> Any:
    return x.abs().remainder(abs(y)) * x.sign() if torch.result_type(x, y) == torch.int64 else NotImplemented


@_rule(aten.var_mean.correction)
def _moments(x: Tensor, axes: Any, correction: float | None, keep: bool) -> tuple[Tensor, Tensor]:
    mean = x.mean(axes, keep)
    count = x.numel() // mean.numel() - (1 if correction is None else correction)
    return (x - x.mean(axes, True)).square().sum(axes, keep) / max(count, 0), mean


RULES[aten.var.correction] = lambda *arguments: _moments(*arguments)[0]


@_rule(aten.topk.default)
def _top(x: Tensor, count: int, axis: int, largest: bool, is_sorted: bool) -> Any:
    if not largest:
        reverse = torch.neg if x.is_floating_point() else torch.bitwise_not
        values, places = reverse(x).topk(count, axis)
        return reverse(values), places
    if axis in (-1, x.ndim - 1):
        return NotImplemented
    return tuple(part.transpose(axis, -1) for part in x.transpose(axis, -1).topk(count))


# Moving elements


@_rule(aten.view.default)
def _view(x: Tensor, shape: list[int]) -> Any:
    """A decomposition may give its result other strides than the operator that was traced."""
    return NotImplemented if x.is_contiguous() else x.contiguous().view(shape)


@_rule(aten.as_strided.default)
def _strided(x: Tensor, shape: list[int], strides: list[int], offset: int | None) -> Any:
    if offset is not None or not x.is_contiguous():
        return NotImplemented
    rows = sum(_range(x, size).view(-1, *[1] * (len(shape) - 1 - n)) * strides[n] for n, size in enumerate(shape))
    return x.flatten()[rows]


RULES[aten._unsafe_view.default] = lambda x, shape: x.view(shape)


@_rule(prims.broadcast_in_dim.default)
def _broadcast(x: Tensor, shape: list[int], axes: list[int]) -> Tensor:
    return x.view([x.shape[axes.index(axis)] if axis in axes else 1 for axis in range(len(shape))]).expand(shape)


@_rule(aten.select.int)
def _select(x: Tensor, axis: int, at: int) -> Tensor:
    return aten.slice(x, axis, at, at + 1 or None).squeeze(axis)


@_rule(aten.split_with_sizes.default)
def _split(x: Tensor, sizes: list[int], axis: int) -> list[Tensor]:
    return [x.narrow(axis, sum(sizes[:number]), size) for number, size in enumerate(sizes)]


@_rule(aten.repeat.default)
def _repeat(x: Tensor, counts: list[int]) -> Tensor:
    x = x.view([1] * (len(counts) - x.ndim) + list(x.shape))
    for axis, count in enumerate(counts):
        x = x.index_select(axis, _range(x, x.shape[axis] * count) % x.shape[axis]) if count != 1 else x
    return x.clone()


@_rule(aten.slice_scatter.default)
def _slice_scatter(x: Tensor, part: Tensor, axis: int, start: Any, end: Any, step: int) -> Tensor:
    start, end, _ = slice(start, end).indices(x.shape[axis])
    if step != 1:
        return x.index_copy(axis, torch.arange(start, end, step, device=x.device), part)
    return torch.cat([aten.slice(x, axis, 0, start), part.to(x.dtype), aten.slice(x, axis, max(start, end))], axis)


@_rule(aten.constant_pad_nd.default)
def _pad(x: Tensor, widths: list[int], number: float) -> Tensor:
    for from_last, (before, after) in enumerate(zip(widths[::2], widths[1::2], strict=True)):
        axis = x.ndim - 1 - from_last
        edges = [x.new_full((*x.shape[:axis], max(n, 0), *x.shape[axis + 1 :]), number) for n in (before, after)]
        x = torch.cat([edges[0], aten.slice(x, axis, max(-before, 0), min(after, 0) or None), edges[1]], axis)
    return x


# Indices. Each way of indexing becomes one of rows.


def _range(like: Tensor, count: int) -> Tensor:
    return torch.arange(count, device=like.device)


def _along_rows(op: Any, x: Tensor, axis: int, index: Tensor, part: Tensor, *alpha: float) -> Any:
    if axis == 0:
        return NotImplemented
    options = dict(zip(["alpha"], alpha, strict=False))
    return op(x.transpose(0, axis), 0, index, part.transpose(0, axis), **options).transpose(0, axis)


for _operator in aten.index_add.default, aten.index_copy.default:
    RULES[_operator] = functools.partial(_along_rows, _operator)


def _as_rows(x: Tensor, indices: list[Tensor | None]) -> tuple[Tensor, Tensor, list[int], int]:
    """`x` with its indexed axes joined in the first, the rows that `indices` name, the order of the axes in that, and
    the axis of ``x[indices]`` at which the shape of the indices stands.
    """
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    order = [*given, *(axis for axis in range(x.ndim) if axis not in given)]
    rows: Any = 0
    for axis, index in given.items():
        rows = rows * x.shape[axis] + torch.where(index < 0, index + x.shape[axis], index).long()
    adjacent = max(given) - min(given) + 1 == len(given)
    return x.permute(order).flatten(0, len(given) - 1), rows, order, min(given) if adjacent else 0


def _has_mask(indices: list[Tensor | None]) -> bool:
    return any(index is not None and index.dtype in (torch.bool, torch.uint8) for index in indices)


@_rule(aten.index.Tensor, aten._unsafe_index.Tensor)
def _index(x: Tensor, indices: list[Tensor | None]) -> Any:
    if _has_mask(indices):
        return NotImplemented
    table, rows, _, place = _as_rows(x, indices)
    chosen = table.index_select(0, rows.flatten()).view(*rows.shape, *table.shape[1:], 1).squeeze(-1)
    return chosen.movedim(tuple(range(rows.ndim)), tuple(range(place, place + rows.ndim)))


@_rule(aten.index_put.default, aten._unsafe_index_put.default)
def _index_put(x: Tensor, indices: list[Tensor | None], values: Tensor, accumulate: bool) -> Any:
    if _has_mask(indices):
        if len(indices) > 1 or values.numel() > 1 or (mask := indices[0]) is None:
            return NotImplemented
        mask, number = mask.bool().view(*mask.shape, *[1] * (x.ndim - mask.ndim)), values.view(()).to(x.dtype)
        return torch.where(mask, x + number if accumulate else number, x)
    table, rows, order, place = _as_rows(x, indices)
    rest = table.shape[1:]
    shape = (*rest[:place], *rows.shape, *rest[place:])
    values = values.to(x.dtype).view(values.shape[max(values.ndim - len(shape), 0) :]).expand(shape)
    values = values.movedim(tuple(range(place, place + rows.ndim)), tuple(range(rows.ndim))).reshape(
        rows.numel(), *rest
    )
    table = (table.index_add if accumulate else table.index_copy)(0, rows.flatten(), values)
    return table.view([x.shape[axis] for axis in order]).permute([order.index(axis) for axis in range(x.ndim)])


def _grid(index: Tensor, axis: int) -> list[Tensor | None]:
    """The indices that pick what ``gather(axis, index)`` does."""
    ranges = [_range(index, size).view(-1, *[1] * (index.ndim - 1 - n)) for n, size in enumerate(index.shape)]
    ranges[axis] = index
    return list(ranges)


def _scatter(accumulate: bool, x: Tensor, axis: int, index: Tensor, source: Any) -> Tensor:
    part = source[tuple(map(slice, index.shape))] if isinstance(source, Tensor) else x.new_full((), source)
    return _index_put(x, _grid(index, axis), part, accumulate)


RULES[aten.gather.default] = lambda x, axis, index, _: _index(x, _grid(index, axis))
RULES[aten.scatter.src] = RULES[aten.scatter.value] = functools.partial(_scatter, False)
RULES[aten.scatter_add.default] = functools.partial(_scatter, True)


@_rule(aten.searchsorted.Tensor)
def _search(bounds: Tensor, x: Tensor, narrow: bool, right: bool, side: str | None, order: Tensor | None) -> Tensor:
    bounds = bounds if bounds.ndim == 1 else bounds.unsqueeze(-2)
    passed = bounds <= x.unsqueeze(-1) if right or side == "right" else bounds < x.unsqueeze(-1)
    return passed.sum(-1, dtype=torch.int32 if narrow else torch.int64)


# Windows


def _in_two_axes(stride: Any, padding: Any, dilation: Any, transposed: bool, extra: Any, groups: int) -> Any:
    return [1, *stride], [0, *padding], [1, *dilation], transposed, [0, *extra], groups


@_rule(aten.convolution.default)
def _convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Any:
    if bias is not None:
        return aten.convolution(x, weight, None, *settings) + bias.view(-1, *[1] * (x.ndim - 2))
    if x.ndim == 3:
        return aten.convolution(x.unsqueeze(2), weight.unsqueeze(2), None, *_in_two_axes(*settings)).squeeze(2)
    return NotImplemented


@_rule(aten.convolution_backward.default)
def _convolution_backward(gradient: Tensor, x: Tensor, weight: Tensor, _: Any, *settings: Any) -> Any:
    *window, wanted = settings
    stride, padding, dilation, transposed, extra, groups = window
    if x.ndim == 3:
        planes = (data.unsqueeze(2) for data in (gradient, x, weight))
        *parts, of_bias = aten.convolution_backward(*planes, _, *_in_two_axes(*window), wanted)
        return *(part if part is None else part.squeeze(2) for part in parts), of_bias
    only_weight = [False, True, False]
    if x.ndim != 4 or (list(wanted) == only_weight and not transposed):
        return NotImplemented
    # By its input, the gradient of a convolution is the transposed one, which adds the edge that the stride left out.
    extra = [
        0 if transposed else (x.shape[n] + 2 * padding[i] - dilation[i] * (weight.shape[n] - 1) - 1) % stride[i]
        for n, i in ((2, 0), (3, -1))
    ]
    of_x = aten.convolution(gradient, weight, None, stride, padding, dilation, not transposed, extra, groups)
    pair = (x, gradient) if transposed else (gradient, x)
    plain = stride, padding, dilation, False, [0, 0], groups
    of_weight = aten.convolution_backward(*pair, weight, None, *plain, only_weight)[1]
    parts = [of_x, of_weight, gradient.sum((0, 2, 3))]
    return tuple(part if needed else None for part, needed in zip(parts, wanted, strict=True))


@_rule(aten.max_pool2d_with_indices_backward.default)
def _max_pool_backward(gradient: Tensor, x: Tensor, *settings: Any) -> Tensor:
    places = settings[-1].flatten(-2)
    return torch.zeros_like(x).flatten(-2).scatter_add(-1, places, gradient.flatten(-2)).view(x.shape)


@_rule(aten.avg_pool2d.default)
def average_pool(x: Tensor, kernel: Any, stride: Any, padding: Any, ceil: bool, with_padding: bool, by: Any) -> Tensor:
    kernel, stride, padding = ((pair[0], pair[-1]) for pair in (kernel, stride or kernel, padding))
    with _torch_private.real_tensors():
        sizes = F.avg_pool2d(torch.empty(1, *x.shape[-2:]), kernel, stride, padding, ceil).shape[-2:]
    # With ceil_mode, the last window may reach beyond the padding.
    beyond = [(sizes[i] - 1) * stride[i] + kernel[i] - x.shape[i - 2] - 2 * padding[i] for i in (0, 1)]

    def sums(planes: Tensor, edge: float) -> Tensor:
        padded = F.pad(planes, [padding[1]] * 2 + [padding[0]] * 2, value=edge)
        return F.conv2d(F.pad(padded, [0, beyond[1], 0, beyond[0]]), x.new_ones(1, 1, *kernel), None, stride)

    counts = by or sums(x.new_ones(1, 1, *x.shape[-2:]), float(with_padding))
    return (sums(x.reshape(-1, 1, *x.shape[-2:]), 0) / counts).view(*x.shape[:-2], *sizes)
