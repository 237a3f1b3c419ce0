"""Padding of the last one, two or three axes."""

import math
from typing import Any

from cellnet import _checks, ops
from cellnet.common import Tensor
from cellnet.nn.cell import Cell

__all__ = [
    "ConstantPad1d", "ConstantPad2d", "ConstantPad3d", "ReflectionPad1d", "ReflectionPad2d", "ReflectionPad3d",
    "ReplicationPad1d", "ReplicationPad2d", "ReplicationPad3d", "ZeroPad2d",
]  # fmt: skip


class _Pad(Cell):
    _rank: int

    def __init__(self, padding: Any) -> None:
        super().__init__()
        widths = padding if isinstance(padding, tuple | list) else (padding,) * 2 * self._rank
        if len(widths) not in range(2, 2 * self._rank + 1, 2):
            raise ValueError(
                f"{self.cls_name}: padding must be one integer, or a (before, after) for each of up to {self._rank} "
                f"axes from the last one back, but got {padding!r}."
            )
        self.padding = _checks.integers(self.cls_name, "padding", widths, len(widths), minimum=-(2**63))

    def _padded_shape(self, x: Tensor) -> tuple[int, ...]:
        """The sizes of the axes that are padded."""
        count = len(self.padding) // 2
        if x.ndim < count:
            raise ValueError(f"{self._describe()} pads {count} axes but got shape {x.shape}. Reshape the input.")
        return x.shape[-count:]

    def extend_repr(self) -> str:
        return f"padding={self.padding}"


class _ConstantPad(_Pad):
    def __init__(self, padding: Any, value: float) -> None:
        super().__init__(padding)
        self.value = value

    def construct(self, x: Tensor) -> Tensor:
        self._padded_shape(x)
        return ops.pad(x, self.padding, value=self.value)


class _EdgePad(_Pad):
    _mode: str

    def construct(self, x: Tensor) -> Tensor:
        shape = self._padded_shape(x)
        leading = x.shape[: -len(shape)]
        # torch wants one or two axes in front of the padded ones.
        padded = ops.pad(x.reshape(math.prod(leading), 1, *shape), self.padding, self._mode)
        return padded.reshape(*leading, *padded.shape[2:])


class ConstantPad1d(_ConstantPad):
    """`ConstantPad2d` for the last axis."""

    _rank = 1


class ConstantPad2d(_ConstantPad):
    """Extend the last two axes with `value`. `padding` is a number or (left, right, top, bottom); a negative one cuts.

    >>> ConstantPad2d((1, 0, 0, -1), 9)(Tensor([[1, 2], [3, 4]])).tolist()
    [[9, 1, 2]]
    """

    _rank = 2


class ConstantPad3d(_ConstantPad):
    """`ConstantPad2d` for the last three axes."""

    _rank = 3


class ZeroPad2d(_ConstantPad):
    """`ConstantPad2d` with zeros."""

    _rank = 2

    def __init__(self, padding: Any) -> None:
        super().__init__(padding, 0)


class ReflectionPad1d(_EdgePad):
    """`ReflectionPad2d` for the last axis."""

    _rank, _mode = 1, "reflect"


class ReflectionPad2d(_EdgePad):
    """Extend the last two axes with their mirror image, without the edge. `padding` is as for `ConstantPad2d`."""

    _rank, _mode = 2, "reflect"


class ReflectionPad3d(_EdgePad):
    """`ReflectionPad2d` for the last three axes."""

    _rank, _mode = 3, "reflect"


class ReplicationPad1d(_EdgePad):
    """`ReplicationPad2d` for the last axis."""

    _rank, _mode = 1, "replicate"


class ReplicationPad2d(_EdgePad):
    """Extend the last two axes with copies of their edge. `padding` is as for `ConstantPad2d`."""

    _rank, _mode = 2, "replicate"


class ReplicationPad3d(_EdgePad):
    """`ReplicationPad2d` for the last three axes."""

    _rank, _mode = 3, "replicate"
