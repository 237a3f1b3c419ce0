"""Functions of functions: gradients, maps and user-defined primitives."""

from tests.conformance.harness import differentiate, randn, set_weights


def gradients_by_inputs_and_weights(ms):
    net = ms.nn.SequentialCell([ms.nn.Dense(3, 4), ms.nn.ReLU(), ms.nn.Dense(4, 2)])
    return differentiate(ms, set_weights(ms, net), randn(ms, 2, 3))


def gradients_of_nested_outputs(ms):
    return differentiate(ms, lambda x, y: (x * y, (x + y, x.argmax())), randn(ms, 3), randn(ms, 3)), ms.float16
