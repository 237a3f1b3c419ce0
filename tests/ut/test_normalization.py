import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import cellnet
from cellnet import Tensor, nn

BATCH = np.array([[1.0], [2.0], [3.0], [6.0]], np.float32)


def statistics(norm):
    return norm.moving_mean.tolist() + norm.moving_variance.tolist()


def test_momentum_weights_the_old_statistics_and_the_variance_is_unbiased(each_mode):
    norm = nn.BatchNorm1d(1).set_train()
    norm(BATCH)
    assert statistics(norm) == pytest.approx([0.3, 1.3666667])


def test_a_batch_norm_called_twice_under_one_gradient_equals_torchs(each_mode):
    first, second = np.random.default_rng(0).normal(size=(2, 5, 3)).astype(np.float32)
    norm, theirs = nn.BatchNorm1d(3).set_train(), torch.nn.BatchNorm1d(3)
    gradients = cellnet.grad(lambda a, b: norm(a) * norm(b), None, norm.trainable_params())(first, second)
    (theirs(torch.tensor(first)) * theirs(torch.tensor(second))).sum().backward()
    np.testing.assert_allclose(gradients[0].asnumpy(), theirs.weight.grad, atol=1e-5)
    assert statistics(norm) == pytest.approx(theirs.running_mean.tolist() + theirs.running_var.tolist(), abs=1e-6)


def test_an_update_after_an_evaluating_call_leaves_that_calls_gradient_alone(each_mode):
    frozen, moving = nn.BatchNorm1d(1, eps=0.0), nn.BatchNorm1d(1).set_train()
    moving.moving_mean, moving.moving_variance = None, None
    moving.moving_mean, moving.moving_variance = frozen.moving_mean, frozen.moving_variance
    gradient = cellnet.grad(lambda x: frozen(x) + moving(x), None, frozen.gamma)(BATCH)
    assert gradient.item() == pytest.approx(12.0)
    assert frozen.moving_mean.item() == pytest.approx(0.3)


@pytest.mark.parametrize("dtype", [cellnet.float16, cellnet.bfloat16])
@pytest.mark.parametrize("make", [lambda: nn.BatchNorm1d(2), lambda: nn.LayerNorm((2,)), lambda: nn.GroupNorm(1, 2)])
def test_reduced_precision_input_keeps_float32_parameters_and_gradients(each_mode, make, dtype):
    norm = make().set_train()
    # The squares of these are beyond float16.
    output, gradients = cellnet.value_and_grad(norm, None, norm.trainable_params())(
        Tensor([[-1024.0, 1024.0], [1024.0, -1024.0]], dtype)
    )
    assert output.dtype is dtype
    assert output.tolist() == [[-1, 1], [1, -1]]
    assert {tensor.dtype for tensor in (*gradients, *norm.get_parameters())} == {cellnet.float32}


@pytest.mark.parametrize("dtype", [cellnet.float16, cellnet.bfloat16, cellnet.float32])
@pytest.mark.parametrize("bad", [np.inf, -np.inf, np.nan])
def test_a_batch_that_overflowed_is_left_out_of_the_moving_statistics(each_mode, dtype, bad):
    norm = nn.BatchNorm1d(1).set_train()
    norm(Tensor([[1.0], [bad], [3.0], [6.0]], dtype))
    assert statistics(norm) == [0, 1]
    norm(Tensor(BATCH, dtype))
    assert statistics(norm) == pytest.approx([0.3, 1.3666667])


def test_a_variance_beyond_float16_statistics_is_left_out():
    norm = nn.BatchNorm1d(1, dtype=cellnet.float16).set_train()
    norm(Tensor([[-30000.0], [30000.0]], cellnet.float16))
    assert statistics(norm) == [0, 1]


def test_a_batch_of_one_value_is_left_out_of_the_moving_statistics():
    norm = nn.BatchNorm1d(1).set_train()
    assert norm(Tensor([[3.0]])).item() == pytest.approx(0, abs=1e-4)
    assert statistics(norm) == [0, 1]


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(2, 9), st.integers(1, 4), st.integers(-3, 3))
def test_with_no_momentum_the_statistics_are_numpys(batch, channels, exponent):
    x = (np.random.default_rng(batch).normal(size=(batch, channels, 2, 3)) * 10.0**exponent).astype(np.float32)
    norm = nn.BatchNorm2d(channels, momentum=0.0).set_train()
    norm(x)
    np.testing.assert_allclose(norm.moving_mean.asnumpy(), x.mean((0, 2, 3)), atol=1e-6 * 10.0**exponent)
    np.testing.assert_allclose(norm.moving_variance.asnumpy(), x.var((0, 2, 3), ddof=1), rtol=1e-4)


@pytest.mark.parametrize(("base", "arguments"), [(nn.LayerNorm, [(2,)]), (nn.GroupNorm, [1, 2]), (nn.BatchNorm1d, [2])])
def test_a_subclass_with_its_own_construct_works_under_to_float(base, arguments, each_mode):
    class Doubled(base):
        def construct(self, x):
            return super().construct(x) * 2

    layer = Doubled(*arguments).set_train().to_float(cellnet.float16)
    output, gradient = cellnet.value_and_grad(layer, None, layer.beta)(Tensor([[1.0, 3.0], [3.0, 1.0]]))
    assert (output.dtype, output.tolist()) == (cellnet.float16, [[-2, 2], [2, -2]])
    assert (gradient.dtype, gradient.tolist()) == (cellnet.float32, [4, 4])


@pytest.mark.parametrize("dtype", [cellnet.float32, cellnet.float16])
def test_a_subclass_of_layer_norm_can_call_its_primitive(dtype):
    class ChannelsFirst(nn.LayerNorm):
        def construct(self, x):
            return self.layer_norm(x.T, self.gamma, self.beta)[0].T

    layer = ChannelsFirst((2,), gamma_init=Tensor([1.0, 4.0]), epsilon=3.0).to_float(dtype)
    result = layer(Tensor([[1.0], [3.0]]))
    assert result.dtype == dtype
    np.testing.assert_allclose(result.asnumpy(), [[-0.5], [2.0]], rtol=1e-3)
