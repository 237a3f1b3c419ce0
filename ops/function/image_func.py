"""Boxes and regions, for object detection. A box is a row (x1, y1, x2, y2)."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from cellnet import _checks, _imports
from cellnet.common import Tensor, _tracing
from cellnet.common._wrapping import indices, sizes, unwrap, wrap
from cellnet.ops import _labels
from cellnet.ops._declaration import op
from cellnet.ops.function.loss_func import _wide
from cellnet.ops.function.random_func import rand

_ZEROS, _ONES = (0.0, 0.0, 0.0, 0.0), (1.0, 1.0, 1.0, 1.0)


@op(primitive="IOU(mode)")
def iou(anchor_boxes: Tensor, gt_boxes: Tensor, mode: str = "iou") -> Tensor:
    """The overlaps, with a row for each of `gt_boxes`: over the union, or with ``'iof'`` over that box's area.

    A box includes its last row and column, so its width is ``x2 - x1 + 1``. The result has no gradient.
    """
    anchors, truths = _boxes("iou", anchor_boxes).detach(), _boxes("iou", gt_boxes).detach()[:, None]
    sides = anchors[:, 2:].minimum(truths[..., 2:]) - anchors[:, :2].maximum(truths[..., :2]) + 1
    shared, whole = sides.clamp(min=0).prod(-1), _extent(truths).prod(-1)
    if _checks.choice("iou", "mode", mode, ("iou", "iof")) == "iou":
        whole = whole + _extent(anchors).prod(-1) - shared
    return wrap(shared / (whole + 1e-10)).to(anchor_boxes.dtype)


@op(primitive="BoundingBoxEncode(means, stds)")
def bounding_box_encode(
    anchor_box: Tensor, groundtruth_box: Tensor, means: Sequence[float] = _ZEROS, stds: Sequence[float] = _ONES
) -> Tensor:
    """Each box relative to its anchor, less `means` and over `stds`.

    That is the shift of the centre in units of the anchor's size, and the logarithms of the sizes' ratios.
    """
    anchors, truths = (_boxes("bounding_box_encode", boxes) for boxes in (anchor_box, groundtruth_box))
    size = _extent(anchors)
    deltas = torch.cat([(_centre(truths) - _centre(anchors)) / size, (_extent(truths) / size).log()], 1)
    return wrap((deltas - unwrap(means)) / unwrap(stds)).to(anchor_box.dtype)


@op(primitive="BoundingBoxDecode(max_shape, means, stds, wh_ratio_clip)")
def bounding_box_decode(
    anchor_box: Tensor,
    deltas: Tensor,
    max_shape: Sequence[int],
    means: Sequence[float] = _ZEROS,
    stds: Sequence[float] = _ONES,
    wh_ratio_clip: float = 0.016,
) -> Tensor:
    """The inverse of `bounding_box_encode`, within an image of `max_shape`, which is (height, width).

    A side shrinks at most by the factor `wh_ratio_clip`, and grows at most by its inverse.
    """
    anchors, limit = _boxes("bounding_box_decode", anchor_box), abs(math.log(wh_ratio_clip))
    shift, growth = (_boxes("bounding_box_decode", deltas) * unwrap(stds) + unwrap(means)).split(2, 1)
    centre = _centre(anchors) + _extent(anchors) * shift
    reach = (_extent(anchors) * growth.clamp(-limit, limit).exp() - 1) / 2
    height, width = max_shape
    boxes = torch.cat([centre - reach, centre + reach], 1).clamp(min=0).minimum(unwrap([width, height] * 2))
    return wrap(boxes).to(anchor_box.dtype)


@op(primitive="CheckValid")
def check_valid(bboxes: Tensor, img_metas: Tensor) -> Tensor:
    """Whether each box lies in an image. `img_metas` holds its height and width, and a factor for both."""
    boxes, metas = _boxes("check_valid", bboxes), _wide(unwrap(img_metas))
    return wrap(((boxes[:, :2] >= 0) & (boxes[:, 2:] <= metas[:2].flip(0) * metas[2] - 1)).all(1))


@op()
def choice_with_mask(input_x: Tensor, count: int = 256, seed: int | None = None) -> tuple[Tensor, Tensor]:
    """The int32 coordinates of `count` true elements, chosen at random, and which rows hold one. The rest are 0."""
    mask, count = unwrap(input_x), _checks.integer("choice_with_mask", "count", count)
    keys = rand(mask.numel(), seed=seed)._data.where(mask.flatten(), -1)
    keys, places = torch.cat([keys, keys.new_full((count,), -1)]).topk(count)
    places = places * (keys >= 0)
    columns = [places // math.prod(mask.shape[axis + 1 :]) % max(size, 1) for axis, size in enumerate(mask.shape)]
    return wrap(torch.stack(columns, 1).int()), wrap(keys >= 0)


@op(primitive="CropAndResize(method, extrapolation_value)")
def crop_and_resize(
    image: Tensor,
    boxes: Tensor,
    box_indices: Tensor,
    crop_size: Sequence[int],
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
) -> Tensor:
    """Cut a box from image ``box_indices[i]`` of shape (batch, height, width, channels), and resize it, in float32.

    Args:
        boxes: Rows (y1, x1, y2, x2), in which 0 is the image's first pixel and 1 its last.
        method: ``'bilinear'``, ``'nearest'``, or ``'bilinear_v2'``, which first rounds the box to whole pixels.
        extrapolation_value: For the points outside the image.
    """
    _checks.choice("crop_and_resize", "method", method, ("bilinear", "nearest", "bilinear_v2"))
    corners, points, inside = _boxes("crop_and_resize", boxes).float(), [], []
    for axis, count in enumerate(_checks.integers("crop_and_resize", "crop_size", sizes(crop_size), 2)):
        start, end, size = corners[:, axis, None], corners[:, axis + 2, None], image.shape[axis + 1]
        steps = torch.arange(count, device=corners.device)
        if method == "bilinear_v2":
            start, end = (start.detach() * size).trunc(), (end.detach() * size).trunc()
            length = (end - start + 1).clamp(min=1)
            along = start + ((steps + 0.5) * length / count - 0.5).clamp(min=0).minimum(length - 1)
            along = along.clamp(0, size - 1)
        else:
            along = start.lerp(end, steps / (count - 1) if count > 1 else steps + 0.5) * (size - 1)
        inside.append((along >= 0) & (along <= size - 1))
        points.append((along + 0.5).floor() if method == "nearest" else along)
    values = _sample("crop_and_resize", unwrap(image).float(), indices(box_indices), *points)
    return wrap(values.where((inside[0][:, :, None] & inside[1][:, None])[..., None], extrapolation_value))


def _roi_align(features: Tensor, rois: Tensor, size: Sequence[int], scale: float, samples: int, end: int) -> Tensor:
    x, regions = unwrap(features), _boxes("ROIAlign", rois, 5).detach()
    points, shares = [], []
    for axis, bins in enumerate(size):
        start = regions[:, 2 - axis, None, None] * scale
        length = (regions[:, 4 - axis, None, None] + end) * scale - start
        step = (length if end else length.clamp(min=1)) / bins
        counts, most = torch.full_like(step, samples), samples
        if samples <= 0:
            _tracing.refuse("runs ROIAlign with sample_num=0, where the number of points depends on the boxes")
            counts = step.floor().clamp(min=1)
            most = int(counts.max()) if len(counts) else 1
        within = torch.arange(most, device=x.device)
        along = start + (torch.arange(bins, device=x.device)[:, None] + (within + 0.5) / counts) * step
        points.append(along.flatten(1))
        shares.append(((along >= -1) & (along <= x.shape[axis + 2]) & (within < counts)) / counts)
    values = _sample("ROIAlign", _wide(x).permute(0, 2, 3, 1), regions[:, 0].long(), *points)
    values = values.reshape(*shares[0].shape, *shares[1].shape[1:], x.shape[1])
    weights = shares[0][:, :, :, None, None] * shares[1][:, None, None]
    return wrap((values * weights[..., None]).sum((2, 4)).permute(0, 3, 1, 2).to(x.dtype))


def _sample(owner: str, images: torch.Tensor, chosen: torch.Tensor, ys: torch.Tensor, xs: torch.Tensor) -> torch.Tensor:
    """Bilinear samples of image ``chosen[i]`` on the grid of ``ys[i]`` and ``xs[i]``. The channels come last."""
    count, height, width, channels = images.shape
    chosen = _labels.in_range(chosen, count, f"{owner} got the image number", f", but the batch has {count} images.")
    pixels = images.reshape(-1, channels)

    def neighbours(along: torch.Tensor, size: int) -> list[tuple[torch.Tensor, torch.Tensor]]:
        along = along.nan_to_num().clamp(0, size - 1)
        low, high = along.floor().long(), along.ceil().long()
        return [(low, 1 - (along - low)), (high, along - low)]

    terms = []
    for row, of_row in neighbours(ys[:, :, None], height):
        for column, of_column in neighbours(xs[:, None], width):
            places = (chosen[:, None, None] * height + row) * width + column
            corner = pixels.index_select(0, places.flatten()).reshape(*places.shape, channels)
            terms.append(corner * (of_row * of_column)[..., None])
    return sum(terms[1:], terms[0])


def _nms(bboxes: Tensor, threshold: float) -> tuple[Tensor, Tensor, Tensor]:
    order = _boxes("NMSWithMask", bboxes, 5)[:, 4].argsort(descending=True, stable=True)
    ranked = unwrap(bboxes).detach()[order]
    numbers = torch.arange(len(order), dtype=torch.int32, device=order.device)
    return wrap(ranked), wrap(numbers), wrap(torch.ops.cellnet.survivors(_wide(ranked), threshold))


def _survivors(boxes: torch.Tensor, threshold: float) -> torch.Tensor:
    """Which boxes overlap no earlier survivor by more than `threshold`. Each depends on all before it."""
    left, top, right, bottom = boxes[:, :4].T.contiguous().cpu().numpy()
    kept = np.ones(len(boxes), bool)
    with np.errstate(all="ignore"):
        areas = (right - left) * (bottom - top)
        for n in filter(kept.__getitem__, range(len(kept))):
            rest = slice(n + 1, None)
            across = np.minimum(right[n], right[rest]) - np.maximum(left[n], left[rest])
            down = np.minimum(bottom[n], bottom[rest]) - np.maximum(top[n], top[rest])
            shared = np.maximum(across, 0) * np.maximum(down, 0)
            kept[rest] &= ~(shared / (areas[n] + areas[rest] - shared) > threshold)
    return torch.from_numpy(kept).to(boxes.device, copy=True)


def _boxes(owner: str, boxes: Tensor, columns: int = 4) -> torch.Tensor:
    data = unwrap(boxes)
    if data.shape[1:] != (columns,):
        raise ValueError(f"{owner} takes boxes of shape (n, {columns}), but got {tuple(data.shape)}. Reshape them.")
    return _wide(data)


def _extent(boxes: torch.Tensor) -> torch.Tensor:
    return boxes[..., 2:] - boxes[..., :2] + 1


def _centre(boxes: torch.Tensor) -> torch.Tensor:
    return (boxes[:, :2] + boxes[:, 2:]) / 2


_imports.introduce(__name__)
_library = torch.library.Library("cellnet", "FRAGMENT")
_library.define("survivors(Tensor boxes, float threshold) -> Tensor", tags=[torch.Tag.cudagraph_unsafe])
_library.impl("survivors", _survivors, "CompositeExplicitAutograd")
torch.library.register_fake(
    "cellnet::survivors", lambda boxes, threshold: boxes.new_empty(boxes.shape[0], dtype=torch.bool), lib=_library
)
