"""Convolutions."""

from typing import Any

from cellnet import _checks, ops
from cellnet.common import Tensor, float32
from cellnet.nn.cell import Cell
from cellnet.nn.layer import _weights
from cellnet.ops import _windows

__all__ = ["Conv2d"]


class Conv2d(Cell):
    """A convolution over images of shape (batch, channels, height, width). By default it has no bias.

    Args:
        pad_mode: ``'same'`` gives ``ceil(size / stride)`` outputs, with an odd cell of padding at the bottom and
            the right. ``'valid'`` pads nothing. ``'pad'`` pads by `padding`.
        padding: One number, or (top, bottom, left, right).
        group: The number of groups that the channels are split into.
        weight_init: As for `Dense`, with shape (out_channels, in_channels / group, height, width).
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        pad_mode: str = "same",
        padding: Any = 0,
        dilation: Any = 1,
        group: int = 1,
        has_bias: bool = False,
        weight_init: Any = None,
        bias_init: Any = None,
        data_format: str = "NCHW",
        dtype: Any = float32,
    ) -> None:
        super().__init__()
        _checks.only("Conv2d", "data_format", data_format, "NCHW")
        self.in_channels = _checks.integer("Conv2d", "in_channels", in_channels)
        self.out_channels = _checks.integer("Conv2d", "out_channels", out_channels)
        self.kernel_size = _windows.pair("Conv2d", "kernel_size", kernel_size)
        self.stride = _windows.pair("Conv2d", "stride", stride)
        self.dilation = _windows.pair("Conv2d", "dilation", dilation)
        self.pad_mode = _windows.pad_mode("Conv2d", pad_mode, _windows.sides("Conv2d", padding))
        self.padding = padding
        self.group = _checks.integer("Conv2d", "group", group)
        self.has_bias = _checks.flag("Conv2d", "has_bias", has_bias)
        if in_channels % group or out_channels % group:
            raise ValueError(f"Conv2d: group={group} must divide both {in_channels} and {out_channels} channels.")
        shape = (self.out_channels, self.in_channels // self.group, *self.kernel_size)
        biases = self.out_channels if has_bias else 0
        self.weight, self.bias = _weights.weight_and_bias("Conv2d", shape, weight_init, bias_init, biases, dtype)

    def construct(self, x: Tensor) -> Tensor:
        weight, bias = _weights.for_input(self, x, self.weight, self.bias)
        if x.ndim != 4 or x.shape[1] != self.in_channels:
            raise ValueError(
                f"{self._describe()} expects shape (batch, {self.in_channels}, height, width) but got {x.shape}. "
                "Put the channels on axis 1, or build it with another in_channels."
            )
        return ops.conv2d(x, weight, bias, self.stride, self.pad_mode, self.padding, self.dilation, self.group)

    def extend_repr(self) -> str:
        return (
            f"input_channels={self.in_channels}, output_channels={self.out_channels}, kernel_size={self.kernel_size}, "
            f"stride={self.stride}, pad_mode={self.pad_mode}, has_bias={self.has_bias}"
        )
