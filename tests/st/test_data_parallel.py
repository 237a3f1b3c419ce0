"""Each test is one rank of a job: ``mpirun -n 2 pytest tests/st/test_data_parallel.py``."""

import numpy as np
import pytest
import torch

import cellnet
from cellnet import Parameter, Tensor, communication, compiler, nn
from cellnet.communication._communicator import Communicator
from cellnet.compiler._backends.cpu.backend import CpuStep
from cellnet.models import LeNet
from tests import lenet
from tests.st.ranks import (
    ALL_MODES,
    MODES,
    assert_close,
    assert_same_bits_on_all_ranks,
    check_mean_or_sum,
    data_parallel,
    gather,
    one_weight_step,
)

pytestmark = pytest.mark.usefixtures("job")


def train_lenet(rank, steps=lenet.STEPS):
    net = LeNet(seed=rank)
    step = lenet.train_step(net)
    for index in range(steps):
        step(*lenet.batch(index, rank))
    return net, step


@pytest.mark.parametrize("mode", [*ALL_MODES, pytest.param("mixed", marks=pytest.mark.compiles)])
@pytest.mark.core
def test_ranks_end_where_one_process_does_on_the_joined_batch(mode):
    rank, size = data_parallel()
    cellnet.set_context(**MODES.get(mode) or MODES[("compiled", "pynative", "traced")[rank % 3]])
    net, step = train_lenet(rank)
    expected, _ = lenet.train_in_torch(lenet.weights_of(LeNet(seed=0)), size)
    assert_close(lenet.weights_of(net), expected)
    assert_same_bits_on_all_ranks(step)


@pytest.mark.parametrize("mean", [True, False])
@pytest.mark.core
def test_gradients_are_averaged_or_summed_and_the_loss_stays_local(each_mode, mean):
    check_mean_or_sum(mean)


@pytest.mark.compiles
def test_100_steps_with_a_changing_rate_are_one_compiled_graph_with_one_all_reduce(monkeypatch):
    rank, size = data_parallel()
    cellnet.set_context(**MODES["compiled"])
    step = lenet.train_step(LeNet())
    step(*lenet.batch(0, rank))
    sizes, runs = [], []
    all_reduce, run = Communicator.all_reduce, CpuStep.__call__
    monkeypatch.setattr(Communicator, "all_reduce", lambda self, x: sizes.append(x.numel()) or all_reduce(self, x))
    monkeypatch.setattr(CpuStep, "__call__", lambda self, *inputs: runs.append(self) or run(self, *inputs))
    monkeypatch.delattr(torch, "compile")
    for index in range(100):
        step.optimizer.learning_rate.set_data(0.01 * 0.97**index)
        step(*lenet.batch(index, rank))
    counts = compiler.stats(step)
    assert (counts.traces, counts.compiled, counts.op_by_op_calls) == (1, 1, 0)
    assert runs == runs[:1] * 100 != []
    # A lone rank has nothing to add up.
    assert counts.graphs[0].code.count("cellnet.all_reduce") == (size > 1)
    assert sizes == [sum(weight.size for weight in step.weights)] * 100 * (size > 1)


@pytest.mark.compiles
def test_the_same_seed_gives_the_same_compiled_bits_twice():
    rank, _ = data_parallel()
    cellnet.set_context(**MODES["compiled"])
    first, second = (lenet.weights_of(train_lenet(rank)[0]) for _ in range(2))
    assert_close(first, second, tolerance=0)


def test_a_rank_may_retrace_alone(graph_mode):
    rank, _ = data_parallel()
    step = lenet.train_step(LeNet(seed=rank))
    for index in range(3):
        step(*lenet.batch(index, rank, size=3 if (rank, index) == (0, 1) else 8))
    assert compiler.stats(step).traces == (2 if rank == 0 else 1)
    assert_same_bits_on_all_ranks(step)


def test_ranks_may_see_different_lengths_in_one_step():
    """Rank 0 keeps its one shape. The others wait op by op, and then get a dynamic graph."""
    rank, _ = data_parallel()

    def trained(mode):
        cellnet.set_context(mode=mode, compile_after=10)
        cellnet.set_seed(0)
        net, draw = nn.SequentialCell(nn.Embedding(9, 4), nn.Dense(4, 1)), np.random.default_rng(rank)
        step = nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), nn.Adam(net.trainable_params(), 0.01))
        for index in range(14):
            ids = draw.integers(0, 9, (2, 2 + rank * index))
            step(ids, ids[..., None].astype(np.float32))
        return step

    step, expected = trained(cellnet.GRAPH_MODE), trained(cellnet.PYNATIVE_MODE)
    counts = compiler.stats(step)
    assert (counts.dynamic, counts.deferred_calls, counts.op_by_op_calls) == ((1, 10, 0) if rank else (0, 0, 0))
    assert_close(*({weight.name: weight.asnumpy() for weight in own.weights} for own in (step, expected)))
    assert_same_bits_on_all_ranks(step)


def test_the_first_step_takes_optimizer_state_and_frozen_parameters_from_rank_0(each_mode):
    rank, _ = data_parallel()
    net, step = one_weight_step()
    net.frozen = Parameter(float(rank), requires_grad=False)
    step.optimizer.moments[0].set_data(10.0 + rank)
    step.optimizer.global_step.set_data(5 + rank)
    step(Tensor([[0.0]]), Tensor([[0.0]]))
    assert (net.frozen.item(), step.optimizer.global_step.item()) == (0, 6)
    assert net.weight.item() == pytest.approx(1 - 0.01 * 9)


@pytest.mark.parametrize("jitted", [False, True])
def test_a_hand_written_loop_starts_from_equal_weights(jitted):
    rank, size = data_parallel()
    net = LeNet(seed=rank)
    optimizer = nn.Momentum(net.trainable_params(), lenet.RATE, 0.9)
    reducer = nn.DistributedGradReducer(optimizer.parameters)
    loss = nn.WithLossCell(net, nn.SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean"))
    gradient = cellnet.value_and_grad(loss, None, optimizer.parameters)

    def step(images, labels):
        optimizer(reducer(gradient(images, labels)[1]))

    step = cellnet.jit(step) if jitted else step
    for index in range(lenet.STEPS):
        step(*lenet.batch(index, rank))
    assert_close(lenet.weights_of(net), lenet.train_in_torch(lenet.weights_of(LeNet(seed=0)), size)[0])


def test_a_train_step_inside_a_jit_function_starts_from_equal_weights():
    rank, _ = data_parallel()
    step = lenet.train_step(LeNet(seed=rank))
    outer = cellnet.jit(lambda images, labels: step(images, labels))
    for index in range(2):
        outer(*lenet.batch(index, rank))
    assert (compiler.stats(outer).traces, step.optimizer.global_step.item()) == (1, 2)
    assert_same_bits_on_all_ranks(step)


def test_a_layerwise_parallel_parameter_stays_with_its_rank(each_mode):
    rank, _ = data_parallel()
    net = nn.Dense(1, 1, has_bias=False)
    net.weight = Parameter([[rank + 1.0]], layerwise_parallel=True)
    step = nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), nn.Momentum([net.weight], 0.25, 0.0))
    step(Tensor([[1.0]]), Tensor([[0.0]]))
    assert net.weight.item() == (rank + 1) / 2


def test_the_reducer_sums_in_float32_and_casts_back(each_mode):
    rank, size = data_parallel()
    reducer = nn.DistributedGradReducer([Parameter(np.zeros(1, np.float16))], mean=True)
    (mean,) = reducer((Tensor([60000.0 - 32 * size * rank], cellnet.float16),))
    assert mean.dtype is cellnet.float16
    assert mean.item() == np.float16(60000 - 16 * size * (size - 1))


def test_the_parallel_context_counts_until_the_first_step_and_later_is_an_error(each_mode):
    _, step = one_weight_step()
    rank, _ = data_parallel()
    arguments = Tensor([[rank + 1.0]]), Tensor([[0.0]])
    step(*arguments)
    assert_same_bits_on_all_ranks(step)
    cellnet.set_auto_parallel_context(mirror_mean=False)
    with pytest.raises(RuntimeError, match="parallel context has changed"):
        step(*arguments)


def test_a_wrong_device_num_is_an_error():
    _, size = data_parallel()
    cellnet.set_auto_parallel_context(device_num=size + 1)
    with pytest.raises(RuntimeError, match=f"device_num is {size + 1}, but the job has {size}"):
        one_weight_step()[1](Tensor([[1.0]]), Tensor([[0.0]]))


def test_ranks_with_different_networks_all_get_an_error():
    rank, size = data_parallel()
    if size == 1:
        pytest.skip("needs two ranks")
    with pytest.raises(RuntimeError, match="rank 0 has 2 with 2 elements, and rank 1 has 2 with 3"):
        nn.DistributedGradReducer(nn.Dense(rank + 1, 1).trainable_params())


def test_ranks_are_numbered_and_lenet_starts_alike_on_all():
    size = communication.get_group_size()
    assert gather((communication.get_rank(), communication.get_local_rank())) == [(n, n) for n in range(size)]
    nn.Dense(communication.get_rank() + 1, 1)
    assert_same_bits_on_all_ranks(LeNet())


def test_verifying_changes_no_bit_and_waits_for_no_rank(monkeypatch, graph_mode):
    rank, _ = data_parallel()
    cellnet.set_auto_parallel_context(all_reduce_fusion_config=[3])
    expected = lenet.weights_of(train_lenet(rank, steps=2)[1])
    monkeypatch.setenv("CELLNET_VERIFY", "1" if rank == 0 else "2")
    assert_close(lenet.weights_of(train_lenet(rank, steps=2)[1]), expected, tolerance=0)
