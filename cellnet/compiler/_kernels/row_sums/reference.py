"""What the kernels in ``row_sums.h`` compute, in torch."""

import math

import torch
from torch import Tensor


class Rows:
    def __init__(self, rows: int, columns: int) -> None:
        self.shape = rows, columns

    def column_sums(self, x: Tensor) -> Tensor:
        return x.reshape(self.shape).sum(0)

    def moments(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return x.reshape(self.shape).mean(1), x.reshape(self.shape).var(1, correction=0)

    def scale_gradients(self, dy: Tensor, x: Tensor, mean: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
        return self.column_sums(dy * (x - mean) * scale), self.column_sums(dy)

    def log_sums(self, x: Tensor) -> tuple[Tensor, Tensor]:
        top = x.masked_fill(x.isnan(), -math.inf).amax(-1, keepdim=True)
        return top, (x - top).exp().sum(-1).log()

    def cross_entropy_gradient(self, x: Tensor, top: Tensor, log: Tensor, weights: Tensor, labels: Tensor) -> Tensor:
        return weights[:, None] * ((x - top - log).exp() - (labels[:, None] == torch.arange(self.shape[1])).double())
