"""What MindSpore's CPU kernels cannot show of the optimizer primitives, and writes to Parameters under vmap."""

import numpy as np
import pytest

import cellnet
from cellnet import Parameter, Tensor, nn, ops


def state(*values):
    return [Parameter(value, f"p{n}") for n, value in enumerate(values)]


def test_nesterov_steps_along_the_gradient_and_the_new_moment():
    w, moment = state(1.0, 2.0)
    assert ops.ApplyMomentum(use_nesterov=True)(w, moment, 0.25, Tensor(1.0), Tensor([0.5])).item() == 0.5
    assert moment.item() == 2


def test_adagrad_without_update_slots_keeps_its_sum():
    w, accum = state(1.0, 4.0)
    assert [value.item() for value in ops.ApplyAdagrad(False)(w, accum, 0.5, Tensor(2.0))] == [0.5, 4]


def test_l1_shrinks_weights_of_both_signs():
    w, accum, linear = state([0.0] * 3, [0.0] * 3, [0.0] * 3)
    ops.ApplyFtrl()(w, accum, linear, Tensor([4.0, -4.0, 0.5]), 1.0, 1.0, 0.0, -0.5)
    assert w.tolist() == [-0.75, 0.75, 0]


def test_adam_returns_new_values_that_the_next_step_leaves_alone():
    parameters = state(1.0, 0.0, 0.0)
    first, _ = (ops.Adam()(*parameters, 0.5, 0.75, 0.25, 0.5, 0.75, 0.0, Tensor(2.0)) for _ in range(2))
    assert [value.item() for value in first] == [0.75, 1, 1]


def test_a_float16_step_keeps_a_small_epsilon():
    parameters = state(*(Tensor([value], cellnet.float16) for value in (1, 0, 0)))
    w, *_ = ops.Adam()(*parameters, 0.9, 0.999, 0.1, 0.9, 0.999, 1e-8, Tensor([0], cellnet.float16))
    assert (w.item(), w.dtype) == (1, cellnet.float16)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda w, g: ops.ApplyMomentum()(w, g, 0.1, g, 0.9), TypeError, "writes to accumulation"),
        (lambda w, g: ops.ApplyGradientDescent()(w, 0.1, g[:1]), ValueError, r"gradient has shape \(1,\)"),
        (lambda w, g: ops.ApplyGradientDescent()(w, g, g), ValueError, "alpha must be one number"),
        (lambda w, g: ops.ApplyGradientDescent()(Parameter([1, 2]), 0.1, g), TypeError, "floating dtype"),
        (lambda w, g: ops.ApplyMomentum(gradient_scale=2.0), NotImplementedError, "gradient_scale"),
        (lambda w, g: ops.SGD(dampening=0.5, nesterov=True), ValueError, "dampening of 0"),
        (lambda w, g: ops.vmap(lambda x: ops.assign_add(w, x))(g), RuntimeError, "they all share"),
        (lambda w, g: ops.vmap(ops.assign_add, (None, 0))(w, g), RuntimeError, "they all share"),
        (lambda w, g: ops.vmap(cellnet.grad(ops.assign_add, 1))(w, g), RuntimeError, "write it afterwards"),
    ],
)
def test_a_mistake_is_explained_and_writes_nothing(call, error, words):
    (w,) = state([1.0, 2.0])
    with pytest.raises(error, match=words):
        call(w, Tensor([1.0, 1.0]))
    assert w.tolist() == [1, 2]


class Ensemble(nn.Cell):
    """Fits each of 2 x 3 vectors, which lie along the first axis, to its own target."""

    def __init__(self, start):
        super().__init__()
        self.w = Parameter(start)

    def construct(self, targets):
        def fit(w, target):
            ops.ApplyGradientDescent()(w, 0.25, cellnet.grad(lambda x: ((x - target) ** 2).sum())(w))
            return w

        return ops.vmap(ops.vmap(fit, (1, 0)), (1, 0))(self.w, targets)


def test_nested_maps_write_each_slice_of_a_parameter(each_mode):
    start, targets = np.arange(24, dtype=np.float32).reshape(4, 2, 3), -np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    net = Ensemble(start)
    first, _ = net(targets), net(targets)
    np.testing.assert_array_equal(first, (start.transpose(1, 2, 0) + targets) / 2)
    np.testing.assert_array_equal(net.w, (start + 3 * targets.transpose(2, 0, 1)) / 4)


def test_a_gradient_reaches_a_mapped_parameter_while_another_is_written(each_mode):
    w, seen = state([1.0, 2.0], [0.0, 0.0])

    def square(w, seen):
        ops.assign_add(seen, w)
        return w * w

    assert cellnet.grad(lambda: ops.vmap(square)(w, seen), None, w)().tolist() == [2, 4]
    assert seen.tolist() == [1, 2]
