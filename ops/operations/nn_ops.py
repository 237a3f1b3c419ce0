"""The operations of neural networks."""

from cellnet import _checks
from cellnet.common import Tensor
from cellnet.ops import function as F
from cellnet.ops.primitive import Primitive

__all__ = ["BiasAdd", "ReLU", "Softmax"]


class ReLU(Primitive):
    """`relu` as a class."""

    __call__ = staticmethod(F.relu)


class Softmax(Primitive):
    """`softmax` along `axis`."""

    def __init__(self, axis: int = -1) -> None:
        self.axis = axis

    def __call__(self, logits: Tensor) -> Tensor:
        return F.softmax(logits, self.axis)


class BiasAdd(Primitive):
    """`bias_add` as a class."""

    def __init__(self, data_format: str = "NCHW") -> None:
        _checks.only("BiasAdd", "data_format", data_format, "NCHW")

    __call__ = staticmethod(F.bias_add)
