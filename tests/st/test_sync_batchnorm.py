"""SyncBatchNorm against float64 PyTorch on the joined batch. Each test is one rank of a job."""

import numpy as np
import pytest
import torch

import cellnet
from cellnet import Tensor, communication, nn
from tests.st import mlp
from tests.st.collectives import draw, run
from tests.st.ranks import assert_close, assert_same_bits_on_all_ranks, data_parallel, gather

pytestmark = pytest.mark.usefixtures("job")

CHANNELS = 3


def check_against_the_joined_batch(members, rows, trailing=(), offset=0, tolerance=1e-4, **settings):
    """One call, on which rank n has ``rows(n)`` samples. Only the ranks in `members` count for this one."""
    rank = communication.get_rank()
    xs, dys = (
        [draw([seed, n], rows(n), CHANNELS, *trailing) + seed * (n + offset) for n in members] for seed in (1, 0)
    )
    gamma, beta = draw(2, 2, CHANNELS)
    reference = [torch.tensor(a, dtype=torch.float64, requires_grad=True) for a in (np.concatenate(xs), gamma, beta)]
    mean, variance = torch.zeros(CHANNELS).double(), torch.ones(CHANNELS).double()
    y = torch.nn.functional.batch_norm(reference[0], mean, variance, *reference[1:], training=True, momentum=0.25)
    y.backward(torch.tensor(np.concatenate(dys)))

    norm = nn.SyncBatchNorm(CHANNELS, momentum=0.75, gamma_init=Tensor(gamma), beta_init=Tensor(beta), **settings)
    both = cellnet.value_and_grad(norm.set_train(), 0, norm.trainable_params(), sens_param=True)
    place = members.index(rank)
    output, (dx, shares) = run(both, Tensor(xs[place]), Tensor(dys[place]), calls=1)
    dgamma, dbeta = np.array(gather([share.asnumpy() for share in shares]))[members].sum(0)
    own = slice(sum(map(len, xs[:place])), sum(map(len, xs[: place + 1])))
    actual = {"y": output, "dx": dx, "mean": norm.moving_mean, "variance": norm.moving_variance}
    expected = {"y": y[own], "dx": reference[0].grad[own], "mean": mean, "variance": variance}
    assert_close(
        {name: value.asnumpy() for name, value in actual.items()} | {"dgamma": dgamma, "dbeta": dbeta},
        {name: value.detach() for name, value in expected.items()}
        | {"dgamma": reference[1].grad, "dbeta": reference[2].grad},
        tolerance,
    )
    return norm


def all_ranks():
    return list(range(communication.get_group_size()))


@pytest.mark.parametrize("trailing", [(), (2, 3)], ids=["rows", "images"])
@pytest.mark.parametrize(
    "rows", [lambda n: 4, lambda n: 3 + 2 * n, lambda n: (5, 1, 0)[n % 3]], ids=["equal", "unequal", "one_or_none"]
)
def test_outputs_gradients_and_statistics_are_the_joined_batchs(each_mode, rows, trailing):
    assert_same_bits_on_all_ranks(check_against_the_joined_batch(all_ranks(), rows, trailing))


def test_a_large_mean_does_not_cancel_the_variance():
    # In float32 the squares of values near 1000 are 0.06 apart, which is a third of the variance.
    check_against_the_joined_batch(all_ranks(), lambda n: 8, offset=1000, tolerance=5e-3)


def test_each_process_group_joins_its_own_batches(each_mode):
    groups = [all_ranks()[0::2], all_ranks()[1::2]]
    members = groups[communication.get_rank() % 2]
    norm = check_against_the_joined_batch(members, lambda n: 3 + n, process_groups=groups)
    if norm.group_name:
        communication.destroy_group(norm.group_name)


def test_one_rank_may_evaluate_alone(each_mode):
    norm = nn.SyncBatchNorm(1, eps=0.0, moving_mean_init=Tensor([1.0]), moving_var_init=Tensor([4.0]))
    if communication.get_rank() == 0:
        assert norm(Tensor([[5.0]])).item() == 2


def test_an_overflow_on_one_rank_leaves_the_statistics_of_all_alone(each_mode):
    norm = nn.SyncBatchNorm(1).set_train()
    norm(Tensor([[1.0], [np.inf if communication.get_rank() == 0 else 2.0]]))
    assert (norm.moving_mean.item(), norm.moving_variance.item()) == (0, 1)


def test_training_ends_where_one_process_does_on_the_joined_batch():
    rank, size = data_parallel()
    mlp.mixed_modes(rank)
    cellnet.set_auto_parallel_context(all_reduce_fusion_config=[1, 3])
    parts, expected = mlp.Net(rank), mlp.Yardstick()
    norm, reference = nn.SyncBatchNorm(mlp.WIDTH), torch.nn.BatchNorm1d(mlp.WIDTH).double()
    net = nn.SequentialCell([parts.a, norm, parts.c]).set_train()
    step = nn.TrainOneStepCell(mlp.with_loss(net), mlp.momentum(net.trainable_params()))
    mlp.train(step, rank)
    w = expected.w
    expected.optimizer.add_param_group({"params": reference.parameters()})
    for index in range(mlp.STEPS):
        x, target = (
            torch.tensor(np.concatenate(p)) for p in zip(*(mlp.batch(index, n) for n in range(size)), strict=True)
        )
        y = reference(x.double() @ w["a.weight"].T + w["a.bias"]) @ w["c.weight"].T + w["c.bias"]
        reference.zero_grad()
        expected.step([(y - target).square().mean()])
    actual = parts.a.weight, parts.c.weight, norm.gamma, norm.beta, norm.moving_mean, norm.moving_variance
    wanted = w["a.weight"], w["c.weight"], *reference.parameters(), reference.running_mean, reference.running_var
    for parameter, value in zip(actual, wanted, strict=True):
        np.testing.assert_allclose(parameter.asnumpy(), value.detach(), atol=1e-5, err_msg=parameter.name)
    assert_same_bits_on_all_ranks(step)


@pytest.mark.parametrize(("groups", "error"), [([[0], [0]], ValueError), ([[0, 99]], ValueError), ([0], TypeError)])
def test_bad_process_groups_are_an_error(groups, error):
    with pytest.raises(error, match="SyncBatchNorm: process_groups"):
        nn.SyncBatchNorm(1, process_groups=groups)
