"""Cells, gradients and the train step in one process, on worked values."""

import numpy as np
import pytest

import cellnet
from cellnet import CellnetWarning, Parameter, Tensor, compiler, nn
from cellnet.models import LeNet
from tests import lenet

pytestmark = pytest.mark.usefixtures("each_mode")


def test_lenets_weights_depend_on_the_seed_alone():
    def first_weights(seed):
        cellnet.set_seed(seed)
        nn.Dense(seed + 1, 3)
        return LeNet().fc1.weight.asnumpy()

    np.testing.assert_array_equal(first_weights(1), LeNet(seed=1).fc1.weight.asnumpy())
    np.testing.assert_array_equal(first_weights(2), LeNet().fc1.weight.asnumpy())
    assert not np.array_equal(first_weights(1), first_weights(2))


def test_the_same_seed_gives_the_same_bits_twice():
    def train():
        step = lenet.train_step(LeNet(seed=3))
        return [step(*lenet.batch(index)).asnumpy().tobytes() for index in range(3)]

    assert train() == train()


def test_a_loss_that_is_no_scalar_is_trained_on_as_its_sum_times_sens():
    net = nn.Dense(1, 1, weight_init="ones", has_bias=False)
    loss = nn.WithLossCell(net, nn.MSELoss("none"))
    step = nn.TrainOneStepCell(loss, nn.Momentum(net.trainable_params(), 0.01, Tensor(0.9)), sens=2.0)
    assert step(Tensor([[1.0], [2.0]]), Tensor([[0.0], [0.0]])).tolist() == [[1], [4]]
    assert net.weight.item() == pytest.approx(1 - 0.01 * 2 * (2 + 8))
    assert not net.training


def test_a_gradient_function_built_in_each_step_is_traced_once(each_mode):
    net = nn.Dense(1, 1, weight_init=Tensor([[3.0]]))
    for value in (1.0, 2.0, 3.0):
        output, (by_input, by_weights) = cellnet.value_and_grad(net, 0, net.trainable_params())(Tensor([[value]]))
        assert (output.item(), by_input.item(), [g.item() for g in by_weights]) == (3 * value, 3, [value, 1])
    assert compiler.stats(net).traces == (each_mode == "traced")


def test_auxiliary_outputs_are_not_differentiated_and_an_unused_weight_gets_zeros():
    used, unused = Parameter(2.0), Parameter([1.0, 1.0])
    function = cellnet.value_and_grad(lambda x: (used * x, used * used), None, [used, unused], has_aux=True)
    (loss, aux), grads = function(Tensor(5.0))
    assert (loss.item(), aux.item(), [grad.tolist() for grad in grads]) == (10, 4, [5, [0, 0]])


def test_gradients_nest():
    assert cellnet.grad(cellnet.grad(lambda x: x**3))(Tensor(2.0)).item() == 12


def test_cells_in_a_plain_list_give_a_warning_that_names_cell_list():
    net = nn.Dense(1, 1)
    net.extra = []
    net.extra.append(nn.Dense(1, 1))
    with pytest.warns(CellnetWarning, match="CellList"):
        assert len(net.trainable_params()) == 2


def test_set_data_refuses_another_shape():
    weight = Parameter([1.0, 2.0], name="w")
    with pytest.raises(ValueError, match=r"'w' has shape \(2,\), but the new value has shape \(3,\)"):
        weight.set_data(Tensor([1.0, 2.0, 3.0]))
    assert weight.tolist() == [1, 2]


def test_cross_entropy_is_finite_at_a_logit_gap_of_200():
    assert nn.SoftmaxCrossEntropyWithLogits(sparse=True)(Tensor([[200.0, 0.0]]), Tensor([1])).tolist() == [200]
