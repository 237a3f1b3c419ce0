"""Accumulation, clipping and EMA. Each test is one rank of a job: ``mpirun -n 2 pytest tests/st/test_recipe.py``."""

import numpy as np
import pytest
import torch
from torch.optim import swa_utils

import cellnet
from cellnet import Parameter, Tensor, amp, compiler, nn, parallel
from cellnet.communication._world import Communicator
from tests.st.ranks import MODES, TRACED, assert_close, assert_same_bits_on_all_ranks, data_parallel

pytestmark = pytest.mark.usefixtures("job")

UPDATES, SIZES, CLIP, DECAY = 4, (4, 4, 4, 2), 1.0, 0.75


def batch(rank, update, index):
    random = np.random.default_rng([rank, update, index])
    x, y = (random.standard_normal((SIZES[index], width), np.float32) for width in (3, 2))
    return x, y * (5 if update % 2 else 0.1)  # Only some updates are clipped.


def reference(net, ranks, skipped):
    """The weights, their EMA and the norms, from one float64 step of PyTorch on each joined batch."""
    module = torch.nn.Sequential(torch.nn.Linear(3, 5), torch.nn.Tanh(), torch.nn.Linear(5, 2)).double()
    module.load_state_dict({name: p.to_torch() for name, p in net.parameters_and_names()})
    optimizer, norms = torch.optim.SGD(module.parameters(), 0.1, 0.9), []
    ema = swa_utils.AveragedModel(module, multi_avg_fn=swa_utils.get_ema_multi_avg_fn(DECAY))
    for update in (update for update in range(UPDATES) if update != skipped):
        parts = [batch(rank, update, index) for rank in range(ranks) for index in range(len(SIZES))]
        x, y = (torch.from_numpy(np.concatenate(column)).double() for column in zip(*parts, strict=True))
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(module(x), y).backward()
        norms.append(torch.nn.utils.clip_grad_norm_(module.parameters(), CLIP).item())
        optimizer.step()
        ema.update_parameters(module)
    return *({name: value.numpy() for name, value in m.state_dict().items()} for m in (module, ema.module)), norms


def weights(net):
    return {name: parameter.asnumpy().copy() for name, parameter in net.parameters_and_names()}


@pytest.mark.parametrize(
    ("mode", "scale"),
    [
        *(("pynative", scale) for scale in (None, "dynamic", "in the optimizer", "dynamic and sharded")),
        pytest.param("traced", "dynamic", marks=TRACED.marks),
        pytest.param("compiled", "dynamic", marks=[pytest.mark.compiles, pytest.mark.slow]),
    ],
)
def test_four_accumulated_batches_equal_one_step_on_the_joined_batch(mode, scale, monkeypatch):
    cellnet.set_context(**MODES[mode])
    rank, size = data_parallel()
    cellnet.set_auto_parallel_context(enable_parallel_optimizer=scale == "dynamic and sharded")
    net = nn.SequentialCell(nn.Dense(3, 5), nn.Tanh(), nn.Dense(5, 2))
    skipped = 2 if scale and "dynamic" in scale else None
    fixed = amp.FixedLossScaleManager(64, drop_overflow_update=False) if scale else None
    step = cellnet.Model(
        net,
        nn.MSELoss(),
        nn.Momentum(net.trainable_params(), 0.1, 0.9, loss_scale=64 if scale == "in the optimizer" else 1),
        loss_scale_manager=amp.DynamicLossScaleManager(1024, scale_window=2) if skipped else fixed,
        accumulate_steps=4,
        clip_norm=CLIP,
        ema_decay=DECAY,
    ).train_network
    expected, averaged, norms = reference(net, size, skipped)
    assert min(norms) < CLIP < max(norms)

    sizes, begin = [], Communicator._begin_all_reduce
    monkeypatch.setattr(Communicator, "_begin_all_reduce", lambda s, x, op: sizes.append(x.numel()) or begin(s, x, op))
    seen, overflows = [], []
    for update in range(UPDATES):
        for index in range(len(SIZES)):
            x, y = batch(rank, update, index)
            result = step(x, y * np.float32(np.inf) if (update, index, rank) == (skipped, 1, size - 1) else y)
            overflows += [result[1].item()] if skipped else []
        seen += [step.grad_norm.item()] if update != skipped else []

    assert seen == pytest.approx(norms, rel=1e-5)
    with step.ema_weights():
        assert_close(weights(net), averaged, 1e-6)
        assert_same_bits_on_all_ranks(net)
    assert_close(weights(net), expected, 1e-6)
    assert_same_bits_on_all_ranks(net)
    assert sizes == [32] * UPDATES * (size > 1)
    if skipped:  # The scale doubles after two updates, and halves at the overflow.
        assert (np.flatnonzero(overflows).tolist(), step.scale_sense.item()) == ([11], 1024)
    if mode != "pynative":
        assert (compiler.stats(step).traces, compiler.stats(step).op_by_op_calls) == (2, 0)


def test_the_norm_counts_every_ranks_own_weights():
    rank, size = data_parallel()
    net = nn.Dense(1, 1, bias_init="zeros")
    net.weight = Parameter([[0.0]], layerwise_parallel=True)
    step = nn.TrainOneStepCell(net, nn.SGD([net.weight, net.bias], 1.0), clip_norm=1)
    step(Tensor([[rank + 2.0]]))
    norm = np.sqrt(1 + sum((other + 2) ** 2 for other in range(size)))
    assert (net.weight.item(), net.bias.item()) == pytest.approx((-(rank + 2) / norm, -1 / norm), rel=1e-5)


def test_a_multi_node_optimizer_accumulates_but_cannot_clip_before_its_mean():
    comm = parallel.create_communicator()
    net = nn.Dense(1, 1, weight_init="zeros", has_bias=False)
    optimizer = parallel.create_multi_node_optimizer(nn.SGD(net.trainable_params(), 1.0), comm)
    step = nn.TrainOneStepCell(net, optimizer, accumulate_steps=2)
    for x in 1.0, 3.0:
        step(Tensor([[x + comm.rank]]))
    assert net.weight.item() == pytest.approx(-2 - (comm.size - 1) / 2)
    with pytest.raises(ValueError, match="multi-node optimizer"):
        nn.TrainOneStepCell(net, optimizer, clip_norm=1)(Tensor([[1.0]]))
