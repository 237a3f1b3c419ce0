"""A layer, batch normalization and an activation in one Cell."""

from typing import Any

from cellnet import _checks
from cellnet.common import Tensor
from cellnet.nn.cell import Cell
from cellnet.nn.layer.activation import LeakyReLU, get_activation
from cellnet.nn.layer.basic import Dense
from cellnet.nn.layer.conv import Conv2d
from cellnet.nn.layer.normalization import BatchNorm1d, BatchNorm2d

__all__ = ["Conv2dBnAct", "DenseBnAct"]


class _BnAct(Cell):
    def _add_tail(self, batchnorm: Cell, has_bn: bool, activation: Any, alpha: float, after_fake: bool) -> None:
        self.has_bn = _checks.flag(self.cls_name, "has_bn", has_bn)
        self.has_act, self.after_fake = activation is not None, after_fake
        if has_bn:
            self.batchnorm = batchnorm
        self.activation = LeakyReLU(alpha) if activation == "leakyrelu" else get_activation(activation)

    def _tail(self, x: Tensor) -> Tensor:
        x = self.batchnorm(x) if self.has_bn else x
        return self.activation(x) if self.has_act else x


class Conv2dBnAct(_BnAct):
    """`Conv2d`, then `BatchNorm2d` with `has_bn`, then `activation` if there is one.

    Args:
        alpha: The slope for ``activation='leakyrelu'``.
        after_fake: Read only by MindSpore's quantization.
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
        weight_init: Any = "normal",
        bias_init: Any = "zeros",
        has_bn: bool = False,
        momentum: float = 0.997,
        eps: float = 1e-5,
        activation: Any = None,
        alpha: float = 0.2,
        after_fake: bool = True,
    ) -> None:
        super().__init__()
        window = kernel_size, stride, pad_mode, padding, dilation
        self.conv = Conv2d(in_channels, out_channels, *window, group, has_bias, weight_init, bias_init)
        self._add_tail(BatchNorm2d(out_channels, eps, momentum), has_bn, activation, alpha, after_fake)

    def construct(self, x: Tensor) -> Tensor:
        return self._tail(self.conv(x))


class DenseBnAct(_BnAct):
    """`Conv2dBnAct` with `Dense` and `BatchNorm1d`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        weight_init: Any = "normal",
        bias_init: Any = "zeros",
        has_bias: bool = True,
        has_bn: bool = False,
        momentum: float = 0.9,
        eps: float = 1e-5,
        activation: Any = None,
        alpha: float = 0.2,
        after_fake: bool = True,
    ) -> None:
        super().__init__()
        self.dense = Dense(in_channels, out_channels, weight_init, bias_init, has_bias)
        self._add_tail(BatchNorm1d(out_channels, eps, momentum), has_bn, activation, alpha, after_fake)

    def construct(self, x: Tensor) -> Tensor:
        return self._tail(self.dense(x))
