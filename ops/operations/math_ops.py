"""Arithmetic and reductions."""

from collections.abc import Sequence
from typing import Any

from cellnet import _checks
from cellnet.common import Tensor, complex_type, float_type, int32
from cellnet.common._wrapping import Axes, sizes
from cellnet.ops import function as F
from cellnet.ops.function.math_func import _real_div
from cellnet.ops.operations._from_functions import *  # noqa: F403
from cellnet.ops.primitive import Primitive, _export_classes


class RealDiv(Primitive):
    """``x / y``. Two integer tensors give an integer, rounded towards 0."""

    def __call__(self, x: Any, y: Any) -> Tensor:
        whole = all(isinstance(side, Tensor) and side.dtype not in (*float_type, *complex_type) for side in (x, y))
        return F.div(x, y, rounding_mode="trunc") if whole else _real_div(x, y)


class DivNoNan(Primitive):
    """``x / y``, and 0 where `y` is 0."""

    def __call__(self, x: Tensor, y: Any) -> Tensor:
        zero = F.equal(y, 0)
        return F.where(zero, 0, x / F.where(zero, 1, y))


class SquaredDifference(Primitive):
    """``(x - y) ** 2``."""

    def __call__(self, x: Any, y: Any) -> Tensor:
        return F.sub(x, y).square()


class MatMul(Primitive):
    """The product of two matrices, either of which may be transposed first."""

    def __init__(self, transpose_a: bool = False, transpose_b: bool = False) -> None:
        self.transpose_a = transpose_a
        self.transpose_b = transpose_b

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        return F.matmul(a.swapaxes(-1, -2) if self.transpose_a else a, b.swapaxes(-1, -2) if self.transpose_b else b)


class BatchMatMul(MatMul):
    """`MatMul` over the last two axes."""


class Einsum(Primitive):
    """`einsum` of a tuple of tensors."""

    def __init__(self, equation: str) -> None:
        self.equation = equation

    def __call__(self, operands: Sequence[Tensor]) -> Tensor:
        return F.einsum(self.equation, *operands)


class _Reduction(Primitive):
    _function: Any

    def __init__(self, keep_dims: bool = False) -> None:
        self.keep_dims = _checks.flag(self.name, "keep_dims", keep_dims)

    def __call__(self, x: Tensor, axis: Axes = ()) -> Tensor:
        return self._function(x, axis, self.keep_dims)


class ReduceMean(_Reduction):
    """The mean over the given axes; ``()`` means all."""

    _function = staticmethod(F.mean)


class ReduceMax(_Reduction):
    """The largest element over the given axes; ``()`` means all."""

    _function = staticmethod(F.amax)


class ReduceMin(_Reduction):
    """The smallest element over the given axes; ``()`` means all."""

    _function = staticmethod(F.amin)


class ReduceAll(_Reduction):
    """Whether all are true over the given axes; ``()`` means all."""

    _function = staticmethod(F.all)


class ReduceAny(_Reduction):
    """Whether any is true over the given axes; ``()`` means all."""

    _function = staticmethod(F.any)


class ReduceProd(_Reduction):
    """The product over the given axes, in the input's dtype; ``()`` means all."""

    def __call__(self, x: Tensor, axis: Axes = ()) -> Tensor:
        return F.prod(x, axis, self.keep_dims, x.dtype)


class ReduceSum(_Reduction):
    """The sum over the given axes, in the input's dtype; ``()`` means all, or with `skip_mode` none."""

    def __init__(self, keep_dims: bool = False, skip_mode: bool = False) -> None:
        super().__init__(keep_dims)
        self.skip_mode = skip_mode

    def __call__(self, x: Tensor, axis: Axes = ()) -> Tensor:
        return F.identity(x) if self.skip_mode and not sizes(axis) else F.sum(x, axis, self.keep_dims, dtype=x.dtype)


class Argmax(Primitive):
    """The index of the first largest element along `axis`."""

    def __init__(self, axis: int = -1, output_type: Any = int32) -> None:
        self.axis = axis
        self.output_type = output_type

    def __call__(self, x: Tensor) -> Tensor:
        return F.argmax(x, self.axis).to(self.output_type)


class ArgMaxWithValue(Primitive):
    """The indices of the largest elements along `axis`, and those elements."""

    def __init__(self, axis: int = 0, keep_dims: bool = False) -> None:
        self.axis = axis
        self.keep_dims = keep_dims

    def __call__(self, x: Tensor) -> tuple[Tensor, ...]:
        return F.max(x, self.axis, self.keep_dims)[::-1]


class Argmin(Primitive):
    """The index of the first smallest element along `axis`."""

    def __init__(self, axis: int = -1, output_type: Any = int32) -> None:
        self.axis = axis
        self.output_type = output_type

    def __call__(self, x: Tensor) -> Tensor:
        return F.argmin(x, self.axis).to(self.output_type)


class ArgMinWithValue(Primitive):
    """The indices of the smallest elements along `axis`, and those elements."""

    def __init__(self, axis: int = 0, keep_dims: bool = False) -> None:
        self.axis = axis
        self.keep_dims = keep_dims

    def __call__(self, x: Tensor) -> tuple[Tensor, ...]:
        return F.min(x, self.axis, self.keep_dims)[::-1]


class CumSum(Primitive):
    """The running sum: with `exclusive` of the elements before each, with `reverse` from the end."""

    def __init__(self, exclusive: bool = False, reverse: bool = False) -> None:
        self.exclusive = exclusive
        self.reverse = reverse

    def __call__(self, input: Tensor, axis: int) -> Tensor:
        x = input.flip((axis,)) if self.reverse else input
        if self.exclusive:
            x = F.concat((F.zeros_like(x.narrow(axis, 0, 1)), x.narrow(axis, 0, x.shape[axis] - 1)), axis)
        return x.cumsum(axis).flip((axis,)) if self.reverse else x.cumsum(axis)


class L2Normalize(Primitive):
    """``x / sqrt(max(sum(x ** 2), epsilon))`` along `axis`."""

    def __init__(self, axis: Axes = 0, epsilon: float = 1e-4) -> None:
        self.axis = axis
        self.epsilon = epsilon

    def __call__(self, x: Tensor) -> Tensor:
        return x / x.square().sum(self.axis, keepdims=True).clamp(self.epsilon).sqrt()


class L2Loss(Primitive):
    """``sum(x ** 2) / 2``."""

    def __call__(self, x: Tensor) -> Tensor:
        return x.square().sum() / 2


_export_classes(globals())
