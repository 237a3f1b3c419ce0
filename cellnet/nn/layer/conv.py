"""Convolutions."""

from typing import Any

import numpy as np

from cellnet import _checks, ops
from cellnet.common import Tensor, float32
from cellnet.common._wrapping import wrap
from cellnet.nn.cell import Cell
from cellnet.nn.layer import _weights
from cellnet.ops import _windows
from cellnet.ops._shared import _conv_transposed

__all__ = ["Conv1d", "Conv1dTranspose", "Conv2d", "Conv2dTranspose", "Conv3d", "Conv3dTranspose"]

_VOLUME = ("depth", "height", "width")


class _Conv(Cell):
    _axes: tuple[str, ...] = ("height", "width")
    _format = "NCHW"
    _transposed = False
    #: Subclasses written for MindSpore use it.
    bias_add = ops.BiasAdd()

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
        owner, rank = type(self).__name__, len(self._format) - 2
        _checks.only(owner, "data_format", data_format, self._format)
        self.in_channels = _checks.integer(owner, "in_channels", in_channels)
        self.out_channels = _checks.integer(owner, "out_channels", out_channels)
        self.kernel_size = _windows.pair(owner, "kernel_size", kernel_size, rank)
        self.stride = _windows.pair(owner, "stride", stride, rank)
        self.dilation = _windows.pair(owner, "dilation", dilation, rank)
        self.pad_mode = _windows.pad_mode(owner, pad_mode, _windows.sides(owner, padding, rank))
        self.padding = padding
        self.group = _checks.integer(owner, "group", group)
        self.has_bias = _checks.flag(owner, "has_bias", has_bias)
        if in_channels % group or out_channels % group:
            raise ValueError(f"{owner}: group={group} must divide both {in_channels} and {out_channels} channels.")
        rows, columns = (
            (self.in_channels, self.out_channels) if self._transposed else (self.out_channels, self.in_channels)
        )
        shape, biases = (rows, columns // self.group, *self.kernel_size), self.out_channels if has_bias else 0
        self.weight, self.bias = _weights.weight_and_bias(owner, shape, weight_init, bias_init, biases, dtype)

    def _weights_for(self, x: Tensor) -> list[Any]:
        weights = _weights.for_input(self, x, self.weight, self.bias)
        if x.ndim != 2 + len(self._axes) or x.shape[1] != self.in_channels:
            raise ValueError(
                f"{self._describe()} expects shape (batch, {self.in_channels}, {', '.join(self._axes)}) but got "
                f"{x.shape}. Put the channels on axis 1, or build it with another in_channels."
            )
        return weights

    def _convolve(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        convolve = ops.conv2d if weight.ndim == 4 else ops.conv3d
        return convolve(x, weight, bias, self.stride, self.pad_mode, self.padding, self.dilation, self.group)

    def _spread(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """The transposed convolution."""
        x = _conv_transposed(x, weight, self.stride, self._cuts(), self.dilation, self.group)
        return x if bias is None else ops.bias_add(x, bias)

    def _cuts(self) -> list[int]:
        """What is cut before and after each axis of a transposed convolution. Less than nothing extends it."""
        if self.pad_mode == "pad":
            return list(_windows.sides(self.cls_name, self.padding, len(self.stride)))
        cuts: list[int] = []
        for width, step, gap in zip(self.kernel_size, self.stride, self.dilation, strict=True):
            excess = (width - 1) * gap + 1 - step
            total = excess if self.pad_mode == "same" else min(0, excess)
            before = max(0, total // 2)
            cuts += [before, total - before]
        return cuts

    def extend_repr(self) -> str:
        return (
            f"input_channels={self.in_channels}, output_channels={self.out_channels}, kernel_size={self.kernel_size}, "
            f"stride={self.stride}, pad_mode={self.pad_mode}, has_bias={self.has_bias}"
        )


class Conv2d(_Conv):
    """A convolution over images of shape (batch, channels, height, width). By default it has no bias.

    Args:
        pad_mode: ``'same'`` gives ``ceil(size / stride)`` outputs, with an odd cell of padding at the bottom and
            the right. ``'valid'`` pads nothing. ``'pad'`` pads by `padding`.
        padding: One number, or (top, bottom, left, right).
        group: The number of groups that the channels are split into.
        weight_init: As for `Dense`, with shape (out_channels, in_channels / group, height, width).
    """

    def construct(self, x: Tensor) -> Tensor:
        return self._convolve(x, *self._weights_for(x))

    def conv2d(self, x: Tensor, weight: Tensor) -> Tensor:
        """This layer's convolution with another weight and no bias, for a subclass's `construct`."""
        return self._convolve(x, _weights.for_input(self, x, weight)[0], None)


class Conv3d(_Conv):
    """`Conv2d` for shape (batch, channels, depth, height, width). `padding` is one number, or two for each axis."""

    _axes, _format = _VOLUME, "NCDHW"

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
        data_format: str = "NCDHW",
        dtype: Any = float32,
    ) -> None:
        geometry = in_channels, out_channels, kernel_size, stride, pad_mode, padding, dilation, group
        super().__init__(*geometry, has_bias, weight_init, bias_init, data_format, dtype)

    def construct(self, x: Tensor) -> Tensor:
        return self._convolve(x, *self._weights_for(x))


class _Conv1d(_Conv):
    _axes = ("length",)

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int = 1,
        pad_mode: str = "same",
        padding: int = 0,
        dilation: int = 1,
        group: int = 1,
        has_bias: bool = False,
        weight_init: Any = None,
        bias_init: Any = None,
        dtype: Any = float32,
    ) -> None:
        if isinstance(weight_init, Tensor | np.ndarray) and weight_init.ndim == 3:
            weight_init = weight_init[:, :, None]
        window = (1, kernel_size), (1, stride), pad_mode, (0, 0, padding, padding), (1, dilation)
        super().__init__(in_channels, out_channels, *window, group, has_bias, weight_init, bias_init, dtype=dtype)

    def construct(self, x: Tensor) -> Tensor:
        weight, bias = self._weights_for(x)
        apply = self._spread if self._transposed else self._convolve
        return wrap(apply(wrap(x._data.unsqueeze(2)), weight, bias)._data.squeeze(2))


class Conv1d(_Conv1d):
    """`Conv2d` for shape (batch, channels, length).

    The weight has shape (out_channels, in_channels / group, 1, kernel_size). An array as `weight_init` lacks the 1.
    """


class Conv2dTranspose(_Conv):
    """The transpose of `Conv2d`, whose weight has shape (in_channels, out_channels / group, height, width).

    Args:
        pad_mode: ``'same'`` gives ``size * stride`` outputs. ``'valid'`` cuts nothing off, and gives at least as many.
            ``'pad'`` cuts off `padding`.
        output_padding: Rows and columns of zeros that are put after the result, as MindSpore does. PyTorch's argument
            of this name computes them.
    """

    _transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        pad_mode: str = "same",
        padding: Any = 0,
        output_padding: Any = 0,
        dilation: Any = 1,
        group: int = 1,
        has_bias: bool = False,
        weight_init: Any = None,
        bias_init: Any = None,
        dtype: Any = float32,
    ) -> None:
        geometry = in_channels, out_channels, kernel_size, stride, pad_mode, padding, dilation, group
        super().__init__(*geometry, has_bias, weight_init, bias_init, dtype=dtype)
        self.output_padding = _checks.integers("Conv2dTranspose", "output_padding", output_padding, 2, minimum=0)
        _windows.pad_mode("Conv2dTranspose", pad_mode, self.output_padding)

    def construct(self, x: Tensor) -> Tensor:
        x = self._spread(x, *self._weights_for(x))
        return ops.pad(x, (0, self.output_padding[1], 0, self.output_padding[0])) if any(self.output_padding) else x


class Conv1dTranspose(_Conv1d):
    """`Conv2dTranspose` for shape (batch, channels, length). Its weight has an axis of size 1, as that of `Conv1d`."""

    _transposed = True


class Conv3dTranspose(_Conv):
    """`Conv2dTranspose` for shape (batch, channels, depth, height, width).

    Args:
        output_padding: Cut this much less from the end of each axis, as PyTorch does.
    """

    _axes, _format, _transposed = _VOLUME, "NCDHW", True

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
        output_padding: Any = 0,
        has_bias: bool = False,
        weight_init: Any = None,
        bias_init: Any = None,
        data_format: str = "NCDHW",
        dtype: Any = float32,
    ) -> None:
        geometry = in_channels, out_channels, kernel_size, stride, pad_mode, padding, dilation, group
        super().__init__(*geometry, has_bias, weight_init, bias_init, data_format, dtype)
        self.output_padding = _checks.integers("Conv3dTranspose", "output_padding", output_padding, 3, minimum=0)
        _windows.pad_mode("Conv3dTranspose", pad_mode, self.output_padding)

    def construct(self, x: Tensor) -> Tensor:
        return self._spread(x, *self._weights_for(x))

    def _cuts(self) -> list[int]:
        return [cut - side % 2 * self.output_padding[side // 2] for side, cut in enumerate(super()._cuts())]
