"""Arithmetic and reductions."""

from typing import Any

from cellnet import _checks
from cellnet.common import Tensor, int32
from cellnet.common.tensor import Axes
from cellnet.ops import function as F
from cellnet.ops.primitive import Primitive

__all__ = ["Add", "Argmax", "Equal", "MatMul", "Mul", "ReduceMean", "ReduceSum", "Square", "Sub"]


class Add(Primitive):
    """`add` as a class."""

    __call__ = staticmethod(F.add)


class Sub(Primitive):
    """`sub` as a class."""

    __call__ = staticmethod(F.sub)


class Mul(Primitive):
    """`mul` as a class."""

    __call__ = staticmethod(F.mul)


class Square(Primitive):
    """`square` as a class."""

    __call__ = staticmethod(F.square)


class Equal(Primitive):
    """`equal` as a class."""

    __call__ = staticmethod(F.equal)


class MatMul(Primitive):
    """The product of two matrices, either of which may be transposed first."""

    def __init__(self, transpose_a: bool = False, transpose_b: bool = False) -> None:
        self.transpose_a, self.transpose_b = transpose_a, transpose_b

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        return F.matmul(a.T if self.transpose_a else a, b.T if self.transpose_b else b)


class ReduceMean(Primitive):
    """The mean over the given axes; ``()`` means all."""

    def __init__(self, keep_dims: bool = False) -> None:
        self.keep_dims = keep_dims

    def __call__(self, x: Tensor, axis: Axes = ()) -> Tensor:
        return F.mean(x, axis, self.keep_dims)


class ReduceSum(Primitive):
    """The sum over the given axes, in the input's dtype; ``()`` means all."""

    def __init__(self, keep_dims: bool = False, skip_mode: bool = False) -> None:
        _checks.only("ReduceSum", "skip_mode", skip_mode, False)
        self.keep_dims = keep_dims

    def __call__(self, x: Tensor, axis: Axes = ()) -> Tensor:
        return F.sum(x, axis, self.keep_dims, dtype=x.dtype)


class Argmax(Primitive):
    """The index of the first largest element along `axis`."""

    def __init__(self, axis: int = -1, output_type: Any = int32) -> None:
        self.axis, self.output_type = axis, output_type

    def __call__(self, x: Tensor) -> Tensor:
        return F.cast(F.argmax(x, self.axis), self.output_type)
