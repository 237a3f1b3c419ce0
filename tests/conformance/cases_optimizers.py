"""Optimizers and learning rates. MindSpore has no CPU kernel for LARS and Lamb, so they are not here."""

import numpy as np

from tests.conformance.harness import randn

STEPS = 3

#: Each optimizer's class and the arguments that it needs or that change its formula.
VARIANTS = {
    "Momentum": ("Momentum", {"momentum": 0.9}),
    "SGD": ("SGD", {}),
    "SGD with dampening": ("SGD", {"momentum": 0.9, "dampening": 0.5}),
    "SGD with nesterov": ("SGD", {"momentum": 0.9, "nesterov": True}),
    "Adam": ("Adam", {}),
    "Adam with nesterov": ("Adam", {"use_nesterov": True, "beta1": 0.8, "eps": 0.01}),
    "Adam with amsgrad": ("Adam", {"use_amsgrad": True, "beta2": 0.5}),
    "AdamWeightDecay": ("AdamWeightDecay", {}),
    "RMSProp": ("RMSProp", {}),
    "RMSProp centered": ("RMSProp", {"centered": True, "momentum": 0.5, "decay": 0.8, "epsilon": 0.01}),
    "Adagrad": ("Adagrad", {}),
    "Adagrad with a larger start": ("Adagrad", {"accum": 0.5}),
}
SCHEDULES = {
    "ExponentialDecayLR": [(0.1, 0.5, 3), (0.1, 0.5, 3, True)],
    "NaturalExpDecayLR": [(0.1, 0.5, 3), (0.1, 0.5, 3, True)],
    "InverseDecayLR": [(0.1, 0.5, 3), (0.1, 0.5, 3, True)],
    "CosineDecayLR": [(0.01, 0.1, 5)],
    "PolynomialDecayLR": [(0.1, 0.01, 3, 0.5), (0.1, 0.01, 3, 2.0, True)],
    "WarmUpLR": [(0.1, 3)],
}
LISTS = {
    "exponential_decay_lr": [(0.1, 0.5, 9, 2, 2), (0.1, 0.5, 9, 2, 2, True)],
    "natural_exp_decay_lr": [(0.1, 0.5, 9, 2, 2), (0.1, 0.5, 9, 2, 2, True)],
    "inverse_decay_lr": [(0.1, 0.5, 9, 2, 2), (0.1, 0.5, 9, 2, 2, True)],
    "cosine_decay_lr": [(0.01, 0.1, 9, 2, 3)],
    "polynomial_decay_lr": [(0.1, 0.01, 9, 2, 3, 0.5), (0.1, 0.01, 12, 2, 2, 2.0, True)],
    "warmup_lr": [(0.1, 9, 2, 3)],
    "piecewise_constant_lr": [([2, 5, 6], [0.1, 0.05, 0.01])],
}


def _weights(ms):
    return [ms.Parameter(randn(ms, *shape), name) for name, shape in [("w", (2, 2)), ("b", (2,)), ("bn.gamma", (2,))]]


def _groups(weights, rate):
    return [
        {"params": weights[1:], "weight_decay": 0.2},
        {"params": weights[:1], "lr": rate},
        {"order_params": weights},
    ]


def _train(ms, optimizer):
    """The path, name and value of all the state after some steps."""
    for _ in range(STEPS):
        optimizer(tuple(randn(ms, *weight.shape) for weight in optimizer.parameters))
    return [(path, parameter.name, parameter.asnumpy().copy()) for path, parameter in optimizer.parameters_and_names()]


def _variant(name, arguments):
    def case(ms):
        scale = {} if name == "AdamWeightDecay" else {"loss_scale": 4.0}
        return _train(ms, getattr(ms.nn, name)(_weights(ms), learning_rate=0.1, weight_decay=0.1, **scale, **arguments))

    return case


def _grouped(name, arguments):
    return lambda ms: _train(ms, getattr(ms.nn, name)(_groups(_weights(ms), 0.3), learning_rate=0.1, **arguments))


def _schedule(name):
    def case(ms):
        cells = [getattr(ms.nn, name)(*arguments) for arguments in SCHEDULES[name]]
        return [[cell(ms.Tensor(step, ms.int32)) for step in (0, 1, 3, 4, 7)] for cell in cells]

    return case


CASES = {label: _variant(*variant) for label, variant in VARIANTS.items()}
CASES |= {f"{label} with groups": _grouped(*variant) for label, variant in VARIANTS.items() if " " not in label}
CASES |= {name: _schedule(name) for name in SCHEDULES}
CASES |= {name: lambda ms, name=name: [getattr(ms.nn, name)(*args) for args in LISTS[name]] for name in LISTS}


def default_rates(ms):
    return [getattr(ms.nn, name)(_weights(ms)).get_lr() * 1 for name in ("SGD", "Adam", "RMSProp", "Adagrad")]


def rate_as_a_list_or_a_tensor(ms):
    rates = [0.3, 0.2, 0.1]
    return [_train(ms, ms.nn.Momentum(_weights(ms), rate, 0.9)) for rate in (rates, ms.Tensor(np.float32(rates)))]


def rate_and_decay_as_cells(ms):
    rate, decay = ms.nn.CosineDecayLR(0.01, 0.1, 4), ms.nn.ExponentialDecayLR(0.5, 0.5, 1)
    return _train(ms, ms.nn.Momentum(_weights(ms), rate, 0.9, weight_decay=decay, loss_scale=2.0))


def groups_that_mix_a_list_and_a_number(ms):
    weights = _weights(ms)
    optimizer = ms.nn.Momentum(_groups(weights, [0.3, 0.2, 0.1, 0.05]), 0.1, 0.9)
    state = _train(ms, optimizer)
    return state, optimizer.get_lr(), optimizer.get_weight_decay(), optimizer.get_lr_parameter(weights[0]).name


def schedule_of_the_users_own(ms):
    class WarmThenDecay(ms.nn.learning_rate_schedule.LearningRateSchedule):
        def __init__(self):
            super().__init__()
            self.warm, self.decay = ms.nn.WarmUpLR(0.1, 2), ms.nn.PolynomialDecayLR(0.1, 0.0, 4, 1.0)

        def construct(self, global_step):
            is_warm = (global_step < 2).astype(ms.float32)
            return is_warm * self.warm(global_step) + (1 - is_warm) * self.decay(global_step)

    return _train(ms, ms.nn.Adam(_weights(ms), WarmThenDecay()))
