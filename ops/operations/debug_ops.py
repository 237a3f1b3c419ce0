"""Ops that hand a value from inside a step to a `SummaryRecord` or `SummaryCollector`. They work in a graph."""

from typing import Any, ClassVar

from cellnet.common import _summaries
from cellnet.common._wrapping import unwrap
from cellnet.ops.primitive import Primitive, _export_classes


class _Summary(Primitive):
    _plugin: ClassVar[str]

    def __init__(self) -> None:
        pass

    def __call__(self, name: str, value: Any) -> None:
        data = unwrap(value)
        _summaries.check(type(self).__name__, self._plugin, name, data)
        _summaries.put(self._plugin, name, data)


class ScalarSummary(_Summary):
    """Records a tensor with one element as a point of the curve `name`."""

    _plugin = "scalar"


class ImageSummary(_Summary):
    """Records a batch of images with the shape (N, C, H, W), where C is 1 or 3."""

    _plugin = "image"


class TensorSummary(_Summary):
    """Records a tensor as text. Of a large one, only the first and last elements of each axis are shown."""

    _plugin = "tensor"


class HistogramSummary(_Summary):
    """Records the histogram of a tensor's finite elements."""

    _plugin = "histogram"


_export_classes(globals())
