"""What detaches, the gradients of casts, and the dtype beside a Tensor with no axes."""

import numpy as np

from tests.conformance.harness import call, options


def _floats(ms, *values, dtype=np.float32):
    return ms.Tensor(np.array(values, dtype))


def gradients_through_integers(ms):
    int32, float32, ops = ms.int32, ms.float32, ms.ops
    functions = [
        lambda x: x.astype(int32),
        lambda x: x.astype(ms.int64).sum(),
        lambda x: x.astype(int32).astype(float32) * 2.5,
        lambda x: x.astype(int32).astype(float32) * -0.5,
        lambda x: x.astype(int32) * x,
        lambda x: x - ops.cast(x, int32),
        lambda x: (x.int() * 3 + 1).reshape(1, 2).float(),
        lambda x: (2 - x.int()) / 0.25,
        lambda x: ops.concat([x.int(), x.int() * x.int()]).float(),
        lambda x: ops.gather(x, (x * 0).int(), 0),
        lambda x: x.floor().int() * x,
        lambda x: x.astype(ms.float16) * 3,
        lambda x: x // 2,
        lambda x: 5 // x + x,
        lambda x: ops.div(x, x + 1, rounding_mode="trunc"),
    ]
    return [ms.value_and_grad(function)(_floats(ms, 2.5, -1.75)) for function in functions]


def what_detaches(ms):
    p, tensor, ops = ms.Parameter(_floats(ms, 3, 4), name="p"), ms.Tensor, ms.ops
    of_parameter = [
        lambda: p.data * p,
        lambda: p.copy() * p,
        lambda: tensor(p) * p,
        lambda: p.value() * p,
        lambda: ops.identity(p) * p,
        lambda: p.astype(ms.float32) * p,
        lambda: ops.addn([p, p]),
    ]
    of_tensor = [lambda x: x.data * x, lambda x: x.copy() * x, lambda x: x.value() * x, lambda x: tensor(x) * x]
    of_tensor.append(lambda x: tensor([x.sum(), x.mean()]) * x)
    gradients = [ms.grad(function, None, p)() for function in of_parameter]
    return gradients, [ms.grad(function)(_floats(ms, 3, 4)) for function in of_tensor]


def dtype_beside_a_tensor_with_no_axes(ms):
    ops, kinds = ms.ops, (np.int32, np.int64, np.float16, np.float32, np.float64)

    def results(rows, scalars):
        pairs = [(row, scalar) for row in rows for scalar in scalars]
        products = [[a * b, b * a, a / b, b / a, ops.mul(a, b), ops.div(a, b), a + b] for a, b in pairs]
        others = [ops.RealDiv()(rows[2], scalars[3]), scalars[2] * scalars[3], ms.numpy.multiply(rows[2], scalars[3])]
        return products, others

    rows = [_floats(ms, 4, dtype=kind) for kind in kinds]
    return call(ms, results, rows, [ms.Tensor(np.array(2, kind)) for kind in kinds])


@options(traced=False)
def writes_to_a_parameter(ms):
    p, seen = ms.Parameter(_floats(ms, 1, 2), name="p"), []
    p.data[0] = 5
    seen.append(p.asnumpy().copy())
    p.data = _floats(ms, 3, 4)
    seen.append(p.asnumpy().copy())
    ms.ops.assign(p.data, _floats(ms, 6, 7))
    seen.append(p.asnumpy().copy())
    p.set_data(_floats(ms, 1, 2, 3), slice_shape=True)
    return seen, p.set_dtype(ms.float16), p


def dtype_names(ms):
    names = "long short byte ubyte ushort intc intp uintc uintp int float cfloat cdouble complex64"
    dtype = ms.dtype
    kinds = [[isinstance(item, kind) for kind in (dtype.Float, dtype.Int)] for item in dtype.number_type[:14]]
    types = [ms.ops.typeof(value) for value in (_floats(ms, 1), (1,), 1.5)]
    found = [isinstance(types[0], dtype.TensorType), isinstance(types[1], dtype.Tuple), types[2]]
    return [getattr(dtype, name) for name in names.split()], kinds, dtype.Float(16), found


def initializers_and_their_private_functions(ms):
    module = ms.common.initializer

    @module._register("half_of_one")
    class Half(module.Initializer):
        def _initialize(self, arr):
            module._assignment(arr, 0.5)

    fans = module._calculate_fan_in_and_fan_out((4, 3, 2)), module._calculate_correct_fan((4, 3, 2), "fan_out")
    made = [module.initializer(*given).init_data() for given in (("half_of_one", 2), ("identity", (2, 3)))]
    return fans, module._calculate_gain("tanh"), made, module.initializer("dirac", (2, 1, 3)).init_data()
