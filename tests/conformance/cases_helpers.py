"""Smaller top-level names, and the private ones that programs import."""

import importlib

import numpy as np

from tests.conformance.harness import call, randn, set_weights

CHECKS = """check_positive_int(2); check_positive_int(0); check_positive_int(1.0); check_positive_int(True)
check_non_negative_int(0); check_non_negative_int(-1); check_positive_float(1); check_positive_float(0.0)
check_non_negative_float(0.0); check_non_negative_float(np.inf); check_float_range(1, 0, 2, INC_BOTH)
check_float_range(2.0, 0, 2, INC_BOTH); check_float_range(2.0, 0, 2, INC_LEFT); check_float_range(0.0, 0, 2, INC_RIGHT)
check_float_range(np.float32(1), 0, 2, INC_NEITHER); check_int_range(np.int64(1), 0, 2, INC_BOTH, "a", "b")
check_bool(1); check_bool(False); check_value_type("a", True, [int]); check_value_type("a", 1, (float, int))
check("a", 1, "b", 2); check("a", 1, "b", 2, LT); check("a", 1, "b", [2], NOT_IN); check_string("a", ["b"])
check_int(1, 1, GE); check_is_float(1); check_equal_int(2, 3); check_number("a", 1, 2, GT, "p"); twice(2)
check_subclass("a", ms.int32, [ms.float32], "p"); check_subclass("a", ms.int32, [ms.int32], "p")
check_isinstance("a", 1, str); args_type_check(a=int)(lambda a: a)("1"); args_type_check(int)(lambda a: a)(1)"""


def argument_checks(ms):
    module, outcomes = importlib.import_module(f"{ms.__name__}._checkparam"), {}
    for text in CHECKS.replace("\n", "; ").split("; "):
        names = {name: getattr(module, name) for name in compile(text, "", "eval").co_names if hasattr(module, name)}
        try:
            outcomes[text] = str(eval(text, names | {"ms": ms, "np": np}))
        except (TypeError, ValueError) as error:
            outcomes[text] = type(error).__name__
    return outcomes


def gradient_accumulation(ms):
    net = set_weights(ms, ms.nn.Dense(2, 1, has_bias=False))
    step, seen = ms.boost.GradientAccumulation(2, ms.nn.Momentum(net.trainable_params(), 0.1, 0.9)), []
    for _ in range(5):
        step(ms.Tensor(1.0), (randn(ms, 1, 2),))
        seen.append(np.array(net.weight.asnumpy()))
    return seen


def learning_rate_scheduler(ms):
    net, seen = set_weights(ms, ms.nn.Dense(2, 1)), []
    data = ms.dataset.NumpySlicesDataset((np.ones((2, 1, 2), "f"), np.ones((2, 1, 1), "f")), shuffle=False)
    halve = ms.train.LearningRateScheduler(lambda rate, step: seen.append(f"{rate} {step}") or rate / 2)
    ms.Model(net, ms.nn.MSELoss(), ms.nn.SGD(net.trainable_params(), 0.1)).train(2, data, [halve])
    return seen, net.weight.asnumpy()


def no_grad(ms):
    def cube(x):
        with ms._no_grad():
            square = x * x
        return square * x

    return call(ms, ms.grad(cube), randn(ms, 3))


def scipy_inverse(ms):
    return call(ms, importlib.import_module(f"{ms.__name__}.scipy.linalg").inv, randn(ms, 3, 3))
