"""What detaches and what is written, where MindSpore has no recording to compare with."""

import copy
import pickle

import numpy as np
import pytest
import torch

import cellnet
from cellnet import Parameter, Tensor, compiler, nn, ops
from cellnet.common import dtype, initializer


class Truncating(nn.Cell):
    def __init__(self):
        super().__init__()
        self.weight = Parameter(Tensor([2.0]))

    def construct(self, x, whole):
        return (x * self.weight).int() * 3.0 + whole * x


@pytest.mark.parametrize("prepare", [lambda net: net, lambda net: net.to_float(cellnet.float16), nn.Cell.recompute])
@pytest.mark.parametrize("mode", [cellnet.PYNATIVE_MODE, cellnet.GRAPH_MODE])
def test_gradient_through_integers_is_the_same_in_any_cell(prepare, mode):
    cellnet.set_context(mode=mode)
    prepare(net := Truncating())
    for function, expected in ((lambda x: net(x, x.int()), 6 + 2 + 2), (lambda x: net(x, Tensor([1])), 6 + 1)):
        assert cellnet.grad(function)(Tensor([2.5])).item() == expected
        assert not torch.overrides.has_torch_function((torch.ones(1),))


def test_gradient_through_integers_under_vmap_and_a_second_gradient():
    slope = cellnet.grad(lambda x: x.int() * x)
    assert ops.vmap(slope)(Tensor([2.5, -1.5])).tolist() == [4, -2]
    assert cellnet.grad(lambda x: slope(x) * 2)(Tensor(2.5)).item() == 2


def test_no_gradient_passes_through_a_mask():
    assert cellnet.grad(lambda x: x.astype(cellnet.bool_) * x)(Tensor(3.0)).item() == 1


def test_data_is_a_plain_tensor_that_still_reaches_its_parameter(graph_mode):
    weight = Parameter(Tensor([1.0, 2.0]), "w")
    weight.data.set_data(Tensor([3.0, 4.0]))
    double = cellnet.jit(lambda x: x * 2)
    assert (weight.data.name, double(weight.data).tolist(), double(weight.data).tolist()) == ("w", [6, 8], [6, 8])
    assert compiler.stats(double).traces == 1

    def loss(x):
        weight.data[0] = 7
        return x * weight.data

    assert (cellnet.grad(loss)(Tensor([1.0, 1.0])).tolist(), weight.tolist()) == ([7, 4], [7, 4])


def test_a_graph_sees_a_parameters_new_shape_and_dtype(graph_mode):
    weight = Parameter(Tensor([1.0, 2.0]))
    double = cellnet.jit(lambda: weight * 2)
    assert double().tolist() == [2, 4]
    weight.set_data(Tensor([1.0, 2.0, 3.0]), slice_shape=True)
    assert double().tolist() == [2, 4, 6]
    weight.set_dtype(cellnet.float16)
    assert double().dtype is cellnet.float16


def test_a_write_to_asnumpy_stays_in_the_array():
    bias = Parameter(Tensor([0.0]))
    bias.asnumpy()[0] = -4.6
    assert bias.item() == 0


def test_a_large_factor_with_no_axes_does_not_overflow_float16():
    product = Tensor([2.0**-10], cellnet.float16) * Tensor(2.0**17)
    assert (product.dtype, product.item()) == (cellnet.float16, 128)


@pytest.mark.parametrize("kind", [nn.Momentum, nn.SGD])
def test_a_half_weight_is_updated_in_float32(kind):
    random = np.random.default_rng(0)
    start, first, second = random.normal(size=(3, 64)).astype(np.float16)
    weight = Parameter(Tensor(start), "w")
    optimizer = kind([weight], learning_rate=0.3, momentum=0.7)
    optimizer((Tensor(first),))
    before = weight.asnumpy()
    optimizer((Tensor(second),))
    moment = np.float32(0.7) * first.astype(np.float32) + second
    moment = moment.astype(np.float16).astype(np.float32) if kind is nn.Momentum else moment
    np.testing.assert_array_equal(weight.asnumpy(), (before - np.float32(0.3) * moment).astype(np.float16))


def test_each_dtype_stays_one_object():
    for item in (*dtype.number_type, dtype.bool_):
        assert pickle.loads(pickle.dumps(item)) is copy.deepcopy(item) is item
    with pytest.raises(TypeError, match="no dtype Float7"):
        dtype.Float(7)


def test_complex_numbers_are_refused_as_state_and_at_a_gradients_ends(tmp_path):
    with pytest.raises(TypeError, match="'z', which is complex"):
        cellnet.save_checkpoint([{"name": "z", "data": Tensor([1j])}], str(tmp_path / "z.ckpt"))
    with pytest.raises(NotImplementedError, match="complex Parameter"):
        Parameter(Tensor([1j]))
    with pytest.raises(NotImplementedError, match="complex Tensor"):
        cellnet.grad(lambda x: x * 1j)(Tensor(1.0))


@pytest.mark.parametrize("shape", [(3, 5), (6, 2, 2)])
def test_orthogonal_has_orthonormal_rows_or_columns(shape):
    matrix = initializer.initializer(initializer.Orthogonal(2), shape).asnumpy().reshape(shape[0], -1)
    np.testing.assert_allclose(np.linalg.svd(matrix, compute_uv=False), 2, rtol=1e-5)


@pytest.mark.parametrize("distribution", ["uniform", "truncated_normal", "untruncated_normal"])
def test_variance_scaling_has_its_variance(distribution):
    cellnet.set_seed(0)
    values = initializer.initializer(initializer.VarianceScaling(2, "fan_avg", distribution), (300, 100))
    assert values.std().item() == pytest.approx(0.1, rel=0.02)
