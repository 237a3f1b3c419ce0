"""Primitives at MindSpore's private paths: this one, and ``ops.auto_generate``."""

from cellnet.common import Tensor
from cellnet.ops import function as F
from cellnet.ops.operations.comm_ops import Receive, Send
from cellnet.ops.operations.other_ops import Identity as GpuConvertToDynamicShape
from cellnet.ops.primitive import _class_of

__all__ = ["AddExt", "GpuConvertToDynamicShape", "Receive", "Send", "SplitWithSize", "SubExt"]

AddExt = _class_of("AddExt", lambda input, other, alpha=1: Tensor.add(input, other, alpha=alpha))
SubExt = _class_of("SubExt", lambda input, other, alpha=1: Tensor.sub(input, other, alpha=alpha))
SplitWithSize = _class_of("SplitWithSize", lambda input, split_size, dim=0: F.split(input, split_size, dim))
