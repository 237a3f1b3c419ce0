"""The kernels for wide and depthwise networks, attention and recurrence, in the manner of ``test_kernels.py``."""

import math

import pytest
import torch
import torch.nn.functional as F

from cellnet import nn, ops
from cellnet.common import _tracing
from cellnet.common._wrapping import wrap
from cellnet.compiler._kernels import half, launch
from cellnet.compiler._support import cpu_info
from cellnet.ops import _recurrence
from tests.fuzz import compare
from tests.rewrites import after_the_passes, check, whole_numbers, with_gradients
from tests.ut import test_kernels
from tests.ut.test_kernels import check_with_each_special_value, draws, pair
from tests.ut.test_torch_inside import Holder

pytestmark = pytest.mark.compiles
draw = test_kernels.draw


def normal(draw, *shapes):
    generator = torch.Generator().manual_seed(draw.getrandbits(32))
    return [torch.randn(shape, generator=generator) for shape in shapes]


@pytest.mark.parametrize("window", [(3, 3), None])
@draws("two threads")
def test_winograd_is_within_a_tenth_of_its_promised_error(draw, window):
    window = window or draw.choice([(5, 5), (3, 5), (4, 3), (2, 4)])
    padding, (inputs, outputs) = [draw.randint(0, side // 2) for side in window], pair(draw, 60, 150)
    tensors = normal(draw, (draw.randint(3, 6), inputs, *pair(draw, 14, 20)), (outputs, inputs, *window), [outputs])
    assert check(lambda x, w, b: F.conv2d(x, w, b, 1, padding), tensors, 1e-5).count("Winograd") == 3
    tensors[0][1, 2, 3, 4] = draw.choice([math.nan, math.inf])
    layer = with_gradients(lambda x, w, b: F.conv2d(x, w, b, 1, padding))
    for ours, exact in zip(after_the_passes(layer, tensors)(*tensors), layer(*tensors), strict=True):
        assert not ours[~exact.isfinite()].isfinite().any()


def test_winograd_can_be_turned_off(monkeypatch):
    monkeypatch.setenv("CELLNET_DISABLE_PASSES", "winograd")
    inputs = whole_numbers((2, 64, 16, 16), (64, 64, 3, 3))
    assert "Winograd" not in check(lambda x, w: F.conv2d(x, w, padding=1), inputs, tolerance=0)


@draws("two threads")
def test_depthwise_convolutions(draw):
    channels, window, stride = draw.randint(2, 70), pair(draw, 1, 7), pair(draw, 1, 3)
    padding = [draw.randint(0, side) for side in window]
    inputs = whole_numbers((draw.randint(1, 4), channels, *pair(draw, 7, 24)), (channels, 1, *window), channels)

    def layer(x, weight, bias):
        return F.conv2d(x, weight, bias, stride, padding, groups=channels)

    assert check_with_each_special_value(draw, layer, inputs, spoiled=[0]).count("Depthwise") == 3


@draws()
def test_strided_and_pointwise_convolutions_are_matmuls(draw):
    (first, second), window, padding = pair(draw, 33, 60), pair(draw, 1, 3), pair(draw, 0, 2)
    shapes = (2, first, *pair(draw, 7, 14)), (second, first, *window), second, (40, second, 1, 1)

    def layers(x, strided, bias, pointwise):
        return F.conv2d(F.conv2d(x, strided, bias, (2, 3), padding), pointwise).flatten(1)

    kernels = check_with_each_special_value(draw, layers, whole_numbers(*shapes), spoiled=[0])
    assert kernels.count("Product") == 6 and "scatter" in kernels


@draws()
def test_max_pooling_with_the_channels_last(draw):
    channels, window = 16 * draw.randint(1, 4), pair(draw, 2, 3)

    def layers(x, weight):
        return F.max_pool2d(F.conv2d(x, weight, groups=channels), window, 2, 1)

    inputs = whole_numbers((2, channels, *pair(draw, 7, 12)), (channels, 1, 2, 2))
    assert check_with_each_special_value(draw, layers, inputs, spoiled=[0]).count("Pooling") == 2


ACTIVATIONS = [
    F.relu, F.silu, F.relu6, F.hardswish, F.leaky_relu, lambda x: F.relu6(x, inplace=True),
    *(lambda x, op=op: op(wrap(x))._data for op in (ops.relu6, ops.hardswish, ops.leaky_relu)),
]  # fmt: skip


@pytest.mark.parametrize("training", [True, False])
@draws()
def test_batch_normalization_with_each_activation(draw, training):
    channels = draw.randint(2, 40)

    def layers(x, weight, gamma, beta):
        mean, variance = (torch.linspace(first, 2, channels, dtype=x.dtype) for first in (0, 1))
        hidden = F.conv2d(x, weight, groups=channels)
        branches = [f(F.batch_norm(hidden, mean + 0, variance + 0, gamma, beta, training)) for f in ACTIVATIONS]
        # The offset would cancel in a variance that is taken from the mean square.
        last = F.batch_norm(hidden + 100 * training, mean, variance, None, None, training)
        last += branches[0]
        pooled = F.max_pool2d(torch.cat([*branches, last.relu_()], 1), 2)
        return pooled.mean((2, 3)) + mean.sum() + variance.sum()

    inputs = normal(draw, (3, channels, *pair(draw, 5, 9)), (channels, 1, 2, 2), [channels], [channels])
    kernels = check(layers, inputs, 1e-4)
    assert kernels.count("::gradients<Of") == len(ACTIVATIONS) and "relu, Of<formulas::add" in kernels
    inputs[0][1, 1, 2, 2] = math.nan
    function = with_gradients(layers)
    assert torch.equal(after_the_passes(function, inputs)(*inputs)[0].isnan(), function(*inputs)[0].isnan())


@draws()
def test_a_comparison_as_a_factor_after_batch_normalization(draw):
    def layers(x, weight):
        hidden = F.batch_norm(F.conv2d(x, weight, groups=4), None, None, training=True)
        return hidden * (hidden > 0) + torch.where((hidden > 0) * (hidden < 1), hidden, 0)

    assert "Normalization" in check(layers, normal(draw, (2, 4, 5, 5), (4, 1, 2, 2)), 1e-5)


def masks(draw, batch, heads, queries, keys):
    """Ways to scale and mask scores, by name."""
    later = torch.ones(queries, keys).triu(1 + max(0, keys - queries)) > 0
    far = torch.ones(queries, keys).tril(-50 - max(0, queries - keys)) > 0
    padding = torch.arange(keys) >= torch.tensor([draw.randint(1, keys) for _ in range(batch)]).view(-1, 1, 1, 1)
    slopes = torch.arange(heads).view(-1, 1, 1) * torch.arange(keys) / -64
    return (later, far, padding, slopes), {
        "none": lambda s, *_: s / 4,
        "added": lambda s, later, *_: s * 0.25 + later * -1e9,
        "window": lambda s, later, far, *_: (s / torch.tensor(4.0)).masked_fill(later | far, -math.inf),
        "padding, then scaled": lambda s, _, __, padding, ___: torch.where(~padding, s, -1e20) * 0.25,
        "whole rows": lambda s, later, *_: (0.25 * s).masked_fill(later[:, -1:], -1e9),
        "several": lambda s, later, _, padding, slopes: (slopes + s / 4).masked_fill(later, -1e4) + padding * -1e4,
    }


def attention_inputs(draw):
    batch, heads, (queries, keys), (size, value_size) = *pair(draw, 1, 3), pair(draw, 20, 170), pair(draw, 3, 40)
    shapes = (queries, size), (keys, size), (keys, value_size)
    return normal(draw, *((batch, heads, *sides) for sides in shapes)), (batch, heads, queries, keys)


@pytest.mark.parametrize("names", [("none", "added", "window"), ("padding, then scaled", "whole rows", "several")])
@draws("two threads")
def test_attention_that_is_written_out(draw, names):
    inputs, scores = attention_inputs(draw)
    tensors, ways = masks(draw, *scores)
    lists = [tensor.tolist() for tensor in tensors]

    def layers(q, k, v):
        given = [torch.tensor(values) for values in lists]
        return sum(ways[name](q @ k.mT, *given).softmax(-1) @ v for name in names)

    kernels = check(layers, inputs, 1e-5)
    assert kernels.count("Attention") == 6 and "Product" not in kernels
    function = with_gradients(layers)
    for spoiled in range(3):
        changed = [tensor.clone() for tensor in inputs]
        changed[spoiled][0, 0, -1, 1] = math.nan
        for ours, exact in zip(after_the_passes(function, changed)(*changed), function(*changed), strict=True):
            assert torch.equal(ours.isnan(), exact.isnan())


@draws()
def test_a_large_score_outweighs_a_finite_mask(draw):
    q, k, v = normal(draw, *[(1, 2, 100, 8)] * 3)
    q[..., 0, 0], k[..., 99, 0] = 200, 200
    kernels = check(lambda q, k, v: (q @ k.mT + torch.ones(100, 100).triu(1) * -1e4).softmax(-1) @ v, [q, k, v], 1e-3)
    assert "Attention" in kernels


def test_attention_whose_weights_or_bias_are_needed_is_left_alone():
    q, k, v, bias = whole_numbers(*[(2, 2, 8, 8)] * 4)

    def returning_weights(q, k, v):
        weights = (q @ k.mT).softmax(-1)
        return weights @ v + weights

    def with_a_hook(q, k, v):
        scores = q @ k.mT
        scores.register_hook(lambda grad: 3 * grad)
        return (scores / 2).softmax(-1) @ v

    assert "Attention" not in check(returning_weights, [q, k, v], 1e-5) + check(with_a_hook, [q, k, v], 1e-5)
    assert "Attention" not in check(lambda q, k, v, bias: (q @ k.mT + bias).softmax(-1) @ v, [q, k, v, bias], 1e-5)


def test_a_product_of_the_transposed_weights_is_not_taken_for_a_gradient():
    def both_ways(q, k, v, narrow):
        first, second = (q @ k.mT).softmax(-1), (k @ q.mT).softmax(-1)
        return first @ v, first.transpose(1, 2) @ narrow, second.transpose(1, 2) @ q, second @ v

    inputs = whole_numbers(*[(2, 8, 8)] * 3, (2, 8, 3))
    torch.testing.assert_close(after_the_passes(both_ways, inputs)(*inputs), both_ways(*inputs))


@draws("four lanes, as NEON has")
def test_torchs_fused_attention(draw):
    (q, k, _), (*_, queries, keys) = attention_inputs(draw)

    def layers(q, k, v):
        visible = torch.ones(queries, keys).tril(-3) > 0  # The first queries see no key.
        attend = F.scaled_dot_product_attention
        return attend(q, k, v, is_causal=True) + attend(q, k, v, visible, scale=0.1)

    assert check(layers, [q, k, *normal(draw, k.shape)], 1e-5).count("Attention") == 4


@pytest.mark.parametrize("reduction", ["mean", "none"])
@draws()
def test_cross_entropy(draw, reduction):
    classes = draw.randint(200, 1500)
    labels = [draw.choice([-100, draw.randrange(classes), draw.randrange(classes)]) for _ in range(90)]

    def loss(x):
        weights = torch.linspace(1, 2, classes, dtype=x.dtype) if reduction == "mean" else None
        return 90 * F.cross_entropy(x * 10, torch.tensor(labels), weights, reduction=reduction)

    kernels = check_with_each_special_value(draw, loss, normal(draw, (90, classes)), 1e-5)
    assert "log_sums" in kernels and "cross_entropy_gradient" in kernels


@pytest.mark.parametrize("gates", [3, 4])
@draws("two threads")
def test_recurrence(draw, gates):
    steps, batch, units = draw.randint(1, 6), draw.randint(1, 15), draw.choice([draw.randint(1, 30), 70, 270])

    def layer(x, inward, hidden, bias, *state):
        weights = _recurrence.Weights(inward, hidden / math.sqrt(units), bias, bias if gates == 3 else None)
        with _tracing.scope(tracing=x.dtype == torch.float32):
            output, finals = _recurrence.run(x, state, [weights], 1)
        return output + sum(finals)

    shapes = (steps, batch, 5), (gates * units, 5), (gates * units, units), [gates * units]
    inputs = normal(draw, *shapes, *[(1, batch, units)] * (gates - 2))
    assert check(layer, inputs, 1e-5).count("Recurrence") == 2
    inputs[0][0, 0, 0] = math.nan
    check(layer, inputs, 1e-5)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_rounding_is_a_casts(dtype):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(20000, generator=generator) * 2.0 ** torch.randint(-30, 20, (20000,), generator=generator)
    x = torch.cat([x, torch.arange(70000.0), torch.tensor([math.nan, math.inf, -math.inf])])
    torch.testing.assert_close(
        half.rounded(x, *half._FORMATS[dtype]), x.to(dtype).float(), rtol=0, atol=0, equal_nan=True
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_runs_on_the_float32_kernels(dtype, monkeypatch):
    monkeypatch.setattr(cpu_info, "cpu", lambda: {"vendor_id": "AuthenticAMD"})

    def layers(x, weight, gamma, matrix):
        hidden = F.conv2d(x.to(dtype), weight.to(dtype), groups=8)
        rows = F.batch_norm(hidden.float(), None, None, gamma, None, True).to(dtype).relu().flatten(2)
        rows = (rows @ rows.mT / 16).softmax(-1) @ rows
        return torch.cat([rows @ matrix.to(dtype), (hidden * 3000).flatten(2)], 2).float()

    function, inputs = with_gradients(layers), whole_numbers((2, 8, 6, 6), (8, 1, 3, 3), 8, (16, 4))
    inputs[0][0] *= 2
    module = after_the_passes(function, inputs)
    kernels = " ".join(node.args[0] for node in module.graph.find_nodes(op="call_function", target=launch.OPERATOR))
    assert all(name in kernels for name in ("Depthwise", "formulas::rounded", "Attention", "Product"))
    ours, exact = module(*inputs), function(*inputs)
    assert torch.equal(ours[0], ours[0].to(dtype).float()) and ours[0].isinf().any() == (dtype == torch.float16)
    torch.testing.assert_close(ours[0], exact[0], rtol=0.02, atol=0.2)
    torch.testing.assert_close(ours[3], exact[3], rtol=0.02, atol=0.3)


def test_half_precision_keeps_its_views_and_limits(monkeypatch):
    monkeypatch.setattr(cpu_info, "cpu", lambda: {"vendor_id": "AuthenticAMD"})

    def layers(x, matrix):
        hidden = x.half() @ matrix.half()
        return hidden[:, :1].expand(4, 3).cumsum(1), (hidden * 30000).nan_to_num(), hidden.view(torch.int16)

    inputs = whole_numbers((4, 8), (8, 4))
    module = after_the_passes(layers, inputs)
    assert launch.kernels_in(module.graph)
    torch.testing.assert_close(module(*inputs), layers(*inputs), rtol=0, atol=0)


@pytest.mark.parametrize("form", ["none", "tanh"])
@draws()
def test_gelu(draw, form):
    (x,) = normal(draw, [draw.randint(4096, 20000)])
    inputs = [x * torch.linspace(0, 5, len(x))]
    assert check(lambda x: F.gelu(x, approximate=form).clamp(max=1), inputs, 3e-6).count("Gelu") == 2
    inputs[0][5] = math.nan
    check(lambda x: F.gelu(x, approximate=form), inputs, 3e-6)


@draws()
def test_gelu_after_a_convolution_in_another_layout(draw):
    inputs = normal(draw, (2, 40, 8, 8), (48, 40, 1, 1))
    assert "Product" in check(lambda x, weight: F.gelu(F.conv2d(x, weight)), inputs, 1e-5)


def test_wrapped_torch_modules_get_the_kernels(graph_mode):
    class Module(torch.nn.Module):
        def __init__(self):
            super().__init__()
            wide, depthwise = torch.nn.Conv2d(64, 64, 3, padding=1), torch.nn.Conv2d(64, 64, 3, 4, groups=64)
            self.images = torch.nn.Sequential(wide, torch.nn.BatchNorm2d(64), torch.nn.ReLU(inplace=True), depthwise)
            self.lstm, self.gru = torch.nn.LSTM(64, 32), torch.nn.GRU(32, 32)
            self.encoder = torch.nn.TransformerEncoderLayer(32, 2, 64, dropout=0)

        def forward(self, x):
            return self.encoder(self.gru(self.lstm(self.images(x).flatten(2).permute(2, 0, 1))[0])[0])

    net = Holder(Module())
    step = nn.TrainOneStepCell(net, nn.SGD(net.trainable_params())).set_train()
    with compare.kernels_at_any_size(outcome := compare.Outcome()):
        step(torch.randn(2, 64, 16, 16))
    wanted = {"Winograd": 2, "Depthwise": 3, "Normalization": 3, "Recurrence": 4, "Attention": 2}
    assert {name: outcome.kernels[name] for name in wanted} == wanted
