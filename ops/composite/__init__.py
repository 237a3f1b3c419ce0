"""Functions of functions."""

from cellnet.ops.composite._gradients import grad, value_and_grad

__all__ = ["grad", "value_and_grad"]
