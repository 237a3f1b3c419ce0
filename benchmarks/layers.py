"""The layers of a network, with their first weights. Each ``with_*`` module builds them in its own framework."""

from dataclasses import dataclass

import numpy as np

#: Of both normalizations. The frameworks' defaults differ.
NORM_EPSILON = 1e-5


@dataclass
class Conv:
    """`weight` has the shape (out, in / groups, height, width). A bias starts at zero, as every layer's does."""

    weight: np.ndarray
    stride: int = 1
    padding: int = 0
    has_bias: bool = False
    groups: int = 1


@dataclass
class Dense:
    """`weight` has the shape (out, in)."""

    weight: np.ndarray


@dataclass
class BatchNorm:
    channels: int


@dataclass
class LayerNorm:
    width: int


@dataclass
class Embedding:
    """A token's row of `table`, plus its position's row of `positions`."""

    table: np.ndarray
    positions: np.ndarray | None = None


@dataclass
class Recurrent:
    """An LSTM or a GRU over (batch, time, features). Both weights have the shape (gates * width, in)."""

    input_weight: np.ndarray
    hidden_weight: np.ndarray

    @property
    def kind(self) -> str:
        return "LSTM" if len(self.hidden_weight) == 4 * self.width else "GRU"

    @property
    def width(self) -> int:
        return self.hidden_weight.shape[1]


@dataclass
class Attention:
    """Self-attention with no mask. `inward` projects to queries, keys and values, in this order."""

    inward: Dense
    outward: Dense
    heads: int


@dataclass
class CausalAttention(Attention):
    """Each token attends to itself and those before it. It is written out: matmul, an added mask, softmax, matmul."""

    tokens: int

    @property
    def mask(self) -> np.ndarray:
        return np.triu(np.full((self.tokens, self.tokens), -1e9, np.float32), 1)


@dataclass
class Residual:
    """``body(x) + shortcut(x)``, where no layers mean `x` itself."""

    body: list["Layer"]
    shortcut: list["Layer"]


#: A layer with nothing to set is its name: "relu", "relu6", "silu", "gelu" (the exact form), "max_pool" and "mean_pool"
#: (2 x 2), "global_mean" (each channel's, as a 1 x 1 image), "time_mean" (each sequence's), "flatten" (a row for each
#: sample), "tokens" (a row for each token).
Layer = Conv | Dense | BatchNorm | LayerNorm | Embedding | Attention | Recurrent | Residual | str
