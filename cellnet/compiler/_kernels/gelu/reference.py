"""What the kernels in ``gelu.h`` compute, in torch."""

import torch
from torch import Tensor


class Gelu:
    def __init__(self, count: int, tanh: int) -> None:
        self.form = "tanh" if tanh else "none"

    def forward(self, x: Tensor) -> Tensor:
        return torch.ops.aten.gelu(x, approximate=self.form)

    def gradient(self, dy: Tensor, x: Tensor) -> Tensor:
        return torch.ops.aten.gelu_backward(dy, x, approximate=self.form)
