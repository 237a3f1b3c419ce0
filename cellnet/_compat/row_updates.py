"""What optimizers and the all-reduce do with gradients that record their rows: only those rows are updated."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from cellnet._compat.row_gradient import RowGradient, has_row_flags
from cellnet.common import Parameter, Tensor
from cellnet.common._wrapping import unwrap, wrap
from cellnet.communication import _graph_ops
from cellnet.communication._world import Communicator
from cellnet.ops import _labels


def check_record(owner: str, weight: Parameter, grad: Tensor) -> None:
    """Refuse a gradient of a table that does not say which rows it is for."""
    if not isinstance(grad, RowGradient) or has_row_flags(grad) == weight._cellnet_has_keys:
        raise ValueError(
            f"{owner} updates only the rows of {weight.name!r} that were looked up, but its gradient has no record of "
            "them. The record lasts through grad * x, grad / x, casts, ops.clip_by_*, a + b of two such gradients and "
            "DistributedGradReducer. Other operations and accumulate_steps lose it, and a lookup under vmap, jvp or "
            "an inner gradient has none. To update all rows, use a Parameter with ops.Gather."
        )


def under(weight: Any, grad: Any) -> Tensor:
    """The values of `weight` that `grad` is the gradient of."""
    return weight.get(wrap(grad._tag)) if weight._cellnet_has_keys else weight


@contextmanager
def looked_up(grad: Any, state: Sequence[Any]) -> Iterator[Sequence[Parameter]]:
    """What to update in place of `state`, a weight and its slots, so that only the rows of `grad` change."""
    if has_row_flags(grad):
        flags = grad._tag.reshape(-1, *[1] * (grad.ndim - 1))
        before = [parameter.value() for parameter in state]
        yield state
        for parameter, old in zip(state, before, strict=True):
            parameter.set_data(torch.where(flags, parameter._data, old._data))
    else:
        rows = [Parameter(under(table, grad), table.name) for table in state]
        yield rows
        for table, values in zip(state, rows, strict=True):
            table.put(wrap(grad._tag), values)


def unite(grads: Sequence[Tensor], reduced: list[Tensor], shared: list[int], communicator: Communicator) -> None:
    """Give each of `reduced`, the sums of `grads` at the indices `shared`, the rows that any rank has looked up."""
    records = {index: grads[index]._tag for index in shared if has_row_flags(grads[index])}
    if not records:
        return
    # The places of the tables travel too, or one rank's table could meet another table of the same length.
    places = unwrap([index in records for index in shared])
    parts = [places, *records.values()]
    total = _graph_ops.all_reduce(torch.cat(parts).float(), communicator)
    counts, *unions = total.split([len(part) for part in parts])
    advice = " rank(s) alone. Look the same tables up with SparseGatherV2 in the first step of every rank."
    odd = _labels.in_range(counts % communicator.size, 1, "A gradient records its rows on", advice)
    # Using `odd`, which is all zeros, keeps the check in a graph.
    for index, union in zip(records, unions, strict=True):
        reduced[index] = RowGradient(reduced[index]._data, union > odd[0])
