"""Attention, and the Transformer's encoder."""

import copy
import math
from typing import Any

import torch
import torch.nn.functional as F

from cellnet import _checks, ops
from cellnet.common import Parameter, Tensor, float32
from cellnet.common._wrapping import unwrap, wrap
from cellnet.nn.cell import Cell
from cellnet.nn.layer import _weights
from cellnet.nn.layer.activation import get_activation
from cellnet.nn.layer.basic import Dense, Dropout
from cellnet.nn.layer.container import CellList
from cellnet.nn.layer.normalization import LayerNorm

__all__ = ["MultiheadAttention", "TransformerEncoder", "TransformerEncoderLayer"]


class MultiheadAttention(Cell):
    """``softmax(q @ k.T / sqrt(head_dim) + mask) @ v`` in each head, between linear projections.

    The inputs have shape (length, batch, features), or no batch. A call returns the output and the attention weights,
    or with ``need_weights=False`` a tuple of the output alone.

    `key_padding_mask` has shape (batch, keys), and `attn_mask` (queries, keys) or (batch * num_heads, queries, keys).
    True in a mask forbids attention, and a floating mask is added to the scores. A query that may attend to
    nothing gets weights of zero.

    Args:
        dropout: In training, the share of the attention weights that is dropped.
        add_bias_kv: Append a trained key and value.
        add_zero_attn: Append a key and a value of zeros.
        kdim: The keys' features, if not `embed_dim`.
        vdim: The values' features, if not `embed_dim`.
        batch_first: The inputs and the output have the batch before the length.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        has_bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        dtype: Any = float32,
    ) -> None:
        super().__init__()
        owner = "MultiheadAttention"
        self.embed_dim = _checks.integer(owner, "embed_dim", embed_dim)
        self.num_heads = _checks.integer(owner, "num_heads", num_heads)
        if embed_dim % num_heads:
            raise ValueError(f"{owner}: num_heads={num_heads} must divide embed_dim={embed_dim}.")
        self.head_dim = embed_dim // num_heads
        self.kdim = embed_dim if kdim is None else _checks.integer(owner, "kdim", kdim)
        self.vdim = embed_dim if vdim is None else _checks.integer(owner, "vdim", vdim)
        self.dropout = _checks.number(owner, "dropout", dropout, maximum=1.0)
        self.add_zero_attn = _checks.flag(owner, "add_zero_attn", add_zero_attn)
        self.batch_first = _checks.flag(owner, "batch_first", batch_first)
        _checks.flag(owner, "add_bias_kv", add_bias_kv)

        def parameter(name: str, wanted: bool, init: str, *shape: int) -> Parameter | None:
            return _weights.parameter(owner, name, init, shape, dtype) if wanted else None

        joint = self.kdim == self.vdim == embed_dim
        self.in_proj_weight = parameter("in_proj_weight", joint, "xavier_uniform", 3 * embed_dim, embed_dim)
        self.q_proj_weight = parameter("q_proj_weight", not joint, "xavier_uniform", embed_dim, embed_dim)
        self.k_proj_weight = parameter("k_proj_weight", not joint, "xavier_uniform", embed_dim, self.kdim)
        self.v_proj_weight = parameter("v_proj_weight", not joint, "xavier_uniform", embed_dim, self.vdim)
        self.in_proj_bias = parameter("in_proj_bias", has_bias, "zeros", 3 * embed_dim)
        self.bias_k = parameter("bias_k", add_bias_kv, "xavier_normal", 1, 1, embed_dim)
        self.bias_v = parameter("bias_v", add_bias_kv, "xavier_normal", 1, 1, embed_dim)
        self.out_proj = Dense(embed_dim, embed_dim, has_bias=has_bias, dtype=dtype)

    def construct(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
    ) -> tuple[Tensor, ...]:
        self._check_inputs(query, key, value)
        batch = query.shape[:-2] if self.batch_first else query.shape[1:-1]
        q, k, v = self._project(query, key, value)
        scores = q.shape[2], k.shape[2]
        mask = self._mask("attn_mask", attn_mask, q, scores, (q.shape[0] * self.num_heads, *scores))
        if mask is not None and mask.ndim == 3:
            mask = mask.unflatten(0, (-1, self.num_heads))
        padding = self._mask("key_padding_mask", key_padding_mask, q, (*batch, scores[1]))
        if padding is not None:
            padding = padding.reshape(q.shape[0], 1, 1, -1)
            mask = padding if mask is None else mask + padding
        k, v = self._extended(k, self.bias_k), self._extended(v, self.bias_v)
        if mask is not None and k.shape[2] > scores[1]:
            mask = F.pad(mask, (0, k.shape[2] - scores[1]))
        heads, attention = _attend(q, k, v, mask, self.dropout if self.training else 0.0, need_weights)
        joined = (heads.transpose(1, 2) if self.batch_first else heads.permute(2, 0, 1, 3)).reshape(query.shape)
        output = self.out_proj(wrap(joined))
        if attention is None:
            return (output,)
        attention = attention.mean(1) if average_attn_weights else attention
        return output, wrap(attention if batch else attention[0])

    def _check_inputs(self, query: Tensor, key: Tensor, value: Tensor) -> None:
        def batch(x: Tensor) -> tuple[int, ...]:
            return x.shape[:-2] if self.batch_first else x.shape[1:-1]

        for x in query, key, value:
            _weights.check_floating(self, x)
        fits = (
            query.ndim == key.ndim in (2, 3)
            and batch(query) == batch(key)
            and key.shape[:-1] == value.shape[:-1]
            and (query.shape[-1], key.shape[-1], value.shape[-1]) == (self.embed_dim, self.kdim, self.vdim)
        )
        if not fits:
            raise ValueError(
                f"{self._describe()} expects a query, a key and a value of shape "
                f"({'batch, length' if self.batch_first else 'length, batch'}, features) with {self.embed_dim}, "
                f"{self.kdim} and {self.vdim} features, one batch size, and as many keys as values, but got "
                f"{query.shape}, {key.shape} and {value.shape}. Check batch_first and the sizes."
            )

    def _project(self, query: Tensor, key: Tensor, value: Tensor) -> list[torch.Tensor]:
        """The three projections, each of shape (batch, heads, length, head_dim)."""

        def linear(x: Tensor, weight: Any, bias: Tensor | None) -> torch.Tensor:
            return ops.dense(x, *_weights.for_input(self, x, weight, bias))._data

        def third(joint: Tensor | None, index: int) -> Tensor | None:
            return None if joint is None else wrap(joint._data.chunk(3)[index])

        def in_heads(data: torch.Tensor) -> torch.Tensor:
            data = data.unsqueeze(0) if data.ndim == 2 else data if self.batch_first else data.transpose(0, 1)
            return data.unflatten(2, (self.num_heads, self.head_dim)).transpose(1, 2)

        if query is key is value:  # One product in place of three.
            return [in_heads(part) for part in linear(query, self.in_proj_weight, self.in_proj_bias).chunk(3, -1)]
        inputs = (query, self.q_proj_weight), (key, self.k_proj_weight), (value, self.v_proj_weight)
        return [
            in_heads(linear(x, third(self.in_proj_weight, n) if own is None else own, third(self.in_proj_bias, n)))
            for n, (x, own) in enumerate(inputs)
        ]

    def _extended(self, data: torch.Tensor, bias: Tensor | None) -> torch.Tensor:
        """The keys or the values, with what `add_bias_kv` and `add_zero_attn` append."""
        if bias is not None:
            row = bias._data.to(data.dtype).reshape(self.num_heads, 1, -1)
            data = torch.cat([data, row.expand(data.shape[0], -1, -1, -1)], 2)
        return F.pad(data, (0, 0, 0, 1)) if self.add_zero_attn else data

    def _mask(self, name: str, mask: Tensor | None, q: torch.Tensor, *shapes: tuple[int, ...]) -> torch.Tensor | None:
        """`mask` as what is added to the scores."""
        if mask is None:
            return None
        data = unwrap(mask)
        if data.shape not in shapes:
            raise ValueError(
                f"{self._describe()} expects {name} of shape {' or '.join(map(str, shapes))} but got "
                f"{tuple(data.shape)}. Check batch_first and the mask."
            )
        if data.is_floating_point():
            return data.to(q.dtype)
        if data.dtype not in (torch.bool, torch.uint8):
            raise TypeError(
                f"{self._describe()} expects {name} to be boolean or floating but got {wrap(data).dtype}. "
                "Convert it with astype(bool_), where True forbids attention."
            )
        return q.new_zeros(data.shape).masked_fill(data.bool(), -math.inf)

    def extend_repr(self) -> str:
        return f"embed_dim={self.embed_dim}, num_heads={self.num_heads}, batch_first={self.batch_first}"


def _attend(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, mask: torch.Tensor | None, dropout: float, need_weights: bool
) -> tuple[torch.Tensor, torch.Tensor | None]:
    # The fused kernel saves a GPU's memory. It has no second derivative, which the CPU is better off keeping.
    if q.is_cuda and not need_weights:
        return F.scaled_dot_product_attention(q, k, v, mask, dropout), None
    scores = (q * q.shape[-1] ** -0.5) @ k.transpose(2, 3)
    if mask is None:
        weights = scores.softmax(-1)
    else:
        # The softmax of nothing is NaN, which would spread to all gradients.
        empty = mask.isneginf().all(-1, keepdim=True)
        weights = (scores + mask.masked_fill(empty, 0)).softmax(-1).masked_fill(empty, 0)
    weights = ops.dropout(wrap(weights), dropout)._data
    return weights @ v, weights if need_weights else None


class TransformerEncoderLayer(Cell):
    """Self-attention, then two `Dense` layers. Each of the two blocks is added to its input, and normalized.

    The masks and `batch_first` are as for `MultiheadAttention`.

    Args:
        activation: ``'relu'``, ``'gelu'`` (the exact form), a function or a Cell.
        norm_first: Normalize each block's input, in place of the sum.
    """

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Any = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        dtype: Any = float32,
    ) -> None:
        super().__init__()
        self.self_attn = MultiheadAttention(d_model, nhead, dropout, batch_first=batch_first, dtype=dtype)
        self.dense1 = Dense(d_model, dim_feedforward, dtype=dtype)
        self.dropout = Dropout(p=dropout)
        self.dense2 = Dense(dim_feedforward, d_model, dtype=dtype)
        self.norm1 = LayerNorm((d_model,), epsilon=layer_norm_eps, dtype=dtype)
        self.norm2 = LayerNorm((d_model,), epsilon=layer_norm_eps, dtype=dtype)
        self.dropout1, self.dropout2 = Dropout(p=dropout), Dropout(p=dropout)
        self.norm_first = _checks.flag("TransformerEncoderLayer", "norm_first", norm_first)
        if not callable(activation):
            _checks.choice("TransformerEncoderLayer", "activation", activation, ("relu", "gelu"))
            activation = ops.relu if activation == "relu" else ops.gelu
        self.activation = get_activation(activation)

    def construct(
        self, src: Tensor, src_mask: Tensor | None = None, src_key_padding_mask: Tensor | None = None
    ) -> Tensor:
        def attend(x: Tensor) -> Tensor:
            return self.dropout1(self.self_attn(x, x, x, src_key_padding_mask, False, src_mask)[0])

        def feed_forward(x: Tensor) -> Tensor:
            return self.dropout2(self.dense2(self.dropout(self.activation(self.dense1(x)))))

        for block, norm in (attend, self.norm1), (feed_forward, self.norm2):
            src = src + block(norm(src)) if self.norm_first else norm(src + block(src))
        return src


class TransformerEncoder(Cell):
    """`num_layers` copies of `encoder_layer`, which all start with its weights, and then `norm` if there is one."""

    def __init__(self, encoder_layer: Cell, num_layers: int, norm: Cell | None = None) -> None:
        super().__init__()
        self.num_layers = _checks.integer("TransformerEncoder", "num_layers", num_layers)
        self.layers = CellList([copy.deepcopy(encoder_layer) for _ in range(num_layers)])
        self.norm = norm

    def construct(
        self, src: Tensor, src_mask: Tensor | None = None, src_key_padding_mask: Tensor | None = None
    ) -> Tensor:
        for layer in self.layers:
            src = layer(src, src_mask=src_mask, src_key_padding_mask=src_key_padding_mask)
        return src if self.norm is None else self.norm(src)
