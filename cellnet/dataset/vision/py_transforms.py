"""The path and the spellings of MindSpore 1.x, for Pillow's images and for what `ToTensor` makes of them."""

from collections.abc import Sequence

from cellnet.dataset._transform import TypeCast as ToType
from cellnet.dataset.vision import _geometry, _values, c_transforms
from cellnet.dataset.vision._values import ToPIL, ToTensor
from cellnet.dataset.vision.c_transforms import *  # noqa: F403

__all__ = ["Cutout", "ToPIL", "ToTensor", "ToType", *c_transforms.__all__]


class Decode(_values.Decode):  # type: ignore[no-redef]
    """The bytes of an image file as one of Pillow's images."""

    def __init__(self) -> None:
        super().__init__(to_pil=True)


class Normalize(_values.Normalize):  # type: ignore[no-redef]
    """``(image - mean) / std`` with the channels first."""

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__(mean, std, is_hwc=False)


class Cutout(_geometry.CutOut):
    """`CutOut` with the channels first."""

    def __init__(self, length: int, num_patches: int = 1) -> None:
        super().__init__(length, num_patches, is_hwc=False)
