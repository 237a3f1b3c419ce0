"""Pooling."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F

from cellnet import _checks
from cellnet.common import Tensor
from cellnet.common._wrapping import unwrap, wrap
from cellnet.ops import _windows
from cellnet.ops._declaration import op
from cellnet.ops.function._operands import integers_on_cpu


@op()
def max_pool2d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    return_indices: bool = False,
    ceil_mode: bool = False,
) -> Any:
    """The maximum of each window. In a tie the first element gets the gradient. `stride` defaults to the window."""
    options: Any = kernel_size, stride, padding, dilation, ceil_mode, return_indices
    return integers_on_cpu(lambda data: F.max_pool2d(data, *options), unwrap(x))


@op()
def max_pool3d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """`max_pool2d` over depth, height and width."""
    options: Any = kernel_size, stride, padding, dilation, ceil_mode, return_indices
    return integers_on_cpu(lambda data: F.max_pool3d(data, *options), unwrap(x))


@op()
def avg_pool1d(
    input_x: Tensor,
    kernel_size: Any = 1,
    stride: Any = 1,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """`avg_pool2d` along the last axis."""
    return _avg_pool(1, input_x, kernel_size, stride, padding, ceil_mode, count_include_pad)


@op()
def avg_pool2d(
    input_x: Tensor,
    kernel_size: Any = 1,
    stride: Any = 1,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = 0,
) -> Tensor:
    """The mean of each window.

    Args:
        padding: One number, or (top, bottom, left, right).
        ceil_mode: Keep a last window that reaches beyond the padded image.
        count_include_pad: The padding counts in the divisor.
        divisor_override: Unless it is 0, the divisor of every window.
    """
    return _avg_pool(2, input_x, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override)


@op()
def avg_pool3d(
    input_x: Tensor,
    kernel_size: Any = 1,
    stride: Any = 1,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = 0,
) -> Tensor:
    """`avg_pool2d` over depth, height and width."""
    return _avg_pool(3, input_x, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override)


@op()
def adaptive_avg_pool1d(input: Tensor, output_size: int) -> Tensor:
    """`adaptive_avg_pool2d` along the last axis."""
    return wrap(F.adaptive_avg_pool1d(unwrap(input), output_size))


@op(primitive="AdaptiveAvgPool2D(output_size)")
def adaptive_avg_pool2d(input: Tensor, output_size: Any) -> Tensor:
    """Means over windows that are chosen to give `output_size`. None for the height or the width keeps it."""
    return wrap(F.adaptive_avg_pool2d(unwrap(input), output_size))


@op(primitive="AdaptiveAvgPool3D(output_size)")
def adaptive_avg_pool3d(input: Tensor, output_size: Any) -> Tensor:
    """`adaptive_avg_pool2d` over depth, height and width."""
    return wrap(F.adaptive_avg_pool3d(unwrap(input), output_size))


@op()
def adaptive_max_pool1d(input: Tensor, output_size: int) -> Tensor:
    """`adaptive_max_pool2d` along the last axis."""
    return wrap(F.adaptive_max_pool1d(unwrap(input), output_size))


@op()
def adaptive_max_pool2d(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
    """The maxima of the windows of `adaptive_avg_pool2d`."""
    values, places = F.adaptive_max_pool2d(unwrap(input), output_size, True)
    return (wrap(values), wrap(places)) if return_indices else wrap(values)


@op()
def adaptive_max_pool3d(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
    """`adaptive_max_pool2d` over depth, height and width."""
    values, places = F.adaptive_max_pool3d(unwrap(input), output_size, True)
    return (wrap(values), wrap(places)) if return_indices else wrap(values)


def _avg_pool(
    rank: int, input: Tensor, kernel: Any, stride: Any, padding: Any, ceil: bool, count_pad: bool, divisor: Any = None
) -> Tensor:
    owner, x = f"avg_pool{rank}d", unwrap(input)
    kernel, stride = _windows.pair(owner, "kernel_size", kernel, rank), _windows.pair(owner, "stride", stride, rank)
    sides = _windows.sides(owner, padding, rank)
    divisor = _checks.integer(owner, "divisor_override", divisor or 0, minimum=0) or None
    if rank == 1:
        window = (1, *kernel), (1, *stride), (0, 0, *sides)
        return _avg_pool(2, input.unsqueeze(-2), *window, ceil, count_pad, divisor).squeeze(-2)
    average, fits = getattr(F, owner), all(2 * side <= width for side, width in zip(sides[::2], kernel, strict=True))
    if rank == 3:  # torch's kernel has no 16-bit floats on a CPU, and no window that is larger than the volume.
        x = x.float() if x.dtype in (torch.float16, torch.bfloat16) else x
        fits &= all(width <= size for width, size in zip(kernel, x.shape[-3:], strict=True))
    if fits and sides[::2] == sides[1::2]:
        return wrap(average(x, kernel, stride, sides[::2], ceil, count_pad, divisor)).to(input.dtype)
    _checks.only(f"{owner} with uneven padding, or more than half a window of it", "ceil_mode", ceil, False)

    def pool(image: torch.Tensor) -> torch.Tensor:
        return average(F.pad(image, _windows.last_first(sides)), kernel, stride, divisor_override=divisor)

    return wrap(pool(x) if count_pad or divisor else pool(x) / pool(x.new_ones(1, *x.shape[-rank:]))).to(input.dtype)


def _max_pool_padded(
    x: Tensor, kernel: Sequence[int], stride: Sequence[int], sides: Sequence[int], **options: bool
) -> Any:
    """Max pooling with any padding before and after each axis. Indices count the padding."""
    data, pool = unwrap(x), getattr(F, f"max_pool{len(kernel)}d")
    lowest = -math.inf if data.is_floating_point() else torch.iinfo(data.dtype).min
    padded = F.pad(data, _windows.last_first(sides), value=lowest)
    return integers_on_cpu(lambda values: pool(values, kernel, stride, **options), padded)


def _max_pool_same(x: Tensor, kernel: tuple[int, ...], stride: tuple[int, ...]) -> Tensor:
    return _max_pool_padded(x, kernel, stride, _same_sides(x, kernel, stride))


def _avg_pool_same(x: Tensor, kernel: tuple[int, ...], stride: tuple[int, ...], divisor: int | None = None) -> Tensor:
    return _avg_pool(len(kernel), x, kernel, stride, _same_sides(x, kernel, stride), False, False, divisor)


def _same_sides(x: Tensor, kernel: Sequence[int], stride: Sequence[int]) -> tuple[int, ...]:
    return _windows.same_padding(x.shape[-len(kernel) :], kernel, stride, (1,) * len(kernel))
