"""The operations of neural networks."""

import math
from typing import Any

import torch
import torch.nn.functional as F

from cellnet.common import Tensor
from cellnet.common.tensor import _unwrap, _wrap
from cellnet.ops import _windows

__all__ = ["bias_add", "conv2d", "dense", "log_softmax", "max_pool2d", "relu", "softmax"]


def relu(input: Tensor) -> Tensor:
    """``max(input, 0)``."""
    return _wrap(torch.relu(_unwrap(input)))


def softmax(input: Tensor, axis: int = -1) -> Tensor:
    """``exp(input)``, scaled to sum to 1 along `axis`."""
    return _wrap(torch.softmax(_unwrap(input), axis))


def log_softmax(logits: Tensor, axis: int = -1) -> Tensor:
    """The logarithm of `softmax`, computed without overflow."""
    return _wrap(torch.log_softmax(_unwrap(logits), axis))


def bias_add(input_x: Tensor, bias: Tensor) -> Tensor:
    """Add one value of `bias` to each channel, which is axis 1."""
    x = _unwrap(input_x)
    return _wrap(x + _unwrap(bias).reshape(-1, *[1] * (x.ndim - 2)))


def dense(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """``input @ weight.T + bias``."""
    return _wrap(F.linear(_unwrap(input), _unwrap(weight), None if bias is None else _unwrap(bias)))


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
    x, kernel = _unwrap(input), _unwrap(weight)
    stride, dilation = _windows.pair("conv2d", "stride", stride), _windows.pair("conv2d", "dilation", dilation)
    sides = _windows.sides("conv2d", padding)
    if _windows.pad_mode("conv2d", pad_mode, sides) == "same":
        sides = _windows.same_padding(x.shape[-2:], kernel.shape[2:], stride, dilation)
    top, bottom, left, right = sides
    if top != bottom or left != right:
        x, top, left = F.pad(x, (left, right, top, bottom)), 0, 0
    return _wrap(F.conv2d(x, kernel, None if bias is None else _unwrap(bias), stride, (top, left), dilation, groups))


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
    arguments = _unwrap(x), kernel_size, stride, padding, dilation, ceil_mode
    return tuple(map(_wrap, F.max_pool2d(*arguments, True))) if return_indices else _wrap(F.max_pool2d(*arguments))


def _max_pool_same(x: Tensor, kernel: tuple[int, ...], stride: tuple[int, ...]) -> Tensor:
    data = _unwrap(x)
    top, bottom, left, right = _windows.same_padding(data.shape[-2:], kernel, stride, (1, 1))
    return max_pool2d(_wrap(F.pad(data, (left, right, top, bottom), value=-math.inf)), kernel, stride)
