"""Branches and torch modules across ranks. Each test is one rank of a job: ``mpirun -n 2 pytest <this file>``."""

import pytest
import torch

from cellnet import Parameter, Tensor, compiler, jit, nn
from tests.st.ranks import assert_same_bits_on_all_ranks, data_parallel

pytestmark = [pytest.mark.usefixtures("job"), pytest.mark.timeout(300)]


def test_a_collective_in_a_branch_runs_when_an_op_by_op_rank_runs_it():
    rank, size = data_parallel(False)
    weight, total, count = Parameter(0.0), Parameter(0.0), Parameter(0)
    reduce = nn.DistributedGradReducer([weight])

    def step(x):
        total.set_data(total + x)
        count.set_data(count + 1)
        if count % 3 == 0:
            weight.set_data(weight + reduce((total,))[0])
            total.set_data(0.0)

    run = step if rank % 2 else jit(step)
    seen = []
    for _ in range(7):
        run(Tensor(rank + 1.0))
        seen.append(weight.item())
    update = 3 * sum(range(1, size + 1))
    assert seen == [update * (steps // 3) for steps in range(1, 8)]
    if run is not step:
        # One rank has no collective, so its branch is a masked update.
        assert (len(compiler.stats(run).graphs), compiler.stats(run).op_by_op_calls) == (3 if size > 1 else 1, 0)


def test_a_torch_module_is_broadcast_and_its_gradients_are_reduced(each_mode):
    def built(rank):
        torch.manual_seed(rank)
        module = torch.nn.Linear(2, 1)
        module.register_buffer("offset", torch.randn(1))
        return module, torch.randn(4, 2), torch.randn(4, 1)

    rank, size = data_parallel()
    module, x, y = built(rank)
    net = nn.WithLossCell(module, nn.MSELoss())
    step = nn.TrainOneStepCell(net, nn.Momentum(net.trainable_params(), 0.1, 0.9))
    step(Tensor(x), Tensor(y))
    references, xs, ys = zip(*map(built, range(size)), strict=True)
    torch.nn.functional.mse_loss(references[0](torch.cat(xs)), torch.cat(ys)).backward()
    torch.optim.SGD(references[0].parameters(), 0.1).step()
    torch.testing.assert_close(module.state_dict(), references[0].state_dict())
    assert_same_bits_on_all_ranks(step)
