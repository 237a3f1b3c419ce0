"""Layers for sequences and volumes, padding, image scores, distributions, and the rarer losses and metrics."""

import numpy as np

from tests.conformance.cases_layers import IMAGE, _at_kinks, _layer, _names, _trained_then_evaluated
from tests.conformance.harness import call, differentiate, options, randint, randn, set_weights, uniform

LINE, VOLUME, SMALL = (2, 2, 7), (1, 2, 3, 4, 3), (1, 2, 2, 1, 2)


def _compared(name, shape, *args):
    def case(ms):
        layer = getattr(ms.nn, name)(*args)

        def score(x, y):
            return layer(x, y)

        # MindSpore's image scores run only in a graph.
        run = ms.jit(score) if shape == IMAGE else layer
        return differentiate(ms, run, uniform(ms, 0, 1, *shape), uniform(ms, 0, 1, *shape), by=[0])

    return case


def _rnn(lengths=None, **kwargs):
    """With no gradients, which MindSpore fails to take in PyNative mode."""

    def case(ms):
        net = set_weights(ms, ms.nn.RNN(4, 3, **kwargs))
        count = kwargs.get("num_layers", 1) * (1 + kwargs.get("bidirectional", False))
        seq_length = lengths and ms.Tensor(np.array(lengths, np.int32))
        return net(randn(ms, 3, 3, 4), randn(ms, count, 3, 3), seq_length), _names(net)

    return case


def _matmul(first, second, *flags):
    return lambda ms: differentiate(ms, ms.nn.MatMul(*flags), randn(ms, *first), randn(ms, *second))


CASES = {
    "Linear": _layer("Linear", (2, 2, 3), 3, 2),
    "Linear with no bias": _layer("Linear", (2, 3), 3, 2, False),
    "Conv3d": _layer("Conv3d", VOLUME, 2, 1, (2, 3, 2), (1, 2, 2), has_bias=True),
    "Conv3d valid and dilated": _layer("Conv3d", VOLUME, 2, 2, 2, pad_mode="valid", dilation=(1, 2, 2)),
    "Conv3d padded in groups": _layer("Conv3d", VOLUME, 2, 2, 2, 2, "pad", (1, 0, 0, 1, 1, 1), group=2),
    "Conv1dTranspose": _layer("Conv1dTranspose", (1, 2, 3), 2, 3, 5, 2, has_bias=True),
    "Conv1dTranspose valid": _layer("Conv1dTranspose", (1, 2, 3), 2, 1, 2, 4, "valid", dilation=2),
    "Conv1dTranspose padded in groups": _layer("Conv1dTranspose", (1, 2, 3), 2, 4, 3, 2, "pad", 1, group=2),
    "Conv3dTranspose": _layer("Conv3dTranspose", SMALL, 2, 1, (3, 4, 1), 2, has_bias=True),
    "Conv3dTranspose valid": _layer("Conv3dTranspose", SMALL, 2, 1, (3, 2, 1), 2, "valid", dilation=(1, 2, 1)),
    "Conv3dTranspose padded": _layer(
        "Conv3dTranspose", SMALL, 2, 1, 3, 2, "pad", (1, 1, 0, 0, 0, 1), output_padding=(1, 1, 0), has_bias=True
    ),
    "Conv2dBnAct": _layer("Conv2dBnAct", (1, 2, 2, 2), 2, 2, 2, has_bn=True, activation="leakyrelu", alpha=0.1),
    "DenseBnAct": lambda ms: differentiate(
        ms, set_weights(ms, ms.nn.DenseBnAct(3, 2, has_bn=True, activation="relu")).set_train(), randn(ms, 4, 3)
    ),
    "DenseBnAct with neither": _layer("DenseBnAct", (2, 3), 3, 2),
    "BatchNorm3d": _trained_then_evaluated("BatchNorm3d", (2, 2, 2, 1, 2), momentum=0.7),
    "MaxPool1d": _layer("MaxPool1d", LINE, 3, 2),
    "MaxPool1d same": _layer("MaxPool1d", LINE, 2, 2, "same"),
    "MaxPool1d padded with indices": _layer("MaxPool1d", LINE, 3, 3, "pad", 1, 2, True, True),
    "MaxPool3d": _layer("MaxPool3d", VOLUME, 2, (1, 2, 2)),
    "MaxPool3d same": _layer("MaxPool3d", VOLUME, (2, 3, 2), 2, "same"),
    "MaxPool3d padded with indices": _layer("MaxPool3d", VOLUME, 2, 2, "pad", 1, return_indices=True),
    "AvgPool1d": _layer("AvgPool1d", LINE, 3, 2),
    "AvgPool1d same": _layer("AvgPool1d", LINE, 4, 2, "same"),
    "AvgPool1d padded": _layer("AvgPool1d", LINE, 3, 2, "pad", 1, count_include_pad=False),
    "AvgPool3d": _layer("AvgPool3d", VOLUME, 2, (1, 2, 2)),
    "AvgPool3d same": _layer("AvgPool3d", VOLUME, (2, 3, 2), 2, "same"),
    "AvgPool3d same not counting the padding": _layer("AvgPool3d", VOLUME, 2, 2, "same", count_include_pad=False),
    "AvgPool3d padded": _layer("AvgPool3d", VOLUME, 2, 2, "pad", (1, 0, 1), divisor_override=3),
    "AdaptiveAvgPool1d": _layer("AdaptiveAvgPool1d", (2, 2, 6), 3),
    "AdaptiveAvgPool3d": _layer("AdaptiveAvgPool3d", VOLUME, (1, 3, None)),
    "AdaptiveMaxPool1d": _layer("AdaptiveMaxPool1d", (2, 2, 6), 3),
    "AdaptiveMaxPool2d": _layer("AdaptiveMaxPool2d", IMAGE, (2, None), True),
    "AdaptiveMaxPool3d": _layer("AdaptiveMaxPool3d", VOLUME, 2),
    "ZeroPad2d": _layer("ZeroPad2d", (1, 1, 2, 2), 1),
    "ConstantPad1d": _layer("ConstantPad1d", (2, 3), (2, 1), 0.5),
    "ConstantPad2d that cuts": _layer("ConstantPad2d", (1, 3, 2), (1, 0, -1, 2), -1.0),
    "ConstantPad3d": _layer("ConstantPad3d", (1, 2, 2), (1, 0, 0, 1, 1, 0), 2.0),
    **{
        f"{kind}Pad{rank}d": _layer(f"{kind}Pad{rank}d", (1, 2, 2, 3, 3)[-2 - rank :], (2, 1, 0, 1, 1, 0)[: 2 * rank])
        for kind in ("Reflection", "Replication")
        for rank in (1, 2, 3)
    },
    "ReflectionPad2d of a matrix": _layer("ReflectionPad2d", (2, 3), 1),
    "Upsample": _layer("Upsample", (1, 1, 2, 3), (3, 5)),
    "Upsample bilinear": _layer("Upsample", (1, 1, 2, 3), None, 2.0, "bilinear", True, True),
    "PixelShuffle": _layer("PixelShuffle", (1, 8, 1, 2), 2),
    "PixelUnshuffle": _layer("PixelUnshuffle", (1, 2, 2, 4), 2),
    **{f"Dropout{rank}d in evaluation": _layer(f"Dropout{rank}d", SMALL[: rank + 2]) for rank in (1, 2, 3)},
    "LogSigmoid": _at_kinks("LogSigmoid"),
    "FastGelu": _at_kinks("FastGelu"),
    "Norm": _layer("Norm", (2, 3)),
    "Norm of rows": _layer("Norm", (2, 3), 1, True),
    "Tril": _layer("Tril", (2, 3, 3)),
    "Triu": lambda ms: differentiate(ms, ms.nn.Triu(), randn(ms, 3, 4), -1),
    "MatMul": _matmul((2, 1, 2, 3), (2, 3, 2)),
    "MatMul transposed": _matmul((3, 2), (2, 4, 3), True, True),
    "MatMul of a vector": _matmul((3,), (2, 3), True, True),
    "OneHot": lambda ms: ms.nn.OneHot(0, 3, 2, -1, ms.float16)(ms.Tensor(np.array([[0, 2], [3, 1]], np.int32))),
    "Range": lambda ms: [ms.nn.Range(*arguments)() for arguments in ((3,), (1, 6, 2), (1.0, 0, -0.25))],
    "PSNR": _compared("PSNR", IMAGE, 2.0),
    "SSIM": _compared("SSIM", IMAGE, 1.0, 3),
    "SSIM with an even window": _compared("SSIM", IMAGE, 1.0, 4, 0.8, 0.1, 0.2),
    "DiceLoss": _compared("DiceLoss", (2, 3), 0.1),
    **{f"KLDivLoss {how}": _compared("KLDivLoss", (2, 3), how) for how in ("mean", "batchmean", "none")},
    "RNN": _rnn(),
    "RNN with relu and lengths": _rnn([2, 3, 1], nonlinearity="relu", bidirectional=True),
    "RNN stacked with no bias": _rnn(num_layers=2, has_bias=False, batch_first=True),
}
# MindSpore's tanh on a CPU is an approximation, which is off by up to 1e-4.
CASES |= {name: options(atol=1e-3)(CASES[name]) for name in ("RNN", "RNN stacked with no bias")}


def rnn_cell(ms):
    return differentiate(ms, set_weights(ms, ms.nn.RNNCell(3, 2, True, "relu")), randn(ms, 2, 3), randn(ms, 2, 2))


def ctc_loss(ms):
    scores, labels = ms.ops.log_softmax(randn(ms, 5, 2, 4)), ms.Tensor(np.array([[1, 2, 2], [3, 1, 0]], np.int32))
    return [
        call(ms, lambda x: ms.nn.CTCLoss()(x, labels, ms.Tensor([5, 4]), ms.Tensor([3, 2])), scores),
        call(ms, lambda x: ms.nn.CTCLoss(0, "none")(x, labels, ms.Tensor([5, 4]), ms.Tensor([3, 2])), scores),
        call(ms, lambda x: ms.nn.CTCLoss(3, "sum")(x[:, 0], labels[:1], ms.Tensor([5]), ms.Tensor([3])), scores),
    ]


def clip_by_norm(ms):
    x, limit = randn(ms, 3, 2), ms.Tensor(np.array([1.5], np.float32))
    cases = x, x * 0.1, x * 0, x[0, 0], (x * 300).astype(ms.float16)
    return [ms.nn.ClipByNorm()(value, limit) for value in cases]


def embedding_lookup(ms):
    table = uniform(ms, -1, 1, 3, 2)
    dense = ms.nn.EmbeddingLookup(3, 2, table, "DEVICE", ms.nn.EmbeddingLookup.FIELD_SLICE, None, None, False)
    outside = ms.nn.EmbeddingLookup(3, 2, table)(ms.Tensor(np.array([0, 3, 2, -1], np.int32)))
    return outside, dense(randint(ms, 0, 3, 2, 2)), _names(dense)


@options(rtol=0.08, atol=0, traced=False)
def default_weights(ms):
    nn = ms.nn
    layers = (
        nn.Linear(100, 3000),
        nn.Conv3d(4, 3000, 2, has_bias=True),
        nn.Conv1dTranspose(4, 3000, 2, has_bias=True),
        nn.Conv3dTranspose(4, 3000, 2, has_bias=True),
        nn.Conv2dBnAct(4, 1000, 2, has_bias=True),
        nn.EmbeddingLookup(100, 40),
        nn.InstanceNorm2d(2),
        nn.RNN(2, 1500),
    )
    return [(p.name, p.shape, float(np.sqrt(np.mean(p.asnumpy() ** 2)))) for c in layers for p in c.get_parameters()]


def momentum_of_a_built_layer(ms):
    return ms.nn.BatchNorm2d(2).momentum, ms.nn.BatchNorm1d(2, momentum=0.7).momentum, ms.nn.InstanceNorm2d(2).momentum


def subclasses_use_the_operations_of_their_base(ms):
    class Conv(ms.nn.Conv2d):
        def construct(self, x):
            return self.bias_add(self.conv2d(x, self.weight * 2), self.bias)

    class Dense(ms.nn.Dense):
        def construct(self, x):
            x = self.bias_add(self.matmul(x, self.weight * 2), self.bias)
            return self.activation(x) if self.activation_flag else x

    layers = (Conv(2, 1, 2, has_bias=True), (1, 2, 2, 2)), (Dense(2, 1), (2, 2))
    return [differentiate(ms, set_weights(ms, layer), randn(ms, *shape)) for layer, shape in layers]


def cell_dict(ms):
    class Net(ms.nn.Cell):
        def __init__(self):
            super().__init__()
            self.heads = ms.nn.CellDict({"a": ms.nn.Dense(2, 1), "b": ms.nn.Dense(2, 2)})
            self.heads.update([["c", ms.nn.Dense(2, 1)], ["d", ms.nn.ReLU()]])
            self.heads.pop("b")
            del self.heads["d"]

        def construct(self, x):
            return self.heads["a"](x), [head(x) for head in self.heads.values()]

    net = set_weights(ms, Net())
    return differentiate(ms, net, randn(ms, 2, 2)), list(net.heads), "a" in net.heads, len(net.heads.items())


def state_dict(ms):
    class Net(ms.nn.Cell):
        def __init__(self):
            super().__init__()
            self.register_buffer("shift", ms.Tensor([1.0]))
            self.register_buffer("scale", ms.Tensor([2.0]), persistent=False)
            self.first = self.tied = ms.nn.Dense(1, 1)
            self.rnn = ms.nn.RNN(1, 1, has_bias=False)

        def construct(self, x):
            return self.first(x) * self.scale + self.shift

    net, x = set_weights(ms, Net()), randn(ms, 2, 1)
    before = net(x)
    keys = net.load_state_dict({"shift": randn(ms, 1), "tied.bias": randn(ms, 1), "other": x}, strict=False)
    buffers = list(net.named_buffers("net"))
    return before, net(x), dict(net.state_dict(prefix="net.")), keys.missing_keys, keys.unexpected_keys, buffers


def _distribution(name):
    def case(ms):
        kind = getattr(ms.nn.probability.distribution, name)
        built, empty = kind([-0.5, 0.0], 1.5), kind(dtype=ms.float32)

        def run(x, first, second):
            at_points = ("prob", "cdf", "survival_function")
            return (
                [getattr(built, method)() for method in ("mean", "sd", "var", "entropy")],
                [getattr(built, method)(x * 4) for method in at_points],
                [getattr(empty, method)(x, first, second) for method in ("log_prob", "log_cdf", "log_survival")],
                built("kl_loss", name, first, second),
                empty.cross_entropy(name, first * 2, second * 2, first, second),
            )

        first, second = uniform(ms, -2, -1, 2), uniform(ms, 2, 3, 2)
        shapes = built.sample((3,)).shape, empty.sample((), first, second).shape
        return differentiate(ms, run, uniform(ms, -1, 1, 3, 1), first, second), shapes

    return options(atol=1e-4)(case)


CASES |= {name: _distribution(name) for name in ("Normal", "Uniform")}


@options(traced=False)
def confusion_matrix_metric(ms):
    names = (
        "sensitivity", "specificity", "precision", "negative predictive value", "miss rate", "fall out",
        "false discovery rate", "false omission rate", "prevalence threshold", "threat score", "accuracy",
        "balanced accuracy", "f1 score", "matthews correlation coefficient", "fowlkes mallows index", "informedness",
        "markedness",
    )  # fmt: skip
    batches = [(randint(ms, 0, 2, count, 3, 5), randint(ms, 0, 2, count, 3, 5)) for count in (3, 1)]
    results = []
    for arguments in [(False, name) for name in names] + [(True, "recall"), (True, "tpr", True), (False, "ppv", True)]:
        metric = ms.nn.ConfusionMatrixMetric(*arguments)
        metric.clear()
        for batch in batches:
            metric.update(*batch)
        results.append(metric.eval())
    return results


@options(traced=False)
def roc(ms):
    def curves(metric, *batch):
        metric.clear()
        metric.update(*map(ms.Tensor, batch))
        return [[np.asarray(part, np.float64).tolist() for part in parts] for parts in metric.eval()]

    return (
        curves(ms.nn.ROC(), [0.1, 0.4, 0.4, 0.8, 0.3], [0, 1, 0, 1, 1]),
        curves(ms.nn.ROC(pos_label=2), [3, 1, 4, 2], [0, 1, 2, 3]),
    )
