"""Batch normalization over the ranks of a job."""

from collections.abc import Sequence
from typing import Any

import torch

from cellnet import _checks
from cellnet.common import float32
from cellnet.communication import GlobalComm, _collectives, _world, create_group, get_group_size, get_rank
from cellnet.nn.layer.normalization import _BatchNorm

__all__ = ["SyncBatchNorm"]


class SyncBatchNorm(_BatchNorm):
    """`BatchNorm2d` or `BatchNorm1d` on the joined batch of all ranks, whose batches may differ in size.

    In training every rank must call it. The gradients of `gamma` and `beta` are this rank's share, which the train
    step reduces like any other.

    Args:
        process_groups: Lists of ranks, such as ``[[0, 1], [2, 3]]``, that each join their batches. A rank in none
            uses its own batch.
    """

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.9,
        affine: bool = True,
        gamma_init: Any = "ones",
        beta_init: Any = "zeros",
        moving_mean_init: Any = "zeros",
        moving_var_init: Any = "ones",
        use_batch_statistics: bool | None = None,
        process_groups: Sequence[Sequence[int]] | None = None,
        dtype: Any = float32,
    ) -> None:
        initializers = gamma_init, beta_init, moving_mean_init, moving_var_init
        super().__init__(num_features, eps, momentum, affine, *initializers, use_batch_statistics, dtype=dtype)
        self.process_groups = process_groups
        self.group_name = _own_group(process_groups)

    def _normalize_by_batch(
        self, x: torch.Tensor, gamma: torch.Tensor, beta: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        if self.group_name is None:
            return super()._normalize_by_batch(x, gamma, beta)
        axes, channels = (0, *range(2, x.ndim)), (-1, *(1,) * (x.ndim - 2))
        # Each rank sends squares about its own mean. Plain sums of squares would cancel where the mean is large.
        count = x.numel() // self.num_features
        own_mean = x.sum(axes) / max(count, 1)
        own = torch.stack(
            [torch.full_like(own_mean, count), own_mean, (x - own_mean.view(channels)).square().sum(axes)]
        )
        counts, means, squares = _collectives.all_gather(own[None], _world.communicator(self.group_name)).unbind(1)
        total = counts.detach().sum(0)
        shares = counts.detach() / total
        mean = (shares * means).sum(0)
        variance = (squares / total + shares * (means - mean).square()).sum(0)
        scale = gamma * (variance + self.eps).rsqrt()
        result = (x - mean.view(channels)) * scale.view(channels) + beta.view(channels)
        return result, mean, variance * (total / (total - 1))


def _own_group(process_groups: Sequence[Sequence[int]] | None) -> str | None:
    """The name of the group that this rank joins its batch with, or None if it is alone."""
    size = get_group_size()
    if process_groups is None:
        return GlobalComm.WORLD_COMM_GROUP if size > 1 else None
    if not (isinstance(process_groups, list | tuple) and all(isinstance(g, list | tuple) for g in process_groups)):
        raise TypeError(f"SyncBatchNorm: process_groups must be lists of ranks in a list, but got {process_groups!r}.")
    named = [_checks.integer("SyncBatchNorm", "each rank", rank, minimum=0) for g in process_groups for rank in g]
    if len(set(named)) != len(named) or max(named, default=0) >= size:
        raise ValueError(
            f"SyncBatchNorm: process_groups may name each rank from 0 to {size - 1} once, but got {process_groups!r}."
        )
    ranks = next((list(group) for group in process_groups if get_rank() in group), [])
    if len(ranks) < 2:
        return None
    name = "_".join(["sync_batch_norm", *map(str, ranks)])
    create_group(name, ranks)
    return name
