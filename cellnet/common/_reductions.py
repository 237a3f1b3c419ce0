"""Operations along axes: sums, extremes, statistics and sorting. Tensor and `cellnet.ops` both offer them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from cellnet import _checks
from cellnet.common._wrapping import WIDE_UNSIGNED, Axes, any_spelling, axes, optional_dtype, unwrap, widened, wrap

if TYPE_CHECKING:
    from cellnet.common.tensor import Tensor

__all__ = [
    "all", "amax", "amin", "any", "argmax", "argmin", "argsort", "cumprod", "cumsum", "logsumexp", "max", "mean", "min",
    "norm", "prod", "sort", "std", "sum", "topk", "var",
]  # fmt: skip


def _accumulate(function: Callable[[torch.Tensor], torch.Tensor], input: Any, dtype: Any) -> Tensor:
    """Apply `function` in `dtype`. Without one, torch's rule holds: small integers become int64."""
    data = unwrap(input)
    target = optional_dtype(dtype) or (data.dtype if data.dtype in WIDE_UNSIGNED else None)
    return wrap(function(data) if target is None else function(widened(data.to(target))).to(target))


@any_spelling
def sum(input: Tensor, dim: Axes = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """The sum over `dim`, or over everything."""
    return _accumulate(lambda data: data.sum(axes(dim), keepdim), input, dtype)


@any_spelling
def mean(x: Tensor, axis: Axes = None, keep_dims: bool = False, *, dtype: Any = None) -> Tensor:
    """The mean over `axis`, or over everything. That of integers is rounded towards 0."""
    data = unwrap(x)
    target = optional_dtype(dtype) or data.dtype
    if target == torch.bool:
        raise TypeError("mean needs numbers, but got Bool. Cast the tensor with astype(float32).")
    return wrap(data.to(target if target.is_floating_point else torch.float64).mean(axes(axis), keep_dims).to(target))


@any_spelling
def prod(input: Tensor, axis: Axes = None, keep_dims: bool = False, dtype: Any = None) -> Tensor:
    """The product over `axis`, or over everything."""

    def product(data: torch.Tensor) -> torch.Tensor:
        over = axes(axis) or tuple(range(data.ndim))
        for dim in over:
            data = data.prod(dim, True)
        return data if keep_dims else data.squeeze(over)

    return _accumulate(product, input, dtype)


def _extreme(name: str, doc: str) -> Callable[..., Tensor]:
    def apply(
        input: Tensor, axis: Axes = None, keepdims: bool = False, *, initial: Any = None, where: Any = None
    ) -> Tensor:
        _refuse_masks(name, initial, where)
        data = unwrap(input)
        return wrap(getattr(widened(data), name)(axes(axis) or (), keepdims).to(data.dtype))

    apply.__name__, apply.__qualname__, apply.__doc__ = name, name, doc
    return any_spelling(apply)


def _extreme_and_index(name: str, doc: str) -> Callable[..., tuple[Tensor, Tensor]]:
    def apply(
        input: Tensor, axis: int | None = None, keepdims: bool = False, *, initial: Any = None, where: Any = None
    ) -> tuple[Tensor, Tensor]:
        _refuse_masks(name, initial, where)
        data = unwrap(input)
        if axis is None:
            return (amax if name == "max" else amin)(data, None, keepdims), wrap(data.new_zeros((), dtype=torch.int64))
        values, positions = getattr(widened(data), name)(axis, keepdims)
        return wrap(values.to(data.dtype)), wrap(positions)

    apply.__name__, apply.__qualname__, apply.__doc__ = name, name, doc
    return any_spelling(apply)


def _refuse_masks(owner: str, initial: Any, where: Any) -> None:
    _checks.only(owner, "initial", initial, None)
    if where is not None and where is not True:
        raise NotImplementedError(f"{owner}: where is not implemented. Apply masked_fill to the input first.")


amax = _extreme("amax", "The largest element over `axis`, or of all. Equal ones share the gradient.")
amin = _extreme("amin", "The smallest element over `axis`, or of all. Equal ones share the gradient.")
max = _extreme_and_index("max", "The largest elements along `axis` and their indices. With no axis the index is 0.")
min = _extreme_and_index("min", "The smallest elements along `axis` and their indices. With no axis the index is 0.")


def _ordered(input: Any) -> torch.Tensor:
    data = widened(unwrap(input))
    return data.byte() if data.dtype == torch.bool else data


@any_spelling
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The int64 index of the first largest element along `dim`, or in the flattened tensor."""
    return wrap(_ordered(input).argmax(dim, keepdim))


@any_spelling
def argmin(input: Tensor, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The int32 index of the first smallest element along `axis`, or in the flattened tensor."""
    return wrap(_ordered(input).argmin(axis, keepdims).int())


@any_spelling
def var(input: Tensor, axis: Axes = None, ddof: int = 0, keepdims: bool = False) -> Tensor:
    """The variance, with the divisor ``n - ddof``."""
    return wrap(unwrap(input).var(axes(axis), correction=int(ddof), keepdim=keepdims))


@any_spelling
def std(input: Tensor, axis: Axes = None, ddof: int = 0, keepdims: bool = False) -> Tensor:
    """The standard deviation, with the divisor ``n - ddof``."""
    return wrap(unwrap(input).std(axes(axis), correction=int(ddof), keepdim=keepdims))


@any_spelling
def norm(A: Tensor, ord: Any = None, dim: Axes = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """A vector norm over one axis or a matrix norm over two. By default, the 2-norm of all elements."""
    return wrap(torch.linalg.norm(unwrap(A), ord, axes(dim), keepdim, dtype=optional_dtype(dtype)))


@any_spelling
def logsumexp(input: Tensor, dim: Axes, keepdim: bool = False) -> Tensor:
    """``log(sum(exp(input)))``, computed without overflow."""
    data = unwrap(input)
    return wrap(data.logsumexp(axes(dim) or tuple(range(data.ndim)), keepdim))


@any_spelling
def all(input: Tensor, axis: Axes = None, keep_dims: bool = False) -> Tensor:
    """Whether every element is true."""
    return wrap(unwrap(input).bool().all(axes(axis), keep_dims))


@any_spelling
def any(input: Tensor, axis: Axes = None, keep_dims: bool = False) -> Tensor:
    """Whether some element is true."""
    return wrap(unwrap(input).bool().any(axes(axis), keep_dims))


@any_spelling
def cumsum(x: Tensor, axis: int | None = None, dtype: Any = None) -> Tensor:
    """The running sum along `axis`, or of the flattened tensor."""
    data = unwrap(x) if axis is not None else unwrap(x).flatten()
    dtype = dtype or (torch.int32 if data.dtype == torch.bool else data.dtype)
    return _accumulate(lambda values: values.cumsum(axis or 0), data, dtype)


@any_spelling
def cumprod(input: Tensor, dim: int, dtype: Any = None) -> Tensor:
    """The running product along `dim`."""
    return _accumulate(lambda data: data.cumprod(dim), input, dtype or unwrap(input).dtype)


@any_spelling
def sort(input_x: Tensor, axis: int = -1, descending: bool = False, stable: bool = False) -> tuple[Tensor, Tensor]:
    """The sorted elements and their int32 indices. Equal elements always keep their order."""
    data = unwrap(input_x)
    values, positions = widened(data).sort(dim=axis, descending=descending, stable=True)
    return wrap(values.to(data.dtype)), wrap(positions.int())


@any_spelling
def argsort(input: Tensor, axis: int = -1, descending: bool = False, stable: bool = False) -> Tensor:
    """The int32 indices that sort `input`."""
    return sort(input, axis, descending)[1]


@any_spelling
def topk(
    input: Tensor, k: int, dim: int | None = None, largest: bool = True, sorted: bool = True
) -> tuple[Tensor, Tensor]:
    """The `k` largest or smallest elements, always in order, and their int32 indices. In a tie the first wins."""
    dim = -1 if dim is None else dim
    length = unwrap(input).shape[dim]
    if not 0 <= k <= length:
        raise ValueError(f"topk: k must be from 0 to the axis's size, {length}, but got {k}.")
    # torch's topk breaks ties differently on each device.
    values, positions = sort(input, dim, largest)
    return values.narrow(dim, 0, k), positions.narrow(dim, 0, k)
