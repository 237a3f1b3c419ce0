"""Arithmetic and reductions."""

from collections.abc import Sequence
from typing import Any

import torch

from cellnet import _checks
from cellnet.common import Tensor, complex_type, float_type, int32
from cellnet.common._wrapping import Axes, axes, sizes, unwrap, wrap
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


class _Running(Primitive):
    _function: Any
    _neutral: int

    def __init__(self, exclusive: bool = False, reverse: bool = False) -> None:
        self.exclusive = exclusive
        self.reverse = reverse

    def _along(self, input: Tensor, axis: int) -> Tensor:
        x = input.flip((axis,)) if self.reverse else input
        if self.exclusive:
            x = F.concat((F.full_like(x.narrow(axis, 0, 1), self._neutral), x.narrow(axis, 0, x.shape[axis] - 1)), axis)
        return self._function(x, axis).flip((axis,)) if self.reverse else self._function(x, axis)


class CumSum(_Running):
    """The running sum: with `exclusive` of the elements before each, with `reverse` from the end."""

    _function, _neutral = staticmethod(F.cumsum), 0

    def __call__(self, input: Tensor, axis: int) -> Tensor:
        return self._along(input, axis)


class CumProd(_Running):
    """Like `CumSum`, the running product."""

    _function, _neutral = staticmethod(F.cumprod), 1

    def __call__(self, x: Tensor, axis: int) -> Tensor:
        return self._along(x, axis).to(x.dtype)


class LpNorm(Primitive):
    """The `p`-norm over `axis`, and `epsilon` at least."""

    def __init__(self, axis: Axes, p: int = 2, keep_dims: bool = False, epsilon: float = 1e-12) -> None:
        self.axis, self.p, self.keep_dims, self.epsilon = axis, p, keep_dims, epsilon

    def __call__(self, input: Tensor) -> Tensor:
        norm = torch.linalg.vector_norm(unwrap(input), self.p, axes(self.axis), self.keep_dims)
        return wrap(norm).clamp(self.epsilon)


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


class Rint(Primitive):
    """`round` to whole numbers."""

    def __call__(self, input_x: Tensor) -> Tensor:
        return F.round(input_x)


class FloatStatus(Primitive):
    """``[1.0]`` if some element is infinite or NaN, and otherwise ``[0.0]``."""

    def __call__(self, x: Tensor) -> Tensor:
        return (~x.isfinite().all()).float().reshape(1)


class MatrixInverse(Primitive):
    """`inverse`, or with `adjoint` that of the conjugate transpose."""

    def __init__(self, adjoint: bool = False) -> None:
        self.adjoint = adjoint

    def __call__(self, x: Tensor) -> Tensor:
        return F.inverse(x.mT.conj() if self.adjoint else x)


class Complex(Primitive):
    """Complex numbers from their two parts."""

    def __call__(self, real: Tensor, imag: Tensor) -> Tensor:
        return wrap(torch.complex(unwrap(real), unwrap(imag)))


class FFTWithSize(Primitive):
    """The Fourier transform of the last `signal_ndim` axes, or its `inverse`.

    With `real` the signal is real, and its spectrum one-sided. `signal_sizes` then gives the inverse's shape.
    """

    def __init__(
        self,
        signal_ndim: int,
        inverse: bool,
        real: bool,
        norm: str = "backward",
        onesided: bool = True,
        signal_sizes: Sequence[int] = (),
    ) -> None:
        _checks.only("FFTWithSize", "onesided", onesided or not real, True)
        self.signal_ndim = _checks.integer("FFTWithSize", "signal_ndim", signal_ndim)
        self.inverse, self.real, self.norm, self.signal_sizes = inverse, real, norm, tuple(signal_sizes)

    def __call__(self, x: Tensor) -> Tensor:
        transform = getattr(torch.fft, f"{'i' * self.inverse}{'r' * self.real}fftn")
        shape = self.signal_sizes[-self.signal_ndim :] if self.inverse and self.real else ()
        return wrap(transform(unwrap(x), shape or None, tuple(range(-self.signal_ndim, 0)), self.norm))


_export_classes(globals())
