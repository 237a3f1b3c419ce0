"""Lazy updates in a data-parallel job. Each test is one rank."""

import numpy as np
import pytest

import cellnet
from cellnet import nn
from cellnet.experimental import MapParameter
from tests.lazy_rows import RATE, Table, assert_trained_on, batch
from tests.st.ranks import assert_same_bits_on_all_ranks, data_parallel

pytestmark = pytest.mark.usefixtures("job")


def share(step, rank):
    """From the second step on, rank 1 alone looks row 0 up, with a zero gradient. No rank looks up row 5."""
    return batch([0 if step == 0 or rank == 1 else 1, 1 + (rank + step) % 4], [step == 0, rank - 0.75])


def test_the_rows_of_all_ranks_move_as_in_one_process():
    rank, size = data_parallel(mean=False)
    cellnet.set_context(mode=cellnet.PYNATIVE_MODE if rank % 2 else cellnet.GRAPH_MODE)
    net = Table()
    step = nn.TrainOneStepCell(net, nn.LazyAdam(net.trainable_params(), RATE))
    for number in range(3):
        step(*share(number, rank))
    shares = [[share(number, other) for other in range(size)] for number in range(3)]
    assert_trained_on(net.table, [tuple(map(np.concatenate, zip(*parts, strict=True))) for parts in shares])
    assert_same_bits_on_all_ranks(step)


def test_ranks_that_record_different_tables_are_an_error(peers):
    rank, _ = data_parallel()
    nets = Table(), Table()
    weights = [net.table for net in nets]
    with pytest.raises(ValueError, match="Look the same tables up"):
        nn.DistributedGradReducer(weights)(cellnet.grad(nets[rank % 2], None, weights)(*share(0, rank)))


def test_a_map_parameter_is_not_left_out_of_the_all_reduce():
    with pytest.raises(NotImplementedError, match="data-parallel"):
        nn.DistributedGradReducer([MapParameter()])
