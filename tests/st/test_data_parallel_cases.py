"""The awkward cases of data-parallel training, each against one process. Each test is one rank of a job."""

import numpy as np
import pytest
import torch

import cellnet
from cellnet import ParameterTuple, Tensor, nn, ops
from cellnet.communication import create_group, destroy_group
from tests.st import mlp
from tests.st.mlp import STEPS, Net, Yardstick, batch, momentum, train, with_loss
from tests.st.ranks import assert_close, data_parallel, gather

pytestmark = pytest.mark.usefixtures("job", "each_mode")


def train_step(net, parameters=None):
    return nn.TrainOneStepCell(with_loss(net), momentum(parameters or net.trainable_params()))


def freeze(layer, frozen=True):
    for parameter in layer.get_parameters():
        parameter.requires_grad = not frozen


def test_a_shared_weight_and_a_layer_used_twice_are_reduced_once():
    rank, size = data_parallel()
    net, expected = Net(rank), Yardstick()
    net.c.weight, expected.w["c.weight"] = net.a.weight, expected.w["a.weight"]
    net.path = path = ("a", "b", "b", "c")
    step = train_step(net)
    train(step, rank)
    for index in range(STEPS):
        expected.step([expected.loss(*batch(index, other), path) for other in range(size)])
    expected.check(net, step)


def test_a_frozen_layer_keeps_rank_0s_weights():
    rank, size = data_parallel()
    net, expected = Net(rank), Yardstick()
    freeze(net.b)
    step = train_step(net)
    train(step, rank)
    for name in ("b.weight", "b.bias"):
        expected.w[name].requires_grad_(False)
    expected.train(size).check(net, step)


@pytest.mark.parametrize("new_optimizer", [False, True])
def test_a_layer_unfrozen_in_mid_run_is_reduced_from_then_on(new_optimizer):
    rank, size = data_parallel()
    net, expected = Net(rank), Yardstick()
    everything = net.trainable_params()
    freeze(net.a)
    step = train_step(net, None if new_optimizer else everything)
    for index in range(STEPS):
        if index == 2:
            freeze(net.a, False)
            if new_optimizer:
                step = train_step(net)
                expected.optimizer.state.clear()
        step(*batch(index, rank))
        for name in ("a.weight", "a.bias"):
            expected.w[name].requires_grad_(index >= 2)
        expected.step([expected.loss(*batch(index, other)) for other in range(size)])
    expected.check(net, step)


@pytest.mark.parametrize("bucket_ends", [[], [1, 3]])
def test_a_layer_that_only_one_rank_uses_is_trained_on_all(bucket_ends):
    rank, size = data_parallel()
    cellnet.set_auto_parallel_context(all_reduce_fusion_config=bucket_ends)
    paths = [("a", "c")] * (size - 1) + [("a", "b", "c")]
    net, expected = Net(rank), Yardstick()
    net.path = paths[rank]
    step = train_step(net)
    train(step, rank)
    for index in range(STEPS):
        expected.step([expected.loss(*batch(index, other), paths[other]) for other in range(size)])
    expected.check(net, step)


def test_batch_shapes_may_differ_between_ranks_and_steps():
    rank, size = data_parallel()
    net, expected = Net(rank), Yardstick()
    step = train_step(net)
    for index in range(STEPS):
        batches = [batch(index, other, size=2 + other + (index == other)) for other in range(size)]
        step(*batches[rank])
        expected.step([expected.loss(*each) for each in batches])
    expected.check(net, step)


class DroppedInputs(nn.Cell):
    """Keeps its last mask in a Parameter of its own rank."""

    def __init__(self, net, rows):
        super().__init__(auto_prefix=False)
        self.net, self.dropout = net, nn.Dropout(p=0.5)
        self.mask = cellnet.Parameter(np.zeros((rows, mlp.WIDTH), np.float32), "mask", False, layerwise_parallel=True)

    def construct(self, x):
        mask = self.dropout(x * 0 + 1)
        self.mask.set_data(mask)
        return self.net(x * mask)


def test_with_one_seed_the_weights_are_equal_and_the_dropout_masks_differ():
    rank, size = data_parallel()
    cellnet.set_seed(1)
    assert len(set(gather(nn.Dense(3, 3).weight.asnumpy().tobytes()))) == 1
    net, expected, rows = Net(rank), Yardstick(), 16
    dropped = DroppedInputs(net, rows).set_train()
    step, seen = train_step(dropped), set()
    for index in range(STEPS):
        step(*batch(index, rank, rows))
        masks = gather(dropped.mask.asnumpy())
        seen.update(mask.tobytes() for mask in masks)
        expected.step([expected.loss(*batch(index, n, rows), mask=torch.tensor(masks[n])) for n in range(size)])
    assert len(seen) == STEPS * size
    expected.check(net, step)


class Clipping(nn.TrainOneStepCell):
    LIMIT = 0.25

    def construct(self, *inputs):
        grads = ops.GradOperation(get_by_list=True)(self.network, self.weights)(*inputs)
        self.optimizer(ops.clip_by_global_norm(self.grad_reducer(grads), self.LIMIT))


def test_clipping_sees_the_reduced_gradient():
    rank, size = data_parallel()
    net, expected = Net(rank), Yardstick()
    step = Clipping(with_loss(net), momentum(net.trainable_params()))
    train(step, rank)
    for index in range(STEPS):
        expected.backward([expected.loss(*batch(index, other)) for other in range(size)])
        assert torch.nn.utils.clip_grad_norm_(expected.w.values(), Clipping.LIMIT) > Clipping.LIMIT
        expected.optimizer.step()
    expected.check(net, step)


def test_the_reducer_of_a_step_that_was_never_called_reduces():
    rank, size = data_parallel(mean=False)
    step = train_step(Net(rank))
    assert isinstance(step.grad_reducer, nn.DistributedGradReducer)
    reduced = step.grad_reducer(tuple(ops.ones_like(weight) * (rank + 1) for weight in step.weights))
    assert {value for gradient in reduced for value in gradient.ravel().tolist()} == {size * (size + 1) / 2}


class OwnReducer(nn.TrainOneStepCell):
    def __init__(self, network, optimizer, attribute):
        super().__init__(network, optimizer)
        self.attribute = attribute
        setattr(self, attribute, nn.DistributedGradReducer(optimizer.parameters))

    def construct(self, *inputs):
        if self.attribute == "grad_reducer":
            return super().construct(*inputs)
        return self.optimizer(self.reducer(cellnet.grad(self.network, None, self.weights)(*inputs)))


@pytest.mark.parametrize("attribute", ["grad_reducer", "reducer"])
def test_a_subclass_with_its_own_reducer_reduces_once(attribute):
    # With the sum, unlike the mean, a second reduction would change the result.
    rank, size = data_parallel(mean=False)
    net = Net(rank)
    step = OwnReducer(with_loss(net), momentum(net.trainable_params(), mlp.RATE / size), attribute)
    train(step, rank)
    Yardstick().train(size).check(net, step)


class InTurn(nn.Cell):
    def __init__(self, first, second):
        super().__init__(auto_prefix=False)
        self.first, self.second = first, second

    def construct(self, *inputs):
        return self.first(*inputs), self.second(*inputs)


def test_two_optimizers_in_one_step_each_reduce_their_own_weights_once():
    rank, size = data_parallel(mean=False)
    net, expected = Net(rank), Yardstick()
    halves = ParameterTuple(net.trainable_params()[:2]), ParameterTuple(net.trainable_params()[2:])
    step = InTurn(*(nn.TrainOneStepCell(with_loss(net), momentum(half, mlp.RATE / size)) for half in halves))
    train(step, rank)
    weights = list(expected.w.values())
    optimizers = [torch.optim.SGD(half, mlp.RATE, momentum=0.9) for half in (weights[:2], weights[2:])]
    for index in range(STEPS):
        for optimizer in optimizers:
            expected.backward([expected.loss(*batch(index, other)) for other in range(size)])
            optimizer.step()
    expected.check(net, step)


def test_a_reducer_on_a_group_averages_over_its_members_and_starts_from_the_first():
    rank, size = data_parallel()
    members = list(range(rank % 2, size, 2))
    create_group("alike", members)
    weight = cellnet.Parameter([float(rank)])
    (mean,) = nn.DistributedGradReducer([weight], group="alike")((Tensor([rank + 1.0]),))
    assert_close({"weight": weight.item(), "mean": mean.item()}, {"weight": members[0], "mean": np.mean(members) + 1})
    destroy_group("alike")
