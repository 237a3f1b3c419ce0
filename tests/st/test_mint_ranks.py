"""mint on several ranks. Each test is one rank of a job: ``mpirun -n 2 pytest tests/st/test_mint_ranks.py``."""

import numpy as np
import pytest
import torch

import cellnet
from cellnet import Parameter, Tensor, compiler, mint
from cellnet.experimental import optim
from cellnet.mint import distributed as dist
from tests.conformance.mint_samples import GRADIENTS, OPTIMIZERS, WEIGHTS, converted, groups
from tests.st.ranks import data_parallel

pytestmark = pytest.mark.usefixtures("job")


def test_collectives_write_their_results_and_are_one_graph(each_mode):
    rank, size = dist.get_rank(), dist.get_world_size()
    data, last = np.arange(size * size * 2, dtype=np.float32).reshape(size, size, 2), size - 1
    counts = list(range(1, size + 1))
    ragged = np.repeat(np.arange(size), counts)

    def run(x):
        out = {}

        def into(name, shape, collective, *args, **kwargs):
            out[name] = [mint.zeros(part) for part in shape] if isinstance(shape, list) else mint.zeros(shape)
            collective(out[name], *args, **kwargs)

        for name in ("all_reduce", "reduce", "broadcast"):
            out[name] = x.copy()
        dist.all_reduce(out["all_reduce"], "max", async_op=True).wait()
        dist.reduce(out["reduce"], last)
        dist.broadcast(out["broadcast"], last)
        dist.barrier()
        own = mint.full((rank + 1,), float(rank))
        into("gathered", (size * size, 2), dist.all_gather_into_tensor, x)
        into("ragged", (sum(counts),), dist.all_gather_into_tensor_uneven, own, counts)
        into("list", [(2,)] * size, dist.all_gather, x[0])
        into("gather", [(2,)] * size, lambda parts: dist.gather(x[0], parts if rank == last else None, last))
        into("scatter", (2,), dist.scatter, x.unbind() if rank == last else None, last)
        into("block", (1, 2), dist.reduce_scatter_tensor, x)
        into("item", (2,), dist.reduce_scatter, x.unbind())
        into("ragged block", (rank + 1,), dist.reduce_scatter_tensor_uneven, Tensor(ragged * 1.0).float(), counts)
        into("swapped", (size, 2), dist.all_to_all_single, x)
        into("ragged swap", (sum(counts),), dist.all_to_all_single, own.tile((size,)), counts, [rank + 1] * size)
        return out

    run = cellnet.jit(run) if each_mode == "traced" else run
    expected = {
        "all_reduce": data.max(0),
        "reduce": data.sum(0) if rank == last else data[rank],
        "broadcast": data[last],
        "gathered": data.reshape(-1, 2),
        "ragged": ragged,
        "list": data[:, 0],
        "gather": data[:, 0] * (rank == last),
        "scatter": data[last, rank],
        "block": data.sum(0)[rank][None],
        "item": data.sum(0)[rank],
        "ragged block": np.full(rank + 1, rank * size),
        "swapped": data[:, rank],
        "ragged swap": ragged,
    }
    actual = {name: Tensor(value).tolist() for name, value in run(Tensor(data[rank])).items()}
    assert actual == {name: value.tolist() for name, value in expected.items()}
    assert compiler.stats(run).op_by_op_calls == 0


def test_messages_round_a_ring_that_all_ranks_send_first(peers):
    rank, size = dist.get_rank(), dist.get_world_size()
    x = mint.full((100_000,), rank)
    ring = [dist.P2POp(dist.isend, x, (rank + 1) % size), dist.P2POp("irecv", x, (rank - 1) % size)]
    for handle in dist.batch_isend_irecv(ring):
        handle.wait()
    assert mint.unique(x).tolist() == [(rank - 1) % size]
    objects = [rank, "text"]
    if rank < 2:
        dist.recv_object_list(objects, 0) if rank else dist.send_object_list(objects, 1)
        assert objects == [0, "text"]


def test_objects_and_groups():
    rank, size = dist.get_rank(), dist.get_world_size()
    dist.init_process_group(rank=rank, world_size=size)
    everyone, on_last, mine, shared = [None] * size, [None] * size, [None], [{"from": rank}]
    dist.all_gather_object(everyone, "x" * rank)
    dist.gather_object(rank, on_last, size - 1)
    dist.scatter_object_list(mine, None if rank else everyone)
    dist.broadcast_object_list(shared, size - 1)
    assert (everyone, mine, shared) == (["x" * n for n in range(size)], ["x" * rank], [{"from": size - 1}])
    assert on_last == (list(range(size)) if rank == size - 1 else [None] * size)
    group = dist.new_group([size - 1])
    assert (dist.get_rank(group), dist.get_world_size(group)) == (0 if rank == size - 1 else -1, 1)
    assert (dist.get_global_rank(group, 0), dist.get_group_rank(group, size - 1)) == (size - 1, 0)
    dist.destroy_process_group(group)
    with pytest.raises(ValueError, match="does not fit its output"):
        dist.all_gather_into_tensor(mint.zeros(size + 1), mint.zeros(1))
    with pytest.raises(ValueError, match="with a launcher"):
        dist.init_process_group(world_size=size + 1)
    with pytest.raises(NotImplementedError, match="batch_isend_irecv"):
        dist.isend(mint.zeros(1))


def test_sync_batch_norm_is_batch_norm_of_the_joined_batch():
    data = np.random.default_rng(0).standard_normal((dist.get_world_size(), 3, 2), np.float32)
    layer, reference = mint.nn.SyncBatchNorm(2).set_train(), torch.nn.BatchNorm1d(2)
    expected = reference(torch.tensor(data).flatten(0, 1)).detach().reshape(data.shape)[dist.get_rank()]
    np.testing.assert_allclose(layer(Tensor(data[dist.get_rank()])).asnumpy(), expected, atol=1e-5)
    np.testing.assert_allclose(layer.running_var.asnumpy(), reference.running_var, atol=1e-6)


@pytest.mark.parametrize("name", ["mint SGD", "AdamW", "NAdam", "ASGD"])
def test_a_sharded_optimizer_gives_the_weights_of_a_whole_one(name, peers):
    results = []
    for sharded in (False, True):
        data_parallel()
        cellnet.set_auto_parallel_context(enable_parallel_optimizer=sharded)
        weights = [Parameter(array, label) for array, label in zip(WEIGHTS, "wb", strict=True)]
        kind = mint.optim.SGD if name == "mint SGD" else getattr(optim, name)
        optimizer = kind(groups(weights), 0.1, **OPTIMIZERS[kind.__name__][1])
        for gradients in GRADIENTS[:3]:
            optimizer(converted(gradients, Tensor))
        assert (optimizer._shards is not None and optimizer._shards.sliced) == sharded
        results.append(np.concatenate([weight.asnumpy().ravel() for weight in weights]))
    np.testing.assert_allclose(*results, atol=1e-6)
