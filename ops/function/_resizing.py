"""Resizing and resampling of images."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F

from cellnet import _checks
from cellnet.common import Tensor
from cellnet.common._wrapping import sizes, unwrap, wrap
from cellnet.ops._declaration import op

#: The numbers of axes that each mode can resize.
_RANKS = {
    "nearest": (1, 2, 3), "nearest-exact": (1, 2, 3), "area": (1, 2, 3),
    "linear": (1,), "bilinear": (2,), "bicubic": (2,), "trilinear": (3,),
}  # fmt: skip


@op(alias="upsample")
def interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
) -> Tensor:
    """Resize the axes after the batch and the channels, to `size` or by `scale_factor`.

    Args:
        mode: ``'nearest'``, ``'nearest-exact'``, ``'area'``, ``'linear'``, ``'bilinear'``, ``'bicubic'`` or
            ``'trilinear'``.
        align_corners: The centres of the corner pixels stay in place, and not the image's edges.
        recompute_scale_factor: Sample by the ratio of the two sizes, and not by `scale_factor` itself.
    """
    x, rank = unwrap(input), input.ndim - 2
    if rank not in _RANKS[_checks.choice("interpolate", "mode", mode, _RANKS)]:
        wanted = " or ".join(str(count + 2) for count in _RANKS[mode])
        raise ValueError(f"interpolate: mode {mode!r} takes {wanted} axes, but got shape {tuple(x.shape)}.")
    if (size is None) == (scale_factor is None):
        raise ValueError(f"interpolate takes one of size and scale_factor, but got {size} and {scale_factor}.")
    if size is not None:
        size, recompute_scale_factor = _size("interpolate", size, rank), None
    if mode.startswith("nearest") and not x.is_floating_point():
        factors = scale_factor if isinstance(scale_factor, Sequence) else (scale_factor,) * rank
        size = size or [math.floor(n * factor) for n, factor in zip(x.shape[2:], factors, strict=True)]
        return _nearest(input, size, half_pixel=mode != "nearest")
    corners = align_corners if align_corners or len(_RANKS[mode]) == 1 else None
    return wrap(F.interpolate(x, size, scale_factor, mode, corners, recompute_scale_factor))


@op()
def grid_sample(
    input: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool | None = None
) -> Tensor:
    """Read `input` at the points of `grid`, whose last axis holds x and y from -1 to 1, and for volumes z."""
    x = unwrap(input)
    wide = torch.promote_types(x.dtype, torch.float32)
    return wrap(F.grid_sample(x.to(wide), unwrap(grid).to(wide), mode, padding_mode, bool(align_corners)).to(x.dtype))


@op()
def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool = False) -> Tensor:
    """The grid with which `grid_sample` applies a batch of affine maps, for a result of shape `size`."""
    return wrap(F.affine_grid(unwrap(theta), list(sizes(size)), align_corners))


@op()
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Spread each ``upscale_factor ** 2`` neighbouring channels over a square of pixels."""
    return wrap(F.pixel_shuffle(unwrap(input), _checks.integer("pixel_shuffle", "upscale_factor", upscale_factor)))


@op()
def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`."""
    factor = _checks.integer("pixel_unshuffle", "downscale_factor", downscale_factor)
    return wrap(F.pixel_unshuffle(unwrap(input), factor))


@op()
def channel_shuffle(x: Tensor, groups: int) -> Tensor:
    """Interleave `groups` equal runs of channels."""
    return wrap(unwrap(x).unflatten(1, (groups, -1)).transpose(1, 2).flatten(1, 2))


def _size(owner: str, size: Any, rank: int) -> tuple[int, ...]:
    given = [int(part) if isinstance(part, Tensor) else part for part in sizes(size)]
    if len(given) == rank and any(isinstance(part, torch.SymInt) for part in given):
        return tuple(given)
    return _checks.integers(owner, "size", given[0] if len(given) == 1 else given, rank)


def _nearest(image: Tensor, size: Sequence[int], align_corners: bool = False, half_pixel: bool = False) -> Tensor:
    x = unwrap(image)
    if x.is_floating_point() and not align_corners:
        return interpolate(image, size, mode="nearest-exact" if half_pixel else "nearest")
    for axis, new in enumerate(size, 2):
        old, places = x.shape[axis], torch.arange(new, device=x.device)
        if align_corners and new > 1:
            places = (2 * places * (old - 1) + new - 1) // (2 * new - 2)
        else:
            places = (2 * places + half_pixel) * old // (2 * new)
        x = x.index_select(axis, places)
    return wrap(x)


def _bilinear(image: Tensor, size: Sequence[int], align_corners: bool = False, half_pixel: bool = False) -> Tensor:
    """With neither flag, pixel `i` is read at ``i * old / new``, for which torch has no mode."""
    if align_corners or half_pixel:
        return interpolate(image, size, mode="bilinear", align_corners=align_corners)
    x = unwrap(image).to(torch.promote_types(image._data.dtype, torch.float32))
    for axis, new in enumerate(size, 2):
        old = x.shape[axis]
        places = torch.arange(new, device=x.device) * old
        low, share = places // new, (places % new).to(x.dtype).reshape(-1, *[1] * (x.ndim - axis - 1)) / new
        x = x.index_select(axis, low).lerp(x.index_select(axis, (low + 1).clamp(max=old - 1)), share)
    return wrap(x.to(image._data.dtype) if image.is_floating_point() else x)
