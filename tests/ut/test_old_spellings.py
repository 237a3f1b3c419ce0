"""Spellings that only MindSpore's earlier versions, or only its graph mode, accept."""

import numpy as np
import pytest

import cellnet
from cellnet import Tensor, nn, ops

pytestmark = pytest.mark.filterwarnings("error::cellnet.CellnetWarning")


class Calls(nn.Cell):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def construct(self, *inputs):
        return self.function(*inputs)


def ones(*shape):
    return Tensor(np.ones(shape, np.float32))


def test_a_shape_is_a_tuple_that_can_also_be_called():
    shape = ones(2, 3).shape
    assert shape() == shape == (2, 3)
    assert (repr(shape), hash(shape)) == ("(2, 3)", hash((2, 3)))


def test_a_shape_passes_into_and_out_of_a_graph(each_mode):
    reshape = Calls(lambda x, shape: (x.reshape(shape), x.shape))
    for like in (ones(2, 3), ones(3, 2)):
        result, before = reshape(ones(6), like.shape)
        assert (result.shape, before) == (like.shape, (6,))


def test_the_old_switch_for_the_memory_pool_is_accepted():
    cellnet.set_context(mode=cellnet.GRAPH_MODE, enable_dynamic_memory=False)
    assert cellnet.get_context("mode") == cellnet.GRAPH_MODE


def test_grad_operation_may_begin_with_a_name(each_mode):
    for operation in (ops.GradOperation("get_all", get_all=True), ops.GradOperation("grad", True)):
        assert [slope.item() for slope in operation(lambda x, y: x * y)(Tensor(3.0), Tensor(5.0))] == [5, 3]


def test_send_and_receive_are_at_their_old_path():
    from cellnet.ops.operations._inner_ops import Receive, Send

    assert (Send, Receive) == (ops.Send, ops.Receive)


def test_an_assignment_may_name_only_the_first_results_of_the_lstm_operation(each_mode):
    lstm = ops.LSTM(2, 3, 1, False, False, 0.0)

    def first_two(*inputs):
        output, h = lstm(*inputs)
        return output, h

    inputs = ones(4, 1, 2), ones(1, 1, 3), ones(1, 1, 3), ones(60, 1, 1) * 0.1
    output, h = Calls(first_two)(*inputs)
    assert output.shape == (4, 1, 3)
    np.testing.assert_array_equal(h.asnumpy(), output.asnumpy()[-1:])
    assert len(list(Calls(lstm)(*inputs))) == 5
    with pytest.raises(ValueError, match="not enough values"):
        _, _, _, _, _, _ = lstm(*inputs)


def test_a_boosted_step_skips_an_overflow_and_no_boost_is_on_offer(each_mode):
    net = nn.Dense(1, 1, weight_init="ones", has_bias=False)
    optimizer = nn.SGD(net.trainable_params(), 0.25)
    step = cellnet.boost.BoostTrainOneStepWithLossScaleCell(nn.WithLossCell(net, nn.MSELoss()), optimizer, Tensor(8.0))
    assert [step(ones(1, 1) * x, ones(1, 1) * 0)[1].item() for x in (float("inf"), 1.0)] == [True, False]
    assert net.weight.item() == 0.5
    with pytest.raises(AttributeError, match=r"cellnet lacks boost\.AutoBoost"):
        _ = cellnet.boost.AutoBoost
