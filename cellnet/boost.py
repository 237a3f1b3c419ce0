"""MindSpore's boosted train steps. With none of its boosts, which cellnet lacks, they are the plain ones."""

from cellnet import _messages
from cellnet.nn import TrainOneStepCell as BoostTrainOneStepCell
from cellnet.nn import TrainOneStepWithLossScaleCell as BoostTrainOneStepWithLossScaleCell

__all__ = ["BoostTrainOneStepCell", "BoostTrainOneStepWithLossScaleCell"]

__getattr__ = _messages.explain_lacking(__name__)
