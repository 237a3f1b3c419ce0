"""Functions on a normalization's statistics that become part of a graph."""

import torch
from torch import Tensor


def inverse_deviation(variance: Tensor, epsilon: float) -> Tensor:
    return torch.rsqrt(variance + epsilon)


def move(
    moving_mean: Tensor, moving_variance: Tensor, mean: Tensor, variance: Tensor, momentum: float, count: int
) -> None:
    moving_mean.copy_((1 - momentum) * moving_mean + momentum * mean)
    moving_variance.copy_((1 - momentum) * moving_variance + momentum * variance * count / (count - 1))
