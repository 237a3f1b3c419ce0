"""Functions of functions: gradients, maps and user-defined primitives."""

from tests.conformance.harness import call, differentiate, randn, set_weights


def gradients_by_inputs_and_weights(ms):
    net = ms.nn.SequentialCell([ms.nn.Dense(3, 4), ms.nn.ReLU(), ms.nn.Dense(4, 2)])
    return differentiate(ms, set_weights(ms, net), randn(ms, 2, 3))


def gradients_of_nested_outputs(ms):
    return differentiate(ms, lambda x, y: (x * y, (x + y, x.argmax())), randn(ms, 3), randn(ms, 3)), ms.float16


def _dense(ms):
    return set_weights(ms, ms.nn.Dense(3, 2))


def grad_operation_by_inputs(ms):
    x, y, sens = randn(ms, 3), randn(ms, 3), randn(ms, 3)
    operation = ms.ops.GradOperation

    def product(a, n, b):
        return a * a * b * n

    return (
        operation()(product)(x, 2, y),
        operation(get_all=True)(product)(x, 2, y),
        operation(get_all=True)(lambda a: a.sin())(x),
        operation(get_all=True, sens_param=True)(product)(x, 2, y, sens),
    )


def grad_operation_by_weights(ms):
    net, x, sens = _dense(ms), randn(ms, 2, 3), randn(ms, 2, 2)
    weights = ms.ParameterTuple(net.trainable_params())
    return (
        ms.ops.GradOperation(get_by_list=True)(net, weights)(x),
        ms.ops.GradOperation(get_by_list=True)(net)(x),
        ms.ops.GradOperation(get_by_list=True)(net, net.bias)(x),
        ms.ops.GradOperation(True, True, True)(net, weights)(x, sens),
    )


def grad_with_ids(ms):
    net = _dense(ms)
    return ms.grad(net, 0, net.trainable_params(), return_ids=True)(randn(ms, 2, 3))


def grad_with_other_outputs(ms):
    return ms.ops.grad(lambda x, y: ((x * y).sum(), x + y), (0, 1), has_aux=True)(randn(ms, 2), randn(ms, 2))


def second_derivative(ms):
    return ms.grad(ms.grad(lambda x: x.sin() * x))(randn(ms, 3))


def vjp(ms):
    net = _dense(ms)

    def both(x, sens):
        value, backward = ms.vjp(net, x, weights=net.trainable_params())
        gradients = backward(sens)
        square, by_input, extra = ms.vjp(lambda a: (a * a, a + 1), x, has_aux=True)
        return value, gradients, square, by_input(x), extra

    return call(ms, both, randn(ms, 2, 3), randn(ms, 2, 2))


def _two_outputs(a, b):
    return a * b, a.sin()


def jvp(ms):
    def slopes(x, y):
        return ms.jvp(_two_outputs, (x, y), (y, x))

    return call(ms, slopes, randn(ms, 3), randn(ms, 3))


def _scaled_and_summed(a, b):
    return a * b, (a + b).sum()


def vmap(ms):
    mapped = ms.vmap(_scaled_and_summed, in_axes=(1, None), out_axes=(1, 0))
    return call(ms, mapped, randn(ms, 2, 3), randn(ms, 2))


def _energy(w, x):
    return ((w * x).sum() - 1) ** 2


def vmap_of_a_gradient(ms):
    return call(ms, ms.vmap(ms.grad(_energy), in_axes=(None, 0)), randn(ms, 3), randn(ms, 4, 3))


def hyper_map_over_typed_versions(ms):
    ops, scale = ms.ops, ms.ops.MultitypeFuncGraph("scale")

    @scale.register("Number", "Tensor")
    def by_number(factor, x):
        return x * factor

    @scale.register("Tensor", "Tensor")
    def by_tensor(divisor, x):
        return x / divisor

    def apply(x, y):
        return (
            ops.HyperMap()(ops.partial(scale, 2.0), (x, y)),
            ops.HyperMap(scale)((x, (3, y)), (y, (x, x))),
            ops.Map()(ops.partial(scale, y), [x]),
        )

    return differentiate(ms, apply, randn(ms, 2), randn(ms, 2))


def primitive_of_the_user(ms):
    class Affine(ms.ops.Primitive):
        @ms.ops.prim_attr_register
        def __init__(self, slope, offset=1.0):
            pass

        def __call__(self, x):
            return x * self.slope + self.offset

    @ms.ops.constexpr
    def halve(n):
        return n // 2

    affine = Affine(3.0)
    return affine.name, differentiate(ms, lambda x: affine(x)[: halve(x.shape[0])], randn(ms, 4))
