"""Layers."""

from typing import TYPE_CHECKING

from cellnet import _imports, _messages
from cellnet.nn.layer.activation import *  # noqa: F403
from cellnet.nn.layer.basic import *  # noqa: F403
from cellnet.nn.layer.combined import *  # noqa: F403
from cellnet.nn.layer.container import *  # noqa: F403
from cellnet.nn.layer.conv import *  # noqa: F403
from cellnet.nn.layer.embedding import *  # noqa: F403
from cellnet.nn.layer.image import *  # noqa: F403
from cellnet.nn.layer.math import *  # noqa: F403
from cellnet.nn.layer.normalization import *  # noqa: F403
from cellnet.nn.layer.padding import *  # noqa: F403
from cellnet.nn.layer.pooling import *  # noqa: F403
from cellnet.nn.layer.rnn_cells import *  # noqa: F403
from cellnet.nn.layer.rnns import *  # noqa: F403
from cellnet.nn.layer.sync_batchnorm import *  # noqa: F403
from cellnet.nn.layer.transformer import *  # noqa: F403

if not TYPE_CHECKING:  # Type checkers follow the star imports, but not a computed list.
    __all__ = _imports.names_of_submodules(__name__)
    __getattr__ = _messages.explain_lacking(__name__)
