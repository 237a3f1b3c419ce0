"""The all-reduce of a data-parallel step."""

import zlib
from collections.abc import Iterable, Sequence

import torch

from cellnet import _checks, context
from cellnet.common import Parameter, ParameterTuple, Tensor, _tracing
from cellnet.common.tensor import _wrap
from cellnet.communication import GlobalComm, _graph_ops, _world
from cellnet.communication._communicator import Communicator
from cellnet.nn.cell import Cell

__all__ = ["DistributedGradReducer"]


class DistributedGradReducer(Cell):
    """Sums gradients over the ranks, in float32 and in one all-reduce.

    Every rank must build it, because that gives all ranks rank 0's values of `parameters`. Parameters with
    ``layerwise_parallel`` are left out of both.

    Args:
        parameters: The weights whose gradients it will be called with, in that order.
        mean: Divide the sum by `degree`. By default the context's ``gradients_mean``.
        degree: By default the number of ranks.
        fusion_type: Has no effect; the gradients are always fused.
        group: The ranks to reduce over.
    """

    def __init__(
        self,
        parameters: Iterable[Parameter],
        mean: bool | None = None,
        degree: int | None = None,
        fusion_type: int = 1,
        group: str = GlobalComm.WORLD_COMM_GROUP,
    ) -> None:
        super().__init__(auto_prefix=False)
        _tracing.refuse("builds a DistributedGradReducer")
        owner = type(self).__name__
        weights = ParameterTuple(parameters)
        communicator = _world.communicator(group)
        self.mean = _checks.flag(owner, "mean", context._parallel.gradients_mean if mean is None else mean)
        self.degree = communicator.size if degree is None else _checks.integer(owner, "degree", degree)
        self.group = group
        self._shared = tuple(not weight.layerwise_parallel for weight in weights)
        _broadcast(weights, communicator)

    def construct(self, grads: Sequence[Tensor]) -> tuple[Tensor, ...]:
        if len(grads) != len(self._shared):
            raise ValueError(
                f"{self._describe()} has {len(self._shared)} Parameters but got {len(grads)} gradients. "
                "Build it with the weights that the gradients are taken by."
            )
        shared = [grad._data for grad, is_shared in zip(grads, self._shared, strict=True) if is_shared]
        if not shared:
            return tuple(grads)
        bucket = torch.cat([data.reshape(-1).float() for data in shared])
        total = _graph_ops.all_reduce(bucket, _world.communicator(self.group))
        if self.mean:
            total = total * (1 / self.degree)
        parts = total.split([data.numel() for data in shared])
        reduced = (_wrap(part.view(data.shape).to(data.dtype)) for part, data in zip(parts, shared, strict=True))
        return tuple(next(reduced) if is_shared else grad for grad, is_shared in zip(grads, self._shared, strict=True))


def _broadcast(parameters: Iterable[Parameter], communicator: Communicator) -> None:
    """Give every rank rank 0's values, after checking that the ranks hold the same kinds of tensors."""
    if communicator.size == 1:
        return
    shared = [parameter for parameter in parameters if not parameter.layerwise_parallel]
    layout = repr([(parameter.shape, parameter.dtype) for parameter in shared])
    summaries = torch.zeros(communicator.size, 3, dtype=torch.int64)
    summaries[communicator.rank] = torch.tensor([len(shared), sum(p.size for p in shared), zlib.crc32(layout.encode())])
    first, *others = communicator.all_reduce(summaries).tolist()
    for rank, other in enumerate(others, start=1):
        if other != first:
            raise RuntimeError(
                f"The ranks' Parameters differ in number, shape or dtype: rank 0 has {first[0]} with {first[1]} "
                f"elements, and rank {rank} has {other[0]} with {other[1]}. Build the same network on every rank."
            )
    for parameter in shared:
        communicator.broadcast(parameter._storage)
