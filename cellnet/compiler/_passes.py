"""Rewrites of a traced graph that make its compiled form faster. ``CELLNET_DISABLE_PASSES`` turns them off by name."""

import copy
import os
from collections.abc import Callable

import torch

from cellnet import _checks
from cellnet.compiler._lanes_pass import batch_in_lanes

_PASSES: dict[str, Callable[[torch.fx.Graph], None]] = {"batch_in_lanes": batch_in_lanes}


def enabled() -> tuple[str, ...]:
    """The names of the passes that run, in their order."""
    disabled = os.environ.get("CELLNET_DISABLE_PASSES", "").replace(",", " ").split()
    for name in disabled:
        _checks.choice("The environment", "each name in CELLNET_DISABLE_PASSES", name, _PASSES)
    return tuple(name for name in _PASSES if name not in disabled)


def optimized(module: torch.fx.GraphModule) -> torch.fx.GraphModule:
    """A copy of `module` after the passes."""
    graph = copy.deepcopy(module.graph)
    for name in enabled():
        _PASSES[name](graph)
    return torch.fx.GraphModule(module, graph)
