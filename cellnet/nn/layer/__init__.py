"""Layers."""

from typing import TYPE_CHECKING

from cellnet import _messages
from cellnet.nn.layer import (
    activation,
    basic,
    container,
    conv,
    embedding,
    normalization,
    pooling,
    rnn_cells,
    rnns,
    sync_batchnorm,
    transformer,
)
from cellnet.nn.layer.activation import *  # noqa: F403
from cellnet.nn.layer.basic import *  # noqa: F403
from cellnet.nn.layer.container import *  # noqa: F403
from cellnet.nn.layer.conv import *  # noqa: F403
from cellnet.nn.layer.embedding import *  # noqa: F403
from cellnet.nn.layer.normalization import *  # noqa: F403
from cellnet.nn.layer.pooling import *  # noqa: F403
from cellnet.nn.layer.rnn_cells import *  # noqa: F403
from cellnet.nn.layer.rnns import *  # noqa: F403
from cellnet.nn.layer.sync_batchnorm import *  # noqa: F403
from cellnet.nn.layer.transformer import *  # noqa: F403

if not TYPE_CHECKING:  # Type checkers follow the star imports, but not a computed list.
    __all__ = [
        *sync_batchnorm.__all__,
        *activation.__all__,
        *basic.__all__,
        *container.__all__,
        *conv.__all__,
        *embedding.__all__,
        *normalization.__all__,
        *pooling.__all__,
        *rnn_cells.__all__,
        *rnns.__all__,
        *transformer.__all__,
    ]
    __getattr__ = _messages.explain_lacking(__name__)
