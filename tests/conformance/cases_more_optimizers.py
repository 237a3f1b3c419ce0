"""Adadelta, AdaFactor, AdaMax, ASGD, FTRL and Rprop."""

from tests.conformance.cases_optimizers import _grouped, _train, _weights
from tests.conformance.harness import randn

VARIANTS = {
    "Adadelta": {"learning_rate": 0.5, "rho": 0.7, "epsilon": 0.01, "loss_scale": 4.0},
    "AdaMax": {"beta2": 0.5, "eps": 0.01, "loss_scale": 4.0},
    "ASGD": {"lambd": 0.1, "alpha": 0.5, "t0": 0.0},
    "Rprop": {"etas": (0.4, 1.5), "step_sizes": (0.05, 0.2)},
}


def _variant(name, arguments):
    return lambda ms: _train(ms, getattr(ms.nn, name)(_weights(ms), weight_decay=0.1, **arguments))


def _adafactor(arguments):
    def case(ms):
        weights = [*_weights(ms), ms.Parameter(randn(ms, 2, 3, 4), "kernel")]
        state = _train(ms, ms.nn.AdaFactor(weights, **arguments))
        # With no first moment, each keeps placeholders of its own kind.
        return state if arguments.get("beta1", 1) else [weight.asnumpy() for weight in weights]

    return case


CASES = {name: _variant(name, arguments) for name, arguments in VARIANTS.items()}
CASES |= {f"{name} with groups": _grouped(name, {}) for name in VARIANTS}
CASES |= {
    "FTRL": _variant("FTRL", {}),
    # MindSpore's CPU kernel lets l1 enlarge positive weights, so a unit test checks that one.
    "FTRL with l2": _variant("FTRL", {"learning_rate": 0.5, "l2": 0.2, "loss_scale": 2.0}),
    "FTRL with another power": _variant("FTRL", {"learning_rate": 0.1, "lr_power": -0.3, "initial_accum": 0.5}),
    "Adam with offload": lambda ms: _train(ms, ms.nn.Adam(_weights(ms), 0.1, use_offload=True)),
    "AdaFactor": _adafactor({}),
    "AdaFactor with warmup": _adafactor({"warmup_init": True, "clip_threshold": 0.5, "decay_rate": 0.5}),
    "AdaFactor with decay": _adafactor({"weight_decay": 0.5}),
    "AdaFactor with a list": _adafactor({"learning_rate": [0.1, 0.2, 0.3], "relative_step": False}),
    "AdaFactor with a rate": _adafactor({"learning_rate": 0.1, "relative_step": False, "beta1": 0}),
}


def a_listed_rate_has_the_shape_of_the_step(ms):
    optimizer = ms.nn.SGD(_weights(ms), [0.1, 0.2])
    return optimizer.learning_rate(optimizer.global_step + 1), optimizer.learning_rate(ms.Tensor(0)), optimizer.get_lr()
