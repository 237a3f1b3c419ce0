"""The primitives and functions of neural networks."""

import numpy as np

from tests.conformance.harness import call, differentiate, options, randn

IMAGE, MATRIX = (2, 2, 5, 4), (2, 3)


def _function(name, *shapes, **kwargs):
    def case(ms):
        function = getattr(ms.ops, name)
        return differentiate(ms, lambda *xs: function(*xs, **kwargs), *(randn(ms, *shape) * 3 for shape in shapes))

    return case


def _primitive(name, arguments, *shapes):
    def case(ms):
        primitive = getattr(ms.ops, name)(*arguments)
        return differentiate(ms, lambda *xs: primitive(*xs), *(randn(ms, *shape) * 3 for shape in shapes))

    return case


def _lstm(features, layers, has_bias, directions, weights, by=None):
    def case(ms):
        lstm = ms.ops.LSTM(features, 2, layers, has_bias, directions == 2, 0.0)
        state = (layers * directions, 2, 2)
        inputs = randn(ms, 3, 2, features), randn(ms, *state), randn(ms, *state), randn(ms, weights, 1, 1) * 0.5
        return differentiate(ms, lambda *xs: lstm(*xs)[:3], *inputs, by=by)

    return case


ACTIVATIONS = "relu relu6 leaky_relu elu gelu silu mish sigmoid tanh hardsigmoid hardswish softmax log_softmax"

CASES = {
    **{name: _function(name, (3, 4)) for name in ACTIVATIONS.split()},
    **{
        name: _primitive(name, (), (3, 4))
        for name in ("ReLU", "ReLU6", "Sigmoid", "Tanh", "GeLU", "Gelu", "Softmax", "LogSoftmax")
    },
    "gelu in its tanh form": _function("gelu", MATRIX, approximate="tanh"),
    "prelu": _function("prelu", (2, 3, 2), (3,)),
    "softmax along the batch": _function("softmax", MATRIX, axis=0),
    "Softmax along a tuple": _primitive("Softmax", ((0,),), MATRIX),
    "LogSoftmax along the batch": _primitive("LogSoftmax", (0,), MATRIX),
    "bias_add": _function("bias_add", (2, 3, 2), (3,)),
    "BiasAdd": _primitive("BiasAdd", (), MATRIX, (3,)),
    "dense": _function("dense", MATRIX, (4, 3), (4,)),
    "dropout outside training": _function("dropout", MATRIX, training=False),
    "Dropout that keeps all": _primitive("Dropout", (1.0,), MATRIX),
    "pad": _function("pad", MATRIX, padding=(1, -1, 0, 2), value=7.0),
    **{
        f"pad {mode}": _function("pad", (1, 2, 3), padding=(1, 2), mode=mode)
        for mode in ("reflect", "replicate", "circular")
    },
    "conv1d": _function("conv1d", (2, 2, 6), (3, 2, 3), (3,), stride=2, pad_mode="same"),
    "conv1d padded": _function("conv1d", (2, 2, 6), (2, 1, 2), pad_mode="pad", padding=1, dilation=2, groups=2),
    "conv2d": _function("conv2d", IMAGE, (3, 2, 3, 2), (3,)),
    "conv2d padded": _function("conv2d", IMAGE, (2, 1, 3, 3), stride=2, pad_mode="pad", padding=(1, 2), groups=2),
    "Conv2D": _primitive("Conv2D", (3, 3), IMAGE, (3, 2, 3, 3)),
    "Conv2D padded": _primitive("Conv2D", (1, (2, 3), 1, "pad", (1, 0, 0, 2), 2), IMAGE, (1, 2, 2, 3)),
    "max_pool2d": _function("max_pool2d", IMAGE, kernel_size=2),
    "max_pool2d dilated": _function("max_pool2d", IMAGE, kernel_size=2, stride=1, padding=1, dilation=2),
    "avg_pool2d": _function("avg_pool2d", IMAGE, kernel_size=3),
    "avg_pool2d padded unevenly": _function("avg_pool2d", IMAGE, kernel_size=3, stride=2, padding=(1, 0, 0, 1)),
    "avg_pool2d not counting the padding": _function(
        "avg_pool2d", IMAGE, kernel_size=3, stride=2, padding=(1, 0, 0, 1), count_include_pad=False
    ),
    "adaptive_avg_pool2d": _function("adaptive_avg_pool2d", IMAGE, output_size=(2, 3)),
    **{
        f"{name} {mode}": _primitive(name, (3, 2, mode), IMAGE)
        for name in ("MaxPool", "AvgPool")
        for mode in ("VALID", "same")
    },
    "LSTM": _lstm(3, 1, True, 1, 48),
    "LSTM with no bias": _lstm(3, 1, False, 1, 40),
    "LSTM in both directions": _lstm(3, 1, True, 2, 96),
    # MindSpore's gradient by these weights lacks that room, and so has another shape than they have.
    "LSTM with room for second biases": _lstm(3, 1, True, 2, 112, by=(0, 1, 2)),
    "LSTM stacked": _lstm(2, 2, True, 1, 80),
}
# MindSpore's tanh on a CPU is an approximation, which is off by up to 1e-4.
CASES |= {name: options(atol=1e-3)(CASES[name]) for name in ("tanh", "Tanh", "mish")}


def softmax_in_another_dtype(ms):
    softmax = ms.ops.softmax
    return call(ms, lambda x: softmax(x, dtype=ms.float32), randn(ms, 2, 3, dtype=np.float16))
