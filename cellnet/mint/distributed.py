"""``torch.distributed`` on the groups of `cellnet.communication`. A collective writes its result into a Tensor.

A `group` is a name, or None for all ranks. `src`, `dst` and `peer` are ranks of the job, not of the group. With
``async_op=True`` a collective still finishes before it returns.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from cellnet import _checks, _messages, communication
from cellnet.common import Tensor, _tracing
from cellnet.common._wrapping import unwrap, wrap
from cellnet.communication import GlobalComm, _collectives, _objects, _world, comm_func
from cellnet.communication._world import WORLD

__all__ = [
    "P2POp", "all_gather", "all_gather_into_tensor", "all_gather_into_tensor_uneven", "all_gather_object", "all_reduce",
    "all_to_all", "all_to_all_single", "barrier", "batch_isend_irecv", "broadcast", "broadcast_object_list",
    "destroy_process_group", "gather", "gather_object", "get_backend", "get_global_rank", "get_group_rank",
    "get_process_group_ranks", "get_rank", "get_world_size", "init_process_group", "irecv", "is_available",
    "is_initialized", "isend", "new_group", "recv", "recv_object_list", "reduce", "reduce_scatter",
    "reduce_scatter_tensor", "reduce_scatter_tensor_uneven", "scatter", "scatter_object_list", "send",
    "send_object_list",
]  # fmt: skip

Group = str | None
Tensors = Sequence[Tensor]

if not TYPE_CHECKING:
    __getattr__ = _messages.explain_lacking(__name__)


# The job and its groups


def init_process_group(
    backend: str | None = "hccl",
    init_method: str | None = None,
    timeout: Any = None,
    world_size: int = -1,
    rank: int = -1,
    store: Any = None,
    group_name: str = "",
    pg_options: Any = None,
    device_id: Any = None,
) -> None:
    """Join the job that a launcher started, as ``communication.init`` does. ``"hccl"`` follows ``device_target``."""
    _checks.only("init_process_group", "init_method", None if init_method == "env://" else init_method, None)
    _checks.only("init_process_group", "store", store, None)
    communication.init(None if backend == "hccl" else backend)
    if world_size not in (-1, get_world_size()) or rank not in (-1, get_rank()):
        raise ValueError(
            f"init_process_group got rank={rank} and world_size={world_size}, but this is rank {get_rank()} of "
            f"{get_world_size()}. Start the ranks with a launcher, such as cellnet run -n 2."
        )


def destroy_process_group(group: Group = None) -> None:
    """Free `group`, or leave the job."""
    if group in (None, WORLD):
        communication.release()
    else:
        communication.destroy_group(str(group))


def new_group(
    ranks: Sequence[int] | None = None,
    timeout: Any = None,
    backend: str | None = None,
    pg_options: Any = None,
    use_local_synchronization: bool = False,
    group_desc: str | None = None,
) -> str:
    """Make a group of `ranks`, in ascending order, and return its name. Its members must call this; others may."""
    if ranks is None:
        return WORLD
    name = "_".join(["ranks", *map(str, sorted(ranks))])
    communication.create_group(name, sorted(ranks))
    return name


def is_available() -> bool:
    """True."""
    return True


def is_initialized() -> bool:
    """Whether this process has joined its job."""
    return GlobalComm.INITED


def get_backend(group: Group = None) -> str:
    """``"nccl"`` or ``"mccl"``."""
    _members(group)
    return str(GlobalComm.BACKEND)


def get_rank(group: Group = None) -> int:
    """This process's number in `group`; -1 if it is no member, and 0 outside a job."""
    ranks = get_process_group_ranks(group) if is_initialized() else [0]
    own = communication.get_rank() if is_initialized() else 0
    return ranks.index(own) if own in ranks else -1


def get_world_size(group: Group = None) -> int:
    """The number of ranks in `group`, or 1 outside a job."""
    return len(get_process_group_ranks(group)) if is_initialized() else 1


def get_process_group_ranks(group: Group = None) -> list[int]:
    """The numbers that the members of `group` have in the job."""
    return communication.get_process_group_ranks(group or WORLD)


def get_global_rank(group: Group, group_rank: int) -> int:
    """The number in the job of the rank that is `group_rank` in `group`."""
    return communication.get_world_rank_from_group_rank(group or WORLD, group_rank)


def get_group_rank(group: Group, global_rank: int) -> int:
    """The number in `group` of the rank that is `global_rank` in the job."""
    return communication.get_group_rank_from_world_rank(global_rank, group or WORLD)


def _members(group: Group) -> _world.Communicator:
    return _world.communicator(group or WORLD)


# Collectives


class _Finished:
    """The handle of an operation that has already finished."""

    def wait(self) -> None:
        """Return at once."""


def _write(outputs: Tensors, results: Sequence[torch.Tensor], async_op: bool) -> Any:
    if len(outputs) != len(results):
        raise ValueError(f"A collective got a list of {len(outputs)} Tensors, but needs {len(results)}, one per rank.")
    for output, result in zip(outputs, results, strict=True):
        if output.size != result.numel() or output._data.dtype != result.dtype:
            raise ValueError(
                f"A collective gives {wrap(result).dtype} of shape {tuple(result.shape)}, which does not fit its "
                f"output, {output.dtype} of shape {output.shape}."
            )
        output.copy_(wrap(result.reshape(output.shape)))
    return _Finished() if async_op else None


def _stacked(tensor: Tensor, group: Group) -> torch.Tensor:
    return _collectives.all_gather(unwrap(tensor)[None], _members(group))


def _one_each(values: Any, group: Group) -> Any:
    if values is None or len(values) != get_world_size(group):
        got = None if values is None else len(values)
        raise ValueError(
            f"A collective needs a list with an item for each of {get_world_size(group)} ranks, not {got}."
        )
    return values


def all_reduce(tensor: Tensor, op: str = "sum", group: Group = None, async_op: bool = False) -> Any:
    """Reduce `tensor` over the ranks, in place."""
    return _write([tensor], [_collectives.all_reduce(unwrap(tensor), _members(group), op)], async_op)


def reduce(tensor: Tensor, dst: int, op: str = "sum", group: Group = None, async_op: bool = False) -> Any:
    """`all_reduce`, but only rank `dst` keeps the result."""
    count = int(get_group_rank(group, dst) == get_rank(group))
    return _write([tensor] * count, [_collectives.all_reduce(unwrap(tensor), _members(group), op)] * count, async_op)


def broadcast(tensor: Tensor, src: int, group: Group = None, async_op: bool = False) -> Any:
    """Overwrite `tensor` with that of rank `src`."""
    return _write([tensor], [comm_func.broadcast(tensor, src, group or WORLD)._data], async_op)


def barrier(group: Group = None, async_op: bool = False, device_ids: Any = None) -> Any:
    """Wait until every rank of `group` has got here."""
    comm_func.barrier(group or WORLD)
    return _write([], [], async_op)


def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: Group = None, async_op: bool = False
) -> Any:
    """Fill `output_tensor` with the ranks' tensors, joined or stacked along axis 0."""
    return _write([output_tensor], [_stacked(input_tensor, group)], async_op)


def all_gather_into_tensor_uneven(
    output: Tensor, input: Tensor, output_split_sizes: Any = None, group: Group = None, async_op: bool = False
) -> Any:
    """`all_gather_into_tensor`, where rank n gives ``output_split_sizes[n]`` rows."""
    if output_split_sizes is None:
        return all_gather_into_tensor(output, input, group, async_op)
    return _write([output], [torch.cat(_gathered(unwrap(output).split(output_split_sizes), input, group))], async_op)


def all_gather(tensor_list: Tensors, tensor: Tensor, group: Group = None, async_op: bool = False) -> Any:
    """Fill item n of `tensor_list` with the `tensor` of rank n. Their shapes may differ."""
    return _write(tensor_list, _gathered(list(map(unwrap, tensor_list)), tensor, group), async_op)


def _gathered(like: Sequence[torch.Tensor], tensor: Tensor, group: Group) -> list[torch.Tensor]:
    counts = [part.numel() for part in _one_each(like, group)]
    if tensor.size != counts[get_rank(group)]:
        raise ValueError(f"all_gather got shape {tensor.shape}, but its place is {tuple(like[get_rank(group)].shape)}.")
    padded = torch.nn.functional.pad(unwrap(tensor).reshape(-1), (0, max(counts) - tensor.size))
    return [row[:count] for row, count in zip(_stacked(wrap(padded), group), counts, strict=True)]


def gather(
    tensor: Tensor, gather_list: Tensors | None = None, dst: int = 0, group: Group = None, async_op: bool = False
) -> Any:
    """On rank `dst`, fill item n of `gather_list` with the `tensor` of rank n."""
    parts = _stacked(tensor, group).unbind()
    is_root = get_group_rank(group, dst) == get_rank(group)
    return _write(_one_each(gather_list, group), parts, async_op) if is_root else _write([], [], async_op)


def scatter(
    tensor: Tensor, scatter_list: Tensors | None = None, src: int = 0, group: Group = None, async_op: bool = False
) -> Any:
    """On rank n, overwrite `tensor` with item n of the `scatter_list` of rank `src`."""
    root, rank = get_group_rank(group, src), get_rank(group)
    parts = _one_each(scatter_list, group) if rank == root else [tensor] * get_world_size(group)
    sent = _collectives.broadcast(torch.stack(list(map(unwrap, parts))), _members(group), root)
    return _write([tensor], [sent[rank]], async_op)


def reduce_scatter_tensor(
    output: Tensor, input: Tensor, op: str = "sum", group: Group = None, async_op: bool = False
) -> Any:
    """Fill `output` with this rank's block of rows of `input`, reduced over the ranks."""
    return _write([output], [_collectives.reduce_scatter(unwrap(input), _members(group), op)], async_op)


def reduce_scatter_tensor_uneven(
    output: Tensor,
    input: Tensor,
    input_split_sizes: Any = None,
    op: str = "sum",
    group: Group = None,
    async_op: bool = False,
) -> Any:
    """`reduce_scatter_tensor`, where rank n gets ``input_split_sizes[n]`` rows."""
    if input_split_sizes is None:
        return reduce_scatter_tensor(output, input, op, group, async_op)
    parts = _collectives.all_reduce(unwrap(input), _members(group), op).split(_one_each(input_split_sizes, group))
    return _write([output], [parts[get_rank(group)]], async_op)


def reduce_scatter(
    output: Tensor, input_list: Tensors, op: str = "sum", group: Group = None, async_op: bool = False
) -> Any:
    """On rank n, fill `output` with item n of `input_list`, reduced over the ranks."""
    parts = [unwrap(part).reshape(-1) for part in _one_each(input_list, group)]
    counts = list(map(len, parts))
    uneven = counts if len(set(counts)) > 1 else None
    return reduce_scatter_tensor_uneven(output, wrap(torch.cat(parts)), uneven, op, group, async_op)


def all_to_all(
    output_tensor_list: Tensors, input_tensor_list: Tensors, group: Group = None, async_op: bool = False
) -> Any:
    """Send item n of `input_tensor_list` to rank n, and fill item n of `output_tensor_list` from that rank."""
    lists = _one_each(output_tensor_list, group), _one_each(input_tensor_list, group)
    messages = []
    for peer, output, input in zip(get_process_group_ranks(group), *lists, strict=True):
        if peer == get_rank():
            _write([output], [unwrap(input)], False)
        else:
            messages += [P2POp(isend, input, peer, group), P2POp(irecv, output, peer, group)]
    batch_isend_irecv([message for message in messages if message.tensor.size])
    return _write([], [], async_op)


def all_to_all_single(
    output: Tensor,
    input: Tensor,
    output_split_sizes: Any = None,
    input_split_sizes: Any = None,
    group: Group = None,
    async_op: bool = False,
) -> Any:
    """`all_to_all` of blocks of rows, which are equal unless their sizes are given."""
    if not output_split_sizes and not input_split_sizes:
        return _write([output], [_collectives.all_to_all(unwrap(input), _members(group), 0, 0)], async_op)
    outputs, inputs = (
        [wrap(part.clone()) for part in unwrap(whole).split(rows or len(whole) // get_world_size(group))]
        for whole, rows in ((output, output_split_sizes), (input, input_split_sizes))
    )
    all_to_all(outputs, inputs, group)
    return _write([output], [torch.cat(list(map(unwrap, outputs)))], async_op)


# Messages


def send(tensor: Tensor, dst: int = 0, group: Group = None, tag: int = 0) -> None:
    """Send `tensor` to rank `dst`. It may wait for that rank's `recv`."""
    comm_func.send(tensor, dst, group or WORLD, tag)


def recv(tensor: Tensor, src: int = 0, group: Group = None, tag: int = 0) -> int:
    """Overwrite `tensor` with what rank `src` sends, and return 0."""
    tensor.copy_(comm_func.recv(tensor, src, group or WORLD, tag))
    return 0


def isend(tensor: Tensor, dst: int = 0, group: Group = None, tag: int = 0) -> Any:
    """Only for `P2POp`: a message cannot stay in flight."""
    raise NotImplementedError("isend cannot be called. Use send, or batch_isend_irecv with P2POp(isend, tensor, dst).")


def irecv(tensor: Tensor, src: int = 0, group: Group = None, tag: int = 0) -> Any:
    """Only for `P2POp`: a message cannot stay in flight."""
    raise NotImplementedError("irecv cannot be called. Use recv, or batch_isend_irecv with P2POp(irecv, tensor, src).")


class P2POp(NamedTuple):
    """A message for `batch_isend_irecv`. `op` is `isend` or `irecv`, or its name."""

    op: Any
    tensor: Tensor
    peer: int
    group: Group = None
    tag: int = 0


def batch_isend_irecv(p2p_op_list: Sequence[P2POp]) -> list[Any]:
    """Send and receive all the messages, whatever their order in the list, and return a finished handle for each."""
    rank, steps = get_rank(), []
    for op, tensor, peer, group, tag in p2p_op_list:
        if _checks.choice("P2POp", "op", getattr(op, "__name__", op), ("isend", "irecv")) == "isend":
            # A copy, since the Tensor may receive first.
            steps.append(((rank, peer, tag), send, (wrap(unwrap(tensor).clone()), peer, group, tag)))
        else:
            steps.append(((peer, rank, tag), recv, (tensor, peer, group, tag)))  # type: ignore[arg-type]
    # All ranks go by sender and then by receiver, so none waits for one that waits for it.
    for _, action, arguments in sorted(steps, key=lambda step: step[0]):
        action(*arguments)
    return [_Finished() for _ in steps]


# Objects. They are pickled, and a step that sends one runs op by op.


def _for_objects(group: Group) -> _world.Communicator:
    _tracing.refuse("sends Python objects to other ranks")
    return _members(group)


def broadcast_object_list(object_list: list[Any], src: int = 0, group: Group = None, device: Any = None) -> None:
    """Replace the items of `object_list` with those of rank `src`."""
    object_list[:] = _objects.broadcast(object_list, _for_objects(group), get_group_rank(group, src))


def all_gather_object(object_list: list[Any], obj: Any, group: Group = None) -> None:
    """Fill `object_list` with each rank's `obj`."""
    members = _for_objects(group)
    object_list[:] = [_objects.broadcast(obj, members, root) for root in range(members.size)]


def gather_object(obj: Any, object_gather_list: Any = None, dst: int = 0, group: Group = None) -> None:
    """`all_gather_object`, but only rank `dst` keeps the result."""
    is_root = get_group_rank(group, dst) == get_rank(group)
    all_gather_object(_one_each(object_gather_list, group) if is_root else [], obj, group)


def scatter_object_list(
    scatter_object_output_list: list[Any], scatter_object_input_list: Any = None, src: int = 0, group: Group = None
) -> None:
    """On rank n, set the first item of the output list to item n of the input list of rank `src`."""
    objects = _objects.broadcast(scatter_object_input_list, _for_objects(group), get_group_rank(group, src))
    scatter_object_output_list[:1] = [_one_each(objects, group)[get_rank(group)]]


def send_object_list(object_list: list[Any], dst: int, group: Group = None, device: Any = None) -> None:
    """Send the objects to rank `dst`."""
    _objects.send(object_list, _for_objects(group), _other_rank(dst, group))


def recv_object_list(object_list: list[Any], src: int = 0, group: Group = None, device: Any = None) -> None:
    """Replace the items of `object_list` with those that rank `src` sends."""
    object_list[:] = _objects.receive(_for_objects(group), _other_rank(src, group))


def _other_rank(rank: int, group: Group) -> int:
    if rank == get_rank():
        raise ValueError(f"Rank {rank} cannot exchange objects with itself. Name another rank.")
    return get_group_rank(group, rank)
