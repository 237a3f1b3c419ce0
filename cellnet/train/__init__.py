"""What trains a network."""

from typing import TYPE_CHECKING

from cellnet import _messages
from cellnet.train import callback, metrics
from cellnet.train._sinks import DatasetHelper, connect_network_with_dataset, data_sink
from cellnet.train.amp import build_train_network
from cellnet.train.callback import *  # noqa: F403
from cellnet.train.loss_scale_manager import DynamicLossScaleManager, FixedLossScaleManager, LossScaleManager
from cellnet.train.metrics import *  # noqa: F403
from cellnet.train.model import Model
from cellnet.train.serialization import export, load_checkpoint, load_param_into_net, save_checkpoint
from cellnet.train.summary import SummaryRecord

__all__ = ["DynamicLossScaleManager", "FixedLossScaleManager", "LossScaleManager", "Model"]
__all__ += ["export", "load_checkpoint", "load_param_into_net", "save_checkpoint"]
__all__ += ["DatasetHelper", "SummaryRecord", "build_train_network", "connect_network_with_dataset", "data_sink"]
__all__ += callback.__all__
__all__ += metrics.__all__

if not TYPE_CHECKING:
    __getattr__ = _messages.explain_lacking(__name__)
