"""Which operations the passes take over, and that they leave the graph's meaning alone."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.fx.experimental.proxy_tensor import make_fx

from cellnet.compiler._backends import pipeline
from cellnet.compiler._support import cpu_info
from tests.rewrites import check, whole_numbers

pytestmark = pytest.mark.compiles


def stack(x, first, second):
    return F.max_pool2d(F.conv2d(F.max_pool2d(F.conv2d(x, first).relu(), 2), second), 2)


STACK_SHAPES = (15, 2, 13, 12), (5, 2, 3, 3), (7, 5, 2, 2)


def test_a_stack_of_layers_changes_layout_only_at_its_ends():
    kernels = check(stack, whole_numbers(*STACK_SHAPES))
    # The input and the output's gradient go in; the output and the input's gradient come out.
    assert (kernels.count("to_lanes"), kernels.count("from_lanes")) == (2, 2)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("which", [0, 2])
def test_nan_and_infinity_spread_as_in_torch(value, which):
    inputs = whole_numbers(*STACK_SHAPES)
    inputs[which][1, 1, 1, 1] = value
    assert check(stack, inputs)


def test_a_tensor_that_is_written_in_place_is_read_as_written():
    def overwrite(x, first, second):
        hidden = F.conv2d(x, first)
        hidden[:, 1:3].mul_(2)
        return F.conv2d(F.max_pool2d(hidden.relu_(), 2), second)

    assert check(overwrite, whole_numbers(*STACK_SHAPES))


def test_an_ending_does_not_move_a_kernel_past_a_write_to_its_input():
    def forward(x, weight):
        weight = weight.clone()
        product = x @ weight
        weight.add_(1)
        return product.relu() + weight.sum()

    inputs = whole_numbers((5, 4), (4, 3))
    assert torch.equal(pipeline.optimized(make_fx(forward)(*inputs))(*inputs), forward(*inputs))


def test_channels_last_input_keeps_its_strides():
    x, weight, _ = whole_numbers(*STACK_SHAPES)
    inputs = [x.contiguous(memory_format=torch.channels_last), weight]
    assert check(lambda x, w: F.conv2d(x, w).permute(0, 2, 3, 1).view(15, -1), inputs)


BETWEEN = {
    "relu": lambda x, saved: x.relu(),
    "leaky": lambda x, saved: F.leaky_relu(x, 0.5),
    "shortcut": lambda x, saved: x + saved,
    "each channel": lambda x, saved: x * saved[0, :, :1, :1],
    "each sample": lambda x, saved: x - saved[:, :1, :1, :1],
    "each column": lambda x, saved: x + saved[0, 0, 0],
    "where": lambda x, saved: torch.where(x > 0, x, saved),
    "in place": lambda x, saved: x.clone().add_(saved),
    "views": lambda x, saved: x.view(x.shape).expand(x.shape).flatten(1).t().t().view(x.shape),
    "transposed": lambda x, saved: x.transpose(2, 3),
    "sum": lambda x, saved: x + x.sum((0, 2), keepdim=True),
}


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(sorted(BETWEEN)), min_size=1, max_size=4), st.sampled_from([13, 1]))
def test_random_operations_between_convolutions_keep_their_meaning(names, samples):
    """A single sample cannot fill the lanes, so it gets the channels last."""

    def network(x, first, second):
        saved = hidden = F.conv2d(x, first)
        for name in names:
            hidden = BETWEEN[name](hidden, saved)
        return F.conv2d(hidden, second)

    assert check(network, whole_numbers((samples, 2, 4, 4), (3, 2, 2, 2), (2, 3, 2, 2)), 1e-5)


@pytest.mark.parametrize(
    ("samples", "channels", "options"), [(1, 20, {}), (16, 48, {}), (16, 2, {"dilation": 2}), (16, 2, {"groups": 2})]
)
def test_other_convolutions_stay_with_the_library(samples, channels, options):
    inputs = whole_numbers((samples, channels, 8, 8), (4, channels // options.get("groups", 1), 3, 3))
    assert not check(lambda x, w: F.conv2d(x, w, **options), inputs)


def test_a_large_product_stays_with_the_library_on_intels_processors(monkeypatch):
    monkeypatch.setattr(cpu_info, "cpu", lambda: {"vendor_id": "GenuineIntel"})
    assert not check(torch.mm, whole_numbers((200, 200), (200, 200)))


def test_a_pass_can_be_turned_off_by_name(monkeypatch):
    monkeypatch.setenv("CELLNET_DISABLE_PASSES", "batch_in_lanes")
    assert "lanes" not in check(stack, whole_numbers(*STACK_SHAPES))
    monkeypatch.setenv("CELLNET_DISABLE_PASSES", "lanes")
    with pytest.raises(ValueError, match="batch_in_lanes"):
        pipeline.enabled()
