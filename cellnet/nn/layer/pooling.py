"""Pooling."""

from typing import Any

from cellnet import _checks, ops
from cellnet.common import Tensor
from cellnet.nn.cell import Cell
from cellnet.ops import _windows
from cellnet.ops._shared import _avg_pool_same, _max_pool_same

__all__ = [
    "AdaptiveAvgPool1d", "AdaptiveAvgPool2d", "AdaptiveAvgPool3d", "AdaptiveMaxPool1d", "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d", "AvgPool1d", "AvgPool2d", "AvgPool3d", "MaxPool1d", "MaxPool2d", "MaxPool3d",
]  # fmt: skip

_AXES = {1: "length", 2: "height, width", 3: "depth, height, width"}


class _Pool(Cell):
    #: The number of axes that it pools over.
    _rank: int

    def _check(self, x: Tensor) -> None:
        if x.ndim - self._rank not in (1, 2):
            raise ValueError(
                f"{self._describe()} expects shape (batch, channels, {_AXES[self._rank]}), with or without the batch, "
                f"but got {x.shape}. Reshape the input."
            )


class _WindowPool(_Pool):
    def __init__(self, kernel_size: Any, stride: Any, pad_mode: str, padding: tuple[int, ...], ceil_mode: bool) -> None:
        super().__init__()
        owner = type(self).__name__
        self.kernel_size = _windows.pair(owner, "kernel_size", kernel_size, self._rank)
        self.stride = _windows.pair(owner, "stride", stride, self._rank)
        self.padding, self.pad_mode = padding, _windows.pad_mode(owner, pad_mode, padding)
        self.ceil_mode = ceil_mode

    def extend_repr(self) -> str:
        return f"kernel_size={self.kernel_size}, stride={self.stride}, pad_mode={self.pad_mode}"


class _MaxPool(_WindowPool):
    def __init__(
        self,
        kernel_size: Any = 1,
        stride: Any = 1,
        pad_mode: str = "valid",
        padding: Any = 0,
        dilation: Any = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        owner = type(self).__name__
        sides = _checks.integers(owner, "padding", padding, self._rank, minimum=0)
        super().__init__(kernel_size, stride, pad_mode, sides, ceil_mode)
        self.dilation, self.return_indices = _windows.pair(owner, "dilation", dilation, self._rank), return_indices
        if self.pad_mode != "pad" and (max(self.dilation) > 1 or return_indices or ceil_mode):
            raise ValueError(f"{owner}: dilation, return_indices and ceil_mode need pad_mode='pad'.")

    def construct(self, x: Tensor) -> Any:
        self._check(x)
        if self._rank > 1:
            return self._pool(x, self.kernel_size, self.stride, self.padding, self.dilation)
        window = (1, *self.kernel_size), (1, *self.stride), (0, *self.padding), (1, *self.dilation)
        result = self._pool(x.unsqueeze(-2), *window)
        return tuple(part.squeeze(-2) for part in result) if self.return_indices else result.squeeze(-2)

    def _pool(self, x: Tensor, kernel: Any, stride: Any, padding: Any, dilation: Any) -> Any:
        if self.pad_mode == "same":
            return _max_pool_same(x, kernel, stride)
        pool: Any = ops.max_pool3d if self._rank == 3 else ops.max_pool2d
        return pool(x, kernel, stride, padding, dilation, return_indices=self.return_indices, ceil_mode=self.ceil_mode)


class MaxPool1d(_MaxPool):
    """`MaxPool2d` along the last axis."""

    _rank = 1


class MaxPool2d(_MaxPool):
    """The maximum of each window. The stride defaults to 1, and in a tie the first element gets the gradient.

    `pad_mode` is as for `Conv2d`. `padding`, `dilation`, `return_indices` and `ceil_mode` need ``pad_mode='pad'``.
    """

    _rank = 2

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
        _checks.only("MaxPool2d", "data_format", data_format, "NCHW")
        super().__init__(kernel_size, stride, pad_mode, padding, dilation, return_indices, ceil_mode)


class MaxPool3d(_MaxPool):
    """`MaxPool2d` over depth, height and width."""

    _rank = 3


class _AvgPool(_WindowPool):
    def __init__(
        self,
        kernel_size: Any = 1,
        stride: Any = 1,
        pad_mode: str = "valid",
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        owner = type(self).__name__
        sides = _windows.sides(owner, padding, self._rank)
        super().__init__(kernel_size, stride, pad_mode, sides, _checks.flag(owner, "ceil_mode", ceil_mode))
        self.count_include_pad = _checks.flag(owner, "count_include_pad", count_include_pad)
        self.divisor_override = divisor_override
        if divisor_override is not None:
            _checks.integer(owner, "divisor_override", divisor_override)
        if self.pad_mode == "same":
            _checks.only(f"{owner} with pad_mode='same'", "ceil_mode", ceil_mode, False)

    def construct(self, x: Tensor) -> Tensor:
        self._check(x)
        sides = self.padding
        if self.pad_mode == "same":
            if self._rank < 3:
                return _avg_pool_same(x, self.kernel_size, self.stride, self.divisor_override)
            sides = _windows.same_padding(x.shape[-3:], self.kernel_size, self.stride, (1, 1, 1))
        options = self.kernel_size, self.stride, sides, self.ceil_mode, self.count_include_pad
        if self._rank == 1:
            return ops.avg_pool1d(x, *options)
        return (ops.avg_pool2d if self._rank == 2 else ops.avg_pool3d)(x, *options, self.divisor_override)


class AvgPool1d(_AvgPool):
    """`AvgPool2d` along the last axis."""

    _rank = 1

    def __init__(
        self,
        kernel_size: Any = 1,
        stride: Any = 1,
        pad_mode: str = "valid",
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(kernel_size, stride, pad_mode, padding, ceil_mode, count_include_pad)


class AvgPool2d(_AvgPool):
    """The mean of each window. The stride defaults to 1, and ``'same'`` leaves its padding out of the divisor.

    `pad_mode` is as for `Conv2d`, and the arguments after it are as for `ops.avg_pool2d`.
    """

    _rank = 2

    def __init__(
        self,
        kernel_size: Any = 1,
        stride: Any = 1,
        pad_mode: str = "valid",
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
        data_format: str = "NCHW",
    ) -> None:
        _checks.only("AvgPool2d", "data_format", data_format, "NCHW")
        super().__init__(kernel_size, stride, pad_mode, padding, ceil_mode, count_include_pad, divisor_override)


class AvgPool3d(_AvgPool):
    """`AvgPool2d` over depth, height and width. Here `count_include_pad` applies to the padding of ``'same'`` too."""

    _rank = 3


class _AdaptivePool(_Pool):
    def __init__(self, output_size: Any) -> None:
        super().__init__()
        sizes = output_size if isinstance(output_size, tuple | list) else (output_size,) * self._rank
        _checks.integers(self.cls_name, "output_size", [1 if size is None else size for size in sizes], self._rank)
        self.output_size: Any = tuple(sizes) if self._rank > 1 else sizes[0]


class _AdaptiveAvgPool(_AdaptivePool):
    def construct(self, input: Tensor) -> Tensor:
        self._check(input)
        pools: Any = ops.adaptive_avg_pool1d, ops.adaptive_avg_pool2d, ops.adaptive_avg_pool3d
        return pools[self._rank - 1](input, self.output_size)


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """`AdaptiveAvgPool2d` along the last axis."""

    _rank = 1


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """Means over windows that are chosen to give `output_size`. None for the height or the width keeps it."""

    _rank = 2


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """`AdaptiveAvgPool2d` over depth, height and width."""

    _rank = 3


class AdaptiveMaxPool1d(_AdaptivePool):
    """`AdaptiveMaxPool2d` along the last axis."""

    _rank = 1

    def construct(self, x: Tensor) -> Tensor:
        self._check(x)
        return ops.adaptive_max_pool1d(x, self.output_size)


class _AdaptiveMaxPool(_AdaptivePool):
    def __init__(self, output_size: Any, return_indices: bool = False) -> None:
        super().__init__(output_size)
        self.return_indices = _checks.flag(self.cls_name, "return_indices", return_indices)

    def construct(self, input: Tensor) -> Any:
        self._check(input)
        pool = ops.adaptive_max_pool2d if self._rank == 2 else ops.adaptive_max_pool3d
        return pool(input, self.output_size, self.return_indices)


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """The maxima of the windows of `AdaptiveAvgPool2d`, and with `return_indices` their positions in each plane."""

    _rank = 2


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """`AdaptiveMaxPool2d` over depth, height and width."""

    _rank = 3
