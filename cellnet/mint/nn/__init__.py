"""PyTorch's layers as Cells, with its arguments, Parameter names and initial weights."""

from typing import TYPE_CHECKING

from cellnet import _messages
from cellnet.mint.nn import _base, _layers, _stateless
from cellnet.mint.nn import functional as functional
from cellnet.mint.nn._layers import *  # noqa: F403
from cellnet.mint.nn._stateless import *  # noqa: F403
from cellnet.nn import Cell as Cell
from cellnet.nn._shared import _note_built_in

_note_built_in(_base.Layer)

if not TYPE_CHECKING:  # Type checkers follow the star imports, but not a computed list.
    __all__ = [*_layers.__all__, *_stateless.__all__]
    __getattr__ = _messages.explain_lacking(__name__)
