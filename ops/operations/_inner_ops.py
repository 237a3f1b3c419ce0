"""Where MindSpore 1.x kept `Send` and `Receive`."""

from cellnet.ops.operations.comm_ops import Receive, Send

__all__ = ["Receive", "Send"]
