"""`cellnet.parallel`'s communicator and `scatter_dataset`. Each test is one rank of a job."""

import socket

import numpy as np
import pytest
import torch

import cellnet
from cellnet import Tensor, dataset, nn, ops, parallel
from cellnet.communication._communicator import Communicator as Group
from cellnet.dataset._feed import feed
from tests.st.ranks import assert_same_bits_on_all_ranks, gather


@pytest.fixture
def comm(job):
    return parallel.create_communicator("naive")


def value(sender, receiver=0):
    """Values whose shapes and types differ from rank to rank."""
    array = np.arange(sender * 3 + receiver, dtype=np.int16)
    strided = torch.arange(12.0).view(3, 4)[:, sender % 4].to(torch.bfloat16)
    return {"array": array, "tensors": (Tensor(array > 1), strided, torch.tensor(sender)), "text": "é" * receiver}


def plain(item):
    if isinstance(item, dict | tuple):
        return type(item), [plain(part) for part in (item.items() if isinstance(item, dict) else item)]
    return (type(item), item.dtype, tuple(item.shape), item.tolist()) if hasattr(item, "dtype") else item


def test_a_communicator_knows_its_place(comm, monkeypatch):
    assert gather(comm.rank) == list(range(comm.size))
    assert (comm.intra_rank, comm.intra_size, comm.inter_rank, comm.inter_size) == (comm.rank, comm.size, 0, 1)
    monkeypatch.setattr(socket, "gethostname", lambda: "ba"[comm.rank % 2])
    apart = parallel.create_communicator()
    assert (apart.intra_rank, apart.intra_size) == (comm.rank // 2, len(range(comm.rank % 2, comm.size, 2)))
    assert (apart.inter_rank, apart.inter_size) == (comm.rank % 2, min(comm.size, 2))


def test_collectives_move_values_of_any_shape_and_type(comm):
    rank, ranks, last = comm.rank, range(comm.size), comm.size - 1
    everyones = plain(tuple(value(n) for n in ranks))
    assert plain(comm.bcast(value(rank) if rank == last else None, root=last)) == plain(value(last))
    assert plain(comm.allgather(value(rank))) == everyones
    assert plain(comm.gather(value(rank), last)) == (everyones if rank == last else None)
    assert plain(comm.scatter([value(0, n) for n in ranks] if rank == 0 else None)) == plain(value(0, rank))
    assert plain(comm.alltoall([value(rank, n) for n in ranks])) == plain(tuple(value(n, rank) for n in ranks))
    assert comm.bcast_obj({"from": rank}) == {"from": 0}
    assert comm.gather_obj(rank) == (list(ranks) if rank == 0 else None)


def test_allreduce_sums_and_leaves_its_input_alone(comm):
    total = comm.size * (comm.size + 1) // 2
    for convert in (np.asarray, Tensor, torch.tensor):
        own = convert(np.array([comm.rank + 1, 2**40 + 0.5]))
        assert plain(comm.allreduce(own)) == plain(convert(np.array([total, comm.size * (2**40 + 0.5)])))
        assert own[0] == comm.rank + 1
    assert comm.allreduce(16777217) == 16777217 * comm.size
    assert comm.allreduce(comm.rank and 0.5) == 0.5 * (comm.size - 1)


def test_allreduce_has_a_gradient_in_a_graph_and_the_others_refuse_one(comm, graph_mode):
    gradient = cellnet.jit(cellnet.grad(lambda x: comm.allreduce(x) * (comm.rank + 1)))
    assert gradient(Tensor(1.0)).item() == comm.size * (comm.size + 1) / 2
    cellnet.set_context(mode=cellnet.PYNATIVE_MODE)
    with pytest.raises(RuntimeError, match="No gradient passes"):
        cellnet.grad(lambda x: comm.allgather(x)[0])(Tensor(1.0))


def test_a_message_goes_down_the_line(comm):
    if comm.rank > 0:
        assert plain(comm.recv(comm.rank - 1, tag=5)) == plain(value(comm.rank - 1))
    if comm.rank < comm.size - 1:
        comm.send(value(comm.rank), comm.rank + 1, tag=5)
    with pytest.raises(ValueError, match="which is this rank"):
        comm.send(1, comm.rank)


def test_split_groups_by_color_and_orders_by_key(comm):
    for _ in range(2):
        alike = comm.split(comm.rank % 2, key=-comm.rank)
        members = [n for n in reversed(range(comm.size)) if n % 2 == comm.rank % 2]
        assert (alike.rank, alike.allgather(comm.rank)) == (members.index(comm.rank), tuple(members))
    assert alike.bcast(comm.rank) == members[0]
    assert ops.AllReduce(group=alike.group)(Tensor(comm.rank)).item() == sum(members)
    rest = alike.split(0 if alike.rank else None)
    assert (rest and rest.allgather(comm.rank)) == (tuple(members[1:]) if alike.rank else None)


def test_bcast_data_gives_a_whole_model_rank_0s_values(comm):
    cell, module = nn.BatchNorm1d(2, moving_mean_init=float(comm.rank)), torch.nn.BatchNorm1d(2)
    module.running_mean += comm.rank + 1
    comm.bcast_data(cell)
    comm.bcast_data(module)
    assert_same_bits_on_all_ranks(cell)
    assert (cell.moving_mean.tolist(), module.running_mean.tolist()) == ([0, 0], [1, 1])


def test_bad_arguments_are_refused_before_anything_is_sent(comm):
    with pytest.raises(ValueError, match="'pure_nccl', 'flat', 'naive'"):
        parallel.create_communicator("hierarchical")
    with pytest.raises(RuntimeError, match="Use 'naive'"):
        parallel.create_communicator("pure_nccl")
    with pytest.raises(ValueError, match=f"names rank {comm.size}"):
        comm.bcast(1, root=comm.size)
    with pytest.raises(ValueError, match="one value for each"):
        comm.alltoall([1] * (comm.size + 1))
    with pytest.raises(TypeError, match="Use allgather"):
        comm.allreduce([1])
    for bad, words in ((None, "NoneType"), ((np.ones(3), np.ones(3)), "columns or samples"), ([], "is empty")):
        with pytest.raises((TypeError, ValueError), match=words):
            parallel.scatter_dataset(bad, comm, root=comm.rank)


@pytest.mark.parametrize("count", [1, 10, 11])
@pytest.mark.parametrize("equal", [True, False])
def test_shards_without_their_padding_are_the_dataset(comm, count, equal):
    root = comm.size - 1
    shard = parallel.scatter_dataset(range(count) if comm.rank == root else None, comm, root, True, 7, equal)
    lengths, own = gather(len(shard)), gather(shard[: len(shard) - shard._padding])
    assert [item for items in own for item in items] == np.random.RandomState(7).permutation(count).tolist()
    even = [len(part) for part in np.array_split(range(count), comm.size)]
    assert lengths == ([even[0]] * comm.size if equal else even)


def test_ten_items_are_cut_as_chainermn_cuts_them(comm):
    starts = {1: [0], 2: [0, 5], 3: [0, 3, 6], 4: [0, 2, 5, 7]}[comm.size]
    shard = parallel.scatter_dataset(list(range(10)) if comm.rank == 0 else None, comm)
    assert gather(list(shard)) == [list(range(start, start + -(-10 // comm.size))) for start in starts]


def test_each_rank_is_sent_only_its_shard_of_a_torch_dataset(comm, monkeypatch):
    sent, send = [], Group.send
    monkeypatch.setattr(Group, "send", lambda self, x, *where: sent.append(x.nbytes) or send(self, x, *where))
    images = torch.arange(12 * 1000.0).view(12, 1000)
    whole = torch.utils.data.TensorDataset(images, torch.arange(12)) if comm.rank == 0 else None
    ((rows, labels),) = torch.utils.data.DataLoader(parallel.scatter_dataset(whole, comm), batch_size=12)
    assert labels.tolist() == np.array_split(range(12), comm.size)[comm.rank].tolist()
    assert torch.equal(rows, images[labels])
    assert sum(sent) <= 1.05 * images.nbytes * (comm.size - 1) / comm.size


@pytest.mark.parametrize("shuffle", [True, False])
def test_the_shard_of_a_cellnet_dataset_is_one_too_and_is_scored_once(comm, shuffle):
    whole = dataset.NumpySlicesDataset({"x": np.arange(61)}, shuffle=shuffle).map(lambda x: 2 * x)
    shard = parallel.scatter_dataset(whole if comm.rank == 0 else None, comm)
    assert shard.get_col_names() == ["x"]
    batches = feed(shard.batch(4))
    first, second = ([n for (x,) in batches.epoch(number) for n in x.tolist()] for number in (0, 1))
    assert sorted(first) == sorted(second) == sorted(shard[n][0] for n in range(-(-61 // comm.size)))
    assert (first != second) == shuffle
    scored = gather([n for (x,) in batches.once() for n in x.tolist()])
    assert batches.sharded
    assert sorted(n for own in scored for n in own) == list(range(0, 122, 2))


def test_random_transforms_that_scattering_would_freeze_get_a_warning(comm):
    class Noisy(list):
        def __getitem__(self, index):
            return torch.rand(1)

    alone = comm.split(comm.rank)
    for noisy in (Noisy([0, 1]), dataset.NumpySlicesDataset([0.0, 1.0]).map(lambda x: x + np.random.rand())):
        with pytest.warns(cellnet.CellnetWarning, match="same in every epoch"):
            parallel.scatter_dataset(noisy, alone)
