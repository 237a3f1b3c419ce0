"""Lazy Adam and FTRL update the rows that SparseGatherV2 looked up, and no others."""

import numpy as np
import pytest

import cellnet
from cellnet import Tensor, nn, ops
from cellnet.train import Snapshot
from tests.lazy_rows import RATE, START, Table, assert_trained_on, batch

# In the second step row 0 is looked up but has a zero gradient, so it moves; row 1 is not, so it stays.
BATCHES = [batch([0, 1, 1], [1, 2, -3]), batch([0, 3, 3], [0, 1, 1]), batch([1, 4, 4], [0.5, 1, -1])]


def parts(**settings):
    net = Table()
    return net, nn.LazyAdam(net.trainable_params(), RATE, **settings)


def gradient(net, loss=None):
    return cellnet.grad(loss or net, None, net.trainable_params())


def test_only_the_rows_that_were_looked_up_move_and_decay(each_mode):
    net, optimizer = parts(weight_decay=0.5, loss_scale=4.0)
    step = nn.TrainOneStepCell(net, optimizer, sens=4.0)
    for inputs in BATCHES:
        step(*inputs)
    assert_trained_on(net.table, BATCHES, decay=0.5)


def test_the_record_passes_between_graphs_and_through_clipping(each_mode):
    net, optimizer = parts()
    slope = gradient(net)
    for inputs in BATCHES:
        grads = slope(*inputs)
        slope(*batch([2, 5, 5], [1, 1, 1]))  # One that is not applied leaves no trace.
        optimizer(ops.clip_by_global_norm([2 * grad.astype(cellnet.float64) / 2 for grad in grads], 100))
    assert_trained_on(net.table, BATCHES)


def test_a_graph_follows_a_gradient_that_it_reads_from_outside(graph_mode):
    net, optimizer = parts()
    held = {}
    update = cellnet.jit(lambda: optimizer([held["grad"]]))
    for inputs in BATCHES[:2]:
        (held["grad"],) = gradient(net)(*inputs)
        update()
    assert_trained_on(net.table, BATCHES[:2])


def test_a_sum_of_gradients_has_the_rows_of_both():
    net, optimizer = parts()
    optimizer(gradient(net)(*BATCHES[0]))
    optimizer([gradient(net)(*BATCHES[1])[0] + gradient(net)(*BATCHES[2])[0]])
    assert_trained_on(net.table, [BATCHES[0], tuple(map(np.concatenate, zip(*BATCHES[1:], strict=True)))])


def test_a_step_that_overflows_leaves_no_rows_for_the_next(each_mode):
    net, optimizer = parts()
    net.recompute()
    step = nn.TrainOneStepWithLossScaleCell(net, optimizer, Tensor(8.0))
    for inputs in BATCHES[0], batch([1, 1, 2], [np.inf, 1, 1]), BATCHES[1]:
        step(*inputs)
    assert_trained_on(net.table, BATCHES[:2])


@pytest.mark.parametrize(
    ("more", "moved"),
    [
        (lambda net: 0 * net.table.sum(), range(6)),
        (lambda net: net.gather(net.table, Tensor([0]), 1).sum(), range(6)),
        (lambda net: net.gather(net.table, Tensor([[5]]), -2).sum(), [0, 1, 5]),
        (lambda net: ops.stop_gradient(net.gather(net.table, Tensor([5]), 0)).sum(), [0, 1]),
    ],
    ids=["dense use", "another axis", "second lookup", "stopped lookup"],
)
def test_ftrl_moves_the_rows_that_the_loss_depends_on(more, moved):
    net = Table()
    nn.FTRL([net.table])(gradient(net, lambda *inputs: net(*inputs) + more(net))(*BATCHES[0]))
    assert np.flatnonzero((net.table.asnumpy() != START).any(axis=1)).tolist() == list(moved)


@pytest.mark.parametrize("dtype", [cellnet.float32, cellnet.float16])
def test_other_optimizers_train_it_as_with_gather(dtype):
    tables = []
    for lookup in ops.SparseGatherV2(), ops.Gather():
        net = Table().to_float(dtype)
        net.gather = lookup
        step = nn.TrainOneStepCell(net, nn.Adam([net.table], RATE))
        assert [step(*inputs).dtype for inputs in BATCHES] == [dtype] * 3
        tables.append(net.table.tolist())
    assert tables[0] == tables[1]


@pytest.mark.parametrize(
    "take",
    [
        lambda net, ids, x: gradient(net)(ids, x)[0] + 1,
        lambda net, ids, x: gradient(net)(ids, x)[0].add_(1),
        lambda net, ids, x: gradient(net, lambda: cellnet.grad(net, 1)(ids, x))()[0],
        lambda net, ids, x: gradient(net, lambda: cellnet.vmap(net, (None, 0))(ids, x[None]))()[0],
    ],
    ids=["operation", "write", "inner gradient", "vmap"],
)
def test_a_gradient_without_its_record_is_refused(take):
    net, optimizer = parts()
    with pytest.raises(ValueError, match=r"rows of 'table'.*no record"):
        optimizer([take(net, *BATCHES[0])])
    assert optimizer.global_step.item() == 0


@pytest.mark.parametrize("index", [-1, 6])
def test_an_index_out_of_range_is_an_error(index):
    with pytest.raises(ValueError, match=f"index {index}.*from 0 to 5"):
        Table()(*batch([index], [1]))


def test_target_is_the_device_until_a_program_sets_it():
    _, optimizer = parts()
    assert optimizer.target == "CPU"
    optimizer.target = 0.5  # As a subclass may.
    assert optimizer.target == 0.5


def test_a_resumed_run_knows_its_tables_before_it_looks_one_up(tmp_path):
    def run(folder, stop):
        net, optimizer = parts()
        with Snapshot(folder, 1) as snapshot:
            snapshot.resume(net=net, optimizer=optimizer)
            for number in range(snapshot.step, stop):
                optimizer(gradient(net, (lambda *_: Tensor(0.0)) if number == 1 else net)(*BATCHES[number]))
                snapshot.advance()
        return [parameter.asnumpy().tobytes() for parameter in optimizer.get_parameters()]

    run(tmp_path / "broken", 1)
    assert run(tmp_path / "broken", 3) == run(tmp_path / "whole", 3)
