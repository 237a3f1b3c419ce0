"""Helpers for writing conformance cases. They work under MindSpore and cellnet alike.

A case is a public function in a ``cases_*.py`` file whose only required argument is ``ms``, the framework's module, or
an entry of that file's ``CASES`` dict. It returns tensors, arrays, dtypes, numbers and strings in nested tuples, lists
and dicts::

    def dense(ms):
        return differentiate(ms, set_weights(ms, ms.nn.Dense(3, 4)), randn(ms, 2, 3))

    CASES = {name: lambda ms, name=name: differentiate(ms, getattr(ms.ops, name), randn(ms, 5)) for name in NAMES}

Take every name from ``ms``: that is how the coverage table learns what a case covers. A case covers a Tensor method if
it is called ``Tensor.<method>``, or that, a space and more. Record with::

    <python with mindspore> -m tests.conformance.record [name...]

The test runs each case in PyNative mode and in graph mode, where Cells, `call` and `differentiate` are traced and a
fall back to op by op is a failure.
"""

import importlib
import inspect
import math
from pathlib import Path

import numpy as np

DIRECTORY = Path(__file__).parent

#: The stream of the helpers below. It starts afresh for each case, and NumPy never changes its numbers.
random = np.random.RandomState(0)


def randn(ms, *shape, dtype=np.float32):
    """A Tensor of standard normal values."""
    return ms.Tensor(np.asarray(random.standard_normal(shape), dtype))


def uniform(ms, low, high, *shape, dtype=np.float32):
    """A Tensor of values from `low` to `high`."""
    return ms.Tensor(np.asarray(random.uniform(low, high, shape), dtype))


def randint(ms, low, high, *shape, dtype=np.int32):
    """A Tensor of integers from `low` to ``high - 1``."""
    return ms.Tensor(np.asarray(random.randint(low, high, shape), dtype))


def set_weights(ms, cell, scale=0.5):
    """Give the trainable Parameters of `cell` seeded values from ``-scale`` to `scale`, and return it."""
    for parameter in sorted(cell.trainable_params(), key=lambda parameter: parameter.name):
        parameter.set_data(uniform(ms, -scale, scale, *parameter.shape).astype(parameter.dtype))
    return cell


def parameters(cell):
    """The name and the present value of each Parameter of `cell`, in order."""
    return [(parameter.name, parameter.asnumpy().copy()) for parameter in cell.get_parameters()]


def call(ms, function, *inputs):
    """``function(*inputs)``, which is traced when the case runs in cellnet's graph mode."""
    if ms.__name__ == "cellnet" and ms.get_context("mode") == ms.GRAPH_MODE:
        return ms.jit(function)(*inputs)
    return function(*inputs)


def differentiate(ms, function, *inputs, by=None, weights=None):
    """The outputs of one call of a function or Cell, the gradients, and a Cell's Parameters after the call.

    Each output element has a weight of its own in the sum that is differentiated, since the gradient of a plain sum is
    zero for softmax and blind to a wrong order.

    Args:
        by: The positions of the inputs to differentiate by; by default all floating tensors.
        weights: The Parameters to differentiate by; by default a Cell's trainable ones.
    """
    is_cell = hasattr(function, "trainable_params")
    by = tuple(n for n, value in enumerate(inputs) if _is_floating(value)) if by is None else tuple(by)
    weights = tuple(function.trainable_params() if weights is None and is_cell else weights or ())

    def weighted_sum(*arguments):
        outputs = function(*arguments)
        total = ms.Tensor(np.zeros((), np.float32))
        for n, output in enumerate(filter(_is_floating, _leaves(outputs))):
            factors = np.cos(np.arange(math.prod(output.shape)) + n + 0.5).reshape(output.shape)
            total = total + (output.astype(ms.float32) * ms.Tensor(factors.astype(np.float32))).sum()
        return total, outputs

    if by or weights:
        (_, outputs), gradients = ms.value_and_grad(weighted_sum, by or None, weights or None, has_aux=True)(*inputs)
        result = {"outputs": outputs}
        if by:
            result["input gradients"] = _leaves(gradients[0] if weights else gradients)
        if weights:
            names = (weight.name for weight in weights)
            result["weight gradients"] = dict(zip(names, _leaves(gradients[1] if by else gradients), strict=True))
    else:
        result = {"outputs": call(ms, function, *inputs)}
    if is_cell:
        result["parameters"] = parameters(function)
    return result


def options(*, rtol=1e-4, atol=1e-5, traced=True):
    """A decorator that sets a case's tolerances, or with ``traced=False`` keeps it out of graph mode."""

    def decorate(case):
        case.rtol, case.atol, case.traced = rtol, atol, traced
        return case

    return decorate


def file_names():
    """The ``<name>`` of each ``cases_<name>.py``."""
    return sorted(path.stem.removeprefix("cases_") for path in DIRECTORY.glob("cases_*.py"))


def cases_in(file_name):
    """The cases of one file by their names."""
    module = importlib.import_module(f"tests.conformance.cases_{file_name}")
    found = {
        name: value
        for name, value in vars(module).items()
        if inspect.isfunction(value) and value.__module__ == module.__name__ and name[0] != "_" and _takes_ms(value)
    }
    found |= getattr(module, "CASES", {})
    return {name: case if hasattr(case, "traced") else options()(case) for name, case in found.items()}


def run(case, ms):
    random.seed(0)
    return case(ms)


def _takes_ms(function):
    arguments = inspect.signature(function).parameters.values()
    return [argument.name for argument in arguments if argument.default is argument.empty] == ["ms"]


def _is_floating(value):
    return hasattr(value, "asnumpy") and "Float" in str(value.dtype)


def _leaves(value):
    return [leaf for item in value for leaf in _leaves(item)] if isinstance(value, tuple | list) else [value]
