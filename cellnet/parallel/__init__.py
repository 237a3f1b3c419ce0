"""Data parallelism by hand: a communicator, a dataset that one rank hands out, and an optimizer that averages."""

from typing import TYPE_CHECKING

from cellnet import _messages
from cellnet.parallel._chain import MultiNodeChainList
from cellnet.parallel._communicator import Communicator, create_communicator
from cellnet.parallel._optimizer import create_multi_node_optimizer
from cellnet.parallel._scatter import scatter_dataset

__all__ = [
    "Communicator",
    "MultiNodeChainList",
    "create_communicator",
    "create_multi_node_optimizer",
    "scatter_dataset",
]

if not TYPE_CHECKING:
    __getattr__ = _messages.explain_lacking(__name__)
