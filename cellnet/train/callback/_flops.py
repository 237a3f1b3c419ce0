"""How much of the hardware's arithmetic a step uses."""

import math
import time
from typing import Any

import torch

from cellnet import _checks, _config, _messages, nn
from cellnet.compiler._shared import NoGraph, Stage, traced
from cellnet.train._callback_protocol import RunContext
from cellnet.train._rank_group import RankGroup
from cellnet.train.callback._monitors import _Clock
from cellnet.train.callback._run_info import rank, say

aten = torch.ops.aten

# By product: the place of its first factor, whose last axis is summed over.
_FIRST_FACTOR = dict.fromkeys((aten.mm.default, aten.bmm.default, aten.mv.default, aten.dot.default), 0)
_FIRST_FACTOR |= dict.fromkeys((aten.addmm.default, aten.baddbmm.default, aten.addmv.default), 1)


class FlopsUtilizationCollector(_Clock):
    """Prints the floating-point operations of rank 0's step, and every `data_size` steps their share of the peak.

    It counts products, convolutions and attention, with two operations for a multiply-add. The hardware's count, and
    its share ``hfu``, include what is computed again for the backward pass. The model's count and ``mfu`` do not. The
    time is the mean over the steps that have the first one's shapes. The first, which compiles, is left out.

    Args:
        computility: The peak of one device, in operations a second.
        full_flops: Also print the count times the number of data-parallel ranks.
        enable_ma_collector: Not implemented.
    """

    def __init__(
        self, data_size: int, computility: float = 1, full_flops: bool = True, enable_ma_collector: bool = False
    ) -> None:
        owner = "FlopsUtilizationCollector"
        self.data_size = _checks.integer(owner, "data_size", data_size)
        self.computility = _checks.number(owner, "computility", computility, minimum=1)
        self.full_flops = _checks.flag(owner, "full_flops", full_flops)
        _checks.only(owner, "enable_ma_collector", enable_ma_collector, False)
        self._shapes: list[Any] | None = None
        self._counts: tuple[int, int] | None = None
        self._start = 0.0
        self._times: list[float] = []

    def begin(self, run_context: RunContext) -> None:
        self._shapes, self._counts, self._times = None, None, []

    def step_begin(self, run_context: RunContext) -> None:
        self._start = time.perf_counter()

    def step_end(self, run_context: RunContext) -> None:
        if rank() != 0:
            return
        if _config.settings.device.type == "cuda":
            torch.cuda.synchronize()
        seconds, params = time.perf_counter() - self._start, run_context.original_args()
        network, batch = params[f"{params.mode}_network"], params[f"{params.mode}_dataset_element"]
        shapes = [getattr(column, "shape", None) for column in batch]
        if self._shapes is None:
            self._shapes = shapes
            self._count(network, batch, RankGroup.of_step(params.train_network).size)
        elif shapes == self._shapes:
            self._times.append(seconds)
        if self._counts and self._times and params.cur_step_num % self.data_size == 0:
            mean, self._times = sum(self._times) / len(self._times), []
            mfu, hfu = (count / mean / self.computility for count in self._counts)
            say(f"{params.mode.title()} per step time: {mean * 1e3:.3f} ms, mfu:{mfu:.2%} hfu:{hfu:.2%}")

    def _count(self, network: nn.Cell, batch: list[Any], ranks: int) -> None:
        recomputed = [cell for _, cell in network.cells_and_names() if cell._cellnet_recomputed]
        try:
            stage = plain = traced(network, batch)[0].first
            for cell in recomputed:
                cell._cellnet_recomputed = False
            if recomputed:
                plain = traced(network, batch)[0].first
        except NoGraph as cause:
            _messages.warn(f"FlopsUtilizationCollector cannot count {network.cls_name}'s operations, because {cause}.")
            return
        finally:
            for cell in recomputed:
                cell._cellnet_recomputed = True
        self._counts = model, hardware = _flops(plain, repeats=False), _flops(stage, repeats=True)
        full = f"Full model flops is {model * ranks}, Full hardware flops is {hardware * ranks}, " * self.full_flops
        say(f"{full}Shard model flops is {model}, Shard hardware flops is {hardware}.")


def _flops(stage: Stage, repeats: bool) -> int:
    """Those of `stage`, and after a branch those of its dearer side."""
    own = 2 * sum(_multiply_adds(node, repeats) for node in stage.module.graph.nodes)
    return own + max((_flops(later, repeats) for later in stage.following or ()), default=0)


def _multiply_adds(node: torch.fx.Node, repeats: bool) -> int:
    op, result = node.target, node.meta.get("val")
    args: Any = torch.fx.map_arg(node.args, lambda argument: argument.meta.get("val"))
    if op in _FIRST_FACTOR:
        return node.meta["val"].numel() * args[_FIRST_FACTOR[op]].shape[-1]
    if op is aten.convolution.default:
        return _of_convolution(args[0], args[1], result, transposed=args[6])
    if op is aten.convolution_backward.default:
        return _of_convolution(args[1], args[2], args[0], transposed=args[7]) * sum(args[-1][:2])
    if op is torch.ops.cellnet.recurrence.default:
        return args[0].numel() * args[1].shape[1]
    if op is torch.ops.cellnet.recurrence_backward.default:
        # One of its two products only computes the gates again.
        return args[1].numel() * args[2].shape[1] * (1 + repeats)
    return 0


def _of_convolution(x: Any, weight: Any, result: Any, transposed: bool) -> int:
    return (x if transposed else result).numel() * math.prod(weight.shape[1:])
