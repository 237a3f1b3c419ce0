"""Attention as functions."""

from typing import Any

import torch
import torch.nn.functional as F

from cellnet import _checks
from cellnet.common import Tensor, float32
from cellnet.common._tree import map_leaves
from cellnet.common._wrapping import unwrap, wrap
from cellnet.ops._declaration import op

_UNLIMITED = 2**31 - 1
#: For each layout, the order that gives (batch, heads, length, features) once H is split into heads and features.
_LAYOUTS = {"BNSD": (0, 1, 2, 3), "BSND": (0, 2, 1, 3), "BSH": (0, 2, 1, 3), "SBH": (1, 2, 0, 3)}


@op()
def flash_attention_score(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    head_num: int,
    real_shift: None = None,
    drop_mask: Tensor | None = None,
    padding_mask: None = None,
    attn_mask: Tensor | None = None,
    prefix: None = None,
    actual_seq_qlen: None = None,
    actual_seq_kvlen: None = None,
    keep_prob: float = 1.0,
    scalar_value: float = 1.0,
    pre_tokens: int = _UNLIMITED,
    next_tokens: int = _UNLIMITED,
    inner_precise: int = 0,
    input_layout: str = "BSH",
    sparse_mode: int = 0,
) -> Tensor:
    """``softmax(scalar_value * query @ key.T) @ value`` in each head. Keys and values may have fewer heads.

    Args:
        drop_mask: Not read: with a `keep_prob` below 1, a new mask is drawn.
        attn_mask: True or 1 forbids attention. With one, `pre_tokens` and `next_tokens` limit how far a query sees.
        input_layout: ``'BSH'``, ``'SBH'``, ``'BNSD'`` or ``'BSND'``: batch, sequence, hidden, heads and their size.
        sparse_mode: 0 or 1 for `attn_mask`. 2 and 3 are causal, aligned at the first key and at the last.
    """
    owner = "flash_attention_score"
    absent = {"real_shift": real_shift, "padding_mask": padding_mask, "prefix": prefix}
    for name, given in {**absent, "actual_seq_qlen": actual_seq_qlen, "actual_seq_kvlen": actual_seq_kvlen}.items():
        if given is not None:
            raise NotImplementedError(f"{owner}: {name} is not implemented. Write the attention with matmul.")
    order = _LAYOUTS[_checks.choice(owner, "input_layout", input_layout, _LAYOUTS)]
    q, k, v = map(unwrap, (query, key, value))
    if "H" in input_layout:
        q, k, v = (data.unflatten(2, (-1, query.shape[2] // head_num)) for data in (q, k, v))
    q, k, v = (data.permute(order) for data in (q, k, v))
    ahead = torch.arange(k.shape[2], device=q.device) - torch.arange(q.shape[2], device=q.device)[:, None]
    allowed = None
    if _checks.choice(owner, "sparse_mode", sparse_mode, (0, 1, 2, 3)) > 1:
        allowed = ahead <= (k.shape[2] - q.shape[2] if sparse_mode == 3 else 0)
    elif attn_mask is not None:
        allowed = unwrap(attn_mask) == 0
        allowed = allowed if sparse_mode else allowed & (ahead >= -pre_tokens) & (ahead <= next_tokens)
    grouped, dropout = q.shape[1] != k.shape[1], 1 - _checks.number(owner, "keep_prob", keep_prob, maximum=1)
    heads = F.scaled_dot_product_attention(q, k, v, allowed, dropout, scale=scalar_value, enable_gqa=grouped)
    heads = heads.movedim((0, 1, 2, 3), order)
    return wrap(heads.flatten(2) if "H" in input_layout else heads)


@op()
def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
    k_is_v: bool = False,
    q_is_k: bool = False,
    dtype: Any = float32,
) -> tuple[Tensor, Tensor]:
    """`nn.MultiheadAttention` with its weights as arguments. It returns the output and the attention weights.

    The inputs have shape (length, batch, features). The last three arguments are hints, which change nothing.
    """
    if is_causal and attn_mask is None:
        attn_mask = wrap(query._data.new_ones(query.shape[0], key.shape[0], dtype=torch.bool).triu(1))
    arguments = (
        query, key, value, embed_dim_to_check, num_heads, in_proj_weight, in_proj_bias, bias_k, bias_v, add_zero_attn,
        dropout_p, out_proj_weight, out_proj_bias, training, key_padding_mask, True, attn_mask,
        use_separate_proj_weight, q_proj_weight, k_proj_weight, v_proj_weight, static_k, static_v, average_attn_weights,
    )  # fmt: skip
    unwrapped = map_leaves(lambda item: item._data if isinstance(item, Tensor) else item, arguments)
    output, weights = F.multi_head_attention_forward(*unwrapped)
    return wrap(output), wrap(unwrap(weights))
