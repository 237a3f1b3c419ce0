"""What the kernels in this folder's headers compute, in torch."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.grad import conv2d_input, conv2d_weight

from cellnet.compiler._kernels import launch


class Images:
    def __init__(self, samples: int, channels: int, pixels: int) -> None:
        self.samples = samples

    def to_lanes(self, x: Tensor) -> Tensor:
        return _packed(F.pad(x, [0] * 7 + [-self.samples % launch.LANES]))

    def from_lanes(self, x: Tensor) -> Tensor:
        return _plain(x)[: self.samples]

    def sums(self, dy: Tensor, *centered: Tensor, products: int) -> list[Tensor]:
        terms = [dy, dy * (centered[0] - centered[1][:, None])] if products else [dy]
        return [self.from_lanes(term).sum((0, 2, 3)) for term in terms]

    def moments(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.from_lanes(x).mean((0, 2, 3)), self.from_lanes(x).var((0, 2, 3), correction=0)


class Convolution:
    def __init__(self, *sizes: int) -> None:
        self.samples, self.image, self.weights = sizes[0], sizes[1:4], (sizes[4], sizes[1], *sizes[5:7])
        self.settings = sizes[7:9], sizes[9:]

    def forward(self, x: Tensor, w: Tensor, *, bias: Tensor | None, add: Tensor | None, relu: int) -> Tensor:
        result = _packed(F.conv2d(_plain(x), w, bias, *self.settings)) + (0 if add is None else add)
        return result.relu() if relu else result

    def input_gradient(self, dy: Tensor, w: Tensor, *, add: Tensor | None, gradient: Tensor | None) -> Tensor:
        dx = conv2d_input((len(_plain(dy)), *self.image), w, _plain(dy), *self.settings)
        return _through_relu(_packed(dx) + (0 if add is None else add), gradient)

    def clear_undefined(self, result: Tensor) -> None:
        """The kernel may leave anything in the lanes past the last sample."""
        if result.ndim == 5:
            result[-1, ..., (self.samples - 1) % launch.LANES + 1 :] = 0


class WeightGradient(Convolution):
    def by_samples(self, dy: Tensor, x: Tensor) -> Tensor:
        dy, x = _plain(dy)[: self.samples], _plain(x)[: self.samples]
        return conv2d_weight(x, self.weights, dy, *self.settings)

    by_channels = by_samples


class Pooling:
    def __init__(self, blocks: int, channels: int, height: int, width: int, *settings: int) -> None:
        self.shape = blocks, height, width, channels, launch.LANES
        self.settings = settings[:2], settings[2:4], settings[4:]

    def maximum(self, x: Tensor) -> Tensor:
        return _packed(F.max_pool2d(_plain(x.reshape(self.shape)), *self.settings))

    def maximum_gradient(self, dy: Tensor, x: Tensor, *, own_relu: int) -> Tensor:
        y, backward, *_ = torch.func.vjp(self.maximum, x)
        return _through_relu(backward(dy.reshape(y.shape))[0], x if own_relu else None)

    def average(self, x: Tensor, divisor: int) -> Tensor:
        return _packed(F.avg_pool2d(_plain(x), *self.settings, False, False, divisor or None))

    def average_gradient(self, dy: Tensor, *, divisor: int, gradient: Tensor | None) -> Tensor:
        backward = torch.func.vjp(lambda x: self.average(x, divisor), dy.new_zeros(self.shape))[1]
        return _through_relu(backward(dy)[0], gradient)


def _plain(packed: Tensor) -> Tensor:
    return packed.permute(0, 4, 3, 1, 2).flatten(0, 1)


def _packed(plain: Tensor) -> Tensor:
    return plain.unflatten(0, (-1, launch.LANES)).permute(0, 3, 4, 2, 1)


def _through_relu(gradient: Tensor, output: Tensor | None) -> Tensor:
    return gradient if output is None else gradient.masked_fill(output <= 0, 0)
