"""Where MindSpore 1.x kept `Send` and `Receive`, and its way to hide a shape from its compiler."""

from cellnet.ops.operations.comm_ops import Receive, Send
from cellnet.ops.operations.other_ops import Identity as GpuConvertToDynamicShape

__all__ = ["GpuConvertToDynamicShape", "Receive", "Send"]
