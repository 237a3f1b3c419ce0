"""The modes of resizing and padding."""

from enum import Enum, IntEnum

__all__ = ["Border", "Inter"]


class Inter(IntEnum):
    """How to interpolate. `ANTIALIAS` (Lanczos) and `PILCUBIC` are Pillow's, which smooth an image that shrinks."""

    NEAREST = 0
    ANTIALIAS = 1
    BILINEAR = LINEAR = 2
    BICUBIC = CUBIC = 3
    AREA = 4
    PILCUBIC = 5


class Border(Enum):
    """What to pad with. The modes are those of ``numpy.pad``."""

    CONSTANT = "constant"
    EDGE = "edge"
    REFLECT = "reflect"
    SYMMETRIC = "symmetric"
