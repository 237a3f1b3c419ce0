"""Convolutions."""

from collections.abc import Sequence
from typing import Any

import torch.nn.functional as F

from cellnet import _checks
from cellnet.common import Tensor
from cellnet.common._wrapping import sizes, unwrap, wrap
from cellnet.ops import _windows
from cellnet.ops._declaration import op


@op()
def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    pad_mode: str = "valid",
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    """`conv2d` for shape (batch, channels, length), with `weight` of shape (out, in / groups, width)."""
    x, kernel = unwrap(input), unwrap(weight)
    if x.ndim != 3 or kernel.ndim != 3:
        raise ValueError(
            f"conv1d takes an input and a weight of 3 axes, but got shapes {tuple(x.shape)} and {tuple(kernel.shape)}."
        )
    (step,) = _checks.integers("conv1d", "stride", stride, 1)
    (gap,) = _checks.integers("conv1d", "dilation", dilation, 1)
    (side,) = _checks.integers("conv1d", "padding", padding, 1, minimum=0)
    pad_mode = _windows.pad_mode("conv1d", pad_mode, (side,))
    rows = wrap(x.unsqueeze(2)), wrap(kernel.unsqueeze(2))
    return wrap(conv2d(*rows, bias, (1, step), pad_mode, (0, side), (1, gap), groups)._data.squeeze(2))


@op()
def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    pad_mode: str = "valid",
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    """Cross-correlate a batch of images with `weight`, of shape (out, in / groups, height, width).

    `pad_mode` is ``'valid'``, ``'same'``, or ``'pad'`` with `padding` as (top, bottom, left, right).
    """
    return _conv(2, input, weight, bias, stride, pad_mode, padding, dilation, groups)


@op()
def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    pad_mode: str = "valid",
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    """`conv2d` for shape (batch, channels, depth, height, width). `padding` is 1, 3 or 6 numbers."""
    return _conv(3, input, weight, bias, stride, pad_mode, padding, dilation, groups)


@op()
def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Tensor:
    """The transpose of `conv2d`, with PyTorch's arguments. `weight` has shape (in, out / groups, height, width)."""
    operands = unwrap(input), unwrap(weight), None if bias is None else unwrap(bias)
    return wrap(F.conv_transpose2d(*operands, stride, padding, output_padding, groups, dilation))


@op(method=True)
def unfold(input: Tensor, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1) -> Tensor:
    """The windows of a batch of images as columns, in shape (batch, channels * window size, windows)."""
    return wrap(F.unfold(unwrap(input), kernel_size, dilation, padding, stride))


@op(method=True)
def fold(
    input: Tensor, output_size: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> Tensor:
    """Add the columns that `unfold` gives back into images of `output_size`."""
    size: Any = output_size if isinstance(output_size, int) else sizes(output_size)
    return wrap(F.fold(unwrap(input), size, kernel_size, dilation, padding, stride))


def _conv(
    rank: int, input: Tensor, weight: Tensor, bias: Any, stride: Any, mode: str, padding: Any, gaps: Any, groups: int
) -> Tensor:
    owner, x, kernel = f"conv{rank}d", unwrap(input), unwrap(weight)
    stride, gaps = _windows.pair(owner, "stride", stride, rank), _windows.pair(owner, "dilation", gaps, rank)
    sides = _windows.sides(owner, padding, rank)
    if _windows.pad_mode(owner, mode, sides) == "same":
        sides = _windows.same_padding(x.shape[-rank:], kernel.shape[2:], stride, gaps)
    if sides[::2] != sides[1::2]:
        x, sides = F.pad(x, _windows.last_first(sides)), (0,) * len(sides)
    return wrap(getattr(F, owner)(x, kernel, None if bias is None else unwrap(bias), stride, sides[::2], gaps, groups))


def _conv_transposed(
    x: Tensor, weight: Tensor, stride: Sequence[int], cuts: Sequence[int], dilation: Sequence[int], groups: int
) -> Tensor:
    """The transposed convolution, less `cuts` before and after each axis. A negative cut adds zeros."""
    # torch cuts both sides alike. What remains is cut, or filled with zeros, afterwards.
    even = [max(0, min(pair)) for pair in zip(cuts[::2], cuts[1::2], strict=True)]
    data = getattr(F, f"conv_transpose{len(even)}d")(unwrap(x), unwrap(weight), None, stride, even, 0, groups, dilation)
    rest = [even[n // 2] - cut for n, cut in enumerate(cuts)]
    return wrap(F.pad(data, _windows.last_first(rest)) if any(rest) else data)
