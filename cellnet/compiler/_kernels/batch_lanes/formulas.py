"""Functions on tensors in the lanes layout, (block, row, column, channel, lane), that become part of a graph."""

import torch
from torch import Tensor


def for_every_sample(x: Tensor) -> Tensor:
    """`x`, which broadcasts over the samples of ordinary images, such that it does over packed ones."""
    return x[(None,) * (4 - x.ndim)].permute(0, 2, 3, 1).unsqueeze(-1) if x.ndim else x


def image_means(packed: Tensor, shape: tuple[int, ...]) -> Tensor:
    means = packed.mean((1, 2)).transpose(1, 2).flatten(0, 1)[: shape[0]]
    return means.clone(memory_format=torch.contiguous_format).view(shape)


def normalized(packed: Tensor, mean: Tensor, scale: Tensor, gamma: Tensor | None, beta: Tensor | None) -> Tensor:
    result = (packed - mean[:, None]) * (scale if gamma is None else scale * gamma)[:, None]
    return result if beta is None else result + beta[:, None]


def normalized_gradient(
    dy: Tensor,
    packed: Tensor,
    mean: Tensor,
    scale: Tensor,
    gamma: Tensor | None,
    sums: Tensor,
    products: Tensor,
    count: int | None,
) -> Tensor:
    """The gradient by `packed`. With a `count`, the statistics are those of so many of its own values."""
    if count is not None:
        slope = products * scale * scale * (1 / count)
        dy = dy - (sums * (1 / count))[:, None] - (packed - mean[:, None]) * slope[:, None]
    return dy * (scale if gamma is None else scale * gamma)[:, None]
