"""Operations along axes: sums, extremes, statistics and sorting."""

from collections.abc import Callable
from typing import Any

import torch

from cellnet import _checks
from cellnet.common import Tensor
from cellnet.common._wrapping import WIDE_UNSIGNED, Axes, axes, indices, optional_dtype, unwrap, widened, wrap
from cellnet.ops._declaration import op


def _accumulate(function: Callable[[torch.Tensor], torch.Tensor], input: Any, dtype: Any) -> Tensor:
    """Apply `function` in `dtype`. Without one, torch's rule holds: small integers become int64."""
    data = unwrap(input)
    target = optional_dtype(dtype) or (data.dtype if data.dtype in WIDE_UNSIGNED else None)
    return wrap(function(data) if target is None else function(widened(data.to(target))).to(target))


@op(synonyms=True)
def sum(input: Tensor, dim: Axes = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """The sum over `dim`, or over everything."""
    return _accumulate(lambda data: data.sum(axes(dim), keepdim), input, dtype)


@op(synonyms=True, method=True)
def mean(x: Tensor, axis: Axes = None, keep_dims: bool = False, *, dtype: Any = None) -> Tensor:
    """The mean over `axis`, or over everything. That of integers is rounded towards 0."""
    data = unwrap(x)
    target = optional_dtype(dtype) or data.dtype
    if target == torch.bool:
        raise TypeError("mean needs numbers, but got Bool. Cast the tensor with astype(float32).")
    exact = target.is_floating_point or target.is_complex
    return wrap(data.to(target if exact else torch.float64).mean(axes(axis), keep_dims).to(target))


@op(synonyms=True, method=True)
def prod(input: Tensor, axis: Axes = None, keep_dims: bool = False, dtype: Any = None) -> Tensor:
    """The product over `axis`, or over everything."""

    def product(data: torch.Tensor) -> torch.Tensor:
        over = axes(axis) or tuple(range(data.ndim))
        for dim in over:
            data = data.prod(dim, True)
        return data if keep_dims else data.squeeze(over)

    return _accumulate(product, input, dtype)


@op(synonyms=True, method=True, numpy="amax(a, axis, keepdims)")
def amax(input: Tensor, axis: Axes = None, keepdims: bool = False, *, initial: Any = None, where: Any = None) -> Tensor:
    """The largest element over `axis`, or of all. Equal ones share the gradient."""
    data = _unmasked("amax", input, initial, where)
    return wrap(widened(data).amax(axes(axis) or (), keepdims).to(data.dtype))


@op(synonyms=True, method=True, numpy="amin(a, axis, keepdims)")
def amin(input: Tensor, axis: Axes = None, keepdims: bool = False, *, initial: Any = None, where: Any = None) -> Tensor:
    """The smallest element over `axis`, or of all. Equal ones share the gradient."""
    data = _unmasked("amin", input, initial, where)
    return wrap(widened(data).amin(axes(axis) or (), keepdims).to(data.dtype))


@op(synonyms=True)
def max(
    input: Tensor, axis: int | None = None, keepdims: bool = False, *, initial: Any = None, where: Any = None
) -> tuple[Tensor, Tensor]:
    """The largest elements along `axis` and their indices. With no axis the index is 0."""
    return _with_index("max", _unmasked("max", input, initial, where), axis, keepdims)


@op(synonyms=True)
def min(
    input: Tensor, axis: int | None = None, keepdims: bool = False, *, initial: Any = None, where: Any = None
) -> tuple[Tensor, Tensor]:
    """The smallest elements along `axis` and their indices. With no axis the index is 0."""
    return _with_index("min", _unmasked("min", input, initial, where), axis, keepdims)


def _with_index(name: str, data: torch.Tensor, axis: int | None, keepdims: bool) -> tuple[Tensor, Tensor]:
    if axis is None:
        extreme = amax if name == "max" else amin
        return extreme(wrap(data), None, keepdims), wrap(data.new_zeros((), dtype=torch.int64))
    values, positions = getattr(widened(data), name)(axis, keepdims)
    return wrap(values.to(data.dtype)), wrap(positions)


def _unmasked(owner: str, input: Tensor, initial: Any, where: Any) -> torch.Tensor:
    _checks.only(owner, "initial", initial, None)
    if where is not None and where is not True:
        raise NotImplementedError(f"{owner}: where is not implemented. Apply masked_fill to the input first.")
    return unwrap(input)


def _ordered(input: Any) -> torch.Tensor:
    data = widened(unwrap(input))
    return data.byte() if data.dtype == torch.bool else data


@op(synonyms=True, method=True, numpy="argmax(a, axis)")
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The int64 index of the first largest element along `dim`, or in the flattened tensor."""
    return wrap(_ordered(input).argmax(dim, keepdim))


@op(synonyms=True, method=True, numpy="argmin(a, axis)")
def argmin(input: Tensor, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The int32 index of the first smallest element along `axis`, or in the flattened tensor."""
    return wrap(_ordered(input).argmin(axis, keepdims).int())


@op(synonyms=True, method=True, numpy="var(x, axis, ddof, keepdims)")
def var(input: Tensor, axis: Axes = None, ddof: int = 0, keepdims: bool = False) -> Tensor:
    """The variance, with the divisor ``n - ddof``."""
    return wrap(unwrap(input).var(axes(axis), correction=int(ddof), keepdim=keepdims))


@op(synonyms=True, method=True, numpy="std(x, axis, ddof, keepdims)")
def std(input: Tensor, axis: Axes = None, ddof: int = 0, keepdims: bool = False) -> Tensor:
    """The standard deviation, with the divisor ``n - ddof``."""
    return wrap(unwrap(input).std(axes(axis), correction=int(ddof), keepdim=keepdims))


@op(synonyms=True, method=True)
def norm(A: Tensor, ord: Any = None, dim: Axes = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """A vector norm over one axis or a matrix norm over two. By default, the 2-norm of all elements."""
    return wrap(torch.linalg.norm(unwrap(A), ord, axes(dim), keepdim, dtype=optional_dtype(dtype)))


@op(synonyms=True, method=True)
def logsumexp(input: Tensor, dim: Axes, keepdim: bool = False) -> Tensor:
    """``log(sum(exp(input)))``, computed without overflow."""
    data = unwrap(input)
    return wrap(data.logsumexp(axes(dim) or tuple(range(data.ndim)), keepdim))


@op(synonyms=True, method=True)
def all(input: Tensor, axis: Axes = None, keep_dims: bool = False) -> Tensor:
    """Whether every element is true."""
    return wrap(unwrap(input).bool().all(axes(axis), keep_dims))


@op(synonyms=True, method=True)
def any(input: Tensor, axis: Axes = None, keep_dims: bool = False) -> Tensor:
    """Whether some element is true."""
    return wrap(unwrap(input).bool().any(axes(axis), keep_dims))


@op(synonyms=True, method=True, numpy="cumsum(a, axis, dtype)")
def cumsum(x: Tensor, axis: int | None = None, dtype: Any = None) -> Tensor:
    """The running sum along `axis`, or of the flattened tensor."""
    data = unwrap(x) if axis is not None else unwrap(x).flatten()
    dtype = dtype or (torch.int32 if data.dtype == torch.bool else data.dtype)
    return _accumulate(lambda values: values.cumsum(axis or 0), data, dtype)


@op(synonyms=True, method=True)
def cumprod(input: Tensor, dim: int, dtype: Any = None) -> Tensor:
    """The running product along `dim`. Integers give int64."""
    return _accumulate(lambda data: data.cumprod(dim), input, dtype)


@op(synonyms=True, method=True)
def cummax(input: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """The running maximum along `axis`, and the index at which each was last reached."""
    values, positions = unwrap(input).cummax(axis)
    return wrap(values), wrap(positions)


@op(synonyms=True, method=True, numpy="diff(a, n, axis, prepend, append)")
def diff(x: Tensor, n: int = 1, axis: int = -1, prepend: Tensor | None = None, append: Tensor | None = None) -> Tensor:
    """The differences of neighbours along `axis`, taken `n` times, after joining `prepend` and `append` to `x`."""
    ends = (None if end is None else unwrap(end) for end in (prepend, append))
    return wrap(torch.diff(unwrap(x), n, axis, *ends))


@op(synonyms=True, method=True)
def median(input: Tensor, axis: int = -1, keepdims: bool = False) -> tuple[Tensor, Tensor]:
    """The middle elements along `axis`, of two the lower, and their indices."""
    values, positions = unwrap(input).median(axis, keepdims)
    return wrap(values), wrap(positions)


@op(synonyms=True, method=True, primitive="Sort(axis, descending)(x)")
def sort(input_x: Tensor, axis: int = -1, descending: bool = False, stable: bool = False) -> tuple[Tensor, Tensor]:
    """The sorted elements and their int32 indices. Equal elements always keep their order."""
    data = unwrap(input_x)
    values, positions = widened(data).sort(dim=axis, descending=descending, stable=True)
    return wrap(values.to(data.dtype)), wrap(positions.int())


@op(synonyms=True, method=True)
def argsort(input: Tensor, axis: int = -1, descending: bool = False, stable: bool = False) -> Tensor:
    """The int32 indices that sort `input`."""
    return sort(input, axis, descending)[1]


@op(synonyms=True, method=True)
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


@op(primitive="InTopK(k)")
def intopk(x1: Tensor, x2: Tensor, k: int) -> Tensor:
    """Whether class ``x2[i]`` is among the `k` largest of row ``x1[i]``. A tie counts, and a class out of range not."""
    scores, classes = unwrap(x1), indices(x2)[:, None]
    known = classes.clamp(0, scores.shape[1] - 1)
    own = scores.gather(1, known)
    return wrap((((scores > own).sum(1, True) < k) & (known == classes) & own.isfinite())[:, 0])
