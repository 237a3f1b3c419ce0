"""cellnet's convolution and pooling kernels against float64 PyTorch."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.fx.experimental.proxy_tensor import make_fx

from cellnet.compiler import _kernels, _lanes_pass, _passes

pytestmark = pytest.mark.skipif(_kernels.cpp_compiler() is None, reason="needs a C++ compiler")


def with_gradients(function):
    def both(*inputs):
        inputs = [tensor.detach().requires_grad_() for tensor in inputs]
        output = function(*inputs)
        seed = (torch.arange(output.numel()) % 7 - 3).to(output.dtype).view(output.shape)
        return output, *torch.autograd.grad(output, inputs, seed)

    return both


def check(function, inputs):
    """Compare the rewritten graph with float64, and return its code."""
    function = with_gradients(function)
    rewritten = _passes.optimized(make_fx(function, tracing_mode="fake")(*inputs))
    for actual, expected in zip(rewritten(*inputs), function(*(tensor.double() for tensor in inputs)), strict=True):
        torch.testing.assert_close(actual.double(), expected, rtol=1e-6, atol=1e-6, equal_nan=True)
    return rewritten.code


def whole_numbers(*shapes, seed=0):
    """Their sums are exact in float32, and their maxima often tie."""
    random = np.random.default_rng(seed)
    return [torch.tensor(random.integers(-2, 3, shape), dtype=torch.float32) for shape in shapes]


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@settings(max_examples=12, derandomize=True, deadline=None, database=None)
@given(
    samples=st.sampled_from([16, 15, 21, 32]),
    channels=st.tuples(st.integers(1, 15), st.integers(1, 32)),
    kernel=pairs(1, 7),
    extra=pairs(2, 9),
    padding=pairs(0, 3),
    window=pairs(1, 3),
    stride=pairs(1, 3),
)
def test_random_layers_and_their_gradients_match_float64(samples, channels, kernel, extra, padding, window, stride):
    image = (kernel[0] + extra[0], kernel[1] + extra[1])
    inputs = whole_numbers((samples, channels[0], *image), (channels[1], channels[0], *kernel), channels[1])
    code = check(lambda x, w, b: F.max_pool2d(F.conv2d(x, w, b, padding=padding).relu(), window, stride), inputs)
    assert code.count("cellnet.kernel") == 5


def stack(x, first, second):
    return F.max_pool2d(F.conv2d(F.max_pool2d(F.conv2d(x, first).relu(), 2), second), 2)


STACK_SHAPES = (15, 2, 13, 12), (5, 2, 3, 3), (7, 5, 2, 2)


def test_a_stack_of_layers_changes_layout_only_at_its_ends():
    code = check(stack, whole_numbers(*STACK_SHAPES))
    assert code.count("_to_lanes(") == 2  # The input, and the output's gradient.


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("which", [0, 2])
def test_nan_and_infinity_spread_as_in_torch(value, which):
    inputs = whole_numbers(*STACK_SHAPES)
    inputs[which][1, 1, 1, 1] = value
    assert "cellnet.kernel" in check(stack, inputs)


def test_a_tensor_that_is_written_in_place_is_read_as_written():
    def overwrite(x, first, second):
        hidden = F.conv2d(x, first)
        hidden[:, 1:3].mul_(2)
        return F.conv2d(F.max_pool2d(hidden.relu_(), 2), second)

    assert "cellnet.kernel" in check(overwrite, whole_numbers(*STACK_SHAPES))


def test_channels_last_input_keeps_its_strides():
    x, weight, _ = whole_numbers(*STACK_SHAPES)
    inputs = [x.contiguous(memory_format=torch.channels_last), weight]
    assert "cellnet.kernel" in check(lambda x, w: F.conv2d(x, w).permute(0, 2, 3, 1).view(15, -1), inputs)


@pytest.mark.parametrize(
    ("samples", "channels", "options"),
    [(1, 2, {}), (16, 16, {}), (16, 2, {"stride": 2}), (16, 2, {"dilation": 2}), (16, 2, {"groups": 2})],
)
def test_other_convolutions_stay_with_the_library(samples, channels, options):
    inputs = whole_numbers((samples, channels, 8, 8), (4, channels // options.get("groups", 1), 3, 3))
    assert "cellnet.kernel" not in check(lambda x, w: F.conv2d(x, w, **options), inputs)


def test_a_pass_can_be_turned_off_by_name(monkeypatch):
    monkeypatch.setenv("CELLNET_DISABLE_PASSES", "batch_in_lanes")
    assert "cellnet.kernel" not in check(stack, whole_numbers(*STACK_SHAPES))
    monkeypatch.setenv("CELLNET_DISABLE_PASSES", "lanes")
    with pytest.raises(ValueError, match="batch_in_lanes"):
        _passes.enabled()


@pytest.mark.parametrize("lanes", [4, 16])
def test_other_vector_widths_give_the_same_results(lanes, monkeypatch):
    # The compiler splits a vector that is wider than this CPU's.
    for module in (_kernels, _lanes_pass):
        monkeypatch.setattr(module, "LANES", lanes)
    monkeypatch.setattr(_kernels, "_REGISTERS", 32)
    monkeypatch.setattr(_kernels, "_functions", {})
    assert "cellnet.kernel" in check(stack, whole_numbers(*STACK_SHAPES))
