"""The functions of `cellnet.mint`. Editors read ``_functions.pyi``, which is generated.

Most are torch's. Those from `ops` take a number on either side, or make their result on the context's device.
"""

import builtins
from typing import Any

import torch

from cellnet import _checks, _config, ops
from cellnet.common import Tensor, _tracing, int64
from cellnet.common._wrapping import axes, sizes, unwrap, wrap
from cellnet.mint._table import Table, on_tensors

declare = Table(__name__)
_SEVERAL = "tuple[Tensor, ...]"

# Element by element

declare(
    torch,
    "input",
    """abs acos acosh arccos arccosh arcsinh arctan arctanh asin asinh atan atanh bitwise_not ceil clone cos cosh erf
    erfc erfinv exp exp2 expm1 fix floor frac isfinite isinf isneginf log log10 log1p log2 logical_not neg negative real
    reciprocal rsqrt sigmoid sign sin sinc sinh sqrt square tan tanh trunc""",
)
declare(torch, "input", "imag")
declare(torch, "abs, angle", "polar")
declare(torch, "x", "arcsin")
declare(torch, "tensor", "isnan")
declare(
    ops,
    "input, other",
    """arctan2=atan2 atan2 bitwise_and bitwise_or bitwise_xor eq floor_divide fmod ge greater greater_equal gt le less
    less_equal logical_and logical_or logical_xor lt maximum minimum mul ne not_equal remainder""",
)
declare(torch, "input, other", "gcd logaddexp logaddexp2 xlogy")
declare(ops, "input, other, *, rounding_mode=None", "div divide=div")
declare(ops, "input, exponent", "pow")
declare(torch, "input, exponent", "float_power")
declare(ops, "input, min=None, max=None", "clamp clip=clamp")
declare(ops, "input, end, weight", "lerp")
declare(ops, "input, *, decimals=0", "round")
declare(torch, "input, tensor1, tensor2, *, value=1", "addcdiv addcmul")
declare(torch, "input, nan=None, posinf=None, neginf=None", "nan_to_num")
declare(torch, "input, other, rtol=1e-05, atol=1e-08, equal_nan=False", "isclose")


@declare.add
def add(input: Any, other: Any, *, alpha: float = 1) -> Tensor:
    """``input + alpha * other``."""
    return ops.add(input, other if alpha == 1 else other * alpha)


@declare.add
def sub(input: Any, other: Any, *, alpha: float = 1) -> Tensor:
    """``input - alpha * other``."""
    return ops.sub(input, other if alpha == 1 else other * alpha)


@declare.add
def where(condition: Tensor, input: Any = None, other: Any = None) -> Any:
    """`input` where `condition` is true, and `other` elsewhere. With neither, the indices of the true elements."""
    if input is None and other is None:
        return nonzero(condition, as_tuple=True)  # noqa: F821
    return ops.where(condition, input, other)


# Reductions, scans and sorting

declare(torch, "input", "trace")
declare(torch, "input, dim=None, keepdim=False, *, dtype=None", "nansum sum")
declare(ops, "input, dim=None, keepdim=False, *, dtype=None", "mean")
declare(torch, "input, dim=None, keepdim=False", "argmax argmin")
declare(torch, "input, dim=(), keepdim=False", "amax amin")
declare(torch, "input, dim, keepdim=False", "logsumexp")
declare(torch, "input, dim=None", "count_nonzero")
declare(torch, "input, dim=None, *, correction=1, keepdim=False", "std var")
declare(torch, "input, dim=None, *, correction=1, keepdim=False", "std_mean var_mean", _SEVERAL)
declare(torch, "input, p='fro', dim=None, keepdim=False, *, dtype=None", "norm")
declare(torch, "input, dim, dtype=None", "cumprod cumsum")
declare(torch, "input, dim", "cummax cummin", _SEVERAL)
declare(torch, "input, dim, *, dtype=None", "softmax")
declare(torch, "input, n=1, dim=-1, prepend=None, append=None", "diff")
declare(torch, "input, dim=-1, descending=False, stable=False", "argsort")
declare(torch, "input, *, dim=-1, descending=False, stable=False", "sort", _SEVERAL)
declare(torch, "input, k, dim=-1, largest=True, sorted=True", "topk", _SEVERAL)
declare(torch, "input, k, dim=-1, keepdim=False", "kthvalue", _SEVERAL)


@declare.of_torch
def all(input: Any, dim: Any = None, keepdim: bool = False) -> Tensor:
    """Whether all elements along `dim` are true."""
    return input.bool().all(axes(dim), keepdim)


@declare.of_torch
def any(input: Any, dim: Any = None, keepdim: bool = False) -> Tensor:
    """Whether any element along `dim` is true."""
    return input.bool().any(axes(dim), keepdim)


@declare.of_torch
def prod(input: Any, dim: int | None = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """The product along `dim`, or of all elements."""
    if dim is None:
        return input.prod(dtype=dtype).reshape([1] * input.ndim * keepdim)
    return input.prod(dim, keepdim, dtype=dtype)


@declare.of_torch
def max(input: Any, dim: Any = None, keepdim: bool = False, *, other: Any = None) -> Any:
    """The largest element; or the values and indices along `dim`; or with a second Tensor, `maximum`."""
    return _along(torch.max, input, dim if other is None else other, keepdim)


@declare.of_torch
def min(input: Any, dim: Any = None, keepdim: bool = False, *, other: Any = None) -> Any:
    """The smallest element; or the values and indices along `dim`; or with a second Tensor, `minimum`."""
    return _along(torch.min, input, dim if other is None else other, keepdim)


@declare.of_torch
def median(input: Any, dim: int | None = None, keepdim: bool = False) -> Any:
    """The middle element, or the lower of two. With `dim`, the values and indices along that axis."""
    return _along(torch.median, input, dim, keepdim)


def _along(function: Any, input: torch.Tensor, dim: Any, keepdim: bool) -> Any:
    if dim is None:
        return function(input).reshape([1] * input.ndim * keepdim)
    return function(input, dim) if isinstance(dim, torch.Tensor) else function(input, dim, keepdim)


@declare.of_torch
def histc(input: Any, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """The counts in `bins` equal bins from `min` to `max`, which by default are those of `input`."""
    return torch.histc(input.detach().double(), bins, min, max).to(input.dtype)


@declare.of_torch
def searchsorted(
    sorted_sequence: Any,
    values: Any,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Any = None,
) -> Tensor:
    """The places in the last axis at which `values` would keep it sorted."""
    ordered = sorted_sequence.contiguous() if sorter is None else sorted_sequence.gather(-1, sorter.long())
    values = values.contiguous() if isinstance(values, torch.Tensor) else values
    return torch.searchsorted(ordered, values, out_int32=out_int32, right=right, side=side)


# Matrices

declare(ops, "input, other", "matmul")
declare(ops, "input, mat2", "bmm mm")
declare(torch, "equation, *operands", "einsum")
declare(torch, "input", "inverse t")
declare(torch, "input, other", "dot vdot")
declare(torch, "input, vec", "mv")
declare(torch, "input, vec2", "outer")
declare(torch, "input, other, dim=None", "cross")
declare(torch, "input, mat1, mat2, *, beta=1, alpha=1", "addmm")
declare(torch, "input, mat, vec, *, beta=1, alpha=1", "addmv")
declare(torch, "input, batch1, batch2, *, beta=1, alpha=1", "addbmm baddbmm")
declare(torch, "input, diagonal=0", "diag tril triu")
declare(torch, "x1, x2, p=2.0, compute_mode='use_mm_for_euclid_dist_if_necessary'", "cdist")
declare(torch, "b, A, upper=True, transpose=False, unitriangular=False", "triangular_solve", _SEVERAL)
declare(torch, "input, weight, bias, pad=0", "conv_tbc")
declare(torch, "input, weight, bias=None, stride=1, padding=0, dilation=1, groups=1", "conv2d")

# Shapes and indices

declare(torch, "input", "ravel")
declare(torch, "input, shape", "broadcast_to reshape")
declare(torch, "input, start_dim=0, end_dim=-1", "flatten")
declare(torch, "input, dim", "unsqueeze")
declare(torch, "input, dims", "flip permute tile")
declare(torch, "input, dim0, dim1", "transpose")
declare(torch, "input, axis0, axis1", "swapaxes")
declare(torch, "input, shifts, dims=None", "roll")
declare(torch, "tensors, dim=0", "cat concat stack")
declare(torch, "tensors", "dstack hstack")
declare(torch, "input, chunks, dim=0", "chunk", _SEVERAL)
declare(torch, "tensor, split_size_or_sections, dim=0", "split", _SEVERAL)
declare(torch, "input, dim=0", "unbind", _SEVERAL)
declare(torch, "input, dim, start, length", "narrow")
declare(torch, "input, index", "take")
declare(torch, "input, dim, index", "index_select select")
declare(ops, "input, dim, index", "gather=gather_elements")
declare(torch, "input, dim, index, src", "scatter scatter_add")
declare(torch, "input, dim, index, source, *, alpha=1", "index_add")


@declare.of_torch
def squeeze(input: Any, dim: Any = ()) -> Tensor:
    """Without those of the axes `dim`, by default all, that have size 1."""
    return input.squeeze() if axes(dim) is None else input.squeeze(dim)


@declare.of_torch
def meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    """A grid of coordinates for each vector. `indexing` is ``'ij'``, the default, or ``'xy'``."""
    return torch.meshgrid(*tensors, indexing=indexing or "ij")


@declare.of_torch
def repeat_interleave(input: Any, repeats: Any, dim: int | None = None, *, output_size: int | None = None) -> Tensor:
    """Each slice along `dim`, `repeats` times. With a Tensor of repeats, a graph needs `output_size`."""
    if isinstance(repeats, tuple):
        length = input.numel() if dim is None else input.shape[dim]
        repeats, output_size = unwrap(repeats), builtins.sum(repeats) * (length if len(repeats) == 1 else 1)
    elif isinstance(repeats, torch.Tensor) and output_size is None:
        _tracing.refuse(_tracing.SHAPE_FROM_VALUES)
    return torch.repeat_interleave(input, repeats, dim, output_size=output_size)


# A step that uses one of these runs op by op.

declare(torch, "input, *, as_tuple=False", "nonzero", "Any", traced=False)
declare(torch, "input, mask", "masked_select", traced=False)
declare(torch, "input, weights=None, minlength=0", "bincount", traced=False)
_UNIQUE = "return_inverse=False, return_counts=False, dim=None"
declare(torch, f"input, sorted=True, {_UNIQUE}", "unique", "Any", traced=False)
declare(torch, f"input, {_UNIQUE}", "unique_consecutive", "Any", traced=False)


@declare.add
def item(input: Tensor) -> Any:
    """The only element, as a Python number."""
    return input.item()


# In a graph, these two are branches.


@declare.add
def equal(input: Tensor, other: Tensor) -> bool:
    """Whether both have the same shape and elements."""
    return input.shape == other.shape and bool((input == other).all())


@declare.add
def allclose(input: Tensor, other: Tensor, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False) -> bool:
    """Whether `isclose` holds for all elements."""
    return bool(wrap(torch.isclose(unwrap(input), unwrap(other), rtol, atol, equal_nan).all()))


# New tensors. All are on the context's device, whatever `device` says.

declare(ops, "size, *, dtype=None", "ones zeros")
declare(ops, "input, *, dtype=None", "ones_like zeros_like")
declare(ops, "size, fill_value, *, dtype=None", "full")
declare(ops, "input, fill_value, *, dtype=None", "full_like")
declare(ops, "n, m=None, dtype=None", "eye")
declare(ops, "start=0, end=None, step=1, *, dtype=None", "arange")


@declare.of_torch
def linspace(start: Any, end: Any, steps: int, *, dtype: Any = None) -> Tensor:
    """`steps` evenly spaced numbers from `start` to `end`."""
    return torch.linspace(start, end, steps, dtype=dtype, device=_config.device())


@declare.add
def empty(*size: Any, dtype: Any = None, device: Any = None, pin_memory: bool = False) -> Tensor:
    """Zeros, so that a run can be repeated."""
    return ops.zeros(sizes(*size), dtype)


@declare.add
def empty_like(input: Tensor, *, dtype: Any = None, device: Any = None, pin_memory: bool = False) -> Tensor:
    """`empty` with the shape of `input`, and by default its dtype."""
    return ops.zeros_like(input, dtype=dtype)


# Random tensors, from the stream that `set_seed` seeds


def _no_generator(owner: str, generator: Any) -> None:
    _checks.only(f"mint.{owner}", "generator", generator, None)


@declare.add
def rand(*size: Any, generator: Any = None, dtype: Any = None, device: Any = None) -> Tensor:
    """Uniform from 0 up to but without 1."""
    _no_generator("rand", generator)
    return ops.rand(*size, dtype=dtype)


@declare.add
def randn(*size: Any, generator: Any = None, dtype: Any = None, device: Any = None) -> Tensor:
    """Standard normal."""
    _no_generator("randn", generator)
    return ops.randn(*size, dtype=dtype)


@declare.add
def randint(*args: Any, generator: Any = None, dtype: Any = None, device: Any = None, **named: Any) -> Tensor:
    """``randint([low,] high, size)``: integers below `high`, by default in int64."""
    _no_generator("randint", generator)
    return _integers(*args, dtype=dtype or int64, **named)


@declare.add
def rand_like(input: Tensor, *, dtype: Any = None, device: Any = None) -> Tensor:
    """`rand` with the shape of `input`, and by default its dtype."""
    return ops.rand(input.shape, dtype=dtype or input.dtype)


@declare.add
def randn_like(input: Tensor, *, dtype: Any = None, device: Any = None) -> Tensor:
    """`randn` with the shape of `input`, and by default its dtype."""
    return ops.randn(input.shape, dtype=dtype or input.dtype)


@declare.add
def randint_like(input: Tensor, *args: Any, dtype: Any = None, device: Any = None, **named: Any) -> Tensor:
    """``randint_like(input, [low,] high)``: `randint` with the shape of `input`, and by default its dtype."""
    return _integers(*args, size=input.shape, dtype=dtype or input.dtype, **named)


@on_tensors
def _integers(*args: Any, **named: Any) -> Any:
    return torch.randint(*args, **named, device=_config.device())


@declare.add
def randperm(n: int, *, generator: Any = None, dtype: Any = int64) -> Tensor:
    """The numbers from 0 to ``n - 1`` in a random order."""
    _no_generator("randperm", generator)
    return ops.randperm(n, dtype=dtype)


@declare.add
def normal(mean: Any = 0.0, std: Any = 1.0, size: Any = None, generator: Any = None) -> Tensor:
    """Normal, in the shape `size` or else that of the Tensors among `mean` and `std`. They get no gradient."""
    _no_generator("normal", generator)
    given = [value for value in (mean, std) if isinstance(value, Tensor)]
    if size is None and not given:
        raise ValueError("mint.normal needs a size, since neither mean nor std is a Tensor.")
    size = torch.broadcast_shapes(*(value.shape for value in given)) if size is None else size
    return ops.stop_gradient(ops.randn(size, dtype=given[0].dtype if given else None) * std + mean)


@declare.add
def bernoulli(input: Tensor, *, generator: Any = None) -> Tensor:
    """1 with each probability in `input`, and otherwise 0."""
    _no_generator("bernoulli", generator)
    return ops.bernoulli(input, input)


@declare.of_torch
def multinomial(input: Any, num_samples: int, replacement: bool = False, *, generator: Any = None) -> Tensor:
    """int64 indices into the last axis, drawn in proportion to the weights in `input`."""
    _no_generator("multinomial", generator)
    return torch.multinomial(input, num_samples, replacement)
