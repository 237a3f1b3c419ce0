"""AdaMax, ASGD and Rprop."""

from tests.conformance.cases_optimizers import _grouped, _train, _weights

VARIANTS = {
    "AdaMax": {"beta2": 0.5, "eps": 0.01, "loss_scale": 4.0},
    "ASGD": {"lambd": 0.1, "alpha": 0.5, "t0": 0.0},
    "Rprop": {"etas": (0.4, 1.5), "step_sizes": (0.05, 0.2)},
}


def _variant(name, arguments):
    return lambda ms: _train(ms, getattr(ms.nn, name)(_weights(ms), weight_decay=0.1, **arguments))


CASES = {name: _variant(name, arguments) for name, arguments in VARIANTS.items()}
CASES |= {f"{name} with groups": _grouped(name, {}) for name in VARIANTS}
