"""Collectives on real tensors: NCCL on GPUs, gloo on CPUs, and MPI as the CPU's fast path."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist

from cellnet.communication import _world

_MPI_SUMS = (torch.float32, torch.float64, torch.int32, torch.int64)
# Before MPI 4 a count is a 32-bit integer.
_MPI_MAX_BYTES = 2**31 - 1


@dataclass
class Communicator:
    """One group of ranks. Every member must call the same collectives in the same order."""

    name: str
    rank: int
    size: int
    local_rank: int
    local_size: int
    process_group: dist.ProcessGroup | None
    #: An mpi4py communicator of the same ranks, under an MPI launcher.
    mpi: Any
    #: Each collective in a graph claims to write this tensor, so that no compiler drops or reorders one.
    order: torch.Tensor

    def all_reduce(self, tensor: torch.Tensor) -> torch.Tensor:
        """The sum of `tensor` over the ranks."""
        tensor = tensor.contiguous()
        _world.count(self.name)
        if self._takes_mpi(tensor) and tensor.dtype in _MPI_SUMS:
            total = torch.empty_like(tensor)
            self.mpi.Allreduce(tensor.detach().numpy(), total.numpy())
            return total
        total = tensor.clone()
        if self.process_group is not None:
            dist.all_reduce(total, group=self.process_group)
        return total

    def broadcast(self, tensor: torch.Tensor, root: int = 0) -> None:
        """Overwrite the contiguous `tensor` with `root`'s, bit for bit."""
        content = tensor.view(-1).view(torch.uint8)
        _world.count(self.name)
        if self._takes_mpi(tensor):
            self.mpi.Bcast(content.numpy(), root)
        elif self.process_group is not None:
            dist.broadcast(content, group=self.process_group, group_src=root)

    def _takes_mpi(self, tensor: torch.Tensor) -> bool:
        return self.mpi is not None and tensor.is_cpu and tensor.nbytes <= _MPI_MAX_BYTES
