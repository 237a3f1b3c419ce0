"""The collectives with their checks and MindSpore's gradients, on torch tensors.

A gradient is that of the sum of all ranks' losses, and is itself made of these collectives.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from cellnet import _checks
from cellnet.communication import _graph_ops
from cellnet.communication._communicator import Communicator


class ReduceOp:
    """How a reduction combines the ranks' values."""

    SUM = "sum"
    MAX = "max"
    MIN = "min"
    PROD = "prod"
    AVG = "avg"


REDUCE_OPS = (ReduceOp.SUM, ReduceOp.MAX, ReduceOp.MIN, ReduceOp.PROD, ReduceOp.AVG)
# gloo or NCCL cannot compute in these.
_WIDENED = (torch.bool, torch.int16, torch.uint16, torch.uint32)
# The largest that every MPI allows.
_MAX_TAG = 2**15 - 1


def all_reduce(x: torch.Tensor, group: Communicator, op: str = ReduceOp.SUM) -> torch.Tensor:
    _check_reduction("AllReduce", x, op)
    if op == ReduceOp.AVG:
        return all_reduce(_at_least_float32(x), group).div(group.size).to(x.dtype)
    if x.dtype in _WIDENED:
        return all_reduce(x.long(), group, op).to(x.dtype)
    if op == ReduceOp.SUM:
        return _with_gradient(x, lambda x: _graph_ops.all_reduce(x, group), lambda dy: all_reduce(dy, group))

    def gradient(dy: torch.Tensor, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return all_reduce(dy * y, group) / x if op == ReduceOp.PROD else all_reduce(dy, group) * (x == y)

    return _with_gradient(x, lambda x: _graph_ops.all_reduce(x, group, op), gradient, needs_values=True)


def all_gather(x: torch.Tensor, group: Communicator) -> torch.Tensor:
    """The ranks' tensors joined along axis 0."""
    if x.ndim == 0:
        raise ValueError("AllGather joins tensors along axis 0, but got a scalar. Reshape it to (1,).")
    stack = _with_gradient(x, lambda x: _graph_ops.all_gather(x, group), lambda dy: reduce_scatter(dy, group)[0])
    return stack.flatten(0, 1)


def reduce_scatter(x: torch.Tensor, group: Communicator, op: str = ReduceOp.SUM) -> torch.Tensor:
    _check_reduction("ReduceScatter", x, op)
    _check_divisible("ReduceScatter", x, 0, group)
    if op == ReduceOp.AVG:
        return reduce_scatter(_at_least_float32(x), group).div(group.size).to(x.dtype)
    if x.dtype in _WIDENED:
        return reduce_scatter(x.long(), group, op).to(x.dtype)

    def gradient(dy: torch.Tensor) -> torch.Tensor:
        if op != ReduceOp.SUM:
            raise NotImplementedError(f"ReduceScatter has no gradient with op={op!r}. Use AllReduce and a slice.")
        return all_gather(dy, group)

    return _with_gradient(x, lambda x: _graph_ops.reduce_scatter(x, group, op), gradient)


def broadcast(x: torch.Tensor, group: Communicator, root: int) -> torch.Tensor:
    """`root`'s tensor. As in MindSpore, each rank's gradient passes straight to its own `x`."""
    _check_rank("Broadcast", root, group)
    return _with_gradient(x, lambda x: _graph_ops.broadcast(x, group, root), lambda dy: dy)


def all_to_all(x: torch.Tensor, group: Communicator, split_dim: int, concat_dim: int) -> torch.Tensor:
    _check_divisible("AlltoAll", x, split_dim, group)
    _check_axis("AlltoAll", x, concat_dim)
    return torch.cat(_exchange(torch.stack(x.tensor_split(group.size, split_dim)), group).unbind(), concat_dim)


def _exchange(rows: torch.Tensor, group: Communicator) -> torch.Tensor:
    return _with_gradient(rows, lambda rows: _graph_ops.all_to_all(rows, group), lambda dy: _exchange(dy, group))


def send(x: torch.Tensor, group: Communicator, peer: int, tag: int, back: Communicator) -> torch.Tensor:
    """Send `x` and return it. Its gradient is what `peer` sends back, in the group `back`."""
    _check_message("Send", group, peer, tag)

    def forward(x: torch.Tensor) -> torch.Tensor:
        _graph_ops.send(x, group, peer, tag)
        return x.clone()

    return _with_gradient(
        x, forward, lambda dy: _graph_ops.receive(dy.new_empty(0), back, dy.shape, _rank_in(back, group, peer), tag)
    )


def receive(
    anchor: torch.Tensor,
    shape: Sequence[int],
    dtype: torch.dtype,
    group: Communicator,
    peer: int,
    tag: int,
    back: Communicator,
) -> torch.Tensor:
    """What `peer` sends. A gradient by `anchor`, which is zero, sends that of the result back to `peer`."""
    _check_message("Receive", group, peer, tag)

    def forward(anchor: torch.Tensor) -> torch.Tensor:
        return _graph_ops.receive(anchor.new_empty(0, dtype=dtype), group, shape, peer, tag)

    def gradient(dy: torch.Tensor) -> torch.Tensor:
        _graph_ops.send(dy, back, _rank_in(back, group, peer), tag)
        return torch.zeros_like(anchor)

    return _with_gradient(anchor, forward, gradient)


def barrier(group: Communicator) -> None:
    _graph_ops.all_reduce(group.order.new_zeros(1), group)


def _with_gradient(
    x: torch.Tensor,
    forward: Callable[[torch.Tensor], torch.Tensor],
    gradient: Callable[..., torch.Tensor],
    needs_values: bool = False,
) -> torch.Tensor:
    """``y = forward(x)``, whose gradient is ``gradient(dy)``, or with `needs_values` ``gradient(dy, x, y)``."""
    return _Collective.apply(x, forward, gradient, needs_values) if x.requires_grad else forward(x)


class _Collective(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, forward: Any, gradient: Any, needs_values: bool) -> torch.Tensor:
        y = forward(x)
        ctx.gradient = gradient
        if needs_values:
            ctx.save_for_backward(x, y)
        return y

    @staticmethod
    def backward(ctx: Any, *dy: torch.Tensor) -> tuple[torch.Tensor, None, None, None]:
        return ctx.gradient(*dy, *ctx.saved_tensors), None, None, None


def _at_least_float32(x: torch.Tensor) -> torch.Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _rank_in(other: Communicator, group: Communicator, rank: int) -> int:
    """The number in `other` of `group`'s `rank`."""
    if group.ranks[rank] not in other.ranks:
        raise ValueError(f"group_back is {other.name!r}, which lacks rank {group.ranks[rank]}. Use {group.name!r}.")
    return other.ranks.index(group.ranks[rank])


def _check_reduction(owner: str, x: torch.Tensor, op: str) -> None:
    _checks.choice(owner, "op", op, REDUCE_OPS)
    if x.dtype == torch.uint64 or (op == ReduceOp.AVG and not x.is_floating_point()):
        name = str(x.dtype).removeprefix("torch.")
        raise TypeError(f"{owner} cannot take the {op} of {name} tensors. Cast to a floating dtype first.")


def _check_axis(owner: str, x: torch.Tensor, axis: int) -> None:
    if not -x.ndim <= axis < x.ndim:
        raise ValueError(f"{owner} needs a tensor with an axis {axis}, but got shape {tuple(x.shape)}.")


def _check_divisible(owner: str, x: torch.Tensor, axis: int, group: Communicator) -> None:
    _check_axis(owner, x, axis)
    if x.shape[axis] % group.size:
        raise ValueError(
            f"{owner} splits axis {axis} among {group.size} ranks, but got shape {tuple(x.shape)}. "
            f"Pad that axis to a multiple of {group.size}."
        )


def _check_rank(owner: str, rank: int, group: Communicator) -> None:
    if _checks.integer(owner, "the rank", rank, minimum=0) >= group.size:
        raise ValueError(f"{owner} names rank {rank}, but the group {group.name!r} has ranks 0 to {group.size - 1}.")


def _check_message(owner: str, group: Communicator, peer: int, tag: int) -> None:
    _check_rank(owner, peer, group)
    if peer == group.rank:
        raise ValueError(f"{owner} names rank {peer}, which is this rank. Name another rank of {group.name!r}.")
    if _checks.integer(owner, "the tag", tag, minimum=0) > _MAX_TAG:
        raise ValueError(f"{owner}: the tag must be at most {_MAX_TAG}, but got {tag}.")
