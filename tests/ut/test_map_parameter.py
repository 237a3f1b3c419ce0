"""The table from keys to rows: its methods, its training, and what refuses it."""

import copy
import pickle

import numpy as np
import pytest

import cellnet
from cellnet import CellnetWarning, Tensor, nn, ops
from cellnet.experimental import MapParameter
from cellnet.train import Snapshot
from tests.lazy_rows import RATE, START, assert_trained_on, batch

# Row n of the reference has the key n * SPREAD, which int32 cannot hold.
SPREAD = -(10**12)
BATCHES = [batch([0, 1, 1], [1, 2, -3]), batch([0, 3, 3], [0, 1, 1]), batch([1, 4], [0.5, 1])]


class Keyed(nn.Cell):
    def __init__(self):
        super().__init__()
        self.table = MapParameter(key_tensor=Tensor(np.arange(6) * SPREAD), value_tensor=Tensor(START))

    def construct(self, ids, slopes):
        keys = ids.astype(cellnet.int64) * SPREAD
        return ((self.table[keys] + self.table[keys]) * slopes[:, None]).sum() / 2


def contents(table):
    return dict(zip(*(part.tolist() for part in table.get_data()), strict=True))


def test_keys_come_with_get_and_put_and_go_with_erase():
    table = MapParameter(value_shape=1, default_value=7)
    assert [part.shape for part in table.get_data()] == [(0,), (0, 1)]
    before = table.get(Tensor([[4], [4]]))
    assert table.get(Tensor([9]), insert_default_value=False).tolist() == [[7]]
    table.put(Tensor([4, 2, 2, 3]), Tensor([[1.0], [2.0], [3.0], [4.0]])).erase(Tensor([3, 8]))
    assert contents(table) == {4: [1], 2: [3]} and before.tolist() == [[[7]], [[7]]]


def test_a_key_keeps_its_random_first_row():
    table = MapParameter(value_shape=(2, 2))
    first, again, other = table[Tensor([1, 1, 2])].tolist()
    assert first == again == table[Tensor(1)].tolist() != other


def test_exported_data_can_be_imported():
    source, target = Keyed().table, MapParameter(cellnet.int64, value_shape=2)
    target.import_data(source.export_data())
    assert contents(target) == contents(source)
    target.import_data((np.array([0]), np.zeros((1, 2), np.float32), np.array([2])))
    assert 0 not in contents(target)


def test_lazy_adam_trains_the_keys_that_were_looked_up(graph_mode):
    net = Keyed()
    step = nn.TrainOneStepCell(net, nn.LazyAdam(net.trainable_params(), RATE, weight_decay=0.5, loss_scale=4.0), 4.0)
    with pytest.warns(CellnetWarning, match="op by op.*MapParameter"):
        for inputs in BATCHES:
            step(*inputs)
    assert_trained_on(net.table.get_values(), BATCHES, decay=0.5)


def test_ftrl_starts_the_slots_of_a_new_key_and_skips_one_that_was_not_inserted():
    table = MapParameter(default_value="ones")
    loss = lambda: table.get(Tensor([5])).sum() + table.get(Tensor([6]), False).sum()  # noqa: E731
    nn.FTRL([table], initial_accum=3.0, learning_rate=0.5)(cellnet.grad(loss, None, [table])())
    # n goes from 3 to 4, so z = 1 - (2 - sqrt(3)) / 0.5, and w = -z / (2 / 0.5).
    assert contents(table) == {5: [pytest.approx((3 - 2 * 3**0.5) / 4)]}


def test_a_sum_of_gradients_goes_by_their_keys():
    net = Keyed()
    slope, optimizer = cellnet.grad(net, None, net.table), nn.LazyAdam([net.table], RATE, weight_decay=0.5)
    optimizer([slope(*BATCHES[0]) + slope(*BATCHES[2])])
    assert_trained_on(net.table.get_values(), [batch([0, 1, 1, 1, 4], [1, 2, -3, 0.5, 1])], decay=0.5)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda parts: pickle.loads(pickle.dumps(parts))])
def test_a_copy_trains_on_by_itself(duplicate):
    def train(net, optimizer, inputs):
        optimizer(cellnet.grad(net, None, [net.table])(*inputs))

    net = Keyed()
    optimizer = nn.LazyAdam([net.table], RATE)
    train(net, optimizer, BATCHES[0])
    twins = duplicate((net, optimizer))
    train(*twins, BATCHES[1])
    assert_trained_on(net.table.get_values(), BATCHES[:1])
    assert_trained_on(twins[0].table.get_values(), BATCHES[:2])


def narrow_gradient():
    table = MapParameter()
    return cellnet.grad(lambda: table[Tensor([0])], None, table)()


def loss_scaled_step(net):
    nn.TrainOneStepWithLossScaleCell(net, nn.FTRL([net.table]), Tensor(2.0))(*BATCHES[0])


@pytest.mark.parametrize(
    ("use", "error", "words"),
    [
        (lambda net, path: cellnet.save_checkpoint(net, path / "net"), NotImplementedError, "'table'.*export_data"),
        (lambda net, path: Snapshot(path).resume(net=net), NotImplementedError, "'table'.*snapshot"),
        (lambda net, _: loss_scaled_step(net), NotImplementedError, "loss-scaling"),
        (lambda net, _: ops.square(net.table), NotImplementedError, "Read it with get"),
        (lambda net, _: nn.Adam([net.table]), NotImplementedError, "Use nn.LazyAdam or nn.FTRL"),
        (lambda net, _: nn.FTRL([net.table])([Tensor([1.0, 1.0])]), ValueError, "no record"),
        (lambda net, _: cellnet.grad(cellnet.grad(net, 1), None, net.table)(*BATCHES[0]), NotImplementedError, "first"),
        (lambda net, _: net.table.put(Tensor([1]), Tensor([1.0])), ValueError, r"shape \(1, 2\)"),
        (lambda net, _: nn.FTRL([net.table])([narrow_gradient()]), ValueError, r"gradient of shape \(1, 1\)"),
        (lambda net, _: ops.vmap(net.table.get)(Tensor([[0]])), NotImplementedError, "vmap"),
        (lambda net, _: ops.vmap(lambda x: net.table.put(Tensor(0), x))(Tensor(START)), NotImplementedError, "vmap"),
        (lambda net, _: net.table.export_data(True), NotImplementedError, "incremental"),
        (lambda *_: MapParameter().get(Tensor([2**40])), ValueError, "key_dtype=int64"),
        (lambda *_: MapParameter(permit_filter_value=2), NotImplementedError, "permit_filter_value"),
        (lambda *_: MapParameter(default_value="nornal"), ValueError, "no initializer"),
    ],
)
def test_what_it_cannot_do_is_an_error(use, error, words, tmp_path):
    net = Keyed()
    with pytest.raises(error, match=words):
        use(net, tmp_path)
    np.testing.assert_array_equal(net.table.get_values(), START)
