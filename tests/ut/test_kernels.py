"""Every kernel, on random sizes and values, against float64 PyTorch. Each build of the kernels gets other sizes.

``CELLNET_TEST_CASES`` sets the number of cases for each test and build.
"""

import math
import os
import random
import zlib

import pytest
import torch
import torch.nn.functional as F

from cellnet.compiler._kernels import launch
from cellnet.compiler._support import cpu_info
from tests.rewrites import check, whole_numbers

pytestmark = pytest.mark.compiles

CASES = int(os.environ.get("CELLNET_TEST_CASES", 2))
BUILDS = {
    "native": None,
    "two threads": None,
    "AVX2": launch._TARGETS["AVX2"],
    "four lanes, as NEON has": (4, 32, []),
}


def draws(*quick):
    """Runs a test on each case of each build. The quick run takes the first case of the native build and of these."""
    cases = [
        pytest.param((build, case), marks=() if case == 0 and build in ("native", *quick) else pytest.mark.slow)
        for build in BUILDS
        for case in range(CASES)
    ]
    return pytest.mark.parametrize("draw", cases, ids=str, indirect=True)


@pytest.fixture
def draw(request, monkeypatch):
    """The random numbers of one case."""
    build, _ = request.param
    if build == "AVX2" and torch.backends.cpu.get_cpu_capability() not in launch._TARGETS:
        pytest.skip("needs an x86 processor with AVX2")
    for name, value in zip(("LANES", "_REGISTERS", "_TARGET_FLAGS"), BUILDS[build] or (), strict=False):
        monkeypatch.setattr(launch, name, value)
    monkeypatch.setattr(launch, "_functions", {})
    monkeypatch.setattr(cpu_info, "cpu", lambda: {"vendor_id": "AuthenticAMD"})
    threads = torch.get_num_threads()
    torch.set_num_threads(2 if build == "two threads" else 1)
    yield random.Random(zlib.crc32(request.node.name.encode()))
    torch.set_num_threads(threads)


def pair(draw, low, high):
    return draw.randint(low, high), draw.randint(low, high)


def check_with_each_special_value(draw, function, inputs, tolerance=1e-6, spoiled=None):
    """As they are, and then with a NaN or an infinity in one of the inputs numbered in `spoiled`."""
    kernels = check(function, inputs, tolerance)
    for value in (math.nan, math.inf, -math.inf):
        changed = [tensor.clone() for tensor in inputs]
        victim = changed[draw.choice(spoiled or range(len(inputs)))]
        victim[tuple(map(draw.randrange, victim.shape))] = value
        check(function, changed, tolerance)
    return kernels


def images(draw, channels):
    samples = draw.choice([13, 16, 19, 24, 29, 34, 39, 42])
    (x,) = whole_numbers((samples, channels, *pair(draw, 7, 14)), seed=draw.getrandbits(32))
    return x.contiguous(memory_format=draw.choice([torch.contiguous_format, torch.channels_last]))


@pytest.mark.parametrize("outputs", [range(1, 8), range(14, 70)], ids=["few channels", "many channels"])
@draws("two threads")
def test_convolutions_with_their_epilogues(draw, outputs, monkeypatch):
    monkeypatch.setenv("CELLNET_DISABLE_PASSES", "winograd")  # It would take the widest layers.
    x, window, count = images(draw, draw.randint(1, 12)), pair(draw, 1, 5), draw.choice(outputs)
    stride, padding = pair(draw, 1, 3), pair(draw, 0, 3)
    weights = whole_numbers((count, x.shape[1], *window), count, (count, count, 3, 3))

    def block(x, first, bias, second):
        hidden = F.conv2d(x, first, bias, stride, padding).relu()
        return (F.conv2d(hidden, second, padding=1) + hidden).relu()

    kernels = check(block, [x, *weights])
    assert kernels.count("Convolution") == 4 and kernels.count("WeightGradient") == 2
    assert "forward<0, 1, 1>" in kernels and "input_gradient<1, 1>" in kernels


@draws("AVX2")
def test_nan_and_infinity_pass_through_convolutions(draw):
    # With no padding, since libraries differ in whether they multiply an infinity with its zeros.
    x, count, stride = images(draw, draw.randint(1, 6)), draw.randint(1, 40), pair(draw, 1, 2)
    weights = whole_numbers((count, x.shape[1], *pair(draw, 1, 4)), count)
    kernels = check_with_each_special_value(draw, lambda x, w, b: F.conv2d(x, w, b, stride).relu(), [x, *weights])
    assert "WeightGradient" in kernels


@pytest.mark.parametrize("pool", [F.max_pool2d, F.avg_pool2d])
@draws()
def test_pooling(draw, pool):
    window, with_relu = pair(draw, 1, 4), draw.choice([False, True])
    settings = {"stride": draw.choice([window, pair(draw, 1, 3)]), "padding": [draw.randint(0, n // 2) for n in window]}
    if pool is F.avg_pool2d:
        settings |= {"count_include_pad": draw.choice([False, True]), "divisor_override": draw.choice([None, None, 3])}

    def layers(x, weight):
        hidden = F.conv2d(x, weight)
        # Every window's size divides the factor, so a gradient that cancels in float64 does so in float32 too.
        return 144 * pool(hidden.relu() if with_relu else hidden, window, **settings)

    inputs = [images(draw, 2), *whole_numbers((draw.randint(1, 9), 2, 1, 1))]
    assert check_with_each_special_value(draw, layers, inputs, 1e-5, spoiled=[0]).count("Pooling") == 2


@pytest.mark.parametrize("training", [True, False])
@draws()
def test_batch_normalization_padding_and_the_global_mean(draw, training):
    count, cells = draw.randint(1, 20), [draw.randint(0, 2) for _ in range(4)]

    def layers(x, weight, gamma, beta):
        mean, variance = (torch.linspace(first, 2, count, dtype=x.dtype) for first in (0, 1))
        # The offset would cancel in a variance that is taken from the mean square.
        hidden = F.batch_norm(F.conv2d(x, weight) + 100, mean, variance, gamma, beta, training)
        return F.pad(hidden.abs() * hidden, cells).mean((2, 3)) + mean + variance

    inputs = [images(draw, 3), *whole_numbers((count, 3, 2, 2), count, count)]
    kernels = check(layers, inputs, 1e-4)
    assert "sums<1>" in kernels and ("moments" in kernels) == training
    inputs[0][3, 1, 2, 2] = math.nan
    check(layers, inputs, 1e-4)


def stored_either_way(draw, *shape):
    if draw.choice([False, True]):
        return whole_numbers(shape, seed=draw.getrandbits(32))[0]
    return whole_numbers((*shape[:-2], shape[-1], shape[-2]), seed=draw.getrandbits(32))[0].mT


@pytest.mark.parametrize("largest", [40, 1100])
@draws()
def test_matrix_products_with_their_epilogues(draw, largest):
    rows, depth, hidden, columns = draw.randint(1, largest // 4), *(draw.randint(1, largest) for _ in range(3))
    shapes = (rows, depth), (depth, hidden), (hidden, columns)
    inputs = [*(stored_either_way(draw, *shape) for shape in shapes), *whole_numbers(hidden)]
    kernels = check_with_each_special_value(draw, lambda x, a, b, bias: torch.addmm(bias, x, a).relu() @ b, inputs)
    assert kernels.count("Product") == 6 and "run<1, 1, 0>" in kernels and "run<0, 0, 1>" in kernels


@draws("four lanes, as NEON has")
def test_batches_of_matrix_products(draw):
    batch, rows, depth, columns = draw.randint(2, 9), *(draw.randint(1, 80) for _ in range(3))
    inputs = [stored_either_way(draw, batch, rows, depth), stored_either_way(draw, batch, depth, columns)]
    assert check_with_each_special_value(draw, torch.bmm, inputs).count("Product") == 3


@draws("two threads")
def test_layer_normalization_and_a_bias_gradient(draw):
    width = draw.choice([draw.randint(16, 70), draw.randint(1000, 1100)])
    shape = (3, draw.randint(2**13, 2**15) // width + 1, width)

    def layers(x, bias, gamma, beta):
        return F.layer_norm(x + bias + 100, [width], gamma, beta)

    inputs = whole_numbers(shape, width, width, width)
    kernels = check(layers, inputs, 1e-4)
    assert all(name in kernels for name in ("moments", "scale_gradients", "column_sums"))
    inputs[0][1, 2, 3] = math.nan
    check(layers, inputs, 1e-4)
