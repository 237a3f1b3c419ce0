"""The primitives and functions of neural networks."""

import numpy as np

from tests.conformance.harness import call, differentiate, options, randn, uniform

IMAGE, MATRIX, VOLUME = (2, 2, 5, 4), (2, 3), (1, 2, 3, 4, 5)


def _function(name, *shapes, **kwargs):
    def case(ms):
        function = getattr(ms.ops, name)
        return differentiate(ms, lambda *xs: function(*xs, **kwargs), *(randn(ms, *shape) * 3 for shape in shapes))

    return case


def _primitive(name, arguments, *shapes, then=(), only=None):
    def case(ms):
        primitive = getattr(ms.ops, name)(*arguments)

        def function(*xs):
            return primitive(*xs, *then)[:only] if only else primitive(*xs, *then)

        return differentiate(ms, function, *(randn(ms, *shape) * 3 for shape in shapes))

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
    **{
        f"{name} {settings}": _primitive(name, settings, VOLUME)
        for name, all_settings in {
            "MaxPool3D": [(2, 2), (2, 2, "same"), (2, 2, "pad", (0, 1, 1, 0, 1, 1)), (2, 2, "pad", 1, True)],
            "AvgPool3D": [(2, 2), (2, 2, "same"), (2, 2, "same", 0, False, False), (2, 2, "pad", 1, True, True, 3)],
        }.items()
        for settings in all_settings
    },
    **{
        f"MaxPoolWithArgmax {mode}": _primitive("MaxPoolWithArgmax", ((2, 3), 2, mode), IMAGE)
        for mode in ("valid", "same")
    },
    "Conv3D": _primitive("Conv3D", (1, (2, 1, 3), 1, "pad", (1, 0, 0, 1, 2, 0), 2), VOLUME, (1, 2, 2, 1, 3)),
    "Conv2DTranspose same": _primitive(
        "Conv2DTranspose", (2, 3, "same", 0, None, 1, 2), (1, 2, 3, 2), (2, 1, 3, 3), then=[(1, 1, 5, 4)]
    ),
    "Conv2DBackpropInput": _primitive(
        "Conv2DBackpropInput", (2, 2, "pad", (1, 0, 0, 1), None, 1, 2), (1, 2, 3, 2), (2, 1, 2, 2), then=[(1, 1, 5, 4)]
    ),
    "LayerNorm over more axes than its weights": _primitive("LayerNorm", (1, 2), (2, 2, 3), (3,), (3,), only=1),
    **{
        f"ResizeNearestNeighbor {settings}": _primitive("ResizeNearestNeighbor", settings, (1, 2, 5, 4))
        for settings in (((7, 3),), ((9, 1), True), ((3, 7), True))
    },
    **{
        f"{name} {flags}": _primitive(name, flags, (1, 2, 5, 4), then=[(3, 7)])
        for name in ("ResizeBilinearV2", "ResizeNearestNeighborV2")
        for flags in ((), (True,), (False, True))
    },
    "DepthToSpace": _primitive("DepthToSpace", (2,), (1, 8, 1, 2)),
    "SpaceToDepth": _primitive("SpaceToDepth", (2,), (1, 2, 2, 4)),
    "SigmoidCrossEntropyWithLogits": _primitive("SigmoidCrossEntropyWithLogits", (), MATRIX, MATRIX),
    **{f"CumProd {flags}": _primitive("CumProd", flags, MATRIX, then=[1]) for flags in ((), (True, True))},
    "LpNorm": _primitive("LpNorm", ([0], 3, True), MATRIX),
    "DiagPart": _primitive("DiagPart", (), (2, 2, 2, 2)),
    "MatrixInverse": _primitive("MatrixInverse", (), (2, 2, 2)),
    "PadV3 edge": _primitive("PadV3", ("edge",), (1, 2, 3), then=[(1, 2)]),
    "PadV3 starts first": _primitive("PadV3", ("reflect", False), (1, 1, 3, 3), then=[(1, 2, 0, 1)]),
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


def _constant(ms, values, dtype=np.int32):
    return ms.Tensor(np.array(values, dtype))


def layer_norm_statistics(ms):
    return call(ms, lambda *xs: ms.ops.LayerNorm(-1, -1)(*xs), randn(ms, 2, 3), randn(ms, 3), randn(ms, 3))


def batch_norm_in_training(ms):
    mean, variance = ms.Parameter(randn(ms, 2), "mean"), ms.Parameter(uniform(ms, 1, 2, 2), "variance")

    def function(x, weight, bias):
        return ms.ops.batch_norm(x, mean, variance, weight, bias, True, 0.25)

    return differentiate(ms, function, randn(ms, *IMAGE), randn(ms, 2), randn(ms, 2)), mean, variance


def nll_loss_primitive(ms):
    loss, labels, weight = ms.ops.NLLLoss, _constant(ms, [2, 0, 2]), uniform(ms, 1, 2, 3)
    return differentiate(ms, lambda x: [loss(kind)(x, labels, weight) for kind in ("mean", "none")], randn(ms, 3, 3))


def ctc_loss(ms):
    given = _constant(ms, [[1, 1, 2], [2, 0, 0], [1, 1, 0]]), _constant(ms, [5, 3, 3]), _constant(ms, [3, 1, 2])

    def function(x):
        scores = ms.ops.log_softmax(x)
        return [ms.ops.ctc_loss(scores, *given, 0, kind)[0] for kind in ("none", "mean", "sum")]

    return differentiate(ms, function, randn(ms, 5, 3, 3))


def ctc_forward_variables(ms):
    given = _constant(ms, [[0, 1], [1, 0]]), _constant(ms, [3, 2]), _constant(ms, [2, 1])
    return call(ms, lambda x: ms.ops.ctc_loss(ms.ops.log_softmax(x), *given, blank=2), randn(ms, 3, 2, 3))


def ctc_loss_primitive(ms):
    places = _constant(ms, [[0, 0], [0, 1], [0, 2], [1, 0], [1, 1], [1, 2]], np.int64)
    given, x = (places, _constant(ms, [0, 0, 1, 1, 2, 2]), _constant(ms, [5, 5])), randn(ms, 5, 2, 3)
    return differentiate(ms, lambda x: [ms.ops.CTCLoss(flag)(x, *given)[0] for flag in (False, True)], x)


def roi_align(ms):
    rois = _constant(ms, [[1, 0, 1, 6, 7], [0, 2, 2, 2.5, 2.5], [1, -9, -3, 20, 9], [0, 5, 5, 1, 1]], np.float32)
    x, align = randn(ms, *IMAGE), ms.ops.ROIAlign
    # MindSpore's gradient ignores roi_end_mode=0.
    return differentiate(ms, lambda x: align(2, 3, 0.5)(x, rois), x), align(2, 3, 0.5, 3, 0)(x, rois)


@options(traced=False)
def roi_align_with_a_point_for_each_pixel(ms):
    rois = _constant(ms, [[1, 0, 1, 7, 9], [0, 2, 1, 4, 5]], np.float32)
    return differentiate(ms, lambda x: ms.ops.ROIAlign(2, 1, 0.5, 0)(x, rois), randn(ms, *IMAGE))


def crop_and_resize_by_whole_pixels(ms):
    boxes = _constant(ms, [[0, 0.13, 0.9, 0.77], [0.31, -0.22, 0.6, 1.1], [0.7, 0.53, 0.11, 0.93]], np.float32)
    given, image = (boxes, _constant(ms, [1, 0, 1]), (3, 4)), randn(ms, 2, 5, 6, 2)
    return call(
        ms, lambda x: [ms.ops.CropAndResize(kind, 7.0)(x, *given) for kind in ("nearest", "bilinear_v2")], image
    )


def nms_with_mask(ms):
    starts = uniform(ms, 0, 4, 24, 2)
    boxes = ms.ops.concat([starts, starts + uniform(ms, 2, 5, 24, 2), uniform(ms, 0, 1, 24, 1)], 1)
    return call(ms, ms.ops.NMSWithMask(0.3).__call__, boxes)


@options(traced=False)
def padding_by_tensors(ms):
    widths, ops = _constant(ms, [[1, 0], [1, 2]], np.int64), ms.ops

    def function(x):
        mirrored = [ops.MirrorPad(mode)(x, widths) for mode in ("REFLECT", "SYMMETRIC")]
        return [*mirrored, ops.PadV3()(x, widths.flatten(), _constant(ms, 7, np.float32))]

    return differentiate(ms, function, randn(ms, 2, 3))


def complex_numbers(ms):
    ops = ms.ops

    def function(x, y):
        z = ops.Complex()(x, y) * ops.Complex()(y, x + 1)
        spectrum = ops.FFTWithSize(2, False, True)(x)
        back = ops.FFTWithSize(2, True, True, signal_sizes=(2, 3))(spectrum)
        whole = ops.FFTWithSize(1, True, False, "ortho")(z)
        return ops.real(z), ops.imag(ops.conj(z)), ops.real(spectrum), ops.imag(whole), back

    x, y = randn(ms, 2, 3), randn(ms, 2, 3)
    return call(ms, function, x, y), ops.view_as_real(ops.Complex()(x, y)), x.astype(ms.complex64).dtype


def svd(ms):
    def function(x):
        s, u, v = ms.ops.svd(x)
        return s, u.abs(), v.abs(), ms.ops.matmul(u * s, v.T), ms.ops.svd(x, compute_uv=False)

    return call(ms, function, randn(ms, 3, 2))


def scatters_into_a_parameter(ms):
    ops, p, places = ms.ops, ms.Parameter(randn(ms, 3, 2), "p"), _constant(ms, [[2, 1], [0, 0]])

    def function(values, rows):
        ops.ScatterNdUpdate()(p, places, values)
        ops.scatter_nd_add(p, places, values * 2)
        ops.ScatterNdAdd()(p, places[:, :1], rows)
        ops.IndexAdd(0)(p, places[:, 0], rows)
        return ops.index_add(p, places[:, 0], rows * 3, 0) * 1

    return call(ms, function, randn(ms, 2), randn(ms, 2, 2)), p


def small_helpers(ms):
    ops, x = ms.ops, randn(ms, 2)
    cast = ops.mixed_precision_cast(ms.float16, (x, _constant(ms, [1])))
    grids = ops.Meshgrid("ij")((x, randn(ms, 3)))
    named = ops.unsqueeze(x, dim=0), ops.unbind(x, dim=0), ops.Add().shard(((1,), (1,)))(x, x)
    return (
        cast,
        grids,
        named,
        ops.Rint()(x * 3),
        ops.ScalarCast()(2.5, ms.int64),
        ops.logspace(0.0, 2.0, 3),
        ops.pows(x, 2),
    )


def multi_head_attention_forward(ms):
    attend = ms.ops.function.nn_func.multi_head_attention_forward
    padding = _constant(ms, [[0, 0, 1], [0, 0, 0]], np.bool_)

    def function(q, k, joint, bias, out):
        return attend(q, k, k * 2, 4, 2, joint, bias, None, None, False, 0.0, out, bias[:4], key_padding_mask=padding)

    shapes = (2, 2, 4), (3, 2, 4), (12, 4), (12,), (4, 4)
    return differentiate(ms, function, *(randn(ms, *shape) * 0.5 for shape in shapes))


def more_methods(ms):
    index, mask = _constant(ms, [1, 0]), _constant(ms, [True, False, True], np.bool_)

    def function(x, y):
        return [
            x[0].select(mask, y[0]), (x * 1).index_add(0, index, y), (x * 1).index_add(index, y, 0),
            x.trace(1), x.scatter_add(index.reshape(2, 1), y), x.subtract(y), x.mT,
            x.type(ms.float16), x.value(),
        ]  # fmt: skip

    x = randn(ms, 2, 3)
    facts = x.stride(), x.strides, x.nelement(), x.ndimension(), x.type(), x.is_contiguous(), x.is_complex()
    return differentiate(ms, function, x, randn(ms, 2, 3)), facts, x.select(1, 2) * 1, x.abs().byte(), x.short()
