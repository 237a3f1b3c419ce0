"""The primitives that apply an optimizer's step, alone and under vmap; and lazy Adam on dense gradients."""

from tests.conformance.cases_optimizers import _train, _weights
from tests.conformance.harness import call, randn, uniform

# For each: the settings, the number of Parameters, and the arguments from those and the gradient. MindSpore's CPU
# kernels ignore use_nesterov of ApplyMomentum and update_slots, and get l1 wrong, so unit tests check those.
STEPS = {
    "Adam": ({}, 3, lambda w, m, v, g: (w, m, v, 0.8, 0.7, 0.1, 0.9, 0.99, 0.01, g)),
    "Adam with nesterov": ({"use_nesterov": True}, 3, lambda w, m, v, g: (w, m, v, 0.8, 0.7, 0.1, 0.9, 0.99, 0.01, g)),
    "AdamWeightDecay": ({}, 3, lambda w, m, v, g: (w, m, v, 0.1, 0.9, 0.99, 0.01, 0.5, g)),
    "ApplyMomentum": ({}, 2, lambda w, a, g: (w, a, 0.1, g, 0.9)),
    "ApplyGradientDescent": ({}, 1, lambda w, g: (w, 0.1, g)),
    "ApplyAdagrad": ({}, 2, lambda w, a, g: (w, a, 0.1, g)),
    "ApplyRMSProp": ({}, 3, lambda w, s, m, g: (w, s, m, 0.1, g, 0.9, 0.5, 0.01)),
    "ApplyFtrl": ({}, 3, lambda w, a, z, g: (w, a, z, g, 0.1, 0.0, 0.2, -0.3)),
}
# The outputs of these kernels are not the new values.
UNFILLED = ("Adam", "AdamWeightDecay", "ApplyRMSProp")


def _state(ms, count, *shape):
    return [ms.Parameter(uniform(ms, 0.1, 1, *shape), f"p{n}") for n in range(count)]


def _two_steps(ms, name, step, state):
    outputs = [call(ms, step, randn(ms, 2, 3)) for _ in range(2)]
    return state if name in UNFILLED else (state, outputs[-1])


def _case(name, settings, count, arguments):
    def case(ms):
        op, state = getattr(ms.ops, name)(**settings), _state(ms, count, 2, 3)
        return _two_steps(ms, name, lambda g: op(*arguments(*state, g)), state)

    return case


def _sgd(momentum, **settings):
    def case(ms):
        op, (w, a, first) = ms.ops.SGD(**settings), _state(ms, 3, 2, 3)
        rate, keep = ms.Tensor(0.1, ms.float32), ms.Tensor(momentum, ms.float32)
        return _two_steps(ms, "SGD", lambda g: op(w, g, rate, a, keep, first), [w, a, first])

    return case


def adam_under_vmap(ms):
    op, state = ms.ops.Adam(), _state(ms, 3, 4, 2, 3)
    factors = [ms.Tensor(value, ms.float32) for value in (0.8, 0.7, 0.1, 0.9, 0.99, 0.01)]

    def step(w, m, v, power1, power2, rate, beta1, beta2, epsilon, g):
        return op(w, m, v, power1, power2, rate, beta1, beta2, epsilon, g)

    class Steps(ms.nn.Cell):
        def __init__(self):
            super().__init__()
            self.w, self.m, self.v = state
            self.mapped = ms.vmap(step, (0, 0, 0, None, None, None, None, None, None, 0))

        def construct(self, g, *factors):
            return self.mapped(self.w, self.m, self.v, *factors, g)

    Steps()(randn(ms, 4, 2, 3), *factors)
    return state


CASES = {title: _case(title.split()[0], *step) for title, step in STEPS.items()}
CASES |= {
    "SGD with dampening and decay": _sgd(0.9, dampening=0.3, weight_decay=0.2),
    "SGD with nesterov": _sgd(0.9, nesterov=True),
    "SGD with no momentum": _sgd(0.0),
    "LazyAdam": lambda ms: _train(ms, ms.nn.LazyAdam(_weights(ms), 0.1, weight_decay=0.1, use_nesterov=True)),
}
