"""Each test is one rank of a job: ``mpirun -n 2 pytest tests/st/test_loss_scale.py``."""

import numpy as np
import pytest

from cellnet import Parameter, Tensor, amp, compiler, nn, ops
from tests.st.ranks import assert_same_bits_on_all_ranks, data_parallel

pytestmark = pytest.mark.usefixtures("job")

ZERO = np.zeros((1, 1), np.float32)


class CopiedConstruct(nn.TrainOneStepWithLossScaleCell):
    """The step as programs written for MindSpore spell it out."""

    def construct(self, *inputs):
        loss = self.network(*inputs)
        status, scale = self.start_overflow_check(loss, self.scale_sense)
        grads = self.grad(self.network, self.weights)(*inputs, ops.ones_like(loss) * scale)
        grads = self.hyper_map(ops.partial(lambda scale, grad: grad / scale, scale), grads)
        grads = self.grad_reducer(grads)
        overflow = self.get_overflow_status(status, grads)
        if not self.process_loss_scale(overflow):
            self.optimizer(grads)
        return loss, overflow, scale


class OwnReducer(nn.TrainOneStepCell):
    """A subclass in the style of MindSpore 1.x."""

    def __init__(self, network, optimizer):
        super().__init__(network, optimizer)
        self.grad_reducer = ops.identity
        if self.reducer_flag:
            self.grad_reducer = nn.DistributedGradReducer(self.weights, self.mean, self.degree)

    def construct(self, *inputs):
        grads = self.grad(self.network, self.weights)(*inputs, self.sens)
        return self.optimizer(self.grad_reducer(grads) if self.reducer_flag else grads)


def one_weight(layerwise_parallel=False):
    net = nn.Dense(1, 1, has_bias=False)
    net.weight = Parameter([[1.0]], layerwise_parallel=layerwise_parallel)
    return nn.WithLossCell(net, nn.MSELoss()), nn.Momentum([net.weight], 0.01, 0.9)


def total_slope(size):
    """The sum over the ranks of the gradient of ``(w * (rank + 1)) ** 2``, at ``w = 1``."""
    return sum(2 * (rank + 1) ** 2 for rank in range(size))


@pytest.mark.parametrize("step_class", [nn.TrainOneStepWithLossScaleCell, CopiedConstruct])
def test_an_overflow_on_one_rank_skips_that_update_on_all(each_mode, step_class):
    rank, size = data_parallel()
    step = step_class(*one_weight(), nn.DynamicLossScaleUpdateCell(1024, 2, 100))
    inputs = [rank + 1.0, 1e30 if rank == size - 1 else 1.0, rank + 1.0]
    overflows = [step(Tensor([[x]]), ZERO)[1].item() for x in inputs]
    slope = total_slope(size) / size
    first = 1 - 0.01 * slope
    assert step.weights[0].item() == pytest.approx(first - 0.01 * (0.9 * slope + first * slope), abs=1e-6)
    assert (overflows, step.scale_sense.item(), step.optimizer.global_step.item()) == ([False, True, False], 512, 2)
    assert_same_bits_on_all_ranks(step)
    if each_mode == "traced":
        assert (compiler.stats(step).traces, compiler.stats(step).op_by_op_calls) == (1, 0)


def test_an_overflow_in_a_gradient_that_is_not_reduced_still_reaches_all_ranks(each_mode):
    rank, _ = data_parallel()
    step = nn.TrainOneStepWithLossScaleCell(*one_weight(layerwise_parallel=True), Tensor(8.0))
    _, overflow, _ = step(Tensor([[1e30 if rank == 0 else 1.0]]), ZERO)
    assert (overflow.item(), step.weights[0].item()) == (True, 1)


@pytest.mark.parametrize("norm", [nn.BatchNorm1d, nn.SyncBatchNorm])
def test_a_float16_overflow_on_one_rank_leaves_every_ranks_statistics_finite(each_mode, norm):
    rank, _ = data_parallel()
    net = nn.SequentialCell(nn.Dense(2, 2), norm(2))
    manager = amp.DynamicLossScaleManager(8)
    step = amp.build_train_network(net, nn.Adam(net.trainable_params()), nn.MSELoss(), "O2", loss_scale_manager=manager)
    data = np.random.default_rng(rank).standard_normal((8, 2), np.float32)
    overflows = [step(data * factor, data)[1].item() for factor in (1e6 if rank == 0 else 1, 1)]
    assert overflows == [True, False]
    assert all(np.isfinite(parameter.asnumpy()).all() for parameter in step.get_parameters())
    assert_same_bits_on_all_ranks(step.optimizer)


@pytest.mark.parametrize("context_first", [True, False])
def test_a_subclass_with_its_own_reducer_sums_exactly_once(each_mode, context_first):
    if context_first:
        data_parallel(mean=False)
    step = OwnReducer(*one_weight())
    rank, size = data_parallel(mean=False)
    step(Tensor([[rank + 1.0]]), ZERO)
    assert step.weights[0].item() == pytest.approx(1 - 0.01 * total_slope(size), abs=1e-6)
    assert (step.parallel_mode, step.mean, step.degree) == ("data_parallel", False, size)
