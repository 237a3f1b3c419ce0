"""Pooling."""

from typing import Any

from cellnet import _checks, ops
from cellnet.common import Tensor
from cellnet.nn.cell import Cell
from cellnet.ops import _windows
from cellnet.ops.function.nn_func import _max_pool_same

__all__ = ["MaxPool2d"]


class MaxPool2d(Cell):
    """The maximum of each window. The stride defaults to 1, and in a tie the first element gets the gradient.

    `pad_mode` is as for `Conv2d`. `padding`, `dilation`, `return_indices` and `ceil_mode` need ``pad_mode='pad'``.
    """

    def __init__(
        self,
        kernel_size: Any = 1,
        stride: Any = 1,
        pad_mode: str = "valid",
        padding: Any = 0,
        dilation: Any = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
        data_format: str = "NCHW",
    ) -> None:
        super().__init__()
        _checks.only("MaxPool2d", "data_format", data_format, "NCHW")
        self.kernel_size = _windows.pair("MaxPool2d", "kernel_size", kernel_size)
        self.stride = _windows.pair("MaxPool2d", "stride", stride)
        self.padding = _checks.integers("MaxPool2d", "padding", padding, 2, minimum=0)
        self.dilation = _windows.pair("MaxPool2d", "dilation", dilation)
        self.pad_mode = _windows.pad_mode("MaxPool2d", pad_mode, self.padding)
        self.return_indices, self.ceil_mode = return_indices, ceil_mode
        if self.pad_mode != "pad" and (self.dilation != (1, 1) or return_indices or ceil_mode):
            raise ValueError("MaxPool2d: dilation, return_indices and ceil_mode need pad_mode='pad'.")

    def construct(self, x: Tensor) -> Any:
        if self.pad_mode == "same":
            return _max_pool_same(x, self.kernel_size, self.stride)
        return ops.max_pool2d(
            x, self.kernel_size, self.stride, self.padding, self.dilation, self.return_indices, self.ceil_mode
        )

    def extend_repr(self) -> str:
        return f"kernel_size={self.kernel_size}, stride={self.stride}, pad_mode={self.pad_mode}"
