"""Normalization. It is computed in float32 at least, and the result has the input's dtype."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F

from cellnet import _checks
from cellnet.common import Tensor
from cellnet.common._wrapping import sizes, unwrap, wrap
from cellnet.ops._declaration import op


@op()
def layer_norm(
    input: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """``weight * (input - mean) / sqrt(variance + eps) + bias`` over the last axes, of `normalized_shape`."""
    x, gamma, beta = _widened(input, weight, bias)
    return wrap(F.layer_norm(x, sizes(normalized_shape), gamma, beta, eps)).to(input.dtype)


@op()
def group_norm(
    input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """`layer_norm` over each group of channels, with a weight and a bias for each channel."""
    x, gamma, beta = _widened(input, weight, bias)
    return wrap(torch.group_norm(x, num_groups, gamma, beta, eps)).to(input.dtype)


@op()
def batch_norm(
    input_x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalize each channel by the running statistics.

    In training the batch's are used, and the running ones move towards them by the share `momentum`.
    """
    x, gamma, beta, *running = _widened(input_x, weight, bias, running_mean, running_var)
    # Copies, since the backward pass needs these values and another call may update the statistics first.
    mean, variance = (None if data is None else data.detach().clone() for data in running)
    if not training:
        return wrap(F.batch_norm(x, mean, variance, gamma, beta, False, 0.0, eps)).to(input_x.dtype)
    batch = torch.var_mean(x.detach(), [0, *range(2, x.ndim)])
    for state, old, new in zip((running_var, running_mean), (variance, mean), batch, strict=True):
        if state is not None and old is not None:
            state.copy_(wrap(old.lerp(new, momentum)))
    return wrap(F.batch_norm(x, None, None, gamma, beta, True, 0.0, eps)).to(input_x.dtype)


@op(primitive="RmsNorm(epsilon)")
def rms_norm(x: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    """``gamma * x * r`` and `r`, which is ``1 / sqrt(mean(x ** 2) + epsilon)`` over the axes that `gamma` has."""
    data, scale = _widened(x, gamma)
    factor = (data.square().mean(tuple(range(-gamma.ndim, 0)), True) + epsilon).rsqrt()
    return wrap(data * factor * scale).to(x.dtype), wrap(factor)


@op(primitive="LRN(depth_radius, bias, alpha, beta, norm_region)")
def lrn(
    x: Tensor,
    depth_radius: int = 5,
    bias: float = 1.0,
    alpha: float = 1.0,
    beta: float = 0.5,
    norm_region: str = "ACROSS_CHANNELS",
) -> Tensor:
    """``x / (bias + alpha * s) ** beta``, where `s` sums the squares of the channels up to `depth_radius` away."""
    _checks.only("lrn", "norm_region", norm_region, "ACROSS_CHANNELS")
    size = 2 * _checks.integer("lrn", "depth_radius", depth_radius, minimum=0) + 1
    (data,) = _widened(x)
    squares = F.pad(data.square().movedim(1, -1), (depth_radius, depth_radius))
    return wrap(data / (bias + alpha * squares.unfold(-1, size, 1).sum(-1).movedim(-1, 1)) ** beta).to(x.dtype)


def _widened(input: Tensor, *others: Tensor | None) -> list[Any]:
    if not input.is_floating_point():
        raise TypeError(f"Normalization needs floats, but got {input.dtype}. Cast the input with astype(float32).")
    dtype = torch.promote_types(input._data.dtype, torch.float32)
    return [None if tensor is None else unwrap(tensor).to(dtype) for tensor in (input, *others)]
