"""Mixed precision and loss scaling in one process."""

import copy
import functools

import numpy as np
import pytest
import torch

import cellnet
from cellnet import Parameter, Tensor, amp, bfloat16, compiler, float16, float32, nn

DATA = np.random.default_rng(0).standard_normal((8, 3), np.float32)
TARGET = DATA[:, :2] * 2


class Net(nn.Cell):
    def __init__(self):
        super().__init__()
        self.first, self.norm, self.last = nn.Dense(3, 4), nn.BatchNorm1d(4), nn.Dense(4, 2)

    def construct(self, x):
        return self.last(self.norm(self.first(x)))


def state_of(*cells):
    return {p.name: p.asnumpy().tobytes() for cell in cells for p in cell.get_parameters()}


@pytest.mark.parametrize("half", [float16, bfloat16], ids=str)
@pytest.mark.parametrize(
    ("level", "in_half"),
    [("O0", ""), ("O1", "Dense"), ("O2", "Dense ReLU"), ("O3", "Dense LayerNorm ReLU")],
)
def test_each_level_computes_its_layers_in_half_and_keeps_float32_outside(monkeypatch, level, in_half, half):
    seen = {}
    for cls in (nn.Dense, nn.LayerNorm, nn.ReLU):

        @functools.wraps(cls.construct)
        def construct(self, x, original=cls.construct):
            result = original(self, x)
            seen[type(self).__name__] = result.dtype
            return result

        monkeypatch.setattr(cls, "construct", construct)
    net = nn.SequentialCell(nn.Dense(3, 4), nn.LayerNorm((4,)), nn.ReLU())
    expected, before = net(DATA).asnumpy(), state_of(net)
    output = amp.auto_mixed_precision(net, level, half)(DATA)
    assert seen == {name: half if name in in_half.split() else float32 for name in ("Dense", "LayerNorm", "ReLU")}
    assert (output.dtype, state_of(net)) == (float32, before)
    np.testing.assert_allclose(output.asnumpy(), expected, atol=0.05)


@pytest.mark.parametrize(("level", "half"), [("O1", float16), ("O2", bfloat16), ("O3", float16)])
def test_a_traced_step_in_mixed_precision_stays_near_float32(level, half):
    losses = []
    for chosen, mode in (("O0", cellnet.PYNATIVE_MODE), (level, cellnet.GRAPH_MODE)):
        cellnet.set_context(mode=mode)
        cellnet.set_seed(1)
        net = amp.auto_mixed_precision(Net(), chosen, half)
        manager = amp.FixedLossScaleManager()
        step = amp.build_train_network(net, nn.SGD(net.trainable_params()), nn.MSELoss(), loss_scale_manager=manager)
        losses.append([step(DATA, TARGET)[0].item() for _ in range(5)])
    assert losses[1] != losses[0]
    np.testing.assert_allclose(losses[1], losses[0], rtol=0.05)


def test_a_network_that_has_been_traced_or_copied_follows_its_conversion(graph_mode):
    net = nn.Dense(1, 1, "ones", has_bias=False)
    x = Tensor([[1 + 2**-12]])
    assert net(x).item() == 1 + 2**-12
    assert amp.auto_mixed_precision(net, "O1")(x).item() == 1
    twin = copy.deepcopy(net)
    twin.weight.set_data(2.0)
    assert (twin(x).item(), twin(x).dtype) == (2, float32)


def test_level_o2_lowers_its_scale_until_float16_holds_the_gradients(each_mode):
    net = Net()
    step = amp.build_train_network(net, nn.Momentum(net.trainable_params(), 0.05, 0.9), nn.MSELoss(), "O2")
    losses, overflows, scales = zip(*(step(DATA, TARGET) for _ in range(25)), strict=True)
    skipped = sum(map(bool, overflows))
    assert 0 < skipped < 15
    assert (scales[-1].item(), step.optimizer.global_step.item()) == (2 ** (24 - skipped), 25 - skipped)
    assert losses[-1].item() < losses[0].item() / 2


@pytest.mark.parametrize(
    "compiled", [False, pytest.param(True, marks=pytest.mark.compiles)], ids=["pynative", "compiled"]
)
def test_an_overflow_changes_only_the_scale_and_leaves_batchnorm_finite(compiled):
    cellnet.set_context(mode=cellnet.GRAPH_MODE if compiled else cellnet.PYNATIVE_MODE, compile=compiled)
    net = Net()
    optimizer = nn.Adam(net.trainable_params(), [0.1, 0.05, 0.01])
    manager = amp.DynamicLossScaleManager(64, 2, 2)
    step = amp.build_train_network(net, optimizer, nn.MSELoss(), "O2", loss_scale_manager=manager)
    history = []
    for factor in (1, 1e6, np.nan, 1, 1):
        before = state_of(net, optimizer)
        _, overflow, scale = step(DATA * np.float32(factor), TARGET)
        history.append((overflow.item(), scale.item(), state_of(net, optimizer) == before))
    assert history == [(False, 64, False), (True, 32, True), (True, 16, True), (False, 16, False), (False, 32, False)]
    assert all(np.isfinite(parameter.asnumpy()).all() for parameter in step.get_parameters())
    if compiled:
        counts = compiler.stats(step)
        assert (counts.traces, counts.compiled, counts.op_by_op_calls) == (1, 1, 0)


def test_a_hand_written_step_with_a_scaler_is_one_trace():
    weight, scaler = Parameter(1.0, "w"), amp.DynamicLossScaler(1024, 2, 100)
    optimizer = nn.SGD([weight], 0.25)

    @cellnet.jit
    def step(x):
        grads = scaler.unscale(cellnet.grad(lambda x: scaler.scale(weight * x), None, optimizer.parameters)(x))
        finite = amp.all_finite(grads)
        if finite:
            optimizer(grads)
        scaler.adjust(finite)

    for x in (1.0, 1e38, 2.0):
        step(Tensor(x))
    assert (weight.item(), scaler.scale_value.item(), optimizer.global_step.item()) == (0.25, 512, 2)
    assert (compiler.stats(step).traces, compiler.stats(step).op_by_op_calls) == (1, 0)


def test_a_dynamic_scale_stops_growing_before_it_is_infinite():
    scale, update = Parameter(2.0**127), nn.DynamicLossScaleUpdateCell(2.0**127, 2, 1)
    update(scale, Tensor(False))
    assert scale.item() == 2.0**127


def build(**arguments):
    net = Net()
    return amp.build_train_network(net, nn.SGD(net.trainable_params()), **arguments)


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: build(level="O4"), ValueError, "level must be one of"),
        (lambda: build(boost_level="O1"), NotImplementedError, "boost_level"),
        (lambda: build(loss_scale=8), ValueError, "loss_scale_manager"),
        (lambda: build(loss_scale_manager=8), TypeError, "must be a LossScaleManager"),
        (lambda: amp.auto_mixed_precision(Net(), "O2", float32), ValueError, "dtype must be one of"),
        (lambda: amp.auto_mixed_precision(build(level="O3").network, "O1"), ValueError, "already been converted"),
        (lambda: amp.FixedLossScaleManager(0), ValueError, "loss_scale must be"),
        (lambda: build(level="O2").set_sense_scale(8.0), TypeError, "Pass a Tensor"),
        (lambda: build(level="O2").set_sense_scale(Tensor([1.0, 2.0])), ValueError, "one number"),
    ],
)
def test_a_bad_argument_is_named(action, error, message):
    with pytest.raises(error, match=message):
        action()


@pytest.mark.parametrize("dtype", [cellnet.float16, cellnet.bfloat16])
def test_level_o1_reaches_the_layers_of_a_torch_module(dtype, each_mode):
    module = torch.nn.Sequential(torch.nn.LayerNorm(4), torch.nn.Linear(4, 4))
    net, x = amp.auto_mixed_precision(nn.SequentialCell(module, nn.Tanh()), "O1", dtype), torch.randn(3, 4)
    with torch.autocast("cpu", dtype._torch):
        hidden = module(x)
    assert not torch.equal(hidden.float(), module(x))
    assert net(Tensor(x)).tolist() == hidden.float().tanh().tolist()
    (expected,) = torch.autograd.grad(hidden.float().tanh().sum(), module[1].weight)
    (gradient,) = cellnet.grad(lambda x: net(x).sum(), None, [net[0][1].weight])(Tensor(x))
    assert gradient.tolist() == expected.tolist()
