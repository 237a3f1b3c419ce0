"""The contract that all optimizers share, and their formulas against worked numbers."""

import functools

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import cellnet
from cellnet import Parameter, Tensor, compiler, nn, parallel


def lars(params, learning_rate, **arguments):
    return nn.LARS(nn.Momentum(params, learning_rate, 0.9, **arguments), coefficient=0.5)


OPTIMIZERS = {
    "Momentum": functools.partial(nn.Momentum, momentum=0.9),
    "SGD": functools.partial(nn.SGD, momentum=0.9),
    "Adam": functools.partial(nn.Adam, eps=0.1),
    "AdamWeightDecay": nn.AdamWeightDecay,
    "RMSProp": nn.RMSProp,
    "Adagrad": nn.Adagrad,
    "AdaFactor": functools.partial(nn.AdaFactor, relative_step=False, scale_parameter=False),
    "Adadelta": functools.partial(nn.Adadelta, epsilon=0.1),
    "AdaMax": nn.AdaMax,
    "ASGD": nn.ASGD,
    "Rprop": nn.Rprop,
    "Lamb": nn.Lamb,
    "LARS": lars,
    "FedNova": functools.partial(parallel.FedNova, momentum=0.9, mu=0.5),
}
every_optimizer = pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)
GRADIENTS = (0.5, -0.25, 1.0)


def weights(*names):
    return [Parameter([1.0, -2.0], name) for name in names or ("w",)]


def train(optimizer, gradients=GRADIENTS):
    for value in gradients:
        optimizer(tuple(Tensor([value, 0.3 * value], weight.dtype) for weight in optimizer.parameters))
    return np.array([weight.asnumpy() for weight in optimizer.parameters])


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("Momentum", {"momentum": 0.9, "weight_decay": 0.1}, [0.94, 0.9016, 0.758024]),
        ("SGD", {"momentum": 0.9, "dampening": 0.5, "weight_decay": 0.1}, [0.94, 0.8938, 0.797751]),
        ("Adam", {"eps": 0.01}, [0.9387428, 0.9217345, 0.8701622]),
        ("AdamWeightDecay", {"weight_decay": 0.1}, [0.6737901, 0.5538755, 0.2225628]),
        ("RMSProp", {"momentum": 0.5, "epsilon": 0.01}, [0.9482912, 0.9495731, 0.8426856]),
        ("Adagrad", {}, [0.9154845, 0.9544095, 0.8702688]),
        # MindSpore's CPU kernels ignore these two options, so the numbers come from the formulas.
        ("Momentum", {"momentum": 0.5, "use_nesterov": True}, [0.925, 0.95, 0.8]),
        ("Adagrad", {"accum": 0.25, "update_slots": False}, [0.9, 0.95, 0.75]),
    ],
)
def test_three_steps_give_the_worked_numbers(name, arguments, expected):
    weight = Parameter(1.0, "w")
    optimizer = getattr(nn, name)([weight], learning_rate=0.1, **arguments)
    for gradient, value in zip(GRADIENTS, expected, strict=True):
        optimizer((Tensor(gradient),))
        assert weight.item() == pytest.approx(value, abs=1e-6)


def test_lamb_follows_its_paper():
    w, m, v = np.array([1.0, -2.0]), 0, 0
    for t, value in enumerate(GRADIENTS, start=1):
        g = np.array([value, 0.3 * value])
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        u = m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 0.01) + 0.1 * w
        w = w - 0.1 * np.linalg.norm(w) / np.linalg.norm(u) * u
    np.testing.assert_allclose(train(nn.Lamb(weights(), 0.1, eps=0.01, weight_decay=0.1))[0], w, atol=1e-5)


def test_lamb_moves_a_weight_that_starts_at_zero():
    weight = Parameter([0.0, 0.0], "w")
    np.testing.assert_allclose(train(nn.Lamb([weight], 0.1), [1.0])[0], [-0.1, -0.1], atol=1e-5)


@pytest.mark.parametrize(("rate", "use_clip", "trust"), [(0.5, False, 0.2), (0.5, True, 0.4), (0.1, True, 1.0)])
def test_lars_scales_by_the_ratio_of_norms_and_leaves_biases_alone(rate, use_clip, trust):
    weight, bias = Parameter([3.0, 4.0], "w"), Parameter([1.0], "bias")
    inner = nn.SGD([weight, bias], rate, weight_decay=0.1)
    # trust = 0.1 * 5 / (2 + 0.1 * 5)
    nn.LARS(inner, epsilon=0.0, coefficient=0.1, use_clip=use_clip)((Tensor([0.0, 2.0]), Tensor([1.0])))
    np.testing.assert_allclose(weight.asnumpy(), [3 - rate * trust * 0.3, 4 - rate * trust * 2.4], atol=1e-6)
    assert bias.item() == pytest.approx(1 - rate)


@every_optimizer
def test_one_trace_gives_the_op_by_op_numbers_while_the_rate_changes(make):
    results = []
    for mode in (cellnet.PYNATIVE_MODE, cellnet.GRAPH_MODE):
        cellnet.set_context(mode=mode)
        optimizer = make(weights(), learning_rate=0.1, weight_decay=0.1)
        train(optimizer)
        optimizer.learning_rate.set_data(0.02)
        results.append(train(optimizer))
    np.testing.assert_allclose(*results, atol=1e-6)
    assert (compiler.stats(optimizer).traces, optimizer.global_step.item()) == (1, 6)


@every_optimizer
def test_a_group_trains_as_an_optimizer_of_its_own_does(make):
    first, second = weights("a", "b")
    groups = [{"params": [first], "lr": [0.3, 0.2, 0.1]}, {"params": [second], "weight_decay": 0.5}]
    together = train(make([*groups, {"order_params": [second, first]}], learning_rate=0.05, weight_decay=0.1))
    apart = (
        make(weights(), learning_rate=0.05, weight_decay=0.5),
        make(weights(), learning_rate=[0.3, 0.2, 0.1], weight_decay=0.1),
    )
    np.testing.assert_array_equal(together, [train(optimizer)[0] for optimizer in apart])


@every_optimizer
def test_a_list_gives_each_step_its_rate_and_then_keeps_the_last(make):
    by_hand = make(weights(), learning_rate=0.3)
    train(by_hand, GRADIENTS[:1])
    by_hand.learning_rate.set_data(0.1)
    np.testing.assert_array_equal(train(make(weights(), learning_rate=[0.3, 0.1])), train(by_hand, GRADIENTS[1:]))


@pytest.mark.parametrize("name", [name for name in OPTIMIZERS if name != "AdaFactor"])
def test_decay_skips_gamma_and_beta_only_without_groups(name):
    make = OPTIMIZERS[name]
    plain = train(make(weights(), learning_rate=0.1))[0]
    decayed, gamma, beta = train(make(weights("w", "bn.gamma", "bn.beta"), learning_rate=0.1, weight_decay=0.5))
    grouped = train(make([{"params": weights("bn.gamma")}], learning_rate=0.1, weight_decay=0.5))[0]
    np.testing.assert_array_equal([gamma, beta, grouped], [plain, plain, decayed])
    assert not np.allclose(decayed, plain)


@pytest.mark.parametrize("name", ["Momentum", "SGD", "Adam", "RMSProp", "Adagrad", "AdaFactor", "AdaMax", "LARS"])
def test_the_loss_scale_divides_the_gradients_and_not_the_decay(name):
    make = functools.partial(OPTIMIZERS[name], learning_rate=0.1, weight_decay=0.1)
    scaled = train(make(weights(), loss_scale=64.0), [64 * value for value in GRADIENTS])
    np.testing.assert_array_equal(scaled, train(make(weights())))


@every_optimizer
def test_a_frozen_parameter_stays_until_it_is_unfrozen(make):
    (weight,) = weights()
    optimizer = make([weight], learning_rate=0.1, weight_decay=0.1)
    weight.requires_grad = False
    assert train(optimizer).tolist() == [[1, -2]]
    weight.requires_grad = True
    assert train(optimizer, [1.0])[0, 0] < 1


@every_optimizer
def test_copying_the_named_parameters_resumes_with_the_same_bits(make):
    original, resumed = (make(weights(), learning_rate=nn.CosineDecayLR(0.01, 0.1, 5)) for _ in range(2))
    train(original)
    for name, parameter in resumed.parameters_dict().items():
        parameter.set_data(original.parameters_dict()[name])
    np.testing.assert_array_equal(train(resumed), train(original))


@every_optimizer
def test_a_zero_gradient_leaves_a_float16_weight_as_it_is(make):
    weight = Parameter(Tensor([1.0, -2.0], cellnet.float16), "w")
    assert train(make([weight], learning_rate=0.1), [0.0]).tolist() == [[1, -2]]


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: nn.Adam([]), ValueError, "got no Parameters"),
        (lambda: nn.Adam(weights() * 2), ValueError, "'w' twice"),
        (lambda: nn.Adam(weights(), -0.1), ValueError, "learning_rate must be"),
        (lambda: nn.Adam(weights(), "0.1"), TypeError, "learning_rate must be"),
        (lambda: nn.Adam(weights(), beta2=1.0), ValueError, "beta2 must be below 1"),
        (lambda: nn.Adam(weights(), use_lazy=1), TypeError, "use_lazy"),
        (lambda: nn.Adam([{"params": weights(), "learning_rate": 0.1}]), ValueError, "a group's key"),
        (lambda: nn.Adam([{"params": weights()}, {"order_params": weights()}]), ValueError, "order_params"),
        (lambda: nn.SGD(weights(), nesterov=True), ValueError, "nesterov needs a momentum"),
        (lambda: nn.SGD(weights())(()), ValueError, "1 Parameters but got 0 gradients"),
        (lambda: nn.SGD(weights())((Tensor([1.0]),)), ValueError, r"gradient of shape \(1,\) for 'w'"),
        (lambda: nn.AdaFactor(weights(), 0.1), ValueError, "either relative_step=True, or a learning_rate"),
        (lambda: nn.LARS(weights()), TypeError, "wraps an optimizer"),
        (lambda: nn.WarmUpLR(0.1, 0), ValueError, "warmup_steps must be at least 1"),
        (lambda: nn.piecewise_constant_lr([5, 2], [0.1, 0.1]), ValueError, "milestone must be at least 5"),
    ],
)
def test_a_bad_argument_is_named(action, error, message):
    with pytest.raises(error, match=message):
        action()


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(1, 30), st.integers(1, 4), st.integers(1, 5), st.floats(0.1, 3))
def test_decays_fall_from_the_first_rate_and_never_pass_the_last(total, per_epoch, epochs, power):
    for rates in (
        nn.cosine_decay_lr(0.01, 0.1, total, per_epoch, epochs),
        nn.polynomial_decay_lr(0.1, 0.01, total, per_epoch, epochs, power),
    ):
        assert (len(rates), rates[0]) == (total, pytest.approx(0.1))
        assert rates == sorted(rates, reverse=True)
        assert rates[per_epoch * epochs :] == pytest.approx([0.01] * (total - per_epoch * epochs))


@pytest.mark.compiles
def test_a_compiled_step_with_adam_and_a_schedule_matches_torch_and_checks_its_labels():
    cellnet.set_context(mode=cellnet.GRAPH_MODE, compile=True)
    net = nn.Dense(3, 4, has_bias=False)
    weight = torch.tensor(net.weight.asnumpy(), requires_grad=True)
    reference = torch.optim.Adam([weight], eps=1e-12)
    optimizer = nn.Adam(net.trainable_params(), nn.ExponentialDecayLR(0.1, 0.5, 2), eps=1e-12)
    step = nn.TrainOneStepCell(nn.WithLossCell(net, nn.CrossEntropyLoss()), optimizer)
    data, labels = np.random.default_rng(0).standard_normal((3, 3), np.float32), np.array([3, -100, 0])
    for index in range(4):
        step(data, labels)
        reference.param_groups[0]["lr"] = 0.1 * 0.5 ** (index / 2)
        reference.zero_grad()
        torch.nn.functional.cross_entropy(torch.tensor(data) @ weight.T, torch.tensor(labels)).backward()
        reference.step()
    with pytest.raises(ValueError, match="CrossEntropyLoss got the label 4"):
        step(data, np.array([3, -100, 4]))
    np.testing.assert_allclose(net.weight.asnumpy(), weight.detach(), atol=1e-5)
    counts = compiler.stats(step)
    assert (counts.traces, counts.compiled, counts.op_by_op_calls) == (1, 1, 0)


def test_ftrls_l1_shrinks_weights_of_both_signs_and_zeroes_small_ones(each_mode):
    weight = Parameter([0.0] * 4, "w")
    nn.FTRL([weight], initial_accum=0.0, learning_rate=1.0, l1=0.5)((Tensor([2.0, -2.0, 0.25, 0.0]),))
    assert weight.tolist() == [-0.75, 0.75, 0, 0]
