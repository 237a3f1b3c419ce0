"""Linear algebra beyond the plain matrix product, and complex numbers."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from cellnet.common import Tensor
from cellnet.common._wrapping import sizes, unwrap, wrap
from cellnet.ops._declaration import op
from cellnet.ops.function._operands import integers_on_cpu, tensors
from cellnet.ops.function.math_func import _factors, matmul


@op(method=True, in_place=True)
def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """``beta * input + alpha * (mat1 @ mat2)``. With ``beta=0``, not even a NaN in `input` counts."""
    product = alpha * matmul(mat1, mat2)
    return product + beta * input if beta else product


@op(method=True)
def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    """`addmm` for batches of matrices."""
    return addmm(input, batch1, batch2, beta=beta, alpha=alpha)


@op()
def mv(mat: Tensor, vec: Tensor) -> Tensor:
    """The product of a matrix and a vector."""
    return integers_on_cpu(torch.mv, *_factors(mat, vec))


@op(method=True)
def inner(input: Tensor, other: Tensor) -> Tensor:
    """The sums of products over the last axis of both."""
    return integers_on_cpu(torch.inner, *_factors(input, other))


@op()
def tensor_dot(x1: Tensor, x2: Tensor, axes: Any) -> Tensor:
    """The sums of products over a pair of lists of axes, or over the last `axes` of `x1` and the first of `x2`."""
    dims = axes if isinstance(axes, int) else [list(sizes(side)) for side in axes]
    return integers_on_cpu(functools.partial(torch.tensordot, dims=dims), *_factors(x1, x2))


@op()
def batch_dot(x1: Tensor, x2: Tensor, axes: Any = None) -> Tensor:
    """`dot` of each pair of samples, or the same over `axes`, one of each. The result has two axes at least."""
    first, second = (-1, -2 if x2.ndim > 2 else -1) if axes is None else (sizes(axes) * 2)[:2]
    if first % x1.ndim == 0 or second % x2.ndim == 0 or x1.shape[0] != x2.shape[0]:
        raise ValueError(
            f"batch_dot needs one batch size, and axes other than the batch's, but got shapes {x1.shape} and "
            f"{x2.shape} with axes={axes}."
        )
    a, b = x1.moveaxis(first, -1), x2.moveaxis(second, 1)
    rows, columns = a.shape[1:-1], b.shape[2:]
    product = matmul(a.reshape(a.shape[0], math.prod(rows), -1), b.reshape(b.shape[0], -1, math.prod(columns)))
    return product.reshape(a.shape[0], *((*rows, *columns) or (1,)))


@op(synonyms=True, method=True)
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """The cross products along `dim`, by default the first axis of size 3."""
    if dim is None and 3 not in input.shape:
        raise ValueError(f"cross needs an axis of size 3, but got shape {input.shape}.")
    return wrap(torch.linalg.cross(*tensors(input, other), dim=input.shape.index(3) if dim is None else dim))


@op(method=True)
def inverse(input: Tensor) -> Tensor:
    """The inverse of each matrix. That of a singular one is not finite."""
    return _widely(lambda data: torch.linalg.inv_ex(data)[0], input)


@op(method=True)
def det(input: Tensor) -> Tensor:
    """The determinant of each matrix."""
    return _widely(torch.linalg.det, input)


@op(method=True, primitive="Svd(full_matrices, compute_uv)")
def svd(input: Tensor, full_matrices: bool = False, compute_uv: bool = True) -> Any:
    """`s`, `u` and `v` such that ``input = u @ diag(s) @ v.T``, or `s` alone."""
    if not compute_uv:
        return wrap(torch.linalg.svdvals(unwrap(input)))
    u, s, transposed = torch.linalg.svd(unwrap(input), full_matrices)
    return wrap(s), wrap(u), wrap(transposed.mH.resolve_conj())


@op(method=True, primitive="Real")
def real(input: Tensor) -> Tensor:
    """The real parts."""
    return wrap(unwrap(input).real)


@op(method=True, primitive="Imag")
def imag(input: Tensor) -> Tensor:
    """The imaginary parts, which for real numbers are 0."""
    data = unwrap(input)
    return wrap(data.imag if data.is_complex() else torch.zeros_like(data))


@op(method=True, primitive="Conj")
def conj(input: Tensor) -> Tensor:
    """The complex conjugates."""
    return wrap(unwrap(input).conj().resolve_conj())


@op()
def view_as_real(input: Tensor) -> Tensor:
    """Complex numbers as pairs, along a new last axis."""
    return wrap(torch.view_as_real(unwrap(input)))


def _widely(function: Callable[[torch.Tensor], torch.Tensor], input: Tensor) -> Tensor:
    """torch factors no matrix of 16-bit floats."""
    data = unwrap(input)
    is_narrow = data.dtype in (torch.float16, torch.bfloat16)
    return wrap(function(data.float()).to(data.dtype) if is_narrow else function(data))
