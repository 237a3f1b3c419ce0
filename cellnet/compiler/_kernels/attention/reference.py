"""What the kernels in ``attention.h`` compute, in torch."""

import math
from typing import Any

import torch
from torch import Tensor


class Attention:
    def __init__(self, groups: int, heads: int, queries: int, keys: int, *sizes: int) -> None:
        self.scores = groups, heads, queries, keys
        self.bias = *(size if kept else 1 for size, kept in zip(self.scores, sizes[2:], strict=False)), keys

    def forward(
        self, q: Tensor, k: Tensor, v: Tensor, scale: Tensor, *, bias: Any, replaced: Any, causal: int, safe: int
    ) -> Tensor:
        scores = (q @ k.mT * scale).view(self.scores)
        scores = scores if replaced is None else scores.masked_fill(replaced.view(self.bias) != 0, 0)
        scores = scores if bias is None else scores + bias.view(self.bias)
        scores = scores.masked_fill(torch.ones(self.scores[2:]).triu(1) > 0, -math.inf) if causal else scores
        empty = (scores == -math.inf).all(-1, keepdim=True) & bool(safe)
        return scores.masked_fill(empty, 0).softmax(-1).masked_fill(empty, 0).view(*v.shape[:-2], *self.scores[2:]) @ v

    def gradients(self, dy: Tensor, q: Tensor, k: Tensor, v: Tensor, scale: Tensor, **options: Any) -> Any:
        return torch.func.vjp(lambda q, k, v: self.forward(q, k, v, scale, **options), q, k, v)[1](dy)
