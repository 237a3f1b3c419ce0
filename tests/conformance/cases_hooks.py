"""Hooks on Cells, Tensors and Parameters."""

from tests.conformance.harness import differentiate, randn, set_weights


def _network(ms):
    return set_weights(ms, ms.nn.SequentialCell(ms.nn.Dense(3, 2), ms.nn.Tanh(), ms.nn.Dense(2, 2)))


def _hooked(method, hook):
    def case(ms):
        net = _network(ms)
        getattr(net[1], method)(hook)
        return differentiate(ms, net, randn(ms, 2, 3))

    return case


CASES = {
    "forward pre hook": _hooked("register_forward_pre_hook", lambda cell, args: args[0] * 2),
    "forward hook": _hooked("register_forward_hook", lambda cell, args, output: output * args[0]),
    "backward pre hook": _hooked("register_backward_pre_hook", lambda cell, douts: (douts[0] ** 2,)),
    "backward hook": _hooked("register_backward_hook", lambda cell, dins, douts: (dins[0] * douts[0],)),
    "hook that returns nothing": _hooked("register_backward_hook", lambda cell, dins, douts: None),
}


def hook_on_a_parameter_sees_the_sum_over_its_uses(ms):
    weight = ms.Parameter(randn(ms, 3), "weight")
    weight.register_hook(lambda gradient: gradient * gradient)
    return differentiate(ms, lambda x: x * weight + weight, randn(ms, 3), weights=[weight])


def _hook_on_a_tensor(ms):
    def function(x):
        y = x * 2
        earlier = y * 3
        y.register_hook(lambda gradient: gradient * gradient)
        return earlier + y

    return differentiate(ms, function, randn(ms, 3))


CASES["Tensor.register_hook"] = _hook_on_a_tensor


def _squared(gradient):
    return gradient * gradient


def insert_gradient_of(ms):
    return differentiate(ms, ms.ops.InsertGradientOf(_squared), randn(ms, 3))


def hook_backward(ms):
    hook = ms.ops.HookBackward(lambda gradients: gradients[0] * 5)
    return differentiate(ms, lambda x: hook(x * x), randn(ms, 3))


def forward_value_and_grad(ms):
    net, x = _network(ms), randn(ms, 2, 3)
    weights = ms.ParameterTuple(net.trainable_params())
    return [
        ms.nn.ForwardValueAndGrad(net)(x),
        ms.nn.ForwardValueAndGrad(net, weights, get_all=True, get_by_list=True, sens_param=True)(x, randn(ms, 2, 2)),
    ]
