"""Losses."""

from cellnet.nn.loss.loss import LossBase, MSELoss, SoftmaxCrossEntropyWithLogits

__all__ = ["LossBase", "MSELoss", "SoftmaxCrossEntropyWithLogits"]
