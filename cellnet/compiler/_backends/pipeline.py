"""Rewrites of a traced graph that make its compiled form faster. ``CELLNET_DISABLE_PASSES`` turns them off by name."""

import copy
import os
from collections.abc import Callable

import torch

from cellnet import _checks, _torch_private
from cellnet.compiler._kernels.attention.rules import own_attention
from cellnet.compiler._kernels.batch_lanes.rules import batch_in_lanes
from cellnet.compiler._kernels.channels_last.rules import channels_last, winograd
from cellnet.compiler._kernels.epilogues import fuse_endings
from cellnet.compiler._kernels.gelu.rules import own_gelu
from cellnet.compiler._kernels.half import half_in_float
from cellnet.compiler._kernels.matmul.rules import own_products
from cellnet.compiler._kernels.recurrence.rules import own_recurrence
from cellnet.compiler._kernels.row_sums.rules import sums_by_rows
from cellnet.compiler._passes.all_reduce_overlap import overlap_all_reduce
from cellnet.compiler._passes.in_place import out_of_place
from cellnet.compiler._passes.views import drop_aliases

_PASSES: dict[str, Callable[[torch.fx.Graph], None]] = {
    function.__name__: function
    for function in (
        overlap_all_reduce, drop_aliases, out_of_place, half_in_float, own_attention, own_recurrence, batch_in_lanes,
        winograd, channels_last, own_products, fuse_endings, sums_by_rows, own_gelu,
    )
}  # fmt: skip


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
    return _torch_private.uncompiled_module(module, graph)
