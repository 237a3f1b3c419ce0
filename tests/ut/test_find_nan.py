"""``set_context(find_nan=True)``."""

import numpy as np
import pytest

import cellnet
from cellnet import Model, Tensor, amp, nn, ops
from tests.training import batches, classifier, model_of


@pytest.fixture(autouse=True)
def find_nan():
    cellnet.set_context(find_nan=True)


class Root(nn.Cell):
    def construct(self, x):
        return ops.sqrt(x)


class Net(nn.Cell):
    def __init__(self, weight):
        super().__init__()
        self.fc, self.root = nn.Dense(1, 1, weight_init=Tensor([[weight]]), has_bias=False), Root()

    def construct(self, x):
        harmless = ops.where(x > 100, ops.log(-x.abs() - 1), 0.0)
        return self.root(self.fc(x)) + harmless


def train(net, x, steps=1):
    data = [(np.float32([[x]]), np.float32([[0]]))]
    Model(net, nn.MSELoss(), nn.SGD(net.trainable_params())).train(steps, data)


def test_it_names_the_cell_and_line_that_made_the_nan_and_not_one_that_is_masked(each_mode):
    train(Net(1.0), 1.0)
    with pytest.raises(
        FloatingPointError, match=r"made by sqrt\.\nIn Root 'root' of Net, at .*: return ops.sqrt\(x\)$"
    ):
        train(Net(-1.0), 1.0)


def test_a_nan_from_an_earlier_steps_backward_pass_is_traced_to_its_forward_line():
    train(Net(1.0), 0.0)
    with pytest.raises(FloatingPointError, match=r"in the backward pass of this line\.\nIn Root 'root' of Net, at"):
        train(Net(1.0), 0.0, steps=2)


def test_a_nan_in_the_data_or_the_weights_is_named_as_such():
    with pytest.raises(FloatingPointError, match="already in argument 0 of TrainOneStepCell"):
        train(Net(1.0), np.nan)
    with pytest.raises(FloatingPointError, match=r"already in a Parameter .*\nIn Dense 'fc' of Net"):
        train(Net(np.nan), 1.0)


@pytest.mark.parametrize("wrap", [cellnet.jit, cellnet.value_and_grad])
def test_the_infinity_behind_a_nan_is_named_too(wrap):
    def softmax(x):
        powers = ops.exp(x)
        return powers / powers.sum()

    with pytest.raises(
        FloatingPointError, match=r"by div\.\n.*powers.sum\(\)\nIt read an infinity, which was made by exp"
    ):
        wrap(softmax)(Tensor([1.0, 1000.0]))


def test_training_gives_the_same_bits_and_an_overflow_that_is_skipped_passes():
    def trained(find_nan):
        cellnet.set_context(find_nan=find_nan)
        net = nn.SequentialCell(classifier(), nn.BatchNorm1d(2))
        manager = amp.DynamicLossScaleManager(2.0**30, scale_factor=1024)
        model = model_of(net, amp_level="O2", loss_scale_manager=manager, accumulate_steps=2, clip_norm=1)
        model.train(4, batches(5))
        assert 0 < model.train_network.optimizer.global_step.item() < 4
        return net[0].weight.asnumpy()

    cellnet.set_seed(0)
    watched = trained(True)
    cellnet.set_seed(0)
    np.testing.assert_array_equal(watched, trained(False))
