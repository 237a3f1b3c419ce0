"""Arithmetic and reductions. Those that are Tensor's methods too are defined beside it."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch

from cellnet.common import Tensor, _pointwise, _reductions, int32
from cellnet.common._pointwise import *  # noqa: F403
from cellnet.common._reductions import *  # noqa: F403
from cellnet.common._wrapping import Axes, unwrap, wrap

if not TYPE_CHECKING:  # Type checkers follow the star imports, but not a computed list.
    __all__ = [
        *_pointwise.__all__, *_reductions.__all__, "addn", "cosine_similarity", "count_nonzero", "einsum", "reduce_sum",
    ]  # fmt: skip


def addn(x: Sequence[Tensor]) -> Tensor:
    """The sum of several tensors."""
    if not x:
        raise ValueError("addn needs one tensor at least, but got none.")
    return functools.reduce(_pointwise.add, x[1:], x[0].copy())


def einsum(equation: str, *operands: Tensor) -> Tensor:
    """A sum of products in Einstein's notation, such as ``'bij,bjk->bik'``."""
    return wrap(torch.einsum(equation, *map(unwrap, operands)))


def reduce_sum(x: Tensor, axis: Axes = ()) -> Tensor:
    """The sum in the input's dtype."""
    return _reductions.sum(x, axis, dtype=x.dtype)


def count_nonzero(x: Tensor, axis: Axes = (), keep_dims: bool = False, dtype: Any = int32) -> Tensor:
    """The number of elements that are not 0."""
    return _reductions.sum(x != 0, axis, keep_dims, dtype=dtype)


def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """``x1 . x2 / max(|x1| |x2|, eps)`` along `dim`."""
    return (x1 * x2).sum(dim) / (x1.norm(dim=dim) * x2.norm(dim=dim)).clamp(eps)
