"""The operations of neural networks."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import torch.nn.functional as F

from cellnet import _checks
from cellnet.common import Tensor
from cellnet.common._wrapping import indices, unwrap, wrap
from cellnet.ops import _labels
from cellnet.ops._declaration import op
from cellnet.ops.function import _activations, _attention, _convolutions, _norms, _pools, _resizing
from cellnet.ops.function._activations import *  # noqa: F403
from cellnet.ops.function._attention import *  # noqa: F403
from cellnet.ops.function._convolutions import *  # noqa: F403
from cellnet.ops.function._convolutions import _conv_transposed  # noqa: F401
from cellnet.ops.function._norms import *  # noqa: F403
from cellnet.ops.function._operands import integers_on_cpu
from cellnet.ops.function._pools import *  # noqa: F403
from cellnet.ops.function._pools import _avg_pool, _avg_pool_same, _max_pool_padded, _max_pool_same, _same_sides  # noqa: F401
from cellnet.ops.function._resizing import *  # noqa: F403
from cellnet.ops.function._resizing import _bilinear, _nearest, _size  # noqa: F401

if not TYPE_CHECKING:  # Type checkers follow the star imports, but not a computed list.
    _PARTS = _activations, _attention, _convolutions, _norms, _pools, _resizing
    __all__ = [name for part in _PARTS for name in part.__all__]


@op()
def bias_add(input_x: Tensor, bias: Tensor) -> Tensor:
    """Add one value of `bias` to each channel, which is axis 1."""
    x, offsets = unwrap(input_x), unwrap(bias)
    if offsets.ndim != 1 or x.shape[1:2] != offsets.shape:
        raise ValueError(
            f"bias_add needs one bias for each channel on axis 1, but got shapes {tuple(x.shape)} and "
            f"{tuple(offsets.shape)}. Use + to add along the last axis."
        )
    return wrap(x + offsets.reshape(-1, *[1] * (x.ndim - 2)))


@op()
def dense(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """``input @ weight.T + bias``."""
    return integers_on_cpu(F.linear, *(unwrap(part) for part in (input, weight, bias) if part is not None))


@op()
def dropout(input: Tensor, p: float = 0.5, training: bool = True, seed: int | None = None) -> Tensor:
    """In training, zero each element with probability `p` and divide the others by ``1 - p``.

    The masks come from the stream that `set_seed` seeds, which differs between ranks. `seed` is not implemented.
    """
    _checks.only("dropout", "seed", seed, None)
    p, x = _checks.number("dropout", "p", p, maximum=1.0), unwrap(input)
    return wrap(torch.native_dropout(x, p, True)[0] if training and p else x)


@op()
def dropout1d(input: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    """`dropout` of whole channels, which are along the last axis but one."""
    return _drop_channels("dropout1d", input, p, training, 1)[0]


@op()
def dropout2d(input: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    """`dropout` of whole channels of images."""
    return _drop_channels("dropout2d", input, p, training, 2)[0]


@op()
def dropout3d(input: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    """`dropout` of whole channels of volumes."""
    return _drop_channels("dropout3d", input, p, training, 3)[0]


def _drop_channels(owner: str, input: Tensor, p: float, training: bool, rank: int) -> tuple[Tensor, Tensor]:
    """The result, and each channel's factor."""
    if input.ndim not in (rank + 1, rank + 2):
        raise ValueError(f"{owner} takes {rank + 2} axes, or {rank + 1} with no batch, but got shape {input.shape}.")
    factors = dropout(input.new_ones((*input.shape[:-rank], *[1] * rank)), p, training)
    return input * factors, factors


@op()
def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
) -> Tensor:
    """The rows of `weight` at `input`. Row `padding_idx` gets no gradient. `max_norm` is not implemented."""
    _checks.only("embedding", "max_norm", max_norm, None)
    advice = f", but the weight has {len(weight)} rows."
    ids = _labels.in_range(indices(input), len(weight), "embedding got the id", advice)
    return wrap(F.embedding(ids, unwrap(weight), padding_idx, scale_grad_by_freq=scale_grad_by_freq))


@op()
def pad(input_x: Tensor, padding: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """Extend the last axes. `padding` is (before, after) for the last axis, then for the one before it, and so on.

    `mode` is ``'constant'``, which fills with `value` or 0, ``'reflect'``, ``'replicate'`` or ``'circular'``.
    """
    _checks.choice("pad", "mode", mode, ("constant", "reflect", "replicate", "circular"))
    if any(isinstance(width, tuple | list) for width in padding):
        raise TypeError(f"pad takes a flat list of widths, but got {padding}. For a pair per axis, use ops.Pad.")
    widths = [width if isinstance(width, torch.SymInt) else int(width) for width in padding]
    return wrap(F.pad(unwrap(input_x), widths, mode, value))


def _pad_with_itself(x: Tensor, widths: Sequence[Sequence[int]], mode: Any) -> Tensor:
    """NumPy's ``pad`` in a mode that repeats elements. `widths` is (before, after) for each axis."""
    for axis, (size, pair) in enumerate(zip(x.shape, widths, strict=True)):
        if any(pair):
            x = x.index_select(axis, Tensor(np.pad(np.arange(size), pair, mode)))
    return x
