"""Callbacks for `Model`'s loops."""

from typing import TYPE_CHECKING

from cellnet import _messages
from cellnet.train._callback_protocol import Callback, RunContext
from cellnet.train.callback._callback import _CallbackManager, _InternalCallbackParam  # noqa: F401
from cellnet.train.callback._checkpoint import CheckpointConfig, ModelCheckpoint
from cellnet.train.callback._flops import FlopsUtilizationCollector
from cellnet.train.callback._logs import LogReport, TensorBoard
from cellnet.train.callback._monitors import LossMonitor, ProgressBar, TimeMonitor
from cellnet.train.callback._on_request_exit import OnRequestExit
from cellnet.train.callback._plateau import LearningRateScheduler, ReduceLROnPlateau
from cellnet.train.callback._replica_check import ReplicaCheck
from cellnet.train.callback._snapshot import Snapshot
from cellnet.train.callback._stopping import EarlyStopping, TerminateOnNaN
from cellnet.train.callback._summary_collector import SummaryCollector

__all__ = [
    "Callback", "CheckpointConfig", "EarlyStopping", "FlopsUtilizationCollector", "LearningRateScheduler", "LogReport",
    "LossMonitor", "ModelCheckpoint", "OnRequestExit", "ProgressBar", "ReduceLROnPlateau", "ReplicaCheck", "RunContext",
    "Snapshot", "SummaryCollector", "TensorBoard", "TerminateOnNaN", "TimeMonitor",
]  # fmt: skip

if not TYPE_CHECKING:
    __getattr__ = _messages.explain_lacking(__name__)
