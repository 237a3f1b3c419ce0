"""The workloads as a cellnet user writes them. With the import root changed, MindSpore runs this file too."""

from collections.abc import Callable

from benchmarks import layers
from benchmarks.workload import ADAM_EPSILON, BETA1, BETA2, MOMENTUM, Batch, Step, Workload
from cellnet import Parameter, Tensor, amp, bfloat16, float16, nn, ops


class Residual(nn.Cell):
    def __init__(self, layer: layers.Residual) -> None:
        super().__init__()
        self.body = network(layer.body)
        self.shortcut = network(layer.shortcut) if layer.shortcut else None

    def construct(self, x: Tensor) -> Tensor:
        return self.body(x) + (x if self.shortcut is None else self.shortcut(x))


class Embedding(nn.Cell):
    def __init__(self, layer: layers.Embedding) -> None:
        super().__init__()
        self.table = nn.Embedding(len(layer.table), layer.table.shape[1], embedding_table=Tensor(layer.table))
        self.positions = None if layer.positions is None else Parameter(Tensor(layer.positions), name="positions")

    def construct(self, ids: Tensor) -> Tensor:
        return self.table(ids) if self.positions is None else self.table(ids) + self.positions


class Recurrent(nn.Cell):
    def __init__(self, layer: layers.Recurrent) -> None:
        super().__init__()
        self.rnn = getattr(nn, layer.kind)(layer.input_weight.shape[1], layer.width, batch_first=True)
        self.rnn.w_ih_list[0].set_data(Tensor(layer.input_weight))
        self.rnn.w_hh_list[0].set_data(Tensor(layer.hidden_weight))
        for bias in self.rnn.b_ih_list[0], self.rnn.b_hh_list[0]:
            bias.set_data(ops.zeros_like(bias))

    def construct(self, x: Tensor) -> Tensor:
        return self.rnn(x)[0]


class Attention(nn.Cell):
    def __init__(self, layer: layers.Attention) -> None:
        super().__init__()
        self.attention = nn.MultiheadAttention(len(layer.outward.weight), layer.heads, batch_first=True)
        assert self.attention.in_proj_weight is not None
        self.attention.in_proj_weight.set_data(Tensor(layer.inward.weight))
        self.attention.out_proj = _cell(layer.outward)  # type: ignore[assignment]

    def construct(self, x: Tensor) -> Tensor:
        return self.attention(x, x, x, need_weights=False)[0]


class CausalAttention(nn.Cell):
    def __init__(self, layer: layers.CausalAttention) -> None:
        super().__init__()
        self.inward, self.outward, self.heads = _cell(layer.inward), _cell(layer.outward), layer.heads
        self.mask = Tensor(layer.mask)

    def construct(self, x: Tensor) -> Tensor:
        parts = self.inward(x).reshape(x.shape[0], x.shape[1], 3, self.heads, -1).transpose(2, 0, 3, 1, 4)
        scores = ops.matmul(parts[0], parts[1].swapaxes(2, 3)) * parts.shape[-1] ** -0.5
        weights = ops.softmax(scores + self.mask.astype(scores.dtype), -1)
        return self.outward(ops.matmul(weights, parts[2]).swapaxes(1, 2).reshape(x.shape))


class GlobalMean(nn.Cell):
    def construct(self, x: Tensor) -> Tensor:
        return x.mean((2, 3), True)


class TimeMean(nn.Cell):
    def construct(self, x: Tensor) -> Tensor:
        return x.mean(1)


class Tokens(nn.Cell):
    def construct(self, x: Tensor) -> Tensor:
        return x.reshape(-1, x.shape[-1])


def _cell(layer: layers.Layer) -> nn.Cell:
    match layer:
        case layers.Conv(weight, stride, padding, has_bias, groups):
            outputs, inputs, kernel, _ = weight.shape
            mode, bias = "pad" if padding else "valid", "zeros" if has_bias else None
            return nn.Conv2d(
                inputs * groups, outputs, kernel, stride, mode, padding, 1, groups, has_bias, Tensor(weight), bias
            )
        case layers.Dense(weight):
            return nn.Dense(weight.shape[1], len(weight), Tensor(weight), "zeros")
        case layers.BatchNorm(channels):
            return nn.BatchNorm2d(channels, eps=layers.NORM_EPSILON)
        case layers.LayerNorm(width):
            return nn.LayerNorm((width,), epsilon=layers.NORM_EPSILON)
        case layers.Embedding():
            return Embedding(layer)
        case layers.CausalAttention():
            return CausalAttention(layer)
        case layers.Attention():
            return Attention(layer)
        case layers.Recurrent():
            return Recurrent(layer)
        case layers.Residual():
            return Residual(layer)
    plain: dict[str, Callable[[], nn.Cell]] = {
        "relu": nn.ReLU,
        "relu6": nn.ReLU6,
        "silu": nn.SiLU,
        "gelu": lambda: nn.GELU(approximate=False),
        "max_pool": lambda: nn.MaxPool2d(2, 2),
        "mean_pool": lambda: nn.AvgPool2d(2, 2),
        "global_mean": GlobalMean,
        "time_mean": TimeMean,
        "flatten": nn.Flatten,
        "tokens": Tokens,
    }
    return plain[layer]()


def network(described: list[layers.Layer]) -> nn.Cell:
    return nn.SequentialCell([_cell(layer) for layer in described])


def train_cell(workload: Workload) -> nn.Cell:
    net, rate = network(workload.layers), workload.learning_rate
    if workload.dtype != "float32":
        net = amp.auto_mixed_precision(net, "O2", bfloat16 if workload.dtype == "bfloat16" else float16)
    optimizer: nn.Optimizer
    if workload.optimizer == "adam":
        optimizer = nn.Adam(net.trainable_params(), rate, BETA1, BETA2, ADAM_EPSILON)
    elif workload.optimizer == "momentum":
        optimizer = nn.Momentum(net.trainable_params(), rate, MOMENTUM)
    else:
        optimizer = nn.SGD(net.trainable_params(), rate)
    loss = nn.SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean")
    return nn.TrainOneStepCell(nn.WithLossCell(net, loss), optimizer).set_train()


def build(workload: Workload, batches: list[Batch]) -> Step:
    """The caller sets the context: graph mode, the device and, for several ranks, data parallelism."""
    train = train_cell(workload)
    data = [(Tensor(inputs), Tensor(labels)) for inputs, labels in batches]
    return lambda index: train(*data[index]).item()
