"""Resizing and rearranging images, and scores of how alike two are."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F

from cellnet import _checks, ops
from cellnet._compat import old_spellings
from cellnet.common import Tensor
from cellnet.common._wrapping import wrap
from cellnet.nn.cell import Cell
from cellnet.ops import _windows

__all__ = ["PSNR", "SSIM", "PixelShuffle", "PixelUnshuffle", "Unfold", "Upsample"]


class Upsample(Cell):
    """`ops.interpolate` with these arguments."""

    def __init__(
        self,
        size: Any = None,
        scale_factor: Any = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        super().__init__()
        self.size, self.scale_factor, self.mode = size, scale_factor, mode
        self.align_corners, self.recompute_scale_factor = align_corners, recompute_scale_factor

    def construct(self, x: Tensor) -> Tensor:
        return ops.interpolate(
            x, self.size, self.scale_factor, self.mode, self.align_corners, self.recompute_scale_factor
        )


class PixelShuffle(Cell):
    """`ops.pixel_shuffle`."""

    def __init__(self, upscale_factor: int) -> None:
        super().__init__()
        self.upscale_factor = _checks.integer("PixelShuffle", "upscale_factor", upscale_factor)

    def construct(self, input: Tensor) -> Tensor:
        return ops.pixel_shuffle(input, self.upscale_factor)


class PixelUnshuffle(Cell):
    """`ops.pixel_unshuffle`."""

    def __init__(self, downscale_factor: int) -> None:
        super().__init__()
        self.downscale_factor = _checks.integer("PixelUnshuffle", "downscale_factor", downscale_factor)

    def construct(self, input: Tensor) -> Tensor:
        return ops.pixel_unshuffle(input, self.downscale_factor)


class Unfold(Cell):
    """The patches of images, as (batch, rows * columns * channels of a patch, patches down, patches across).

    Unlike in `ops.unfold`, the channel varies fastest within a patch.

    Args:
        ksizes: The patch's size as ``(1, rows, columns, 1)``. `strides` and `rates`, the dilation, have that form too.
        padding: ``'valid'`` or ``'same'``, as for `Conv2d`.
    """

    def __init__(
        self, ksizes: Sequence[int], strides: Sequence[int], rates: Sequence[int], padding: str = "valid"
    ) -> None:
        super().__init__()
        self.ksizes, self.strides = _middle("ksizes", ksizes), _middle("strides", strides)
        self.rates = _middle("rates", rates)
        self.padding = _checks.choice("Unfold", "padding", old_spellings.pad_mode(padding), ("valid", "same"))

    def construct(self, input_x: Tensor) -> Tensor:
        data = _image(self, input_x)
        if self.padding == "same":
            top, bottom, left, right = _windows.same_padding(data.shape[2:], self.ksizes, self.strides, self.rates)
            data = F.pad(data, (left, right, top, bottom))
        for axis, width, step, gap in zip((2, 3), self.ksizes, self.strides, self.rates, strict=True):
            data = data.unfold(axis, (width - 1) * gap + 1, step)[..., ::gap]
        return wrap(data.permute(0, 4, 5, 1, 2, 3).flatten(1, 3))


class PSNR(Cell):
    """``10 * log10(max_val ** 2 / mean((img1 - img2) ** 2))`` for each pair of images, in float32."""

    def __init__(self, max_val: float = 1.0) -> None:
        super().__init__()
        self.max_val = _checks.number("PSNR", "max_val", max_val)

    def construct(self, img1: Tensor, img2: Tensor) -> Tensor:
        x, y = _pair(self, img1, img2)
        return wrap(10 * (self.max_val**2 / (x - y).square().mean((1, 2, 3))).log10())


class SSIM(Cell):
    """The structural similarity (Wang et al., 2004) of each pair of images, in float32. Equal images give 1.

    It is the mean over all channels and all whole Gaussian windows of `filter_size` by `filter_size` pixels.

    Args:
        max_val: The range of the pixels' values.
    """

    def __init__(
        self, max_val: float = 1.0, filter_size: int = 11, filter_sigma: float = 1.5, k1: float = 0.01, k2: float = 0.03
    ) -> None:
        super().__init__()
        self.max_val = _checks.number("SSIM", "max_val", max_val)
        self.filter_size = _checks.integer("SSIM", "filter_size", filter_size)
        self.filter_sigma = _checks.number("SSIM", "filter_sigma", filter_sigma, minimum=1e-12)
        self.k1, self.k2 = _checks.number("SSIM", "k1", k1), _checks.number("SSIM", "k2", k2)

    def construct(self, img1: Tensor, img2: Tensor) -> Tensor:
        x, y = _pair(self, img1, img2)
        if min(x.shape[2:]) < self.filter_size:
            raise ValueError(
                f"{self._describe()} has filter_size={self.filter_size}, which does not fit in images of shape "
                f"{img1.shape}. Use a smaller one."
            )
        offsets = torch.arange(self.filter_size, device=x.device) - (self.filter_size - 1) // 2
        window = (offsets.square() / (-2 * self.filter_sigma**2)).softmax(0)

        def blurred(image: torch.Tensor) -> torch.Tensor:
            planes = F.conv2d(image.flatten(0, 1).unsqueeze(1), window.view(1, 1, -1, 1))
            return F.conv2d(planes, window.view(1, 1, 1, -1)).reshape(len(image), -1)

        c1, c2 = (self.k1 * self.max_val) ** 2, (self.k2 * self.max_val) ** 2
        mean_x, mean_y = blurred(x), blurred(y)
        product, squares = 2 * mean_x * mean_y, mean_x.square() + mean_y.square()
        structure = (2 * blurred(x * y) - product + c2) / (blurred(x * x + y * y) - squares + c2)
        return wrap(((product + c1) / (squares + c1) * structure).mean(1))


def _middle(name: str, sizes: Any) -> tuple[int, ...]:
    if not (isinstance(sizes, tuple | list) and len(sizes) == 4 and sizes[0] == sizes[3] == 1):
        raise ValueError(f"Unfold: {name} must have the form (1, rows, columns, 1), but got {sizes!r}.")
    return _checks.integers("Unfold", name, sizes[1:3], 2)


def _image(layer: Cell, x: Tensor) -> torch.Tensor:
    if x.ndim != 4:
        raise ValueError(
            f"{layer._describe()} expects shape (batch, channels, height, width) but got {x.shape}. Reshape the input."
        )
    return x._data


def _pair(layer: Cell, first: Tensor, second: Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    if first.shape != second.shape:
        raise ValueError(f"{layer._describe()} compares images of one shape, but got {first.shape} and {second.shape}.")
    return _image(layer, first).float(), _image(layer, second).float()
