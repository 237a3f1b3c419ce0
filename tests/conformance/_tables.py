"""Cases from one line each. An expression's arguments name its inputs, which are listed in `_INPUTS`."""

import inspect

import numpy as np

from tests.conformance.harness import call, differentiate, options, randint, randn, uniform

_INPUTS = {
    "x": lambda ms: randn(ms, 2, 3),
    "y": lambda ms: randn(ms, 2, 3),
    "row": lambda ms: randn(ms, 3),
    "tall": lambda ms: randn(ms, 3, 2),
    "cube": lambda ms: randn(ms, 2, 3, 2),
    "positive": lambda ms: uniform(ms, 0.1, 0.9, 2, 3),
    "ties": lambda ms: ms.Tensor(np.array([[0, 1, 1], [2, 2, -1]], np.float32)),
    "odd": lambda ms: ms.Tensor(np.array([1.5, np.inf, -np.inf, np.nan], np.float32)),
    "half": lambda ms: randn(ms, 2, 3, dtype=np.float16),
    "ints": lambda ms: ms.Tensor(np.array([[5, -7, 2], [3, 4, -1]], np.int32)),
    "counts": lambda ms: randint(ms, 1, 4, 2, 3),
    "labels": lambda ms: ms.Tensor(np.array([2, 0, 1, 2], np.uint32)),
    "index": lambda ms: ms.Tensor(np.array([1, 0, 1], np.int32)),
    "places": lambda ms: ms.Tensor(np.array([[1, 2], [0, 1]], np.int32)),
    "mask": lambda ms: ms.Tensor(np.array([[True, False, True], [False, False, True]])),
}


def gradients(table):
    """Cases that compare outputs and gradients. An argument called ``ms`` or ``ops`` is that module."""
    return {name: _case(expression, differentiate) for name, expression in table.items()}


def values(table):
    """Cases that compare outputs alone."""
    return {name: _case(expression, call) for name, expression in table.items()}


def skip_tracing(cases, names):
    """Keep the cases of second names out of graph mode, where the first name's case runs the same code."""
    for name in names:
        options(traced=False)(cases[name])


def _case(expression, evaluate):
    names = [name for name, item in inspect.signature(expression).parameters.items() if item.default is item.empty]
    tensors = [name for name in names if name in _INPUTS]

    def case(ms):
        modules = {name: module for name, module in (("ms", ms), ("ops", ms.ops)) if name in names}

        def function(*inputs):
            return expression(**modules, **dict(zip(tensors, inputs, strict=True)))

        return evaluate(ms, function, *(_INPUTS[name](ms) for name in tensors))

    return case
