"""A call as the bytes of a MindIR file."""

from collections.abc import Callable, Sequence
from typing import Any

from cellnet import nn
from cellnet.compiler._shared import traced


def mindir(name: str, net: Callable[..., Any], inputs: Sequence[Any]) -> bytes:
    """The graph of ``net(*inputs)``, with its weights. A call that has none raises `NoGraph`."""
    from cellnet._compat.mindir.translation import translate

    graph, tensors = traced(net, inputs)
    return translate(name, graph, tensors, list(net.get_parameters()) if isinstance(net, nn.Cell) else [])
