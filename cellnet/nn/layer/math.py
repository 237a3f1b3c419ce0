"""Single operations as Cells, which MindSpore 1.x programs use."""

from typing import Any

import numpy as np
import torch

from cellnet import _checks, ops
from cellnet.common import Tensor, float32, int32
from cellnet.common._tree import with_tag_of
from cellnet.common._wrapping import axes, wrap
from cellnet.nn.cell import Cell
from cellnet.nn.layer import _weights
from cellnet.ops._formulas import widened

__all__ = ["ClipByNorm", "MatMul", "Norm", "OneHot", "Range", "Tril", "Triu"]


class Norm(Cell):
    """The 2-norm over `axis`, by default over all axes."""

    def __init__(self, axis: Any = (), keep_dims: bool = False) -> None:
        super().__init__()
        self.axis, self.keep_dims = axis, _checks.flag("Norm", "keep_dims", keep_dims)

    def construct(self, x: Tensor) -> Tensor:
        _weights.check_floating(self, x)
        return wrap(torch.linalg.vector_norm(x._data, dim=axes(self.axis), keepdim=self.keep_dims))


class ClipByNorm(Cell):
    """``x * clip_norm / max(norm, clip_norm)`` in float32 at least, where `norm` is `Norm` over `axis`.

    >>> ClipByNorm()(Tensor([3.0, 4.0]), Tensor(2.5)).tolist()
    [1.5, 2.0]
    """

    def __init__(self, axis: Any = None) -> None:
        super().__init__()
        self.axis = axis

    def construct(self, x: Tensor, clip_norm: Any) -> Tensor:
        _weights.check_floating(self, x)
        wide = widened(x)
        norm = wrap(torch.linalg.vector_norm(wide._data, dim=axes(self.axis), keepdim=True))
        clipped = wide * (clip_norm / ops.maximum(norm, clip_norm))
        return with_tag_of(x, clipped.reshape(x.shape).to(wide.dtype))


class MatMul(Cell):
    """`ops.matmul`, with the last two axes of either factor swapped first. A vector stays as it is."""

    def __init__(self, transpose_x1: bool = False, transpose_x2: bool = False) -> None:
        super().__init__()
        self.transpose_x1 = _checks.flag("MatMul", "transpose_x1", transpose_x1)
        self.transpose_x2 = _checks.flag("MatMul", "transpose_x2", transpose_x2)

    def construct(self, x1: Tensor, x2: Tensor) -> Tensor:
        factors = (x1, self.transpose_x1), (x2, self.transpose_x2)
        return ops.matmul(*(x.swapaxes(-1, -2) if swapped and x.ndim > 1 else x for x, swapped in factors))


class OneHot(Cell):
    """`ops.one_hot` with values of `dtype`."""

    def __init__(
        self, axis: int = -1, depth: int = 1, on_value: Any = 1.0, off_value: Any = 0.0, dtype: Any = float32
    ) -> None:
        super().__init__()
        self.axis, self.depth = axis, _checks.integer("OneHot", "depth", depth)
        self.on_value, self.off_value, self.dtype = on_value, off_value, dtype

    def construct(self, indices: Tensor) -> Tensor:
        values = ops.cast(self.on_value, self.dtype), ops.cast(self.off_value, self.dtype)
        return ops.one_hot(indices, self.depth, *values, self.axis)


class Range(Cell):
    """Returns ``numpy.arange(start, limit, delta)`` as int32 or float32."""

    def __init__(self, start: float, limit: float | None = None, delta: float = 1) -> None:
        super().__init__()
        if delta == 0:
            raise ValueError("Range: delta must not be 0.")
        values = np.arange(start, limit, delta)
        self.ms_tensor = Tensor(values, float32 if values.dtype.kind == "f" else int32)

    def construct(self) -> Tensor:
        return self.ms_tensor.copy()


class Tril(Cell):
    """Zero what lies above diagonal `k` of the last two axes."""

    def construct(self, x: Tensor, k: int = 0) -> Tensor:
        return ops.tril(x, k)


class Triu(Cell):
    """Zero what lies below diagonal `k` of the last two axes."""

    def construct(self, x: Tensor, k: int = 0) -> Tensor:
        return ops.triu(x, k)
