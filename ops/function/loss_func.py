"""Losses as functions. Each computes in float32 at least, and returns the dtype of its inputs.

`reduction` is ``'mean'``, ``'sum'`` or ``'none'``. The private functions take the name that their errors begin with.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from cellnet import _checks
from cellnet.common import Tensor
from cellnet.common._wrapping import indices, unwrap, wrap
from cellnet.ops import _ctc, _labels
from cellnet.ops._declaration import op

_REDUCTIONS = ("mean", "sum", "none")
_BCE_EPSILON = 1e-12


@op()
def mse_loss(input: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    """``(input - target) ** 2``, after broadcasting."""
    x, y = unwrap(input), unwrap(target)
    return _reduced("mse_loss", (_wide(x) - _wide(y)).square(), reduction, x, y)


@op()
def l1_loss(input: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    """``abs(input - target)``, after broadcasting."""
    x, y = unwrap(input), unwrap(target)
    return _reduced("l1_loss", (_wide(x) - _wide(y)).abs(), reduction, x, y)


@op(primitive="SmoothL1Loss(beta, reduction)(prediction, target)")
def smooth_l1_loss(input: Tensor, target: Tensor, beta: float = 1.0, reduction: str = "none") -> Tensor:
    """With ``d = abs(input - target)``: ``d ** 2 / (2 * beta)`` below `beta`, and ``d - beta / 2`` from there."""
    return _smooth_l1("smooth_l1_loss", input, target, beta, reduction)


@op(primitive="BinaryCrossEntropy(reduction)(input, target, weight)")
def binary_cross_entropy(
    logits: Tensor, labels: Tensor, weight: Tensor | None = None, reduction: str = "mean"
) -> Tensor:
    """``-weight * (labels * log(p) + (1 - labels) * log(1 - p))``, where `logits` holds the probabilities `p`.

    1e-12 is added inside each logarithm. A probability outside 0 to 1 gives NaN.
    """
    return _bce("binary_cross_entropy", logits, labels, weight, reduction)


@op(primitive="BCEWithLogitsLoss(reduction)(input, target, weight, posWeight)")
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    pos_weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`binary_cross_entropy` of ``sigmoid(input)``, without overflow. `pos_weight` multiplies the first term."""
    return _bce_with_logits("binary_cross_entropy_with_logits", input, target, weight, pos_weight, reduction)


@op()
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`nll_loss` of the log-softmax of `input`. A floating `target` of `input`'s shape holds probabilities.

    >>> round(cross_entropy(Tensor([[0.0, 0.0]]), Tensor([1])).item(), 4)
    0.6931
    """
    return _cross_entropy("cross_entropy", input, target, weight, ignore_index, reduction, label_smoothing)


@op()
def nll_loss(
    inputs: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """``-weight[target] * inputs[target]``, with the classes along axis 1. The mean divides by the weights used.

    A label equal to `ignore_index` counts for nothing; any other that is no class is an error. `label_smoothing` is
    the share of each label that is spread evenly over the classes.
    """
    return _nll("nll_loss", inputs, target, weight, ignore_index, reduction, label_smoothing)


@op(primitive="KLDivLoss(reduction)")
def kl_div(logits: Tensor, labels: Tensor, reduction: str = "mean") -> Tensor:
    """``labels * (log(labels) - logits)``, where `logits` holds log-probabilities. The labels get no gradient.

    ``reduction='batchmean'`` divides the sum by the size of the first axis.
    """
    x, y = unwrap(logits), unwrap(labels).detach()
    losses = _wide(y) * (_wide(y).log() - _wide(x)).masked_fill(y <= 0, 0)
    if _checks.choice("kl_div", "reduction", reduction, (*_REDUCTIONS, "batchmean")) == "batchmean":
        losses, reduction = losses / (losses.shape[0] if losses.ndim else 1), "sum"
    return _reduced("kl_div", losses, reduction, x)


@op()
def huber_loss(input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0) -> Tensor:
    """`delta` times `smooth_l1_loss` with ``beta=delta``."""
    pair = torch.broadcast_tensors(unwrap(input), unwrap(target))
    return _of_torch(F.huber_loss, reduction, *pair, delta=delta)


@op(primitive="SoftMarginLoss(reduction)")
def soft_margin_loss(input: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    """``log(1 + exp(-target * input))``, for targets of -1 and 1."""
    x, y = _alike("soft_margin_loss", input, target)
    return _reduced("soft_margin_loss", F.softplus(-_wide(y).detach() * _wide(x)), reduction, x)


@op()
def multilabel_soft_margin_loss(
    input: Tensor, target: Tensor, weight: Tensor | None = None, reduction: str = "mean"
) -> Tensor:
    """For each row, the mean of `binary_cross_entropy_with_logits` over the classes."""
    weights = None if weight is None else unwrap(weight)
    return _of_torch(F.multilabel_soft_margin_loss, reduction, input, target, weight=weights)


@op()
def margin_ranking_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, reduction: str = "mean"
) -> Tensor:
    """``max(0, margin - target * (input1 - input2))``, for targets of -1 and 1."""
    return _of_torch(F.margin_ranking_loss, reduction, input1, input2, target, margin=margin)


@op()
def hinge_embedding_loss(inputs: Tensor, targets: Tensor, margin: float = 1.0, reduction: str = "mean") -> Tensor:
    """`inputs` where the target is 1, and ``max(0, margin - inputs)`` where it is -1."""
    return _of_torch(F.hinge_embedding_loss, reduction, inputs, targets, margin=margin)


@op()
def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, reduction: str = "mean"
) -> Tensor:
    """With the cosine `c` of two rows: ``1 - c`` where the target is 1, and ``max(0, c - margin)`` where it is -1."""
    return _of_torch(F.cosine_embedding_loss, reduction, input1, input2, target, margin=margin)


@op()
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """``max(0, margin + |anchor - positive| - |anchor - negative|)`` for each row, in the `p`-norm."""
    options = {"margin": float(margin), "p": p, "eps": eps, "swap": swap}
    return _of_torch(F.triplet_margin_loss, reduction, anchor, positive, negative, **options)


@op()
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> tuple[Tensor, Tensor]:
    """The connectionist temporal classification loss, and the logarithms of its forward variables.

    Args:
        log_probs: A log-softmax, of shape (time, batch, classes).
        targets: A padded row of labels for each sample.
        reduction: ``'mean'`` first divides each loss by its number of labels.
        zero_infinity: The loss is 0, and not infinite, where the labels do not fit in the time.
    """
    x, labels, counts = unwrap(log_probs), indices(targets), indices(target_lengths)
    width = 2 * labels.shape[-1] + 1
    losses, _, alphas = _ctc.losses(_wide(x), labels, indices(input_lengths), counts, blank, width)
    losses = losses.masked_fill(losses.isinf(), 0) if zero_infinity else losses
    losses = losses / counts.clamp(min=1) if reduction == "mean" else losses
    return _reduced("ctc_loss", losses, reduction, x), wrap(alphas.to(x.dtype))


def _of_torch(loss: Callable[..., torch.Tensor], reduction: str, *inputs: Any, **options: Any) -> Tensor:
    given = list(map(unwrap, inputs))
    losses = loss(*(x.to(_wide_dtype(given[0])) for x in given), reduction="none", **options)
    return _reduced(loss.__name__, losses, reduction, given[0])


def _smooth_l1(owner: str, input: Tensor, target: Tensor, beta: float, reduction: str) -> Tensor:
    x, y = _alike(owner, input, target)
    losses = F.smooth_l1_loss(_wide(x), _wide(y), reduction="none", beta=_checks.number(owner, "beta", beta))
    return _reduced(owner, losses, reduction, x, y)


def _bce(owner: str, input: Tensor, target: Tensor, weight: Tensor | None, reduction: str) -> Tensor:
    x, y = _alike(owner, input, target)
    p, q = _wide(x), _wide(y)
    # torch's own raises on NaN, which a step that overflows must survive.
    losses = -(q * (p + _BCE_EPSILON).log() + (1 - q) * (1 - p + _BCE_EPSILON).log())
    # MindSpore's gradient stays 0 where a probability of exactly 0 or 1 is right.
    losses = torch.where((p == q) & (p * (1 - p) == 0), 0, losses)
    return _reduced(owner, _weighted(losses, weight), reduction, x)


def _bce_with_logits(
    owner: str, input: Tensor, target: Tensor, weight: Tensor | None, pos_weight: Tensor | None, reduction: str
) -> Tensor:
    x, y = _alike(owner, input, target)
    z, q = _wide(x), _wide(y)
    losses = -(_weighted(q * F.logsigmoid(z), pos_weight) + (1 - q) * F.logsigmoid(-z))
    return _reduced(owner, _weighted(losses, weight), reduction, x)


def _cross_entropy(
    owner: str, input: Tensor, target: Tensor, weight: Any, ignore_index: int, reduction: str, smoothing: float
) -> Tensor:
    x, y = unwrap(input), unwrap(target)
    if x.shape == y.shape and y.is_floating_point():
        losses = F.cross_entropy(
            _wide(x),
            y.to(_wide_dtype(x)),
            _class_weights(owner, weight, x),
            reduction="none",
            label_smoothing=_checks.number(owner, "label_smoothing", smoothing, maximum=1),
        )
        return _reduced(owner, losses, reduction, x)
    scores = wrap(_wide(x).log_softmax(_class_axis(x)))
    return wrap(_nll(owner, scores, target, weight, ignore_index, reduction, smoothing)._data.to(_result_dtype(x)))


def _nll(
    owner: str, input: Tensor, target: Tensor, weight: Any, ignore_index: int, reduction: str, smoothing: float = 0.0
) -> Tensor:
    x, y = unwrap(input), unwrap(target)
    axis = _class_axis(x)
    expected = (*x.shape[:axis], *x.shape[axis + 1 :])
    if x.ndim == 0 or y.shape != expected:
        is_last = x.ndim > 2 and y.shape == x.shape[:-1]
        advice = " With the classes last, pass logits.flatten(end_dim=-2) and labels.flatten()." * is_last
        raise ValueError(
            f"{owner} expects class numbers of shape {expected} for logits of shape {tuple(x.shape)}, but got "
            f"{tuple(y.shape)}. The classes go along axis 1 of the logits, and the labels have no such axis.{advice}"
        )
    scores, weights = _wide(x), _class_weights(owner, weight, x)
    labels = _labels.checked(y, x.shape[axis], owner, ignore_index)
    counted = labels != ignore_index
    losses = F.nll_loss(scores, labels, weights, ignore_index=ignore_index, reduction="none")
    if _checks.number(owner, "label_smoothing", smoothing, maximum=1):
        spread = scores.movedim(axis, -1) if weights is None else scores.movedim(axis, -1) * weights
        losses = (1 - smoothing) * losses - smoothing * torch.where(counted, spread.mean(-1), 0)
    if reduction != "mean":
        return _reduced(owner, losses, reduction, x)
    shares = counted if weights is None else weights.take(labels * counted) * counted
    return wrap((losses.sum() / shares.sum()).to(_result_dtype(x)))


def _softmax_cross_entropy(owner: str, logits: Tensor, labels: Tensor, sparse: bool) -> Tensor:
    """The loss of each row of `logits`, in float32 at least."""
    x, y = unwrap(logits), unwrap(labels)
    if x.ndim != 2 or y.shape != (x.shape[:1] if sparse else x.shape):
        raise ValueError(
            f"{owner} with sparse={sparse} expects logits of shape (batch, classes) and labels of shape "
            f"{'(batch,)' if sparse else '(batch, classes)'}, but got {tuple(x.shape)} and {tuple(y.shape)}. "
            "Class numbers need sparse=True, and one-hot rows sparse=False."
        )
    z = _wide(x)
    if sparse:
        return wrap(F.nll_loss(z.log_softmax(1), _labels.checked(y, x.shape[1], owner), reduction="none"))
    # MindSpore's gradient is ``softmax - labels`` even where a row does not sum to 1, and the labels get none.
    rows, normalizer = y.detach().to(z.dtype), z.logsumexp(1)
    return wrap((1 - rows.sum(1)) * (normalizer - normalizer.detach()) - (rows * z.log_softmax(1)).sum(1))


def _class_axis(x: torch.Tensor) -> int:
    return 1 if x.ndim > 1 else 0


def _class_weights(owner: str, weight: Tensor | None, x: torch.Tensor) -> torch.Tensor | None:
    if weight is None:
        return None
    weights, classes = unwrap(weight), x.shape[_class_axis(x)]
    if weights.shape != (classes,):
        raise ValueError(f"{owner} needs one weight for each of {classes} classes, but got {tuple(weights.shape)}.")
    return weights.detach().to(_wide_dtype(x))


def _alike(owner: str, input: Tensor, target: Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    x, y = unwrap(input), unwrap(target)
    if x.shape != y.shape:
        raise ValueError(
            f"{owner} needs predictions and labels of one shape, but got {tuple(x.shape)} and {tuple(y.shape)}. "
            "Reshape the labels."
        )
    return x, y


def _weighted(losses: torch.Tensor, weight: Tensor | None) -> torch.Tensor:
    return losses if weight is None else losses * unwrap(weight).detach()


def _wide_dtype(x: torch.Tensor) -> torch.dtype:
    return torch.float64 if x.dtype == torch.float64 else torch.float32


def _wide(x: torch.Tensor) -> torch.Tensor:
    return x.to(_wide_dtype(x))


def _result_dtype(*inputs: torch.Tensor) -> torch.dtype:
    floating = [x.dtype for x in inputs if x.is_floating_point()] or [torch.float32]
    return torch.promote_types(floating[0], floating[-1])


def _reduced(owner: str, losses: torch.Tensor, reduction: str, *inputs: torch.Tensor) -> Tensor:
    if _checks.choice(owner, "reduction", reduction, _REDUCTIONS) != "none":
        losses = losses.mean() if reduction == "mean" else losses.sum()
    return wrap(losses.to(_result_dtype(*inputs)))
