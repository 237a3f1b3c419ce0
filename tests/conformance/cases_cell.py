"""The Cell: the names of Parameters, `to_float`, `bprop` and `recompute`."""

import numpy as np

from tests.conformance.harness import differentiate, options, randn, set_weights


def _names(cell):
    return [p.name for p in cell.get_parameters()], [path for path, _ in cell.parameters_and_names()]


def _holder(ms, auto_prefix=True, **members):
    class Holder(ms.nn.Cell):
        def __init__(self):
            super().__init__(auto_prefix=auto_prefix)
            for name, member in members.items():
                setattr(self, name, member)

    return Holder()


def _weight(ms, **settings):
    return ms.Parameter(ms.Tensor(np.ones(2, np.float32)), **settings)


def names_of_own_parameters(ms):
    members = {"plain": _weight(ms), "named": _weight(ms, name="other"), "frozen": _weight(ms, requires_grad=False)}
    cell = _holder(ms, **members)
    return _names(cell), [p.name for p in cell.trainable_params()], _names(_holder(ms, inner=cell))


def names_of_nested_cells(ms):
    layers = ms.nn.SequentialCell([ms.nn.Dense(1, 1), ms.nn.ReLU(), ms.nn.BatchNorm1d(1)])
    net = _holder(ms, body=_holder(ms, layers=layers, heads=ms.nn.CellList([ms.nn.Dense(1, 1)])), scale=_weight(ms))
    return _names(net), [path for path, _ in net.cells_and_names()], list(net.parameters_dict())


def names_without_auto_prefix(ms):
    return _names(_holder(ms, auto_prefix=False, net=_holder(ms, fc=ms.nn.Dense(1, 1))))


def names_of_a_shared_cell(ms):
    shared = ms.nn.Dense(1, 1)
    return _names(_holder(ms, first=shared, second=shared))


def names_of_a_tied_weight(ms):
    first, second = ms.nn.Dense(1, 1), ms.nn.Dense(1, 1)
    second.weight = first.weight
    return _names(_holder(ms, first=first, second=second))


def names_in_a_parameter_tuple(ms):
    cell = _holder(ms, weights=ms.ParameterTuple([_weight(ms, name="a"), _weight(ms, name="b")]))
    return _names(cell), _names(_holder(ms, inner=cell))


def names_after_a_new_prefix(ms):
    net = _holder(ms, fc=ms.nn.Dense(1, 1))
    net.update_parameters_name("generator.")
    return _names(net)


def flags_are_attributes(ms):
    net = _holder(ms, fc=ms.nn.Dense(1, 1)).add_flags_recursive(is_first=True).add_flags(own=False)
    return net.get_flags(), net.fc.get_flags(), net.fc.is_first, net.get_sub_cell("fc").cls_name


@options(rtol=1e-2, atol=1e-2)
def to_float_casts_inputs_and_held_tensors(ms):
    class Net(ms.nn.Cell):
        def __init__(self):
            super().__init__()
            self.weight = ms.Parameter(randn(ms, 3, 3))
            self.frozen = ms.Parameter(randn(ms, 3), requires_grad=False)
            self.constant = randn(ms, 3)
            self.half, self.full = ms.nn.Dense(3, 2), ms.nn.Dense(3, 2)

        def construct(self, x):
            hidden = ms.ops.matmul(x, self.weight) * self.frozen + self.constant
            return hidden, self.half(hidden), self.full(hidden), self.weight * 2

    net = set_weights(ms, Net()).to_float(ms.float16)
    net.full.to_float(ms.float32)
    return differentiate(ms, net, randn(ms, 2, 3))


def bprop_with_several_inputs_and_outputs(ms):
    class Net(ms.nn.Cell):
        def construct(self, x, y):
            return x * y, x + y

        def bprop(self, x, y, out, dout):
            return dout[0] * 7 + out[1], dout[1] * x

    return differentiate(ms, Net(), randn(ms, 3), randn(ms, 3))


def bprop_gives_gradients_to_its_internal_params_alone(ms):
    class Net(ms.nn.Cell):
        def __init__(self):
            super().__init__()
            self.listed, self.other = ms.Parameter(randn(ms, 3)), ms.Parameter(randn(ms, 3))
            self.internal_params = (self.listed,)

        def construct(self, x):
            return x * self.listed * self.other

        def bprop(self, x, out, dout):
            return (dout * 7,), {self.listed: dout * 5}

    return differentiate(ms, Net(), randn(ms, 3))


def recompute_keeps_the_gradients(ms):
    block = ms.nn.SequentialCell([ms.nn.Dense(3, 4), ms.nn.ReLU(), ms.nn.Dense(4, 3)])
    net = set_weights(ms, ms.nn.SequentialCell([ms.nn.Dense(3, 3), block]))
    block.recompute()
    return differentiate(ms, net, randn(ms, 2, 3))
