"""Collectives in which the ranks' shares differ. Each test is one rank of a job."""

import numpy as np
import pytest

import cellnet
from cellnet import Tensor, ops
from cellnet.communication import get_group_size, get_rank
from tests.st.collectives import draw, run

pytestmark = pytest.mark.usefixtures("job")


def value_and_gradient(function, x, sens):
    both = run(lambda x, sens: ops.value_and_grad(function, sens_param=True)(x, sens), Tensor(x), Tensor(sens))
    return [part.asnumpy() for part in both]


def uneven_blocks():
    """A size for each rank, of which the third is 0, and the slice that is this rank's."""
    rank, sizes = get_rank(), [(2, 3, 0)[n % 3] for n in range(get_group_size())]
    return sizes, slice(sum(sizes[:rank]), sum(sizes[: rank + 1]))


def test_all_gather_v_joins_vectors_of_different_lengths(each_mode):
    sizes, own = uneven_blocks()
    whole, sens = draw(0, sum(sizes)), draw(1, len(sizes), sum(sizes))
    value, gradient = value_and_gradient(lambda x: ops.AllGatherV()(x, sizes), whole[own], sens[get_rank()])
    np.testing.assert_array_equal(value, whole)
    np.testing.assert_allclose(gradient, sens.sum(0)[own], atol=1e-6)


def test_reduce_scatter_v_gives_each_rank_a_block_of_its_own_length(each_mode):
    sizes, own = uneven_blocks()
    inputs, sens = draw(0, len(sizes), sum(sizes)), draw(1, sum(sizes))
    value, gradient = value_and_gradient(lambda x: ops.ReduceScatterV()(x, sizes), inputs[get_rank()], sens[own])
    np.testing.assert_allclose(value, inputs.sum(0)[own], atol=1e-6)
    np.testing.assert_array_equal(gradient, sens)


def test_sizes_that_do_not_fit_are_refused():
    sizes, _ = uneven_blocks()
    with pytest.raises(ValueError, match="a size for each"):
        ops.AllGatherV()(Tensor([1.0]), [*sizes, 1])
    with pytest.raises(ValueError, match=rf"needs shape \({sum(sizes)},\)"):
        ops.ReduceScatterV()(Tensor([1.0]), sizes)


def test_neighbor_exchange_passes_long_tensors_round_a_ring_and_gradients_back(each_mode):
    rank, size = get_rank(), get_group_size()
    if size == 1:
        pytest.skip("needs two ranks")
    after, before = (rank + 1) % size, (rank - 1) % size
    # Too long for MPI to buffer, so each send waits for its receive.
    inputs, sens = ([draw(seed + n, n + 1, 50_000) for n in range(size)] for seed in (0, size))
    ring = ops.NeighborExchange([after], [before], (inputs[before].shape,), (inputs[rank].shape,), cellnet.float32)
    value, gradient = value_and_gradient(lambda x: ring((x,))[0], inputs[rank], sens[before])
    np.testing.assert_array_equal(value, inputs[before])
    np.testing.assert_array_equal(gradient, sens[rank])
    with pytest.raises(ValueError, match="send_shapes"):
        ring((Tensor([1.0]),))


def test_in_a_neighbor_exchange_a_rank_may_only_send_or_only_receive(each_mode):
    rank, others = get_rank(), list(range(get_group_size() - 1, 0, -1))
    if rank == 0:
        collect = ops.NeighborExchange([], others, ([1],) * len(others), (), cellnet.int64)
        assert [x.item() for x in run(lambda: collect())] == others
    else:
        send = ops.NeighborExchange([0], [], (), ([1],), cellnet.int64)
        assert run(lambda x: send((x,)), Tensor([rank])) == ()
