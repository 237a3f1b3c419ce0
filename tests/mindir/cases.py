"""Networks to export. Each function returns one, and its inputs as arrays."""

import numpy as np
import torch
import torch.nn.functional as F

import cellnet
from cellnet import nn, ops

CALLS = 3


def normal(*shape, seed=0):
    return np.random.RandomState(seed).standard_normal(shape).astype(np.float32)


def step(network, optimizer=nn.Momentum, **settings):
    loss = nn.SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean")
    chosen = optimizer(network.trainable_params(), 0.05, **settings or {"momentum": 0.9})
    return nn.TrainOneStepCell(nn.WithLossCell(network, loss), chosen).set_train()


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


class Torch(nn.Cell):
    """Runs a function of torch's tensors."""

    def __init__(self, function):
        super().__init__()
        self.module = Module(function)

    def construct(self, *inputs):
        return self.module(*inputs)


def with_gradient(function, *inputs):
    cell = Torch(function)

    def total(*xs):
        outputs = cell(*xs)
        floats = [y.flatten() for y in outputs if y.dtype == cellnet.float32]
        return sum((y * cellnet.Tensor(np.cos(np.arange(y.size), dtype=np.float32))).sum() for y in floats), outputs

    return cellnet.value_and_grad(total, 0, has_aux=True), inputs


def convolutions():
    network = nn.SequentialCell(
        nn.Conv2d(2, 4, 3, stride=2, has_bias=True),
        nn.BatchNorm2d(4),
        nn.ReLU(),
        nn.Conv2dTranspose(4, 4, 3, stride=2),
        nn.MaxPool2d(2, 2),
        nn.Conv2d(4, 4, 2, pad_mode="pad", padding=1, dilation=2, group=2),
        nn.AvgPool2d(2, 2),
        nn.Flatten(),
        nn.Dense(16, 3),
    )
    return step(network), [normal(4, 2, 8, 8), np.int32([0, 1, 2, 1])]


class Sequences(nn.Cell):
    def __init__(self):
        super().__init__()
        self.table, self.lstm = nn.Embedding(5, 4), nn.LSTM(4, 4, batch_first=True)
        self.attention, self.norm = nn.MultiheadAttention(4, 2, batch_first=True), nn.LayerNorm((4,))

    def construct(self, ids):
        x = self.lstm(self.table(ids))[0]
        return self.norm(x + self.attention(x, x, x, need_weights=False)[0]).mean(1)


def sequences():
    return step(Sequences(), nn.SGD, momentum=0.5), [np.int32([[0, 1], [4, 1], [2, 2]]), np.int32([3, 0, 1])]


def loss_scale():
    """The first step overflows, and the masked branch skips its update."""
    network = nn.Dense(3, 2)
    with_loss = nn.WithLossCell(network, nn.MSELoss())
    scale = nn.DynamicLossScaleUpdateCell(2.0**127, 2**16, 1000)
    cell = nn.TrainOneStepWithLossScaleCell(with_loss, nn.Adam(network.trainable_params(), 0.1), scale)
    return cell.set_train(), [30 * normal(4, 3), normal(4, 2)]


class Swap(nn.Cell):
    def __init__(self):
        super().__init__()
        self.a, self.b = cellnet.Parameter(normal(2)), cellnet.Parameter(normal(2, seed=1))

    def construct(self):
        a, b = self.a.value(), self.b.value()
        ops.assign(self.a, b)
        ops.assign(self.b, a)
        return a.reshape(1, 2), [b]


def swap():
    return Swap(), []


def elementwise():
    names = "abs acos asin asinh atan atanh ceil cos cosh erf erfc exp expm1 floor log log1p neg reciprocal round rsqrt"
    names += " sigmoid sign sin sinh sqrt tan tanh trunc log2"

    def function(x, n):
        own = [getattr(torch, name)(x.abs() / 4) for name in names.split()]
        pairs = [op(x, n) for op in (torch.atan2, torch.fmod, torch.remainder, torch.maximum, torch.minimum, torch.div)]
        whole = [n // 2, n.div(-2, rounding_mode="trunc"), n & 6, n | 1, n ^ 5, ~n, torch.add(n, n, alpha=2)]
        truths = [x < n, x <= 0.1, n >= 2, n == 3, (x > 0) & (n != 3), (x > 0).logical_or(n > 2).logical_xor(n < 0)]
        return [*own, *pairs, *whole, *truths, (x.abs() + 1).acosh(), x**2, x.logical_and(n).logical_not(), x.isnan()]

    return Torch(function), [normal(2, 3), np.int32([3, -5, 2])]


def indices():
    def function(x, at):
        put, column = x.clone(), at.view(1, 2, 1).expand(2, 2, 4)
        put[:, at, 1:] = x[0, :2, :3] * 2
        put[1, 1, ::2] = 5
        put[put > 1] = 0.5
        picked = [
            x[:, at - 3],
            x[at // 2, :, at],
            x.gather(1, column),
            x.scatter_add(1, column, x[:, :2]),
            x.index_select(2, at),
        ]
        moved = [x.flip(1), x.roll(1, 2), x.diagonal(0, 1, 2), x.repeat(1, 2, 1), F.pad(x, (1, 2), "reflect")]
        return [put, *picked, *moved, F.pad(x, (1, -1), value=2.0), *x.split([1, 2], 1), x.tril(), x[:0].sum()]

    return with_gradient(function, normal(2, 3, 4), np.int64([2, 0]))


def reductions():
    def function(x):
        found = [*x.max(1), *x.min(0, True), x.argmax(), *x.topk(2, 1, largest=False), *x.sort(), (x > 2).any(1)]
        return [*found, x.var(1), x.cumsum(-1), x.detach().prod(2), x.logsumexp(0), x.softmax(1), (x > 0).sum()]

    return with_gradient(function, normal(2, 3, 4))


def windows():
    weight = torch.from_numpy(normal(2, 5, 2))

    def function(x):
        return [
            F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
            F.max_pool2d(x, 3, 2, 1, ceil_mode=True),
            F.interpolate(x, (3, 9), mode="bilinear"),
            F.conv1d(x[0], weight, stride=3),
            F.group_norm(x, 2, weight[0, 0], weight[1, 0]),
        ]

    return with_gradient(function, normal(1, 2, 5, 6))


def extremes():
    """Where MindSpore's own primitives give other results than torch's."""

    def function(scores, halves, large):
        whole = [large % 1000, large // -7, large.fmod(1000003), large.floor(), (large > 0).sort()[0]]
        return [scores.softmax(1)[2], halves.sum() / 65536, halves.cumsum(0)[-1], *whole]

    scores = np.float32([[0, 2, 1], [-np.inf] * 3, [0, 2, 1]])
    return Torch(function), [scores, np.ones(4096, np.float16), np.int64([1234567890123456789, -(2**62) - 1])]


def draws():
    """Its results are True, unless the draws have the wrong distribution."""
    dropout = nn.Dropout(p=0.25).set_train()

    def function(x):
        noise = ops.standard_normal(x.shape)
        return ((dropout(x) == 0).astype("float32").mean() - 0.25).abs() < 0.03, (noise.std() - 1).abs() < 0.05

    return function, [np.ones((100, 100), np.float32)]


CASES = [convolutions, sequences, loss_scale, swap, elementwise, indices, reductions, windows, extremes, draws]


def exported(case, path):
    """Export a case. Returns its inputs, and the flat results of `CALLS` calls under cellnet."""
    cellnet.set_seed(0)
    network, inputs = case()
    cellnet.export(network, *inputs, file_name=path, file_format="MINDIR")
    tensors = list(map(cellnet.Tensor, inputs))
    return inputs, [[y.asnumpy().copy() for y in flat(network(*tensors))] for _ in range(CALLS)]


def flat(value):
    return [leaf for item in value for leaf in flat(item)] if isinstance(value, tuple | list) else [value]
