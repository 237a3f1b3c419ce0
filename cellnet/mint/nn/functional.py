"""PyTorch's ``torch.nn.functional`` on Tensors. Editors read ``functional.pyi``, which is generated."""

from typing import Any

import torch.nn.functional as F

from cellnet import _checks, _messages, ops
from cellnet.common import Tensor
from cellnet.common._wrapping import indices, optional_dtype, unwrap, wrap
from cellnet.mint._functions import conv2d, flatten
from cellnet.mint._table import Table, define, on_tensors, parse
from cellnet.ops import _labels
from cellnet.ops._shared import _reduced, _wide

_declare = Table(__name__)
__getattr__ = _messages.explain_lacking(__name__)

# Activations

_declare(F, "input", "hardsigmoid hardswish logsigmoid mish selu sigmoid tanh")
_declare(F, "input, lambd=0.5", "hardshrink softshrink")
_declare(F, "input, negative_slope=0.01", "leaky_relu")
_declare(F, "input, beta=1, threshold=20", "softplus")
_declare(F, "input, dim=-1", "glu")
_declare(F, "input, weight", "prelu")
_declare(ops, "input, approximate='none'", "gelu")


def _written(input: Tensor, result: Tensor, inplace: bool) -> Tensor:
    # torch's own in-place forms would overwrite values that a gradient needs, and refuse a Parameter.
    return input.copy_(result) if inplace and result._data is not input._data else result


def _with_inplace(name: str, arguments: str, has_flag: bool = True, has_twin: bool = True) -> None:
    """Declare torch's activation `name` with an ``inplace`` flag, and its twin ``<name>_``."""
    result = f"call({', '.join(parse(arguments).parameters)})"
    forms = {name: (f"{arguments}, inplace=False", "inplace")} if has_flag else {}
    for spelling, (signature, flag) in (forms | ({f"{name}_": (arguments, "True")} if has_twin else {})).items():
        body = f"return written(input, {result}, {flag})"
        function = define(spelling, signature, body, call=on_tensors(getattr(F, name)), written=_written)
        function.__doc__, function.__annotations__["return"] = f"See ``torch.nn.functional.{name}``.", "Tensor"
        _declare.add(function)


_with_inplace("relu", "input")
_with_inplace("elu", "input, alpha=1.0")
_with_inplace("hardtanh", "input, min_val=-1.0, max_val=1.0")
_with_inplace("threshold", "input, threshold, value")
_with_inplace("relu6", "input", has_twin=False)
_with_inplace("silu", "input", has_twin=False)
_with_inplace("sigmoid", "input", has_flag=False)


@_declare.add
def softmax(input: Tensor, dim: int | None = None, dtype: Any = None) -> Tensor:
    """``exp(input)``, scaled to sum to 1. By default `dim` is 0 for an input with 0, 1 or 3 axes, and otherwise 1."""
    return wrap(unwrap(input).softmax(_softmax_axis(input, dim), optional_dtype(dtype)))


@_declare.add
def log_softmax(input: Tensor, dim: int | None = None, *, dtype: Any = None) -> Tensor:
    """The logarithm of `softmax`, computed without overflow."""
    return wrap(unwrap(input).log_softmax(_softmax_axis(input, dim), optional_dtype(dtype)))


def _softmax_axis(input: Tensor, dim: int | None) -> int:
    return int(input.ndim not in (0, 1, 3)) if dim is None else dim


# Products, windows and images

_CONV = "input, weight, bias=None, stride=1, padding=0"
_POOL = "input, kernel_size, stride=None, padding=0"
_RESIZE = "input, size=None, scale_factor=None, mode='nearest', align_corners=None"
_declare(ops, "input, weight, bias=None", "linear=dense")
_declare(F, f"{_CONV}, dilation=1, groups=1", "conv1d conv3d")
_declare.add(conv2d, "conv2d")
_declare(F, f"{_CONV}, output_padding=0, groups=1, dilation=1", "conv_transpose2d")
_declare(F, f"{_POOL}, ceil_mode=False, count_include_pad=True", "avg_pool1d")
_declare(F, f"{_POOL}, ceil_mode=False, count_include_pad=True, divisor_override=None", "avg_pool2d avg_pool3d")
_declare(F, f"{_POOL}, dilation=1, ceil_mode=False, return_indices=False", "max_pool2d", "Any")
_declare(F, "input, indices, kernel_size, stride=None, padding=0, output_size=None", "max_unpool2d")
_declare(F, "input, output_size", "adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d")
_declare(F, "input, output_size, return_indices=False", "adaptive_max_pool1d adaptive_max_pool2d", "Any")
_declare(F, "input, output_size, kernel_size, dilation=1, padding=0, stride=1", "fold")
_declare(F, "input, kernel_size, dilation=1, padding=0, stride=1", "unfold")
_declare(ops, f"{_RESIZE}, recompute_scale_factor=None", "interpolate")
_declare(ops, _RESIZE, "upsample")
_declare(F, "input, upscale_factor", "pixel_shuffle")
_declare(F, "input, pad, mode='constant', value=None", "pad")
_declare.add(flatten, "flatten")
_declare(ops, "input, grid, mode='bilinear', padding_mode='zeros', align_corners=None", "grid_sample")

# Dropout and lookups


@_declare.add
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """In training, zero each element with probability `p` and divide the others by ``1 - p``."""
    return _written(input, ops.dropout(input, p, training), inplace)


@_declare.add
def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels, which are axis 1."""
    if not training:
        return input
    mask = ops.dropout(ops.ones((*input.shape[:2], *[1] * (input.ndim - 2)), input.dtype), p)
    return _written(input, input * mask, inplace)


@_declare.of_torch
def embedding(
    input: Any,
    weight: Any,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
) -> Tensor:
    """The row of `weight` for each id. Row `padding_idx` gets no gradient, and `max_norm` shrinks rows in place."""
    advice = f". Ids must be from 0 to {len(weight) - 1}, or the table needs more rows."
    ids = _labels.in_range(indices(input), len(weight), "embedding got the id", advice)
    return F.embedding(ids, weight, padding_idx, max_norm, norm_type, scale_grad_by_freq)


@_declare.add
def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """A new last axis with a 1 at each label, in int64. A graph needs `num_classes`."""
    count = tensor.max().item() + 1 if num_classes == -1 else num_classes
    advice = f". Labels must be from 0 to {count - 1}, or num_classes must be larger."
    return ops.one_hot(wrap(_labels.in_range(indices(tensor), count, "one_hot got the label", advice)), count)


# Normalization

_declare(F, "input, p=2.0, dim=1, eps=1e-12", "normalize")
_declare(ops, "input, normalized_shape, weight=None, bias=None, eps=1e-05", "layer_norm")
_declare(ops, "input, num_groups, weight=None, bias=None, eps=1e-05", "group_norm")
_STATISTICS = "running_mean, running_var, weight=None, bias=None, training=False, momentum=0.1"
_declare(ops, f"input, {_STATISTICS}, eps=1e-05", "batch_norm")

# Losses

_declare(ops, "input, target, reduction='mean'", "l1_loss mse_loss")
_declare(ops, "input, target, reduction='mean', beta=1.0", "smooth_l1_loss")
_declare(ops, "input, target, weight=None, reduction='mean'", "binary_cross_entropy")
_declare(ops, "input, target, weight=None, reduction='mean', pos_weight=None", "binary_cross_entropy_with_logits")
_declare(ops, "input, target, weight=None, ignore_index=-100, reduction='mean'", "nll_loss")
_declare(ops, "input, target, weight=None, ignore_index=-100, reduction='mean', label_smoothing=0.0", "cross_entropy")
_declare(ops, "input, target, reduction='mean'", "soft_margin_loss")
_declare(ops, "input1, input2, target, margin=0.0, reduction='mean'", "cosine_embedding_loss")


@_declare.add
def kl_div(input: Tensor, target: Tensor, reduction: str = "mean", log_target: bool = False) -> Tensor:
    """``target * (log(target) - input)``. ``'batchmean'`` divides the sum by the length of axis 0."""
    _checks.choice("kl_div", "reduction", reduction, ("mean", "batchmean", "sum", "none"))
    x, y = unwrap(input), unwrap(target)
    losses = F.kl_div(_wide(x), _wide(y), reduction="none", log_target=log_target)
    if reduction == "batchmean":
        losses, reduction = losses / (x.shape[0] if x.ndim else 1), "sum"
    return _reduced("kl_div", losses, reduction, x, y)
