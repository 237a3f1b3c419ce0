"""Resizing, and object detection."""

from collections.abc import Sequence
from typing import Any

from cellnet import _checks
from cellnet.common import Tensor
from cellnet.ops import function as F
from cellnet.ops.function.image_func import _nms, _roi_align
from cellnet.ops.function.nn_func import _bilinear, _nearest, _size
from cellnet.ops.operations._from_functions import *  # noqa: F403
from cellnet.ops.operations.other_ops import _Random
from cellnet.ops.primitive import Primitive, _export_classes


class _Resize(Primitive):
    _function: Any

    def __init__(self, align_corners: bool = False, half_pixel_centers: bool = False) -> None:
        self.align_corners = _checks.flag(self.name, "align_corners", align_corners)
        self.half_pixel_centers = _checks.flag(self.name, "half_pixel_centers", half_pixel_centers)
        if align_corners and half_pixel_centers:
            raise ValueError(f"{self.name}: align_corners and half_pixel_centers cannot both be True. Choose one.")

    def _resize(self, image: Tensor, size: Any) -> Tensor:
        if image.ndim != 4:
            raise ValueError(f"{self.name} takes shape (batch, channels, height, width), but got {image.shape}.")
        return self._function(image, _size(self.name, size, 2), self.align_corners, self.half_pixel_centers)


class _ResizeTo(_Resize):
    def __init__(self, size: Sequence[int], align_corners: bool = False, half_pixel_centers: bool = False) -> None:
        super().__init__(align_corners, half_pixel_centers)
        self.size = size

    def __call__(self, input_x: Tensor) -> Tensor:
        return self._resize(input_x, self.size)


class ResizeBilinearV2(_Resize):
    """Resize images by linear interpolation. Pixel `i` is read at ``i * old / new``, unless a flag says otherwise.

    With `half_pixel_centers` it is `interpolate`, and with `align_corners` the corner pixels stay in place.
    """

    _function = staticmethod(_bilinear)

    def __call__(self, image: Tensor, size: Any) -> Tensor:
        return self._resize(image, size)


class ResizeNearestNeighborV2(ResizeBilinearV2):
    """Like `ResizeBilinearV2`, but each pixel is a copy of one other."""

    _function = staticmethod(_nearest)


class ResizeBilinear(_ResizeTo):
    """`ResizeBilinearV2` to a fixed size, as before MindSpore 2.3."""

    _function = staticmethod(_bilinear)


class ResizeNearestNeighbor(_ResizeTo):
    """`ResizeNearestNeighborV2` to a fixed size."""

    _function = staticmethod(_nearest)


class ROIAlign(Primitive):
    """Pool regions of a batch of feature maps to one size. A region is a row (image, x1, y1, x2, y2).

    Args:
        spatial_scale: From the regions' coordinates to the feature map's.
        sample_num: Each result is the mean of this many points along each axis. With 0 there is one for each whole
            pixel, and a step that uses it runs op by op.
        roi_end_mode: 1 if a region includes its last row and column, and otherwise 0.
    """

    def __init__(
        self, pooled_height: int, pooled_width: int, spatial_scale: float, sample_num: int = 2, roi_end_mode: int = 1
    ) -> None:
        self.pooled_height = _checks.integer("ROIAlign", "pooled_height", pooled_height)
        self.pooled_width = _checks.integer("ROIAlign", "pooled_width", pooled_width)
        self.spatial_scale = _checks.number("ROIAlign", "spatial_scale", spatial_scale)
        self.sample_num = _checks.integer("ROIAlign", "sample_num", sample_num, minimum=-1)
        self.roi_end_mode = _checks.choice("ROIAlign", "roi_end_mode", roi_end_mode, (0, 1))

    def __call__(self, features: Tensor, rois: Tensor) -> Tensor:
        size = self.pooled_height, self.pooled_width
        return _roi_align(features, rois, size, self.spatial_scale, self.sample_num, self.roi_end_mode)


class NMSWithMask(Primitive):
    """Non-maximum suppression of rows (x1, y1, x2, y2, score).

    A call returns the rows by falling score, their numbers from 0 up, and a mask of those that are kept.
    """

    def __init__(self, iou_threshold: float = 0.5) -> None:
        self.iou_threshold = _checks.number("NMSWithMask", "iou_threshold", iou_threshold)

    def __call__(self, bboxes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return _nms(bboxes, self.iou_threshold)


class RandomChoiceWithMask(_Random):
    """`choice_with_mask`. Two seeds of 0 mean none."""

    def __init__(self, count: int = 256, seed: int = 0, seed2: int = 0) -> None:
        super().__init__(seed, seed2)
        self.count = _checks.integer("RandomChoiceWithMask", "count", count)

    def __call__(self, input_x: Tensor) -> tuple[Tensor, Tensor]:
        return F.choice_with_mask(input_x, self.count, self._seed)


class DepthToSpace(Primitive):
    """Like `pixel_shuffle`, but the channels are ordered by their place in the square first."""

    def __init__(self, block_size: int) -> None:
        self.block_size = _checks.integer(self.name, "block_size", block_size, minimum=2)

    def __call__(self, x: Tensor) -> Tensor:
        return F.pixel_shuffle(F.channel_shuffle(x, self.block_size**2), self.block_size)


class SpaceToDepth(DepthToSpace):
    """The inverse of `DepthToSpace`."""

    def __call__(self, x: Tensor) -> Tensor:
        return F.channel_shuffle(F.pixel_unshuffle(x, self.block_size), x.shape[1])


_export_classes(globals())
