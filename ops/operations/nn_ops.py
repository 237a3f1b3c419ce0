"""The operations of neural networks."""

from collections.abc import Sequence
from typing import Any

import torch

from cellnet import _checks
from cellnet._compat import old_spellings
from cellnet.common import Tensor
from cellnet.common._wrapping import sizes, unwrap, wrap
from cellnet.ops import _recurrence, _windows
from cellnet.ops import function as F
from cellnet.ops._formulas import widened as _widened
from cellnet.ops.function.nn_func import _avg_pool_same, _conv_transposed, _max_pool_padded, _max_pool_same, _same_sides
from cellnet.ops.operations._from_functions import *  # noqa: F403
from cellnet.ops.primitive import Primitive, _export_classes


class GeLU(Primitive):
    """`gelu` in its tanh form."""

    def __call__(self, input: Tensor) -> Tensor:
        return F.gelu(input, "tanh")


Gelu = GeLU


class Softmax(Primitive):
    """`softmax` along `axis`, which may be in a tuple of one."""

    def __init__(self, axis: Any = -1) -> None:
        if isinstance(axis, tuple | list) and len(axis) != 1:
            raise ValueError(f"Softmax works along one axis, but got axis={axis!r}. Reshape to join those axes.")
        self.axis = axis[0] if isinstance(axis, tuple | list) else axis

    def __call__(self, input: Tensor) -> Tensor:
        return F.softmax(input, self.axis)


class BiasAdd(Primitive):
    """`bias_add` as a class."""

    def __init__(self, data_format: str = "NCHW") -> None:
        _checks.only("BiasAdd", "data_format", data_format, "NCHW")

    __call__ = staticmethod(F.bias_add)


class Dropout(Primitive):
    """`dropout` that is always on. It returns the output, and a mask that is 1 where an element was kept."""

    def __init__(self, keep_prob: float = 0.5, Seed0: int = 0, Seed1: int = 0) -> None:
        self.keep_prob = _checks.number("Dropout", "keep_prob", keep_prob, maximum=1.0)
        _checks.only("Dropout", "Seed0", Seed0, 0)
        _checks.only("Dropout", "Seed1", Seed1, 0)

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]:
        output, mask = torch.native_dropout(unwrap(x), 1 - self.keep_prob, True)
        return wrap(output), wrap(mask.to(output.dtype))


class _Conv(Primitive):
    _layout = "NCHW"

    def _set(self, channels: int, kernel: Any, mode: int, pad_mode: str, pad: Any, *rest: Any) -> None:
        stride, dilation, group, data_format = rest
        owner, rank = self.name, len(self._layout) - 2
        _checks.only(owner, "mode", mode, 1)
        _checks.only(owner, "data_format", data_format, self._layout)
        self.out_channel = _checks.integer(owner, "out_channel", channels)
        self.kernel_size = _windows.pair(owner, "kernel_size", kernel, rank)
        self.pad = _windows.sides(owner, pad, rank)
        self.pad_mode = _windows.pad_mode(owner, pad_mode, self.pad)
        self.stride = _windows.pair(owner, "stride", stride, rank)
        self.dilation = _windows.pair(owner, "dilation", dilation, rank)
        self.group = _checks.integer(owner, "group", group)

    def _convolve(self, function: Any, x: Tensor, weight: Tensor) -> Tensor:
        if (*weight.shape[:1], *weight.shape[2:]) != (self.out_channel, *self.kernel_size):
            raise ValueError(
                f"{self.name} has out_channel={self.out_channel} and kernel_size={self.kernel_size}, but the weight "
                f"has shape {weight.shape}. Its axes are (out_channel, in_channel / group, *kernel_size)."
            )
        return function(x, weight, None, self.stride, self.pad_mode, self.pad, self.dilation, self.group)


class Conv2D(_Conv):
    """`conv2d` with no bias. `pad` is its `padding`."""

    def __init__(
        self,
        out_channel: int,
        kernel_size: Any,
        mode: int = 1,
        pad_mode: str = "valid",
        pad: Any = 0,
        stride: Any = 1,
        dilation: Any = 1,
        group: int = 1,
        data_format: str = "NCHW",
    ) -> None:
        self._set(out_channel, kernel_size, mode, pad_mode, pad, stride, dilation, group, data_format)

    def __call__(self, x: Tensor, weight: Tensor) -> Tensor:
        return self._convolve(F.conv2d, x, weight)


class Conv3D(_Conv):
    """`conv3d` with no bias. `pad` is its `padding`."""

    _layout = "NCDHW"

    def __init__(
        self,
        out_channel: int,
        kernel_size: Any,
        mode: int = 1,
        pad_mode: str = "valid",
        pad: Any = 0,
        stride: Any = 1,
        dilation: Any = 1,
        group: int = 1,
        data_format: str = "NCDHW",
    ) -> None:
        self._set(out_channel, kernel_size, mode, pad_mode, pad, stride, dilation, group, data_format)

    def __call__(self, x: Tensor, weight: Tensor) -> Tensor:
        return self._convolve(F.conv3d, x, weight)


class Conv2DTranspose(_Conv):
    """The gradient of `Conv2D` by an input of shape `input_size`, where `dout` is that of its result."""

    def __init__(
        self,
        out_channel: int,
        kernel_size: Any,
        pad_mode: str = "valid",
        pad: Any = 0,
        pad_list: Any = None,
        mode: int = 1,
        stride: Any = 1,
        dilation: Any = 1,
        group: int = 1,
        data_format: str = "NCHW",
    ) -> None:
        _checks.only(self.name, "pad_list", pad_list, None)
        self._set(out_channel, kernel_size, mode, pad_mode, pad, stride, dilation, group, data_format)

    def __call__(self, dout: Tensor, weight: Tensor, input_size: Sequence[int]) -> Tensor:
        image, window = sizes(input_size)[2:], (weight.shape[2:], self.stride, self.dilation)
        sides = _windows.same_padding(image, *window) if self.pad_mode == "same" else self.pad
        cuts: list[int] = []
        for count, size, first, width, step, gap in zip(dout.shape[2:], image, sides[::2], *window, strict=True):
            cuts += [first, (count - 1) * step + (width - 1) * gap + 1 - first - size]
        return _conv_transposed(dout, weight, self.stride, cuts, self.dilation, self.group)


Conv2DBackpropInput = Conv2DTranspose


class _Pool(Primitive):
    def __init__(
        self, kernel_size: Any = 1, strides: Any = 1, pad_mode: str = "valid", data_format: str = "NCHW"
    ) -> None:
        _checks.only(self.name, "data_format", data_format, "NCHW")
        self.kernel_size = _windows.pair(self.name, "kernel_size", kernel_size)
        self.strides = _windows.pair(self.name, "strides", strides)
        self.pad_mode = _checks.choice(self.name, "pad_mode", old_spellings.pad_mode(pad_mode), ("valid", "same"))


class MaxPool(_Pool):
    """The maximum of each window. `pad_mode` is ``'valid'`` or ``'same'``."""

    def __call__(self, x: Tensor) -> Tensor:
        return (_max_pool_same if self.pad_mode == "same" else F.max_pool2d)(x, self.kernel_size, self.strides)


class AvgPool(_Pool):
    """The mean of each window. With ``pad_mode='same'`` the padding is left out of the divisor."""

    def __call__(self, x: Tensor) -> Tensor:
        return (_avg_pool_same if self.pad_mode == "same" else F.avg_pool2d)(x, self.kernel_size, self.strides)


class MaxPoolWithArgmax(_Pool):
    """`MaxPool`, and the int32 position of each maximum in its flattened sample."""

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]:
        sides = _same_sides(x, self.kernel_size, self.strides) if self.pad_mode == "same" else (0, 0, 0, 0)
        top, _, left, right = sides
        values, places = _max_pool_padded(x, self.kernel_size, self.strides, sides, return_indices=True)
        _, channels, height, width = x.shape
        rows = F.arange(channels).reshape(-1, 1, 1) * height + places // (left + width + right) - top
        return values, (rows * width + places % (left + width + right) - left).int()


class _Pool3D(Primitive):
    def _set(self, kernel_size: Any, strides: Any, pad_mode: str, pad: Any, data_format: str) -> None:
        _checks.only(self.name, "data_format", data_format, "NCDHW")
        self.kernel_size = _windows.pair(self.name, "kernel_size", kernel_size, 3)
        self.strides = _windows.pair(self.name, "strides", strides, 3)
        self.pad = _windows.sides(self.name, pad, 3)
        self.pad_mode = _windows.pad_mode(self.name, pad_mode, self.pad)

    def _sides(self, x: Tensor) -> tuple[int, ...]:
        return _same_sides(x, self.kernel_size, self.strides) if self.pad_mode == "same" else self.pad


class MaxPool3D(_Pool3D):
    """`max_pool3d`, with `pad_mode` as for `conv3d`."""

    def __init__(
        self,
        kernel_size: Any = 1,
        strides: Any = 1,
        pad_mode: str = "VALID",
        pad_list: Any = 0,
        ceil_mode: bool | None = None,
        data_format: str = "NCDHW",
    ) -> None:
        self._set(kernel_size, strides, pad_mode, pad_list, data_format)
        self.ceil_mode = bool(ceil_mode)
        if self.pad_mode != "pad" or self.pad[::2] != self.pad[1::2]:
            _checks.only("MaxPool3D without even padding under pad_mode='pad'", "ceil_mode", self.ceil_mode, False)

    def __call__(self, x: Tensor) -> Tensor:
        if self.ceil_mode:
            return F.max_pool3d(x, self.kernel_size, self.strides, self.pad[::2], ceil_mode=True)
        return _max_pool_padded(x, self.kernel_size, self.strides, self._sides(x))


class AvgPool3D(_Pool3D):
    """`avg_pool3d`, with `pad_mode` as for `conv3d`."""

    def __init__(
        self,
        kernel_size: Any = 1,
        strides: Any = 1,
        pad_mode: str = "valid",
        pad: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int = 0,
        data_format: str = "NCDHW",
    ) -> None:
        self._set(kernel_size, strides, pad_mode, pad, data_format)
        self.ceil_mode, self.count_include_pad, self.divisor_override = ceil_mode, count_include_pad, divisor_override

    def __call__(self, x: Tensor) -> Tensor:
        window = self.kernel_size, self.strides, self._sides(x), self.ceil_mode and self.pad_mode != "same"
        return F.avg_pool3d(x, *window, self.count_include_pad, self.divisor_override)


class LayerNorm(Primitive):
    """`nn.LayerNorm` with its weights as arguments. It also returns the mean and the variance, with no gradient."""

    def __init__(self, begin_norm_axis: int = 1, begin_params_axis: int = 1, epsilon: float = 1e-7) -> None:
        self.begin_norm_axis, self.begin_params_axis, self.epsilon = begin_norm_axis, begin_params_axis, epsilon

    def __call__(self, input_x: Tensor, gamma: Tensor, beta: Tensor) -> tuple[Tensor, ...]:
        shape = input_x.shape[self.begin_norm_axis :]
        if gamma.shape == beta.shape == shape:
            result = F.layer_norm(input_x, shape, gamma, beta, self.epsilon)
        else:
            result = (F.layer_norm(_widened(input_x), shape, eps=self.epsilon) * gamma + beta).to(input_x.dtype)
        statistics = torch.var_mean(_widened(input_x)._data.detach(), tuple(range(-len(shape), 0)), False, True)
        return old_spellings.Results((result, *map(wrap, statistics[::-1])))


class LSTM(Primitive):
    """An LSTM whose weights are one tensor, laid out on every device as MindSpore's CPU kernel has them.

    That is all input weights, then all hidden weights, then one bias for each, by layer and within it by direction.
    Room for a second set of biases may follow, and is not read. Dropout between the layers is always on.

    A call returns the output, h, c, and two placeholders for MindSpore's work space.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int,
        has_bias: bool,
        bidirectional: bool,
        dropout: float,
        proj_size: int = 0,
    ) -> None:
        _checks.only("LSTM", "proj_size", proj_size, 0)
        self.input_size = _checks.integer("LSTM", "input_size", input_size)
        self.hidden_size = _checks.integer("LSTM", "hidden_size", hidden_size)
        self.num_layers = _checks.integer("LSTM", "num_layers", num_layers)
        self.has_bias = _checks.flag("LSTM", "has_bias", has_bias)
        self.num_directions = 1 + _checks.flag("LSTM", "bidirectional", bidirectional)
        self.dropout = _checks.number("LSTM", "dropout", dropout, maximum=1.0)

    def __call__(self, input: Tensor, h: Tensor, c: Tensor, w: Tensor) -> tuple[Tensor, ...]:
        x, states = unwrap(input), (unwrap(h), unwrap(c))
        count = self.num_layers * self.num_directions
        if x.shape[2:] != (self.input_size,) or not h.shape == c.shape == (count, x.shape[1], self.hidden_size):
            raise ValueError(
                f"LSTM expects input of shape (time, batch, {self.input_size}), and h and c of shape ({count}, batch, "
                f"{self.hidden_size}), but got {input.shape}, {h.shape} and {c.shape}."
            )
        output, finals = _recurrence.run(x, states, self._unpack(unwrap(w)), self.num_directions, self.dropout)
        return old_spellings.Results(map(wrap, (output, *finals, x.new_zeros(1, 1), x.new_zeros(1, 1))))

    def _unpack(self, flat: torch.Tensor) -> list[_recurrence.Weights]:
        directions, rows = self.num_directions, 4 * self.hidden_size
        count = self.num_layers * directions
        widths = [self.input_size] * directions + [self.hidden_size * directions] * (count - directions)
        widths += [self.hidden_size] * count + [1] * count * self.has_bias
        needed = rows * sum(widths)
        if flat.numel() not in (needed, needed + rows * count * self.has_bias):
            raise ValueError(f"This LSTM needs {needed} weights, but w has shape {tuple(flat.shape)}.")
        parts = [part.reshape(rows, -1) for part in flat.flatten()[:needed].split([rows * n for n in widths])]
        return [
            _recurrence.Weights(parts[n], parts[count + n], parts[2 * count + n].flatten() if self.has_bias else None)
            for n in range(count)
        ]


_export_classes(globals())
