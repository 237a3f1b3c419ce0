"""What the kernels in this folder's headers compute, in torch."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.grad import conv2d_input, conv2d_weight


class Depthwise:
    def __init__(self, *sizes: int) -> None:
        self.image, self.window = sizes[:4], sizes[4:6]
        self.settings: tuple = sizes[6:8], sizes[8:], 1, sizes[1]

    def forward(self, x: Tensor, w: Tensor, *, bias: Tensor | None) -> Tensor:
        return _last(F.conv2d(_first(x), w, bias, *self.settings))

    def input_gradient(self, dy: Tensor, w: Tensor) -> Tensor:
        return _last(conv2d_input(self.image, w, _first(dy), *self.settings))

    def weight_gradient(self, dy: Tensor, x: Tensor) -> Tensor:
        weights = dy.shape[3], x.shape[3] // self.settings[3], *self.window
        return conv2d_weight(_first(x), weights, _first(dy), *self.settings)


class Winograd(Depthwise):
    def __init__(self, *sizes: int) -> None:
        self.image, self.window, self.settings = sizes[:4], sizes[5:7], (1, sizes[7:], 1, 1)


class Columns(Depthwise):
    def gather(self, x: Tensor) -> Tensor:
        columns = F.unfold(_first(x), self.window, 1, self.settings[1], self.settings[0])
        return columns.unflatten(1, (x.shape[3], -1)).permute(0, 3, 2, 1).reshape(-1, columns.shape[1])

    def scatter(self, rows: Tensor) -> Tensor:
        return torch.func.vjp(self.gather, _last(rows.new_zeros(self.image)))[1](rows)[0]


class Normalization:
    def __init__(self, rows: int, channels: int) -> None:
        self.shape = rows, channels

    def moments(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return x.reshape(self.shape).mean(0), x.reshape(self.shape).var(0, correction=0)

    def apply(self, x: Tensor, terms: Tensor, *tensors: Tensor, formula: Callable[..., Tensor]) -> Tensor:
        return formula((x.reshape(self.shape) - terms[0]) * terms[1] + terms[2], *tensors)

    def gradients(
        self, x: Tensor, terms: Tensor, *tensors: Tensor, formula: Callable[..., Tensor], training: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        dy, standard = self.apply(x, terms, *tensors, formula=formula), (x.reshape(self.shape) - terms[0]) * terms[3]
        dx = dy - dy.mean(0) - standard * (dy * standard).mean(0) if training else dy
        return dx * terms[1], (dy * standard).sum(0), dy.sum(0)


def _first(pixels: Tensor) -> Tensor:
    return pixels.permute(0, 3, 1, 2)


def _last(image: Tensor) -> Tensor:
    return image.permute(0, 2, 3, 1)
