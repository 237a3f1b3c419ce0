"""The jobs that every contender runs: a network, an optimizer and data, with a cross-entropy loss.

Constant weights and data would drive the loss to exactly 0, where any two trainers agree. So they are random, and each
rank has its own data.
"""

import itertools
import math
import random
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from benchmarks.layers import (
    Attention,
    BatchNorm,
    CausalAttention,
    Conv,
    Dense,
    Embedding,
    Layer,
    LayerNorm,
    Recurrent,
    Residual,
)

RANDOM_CNNS = [f"cnn{number}" for number in range(5)]
RANDOM_MLPS = [f"mlp{number}" for number in range(5)]
SMALL = ["lenet", "mlp", "gelu_mlp", "resnet20", "transformer", *RANDOM_CNNS, *RANDOM_MLPS]
REAL_SIZE = ["resnet18", "mobilenet", "gpt", "lstm", "recommender"]
#: Generated networks of the same kind as one of those.
FAMILIES = {
    name: [f"{family}{number}" for number in range(3)]
    for name, family in {"resnet18": "wide", "mobilenet": "depthwise", "gpt": "attention", "lstm": "recurrent"}.items()
}
NAMES = [*REAL_SIZE, *itertools.chain(*FAMILIES.values()), *SMALL]

BATCHES = 64
MOMENTUM = 0.9
BETA1, BETA2, ADAM_EPSILON = 0.9, 0.999, 1e-8

Batch = tuple[np.ndarray, np.ndarray]
#: Trains on the batch with the given index, and reads the loss back.
Step = Callable[[int], float]


@dataclass
class Workload:
    layers: list[Layer]
    #: Of one sample: (channels, height, width), (features,) or (tokens,).
    shape: tuple[int, ...]
    batch: int
    #: "sgd", "momentum" or "adam".
    optimizer: str
    classes: int = 10
    #: With "bfloat16" or "float16" the weights stay float32, and each framework uses its own mixed precision.
    dtype: str = "float32"

    @property
    def learning_rate(self) -> float:
        return 1e-3 if self.optimizer == "adam" else 0.01

    @property
    def has_images(self) -> bool:
        return len(self.shape) == 3

    def batches(self, rank: int = 0, count: int = BATCHES, scale: int = 1) -> list[Batch]:
        """`count` batches of `scale` times the usual size."""
        draw = np.random.default_rng(1 + rank)
        shape = (self.batch * scale, *self.shape)

        def inputs() -> np.ndarray:
            if isinstance(self.layers[0], Embedding):
                return draw.integers(0, len(self.layers[0].table), shape, np.int32)
            return draw.standard_normal(shape, np.float32)

        labels = math.prod(shape) if "tokens" in self.layers else shape[0]
        return [(inputs(), draw.integers(0, self.classes, labels, np.int32)) for _ in range(count)]


def named(name: str) -> Workload:
    """The workload with one of the `NAMES`. Every call gives the same weights."""
    weights = _Weights()
    if generator := _GENERATORS.get(name[:-1]):
        return generator(weights, random.Random(name))
    return {
        "lenet": _lenet,
        "mlp": _mlp,
        "gelu_mlp": lambda weights: Workload(
            weights.perceptron(300, 640, 448, 10, between="gelu"), (300,), 128, "adam"
        ),
        "mobilenet": lambda weights: _mobilenet(weights, _MOBILENET, "relu6", side=64, batch=16),
        "lstm": lambda weights: _recurrent(weights, 4, [128, 256], tokens=100, batch=32),
        "recommender": _recommender,
        "resnet20": lambda weights: _resnet(weights, [16] * 3 + [32] * 3 + [64] * 3, batch=32),
        "resnet18": lambda weights: _resnet(weights, [64, 64, 128, 128, 256, 256, 512, 512], batch=16),
        "transformer": lambda weights: _transformer(weights, 2, 256, 4, tokens=64, vocabulary=1000, batch=8),
        "gpt": lambda weights: _transformer(weights, 4, 192, 6, tokens=512, vocabulary=4096, batch=2, causal=True),
    }[name](weights)


class _Weights:
    def __init__(self) -> None:
        self._draw = np.random.default_rng(0)

    def __call__(self, *shape: int) -> np.ndarray:
        return self._draw.normal(0, 1 / math.sqrt(math.prod(shape[1:])), shape).astype(np.float32)

    def perceptron(self, *widths: int, between: str = "relu") -> list[Layer]:
        layers: list[Layer] = []
        for inputs, outputs in itertools.pairwise(widths):
            layers += [Dense(self(outputs, inputs)), between]
        return layers[:-1]

    def normalized(self, inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> list[Layer]:
        weight = self(outputs, inputs // groups, kernel, kernel)
        return [Conv(weight, stride, kernel // 2, groups=groups), BatchNorm(outputs)]

    def classifier(self, channels: int) -> list[Layer]:
        return ["global_mean", "flatten", Dense(self(10, channels))]


def _lenet(weights: _Weights) -> Workload:
    """That of MindSpore's NCCL system test, which has no ReLU between its dense layers."""
    layers: list[Layer] = [Conv(weights(6, 3, 5, 5)), "relu", "max_pool"]
    layers += [Conv(weights(16, 6, 5, 5)), "relu", "max_pool", "flatten"]
    layers += [Dense(weights(120, 400)), Dense(weights(84, 120)), Dense(weights(10, 84))]
    return Workload(layers, (3, 32, 32), 32, "momentum")


def _mlp(weights: _Weights) -> Workload:
    return Workload(weights.perceptron(784, 1000, 1000, 10), (784,), 100, "adam")


def _resnet(weights: _Weights, widths: list[int], batch: int) -> Workload:
    normalized = weights.normalized
    layers = [*normalized(3, widths[0], 3), "relu"]
    for inputs, outputs in itertools.pairwise([widths[0], *widths]):
        stride = outputs // inputs
        body = [*normalized(inputs, outputs, 3, stride), "relu", *normalized(outputs, outputs, 3)]
        layers += [Residual(body, normalized(inputs, outputs, 1, stride) if stride > 1 else []), "relu"]
    return Workload([*layers, *weights.classifier(widths[-1])], (3, 32, 32), batch, "momentum")


#: Each block's width, stride, expansion and window.
_MOBILENET = [(24, 1, 6, 3), (32, 2, 6, 3), (32, 1, 6, 3), (64, 2, 6, 3), (64, 1, 6, 3), (96, 1, 6, 3)]
_MOBILENET += [(160, 2, 6, 3), (160, 1, 6, 3)]


def _mobilenet(
    weights: _Weights, blocks: list[tuple[int, int, int, int]], activation: str, side: int, batch: int
) -> Workload:
    inputs = blocks[0][0]
    layers = [*weights.normalized(3, inputs, 3, 2), activation]
    for outputs, stride, expansion, kernel in blocks:
        hidden = inputs * expansion
        body = [*weights.normalized(inputs, hidden, 1), activation]
        body += [*weights.normalized(hidden, hidden, kernel, stride, groups=hidden), activation]
        body += weights.normalized(hidden, outputs, 1)
        layers += [Residual(body, [])] if (outputs, stride) == (inputs, 1) else body
        inputs = outputs
    return Workload([*layers, *weights.classifier(inputs)], (3, side, side), batch, "momentum")


def _recurrent(weights: _Weights, gates: int, widths: list[int], tokens: int, batch: int) -> Workload:
    layers: list[Layer] = [Embedding(weights(5000, widths[0]))]
    for inputs, outputs in itertools.pairwise(widths):
        layers.append(Recurrent(weights(gates * outputs, inputs), weights(gates * outputs, outputs)))
    return Workload([*layers, "time_mean", Dense(weights(10, widths[-1]))], (tokens,), batch, "adam")


def _recommender(weights: _Weights) -> Workload:
    layers: list[Layer] = [Embedding(weights(400_000, 16)), "flatten", *weights.perceptron(416, 256, 128, 10)]
    return Workload(layers, (26,), 512, "adam")


def _transformer(
    weights: _Weights,
    depth: int,
    width: int,
    heads: int,
    tokens: int,
    vocabulary: int,
    batch: int,
    causal: bool = False,
) -> Workload:
    layers: list[Layer] = [Embedding(weights(vocabulary, width), weights(tokens, width))]
    for _ in range(depth):
        parts = Dense(weights(3 * width, width)), Dense(weights(width, width)), heads
        attention = CausalAttention(*parts, tokens) if causal else Attention(*parts)
        up, down = Dense(weights(4 * width, width)), Dense(weights(width, 4 * width))
        layers += [Residual([LayerNorm(width), attention], []), Residual([LayerNorm(width), up, "gelu", down], [])]
    layers += [LayerNorm(width), "tokens", Dense(weights(vocabulary, width))]
    return Workload(layers, (tokens,), batch, "adam", vocabulary)


# The generators were fixed before any of their networks was timed. To change one is to choose the results.


def _random_cnn(weights: _Weights, draw: random.Random) -> Workload:
    channels, side = draw.choice([1, 3]), draw.randint(24, 36)
    shape = (channels, side, side)
    layers: list[Layer] = []
    for _ in range(draw.randint(2, 4)):
        outputs, kernel = draw.randint(4, 32), draw.choice([3, 5] if side >= 8 else [3])
        padding = draw.choice([0, kernel // 2]) if side >= 6 else kernel // 2
        has_bias = draw.choice([False, True])
        layers += [Conv(weights(outputs, channels, kernel, kernel), 1, padding, has_bias), "relu"]
        channels, side = outputs, side + 2 * padding - kernel + 1
        pool = draw.choice(["max_pool", "max_pool", "mean_pool", None])
        if pool and side >= 4:
            layers.append(pool)
            side //= 2
    hidden = [draw.randint(32, 128) for _ in range(draw.randint(0, 2))]
    layers += ["flatten", *weights.perceptron(channels * side * side, *hidden, 10)]
    return Workload(layers, shape, draw.choice([size for size in range(17, 64) if size % 16]), "momentum")


def _random_mlp(weights: _Weights, draw: random.Random) -> Workload:
    widths = [draw.randint(32, 1024) for _ in range(draw.randint(2, 5))]
    batch, optimizer = draw.randint(16, 256), draw.choice(["sgd", "momentum", "adam"])
    return Workload(weights.perceptron(*widths, 10), (widths[0],), batch, optimizer)


def _random_wide_cnn(weights: _Weights, draw: random.Random) -> Workload:
    side, channels = draw.randint(24, 48), draw.choice([40, 48, 64, 80])
    shape = (3, side, side)
    layers = [*weights.normalized(3, channels, 3), "relu"]
    for stage in range(draw.randint(2, 3)):
        if stage:
            outputs, stride = draw.choice([channels * 3 // 2, channels * 2]), draw.randint(1, 2)
            layers += [*["max_pool"] * (stride == 1), *weights.normalized(channels, outputs, 3, stride), "relu"]
            channels = outputs
        for _ in range(draw.randint(1, 2)):
            body = [*weights.normalized(channels, channels, draw.choice([3, 3, 3, 5])), "relu"]
            body += weights.normalized(channels, channels, draw.choice([3, 3, 3, 1]))
            layers += [Residual(body, []), "relu"] if draw.choice([False, True]) else [*body, "relu"]
    return Workload([*layers, *weights.classifier(channels)], shape, draw.randint(6, 24), "momentum")


def _random_depthwise_cnn(weights: _Weights, draw: random.Random) -> Workload:
    width, blocks = draw.choice([16, 20, 24, 32]), []
    for index in range(draw.randint(4, 7)):
        width += index % 2 * draw.choice([8, 12, 16, 32])
        blocks.append((width, 1 + index % 2, draw.randint(3, 6), draw.choice([3, 3, 5])))
    activation = draw.choice(["relu", "relu6", "silu"])
    return _mobilenet(weights, blocks, activation, side=draw.randint(48, 96), batch=draw.randint(8, 24))


def _random_attention(weights: _Weights, draw: random.Random) -> Workload:
    depth, heads, size = draw.randint(2, 4), draw.randint(3, 8), draw.choice([24, 32, 48, 64])
    tokens, vocabulary = draw.randint(128, 768), draw.randint(1000, 6000)
    batch, causal = max(1, 1024 // tokens), draw.choice([True, True, False])
    return _transformer(weights, depth, heads * size, heads, tokens, vocabulary, batch, causal)


def _random_recurrent(weights: _Weights, draw: random.Random) -> Workload:
    widths = [draw.randint(32, 200), *[draw.randint(96, 400)] * draw.randint(1, 2)]
    return _recurrent(weights, draw.choice([3, 4]), widths, tokens=draw.randint(30, 150), batch=draw.randint(8, 64))


_GENERATORS = {
    "cnn": _random_cnn,
    "mlp": _random_mlp,
    "wide": _random_wide_cnn,
    "depthwise": _random_depthwise_cnn,
    "attention": _random_attention,
    "recurrent": _random_recurrent,
}
