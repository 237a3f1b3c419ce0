"""The CTC loss as one operator of a graph. torch's own reads the lengths while it is traced."""

import math
from typing import Any

import torch
import torch.nn.functional as F

from cellnet import _imports, _torch_private

_Results = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


def losses(
    scores: torch.Tensor, labels: torch.Tensor, times: torch.Tensor, counts: torch.Tensor, blank: int, width: int = 0
) -> _Results:
    """Each sample's loss, its gradient by the logits, and the first `width` forward variables at each time.

    Args:
        scores: Log-probabilities of shape (time, batch, classes).
        labels: A row for each sample, or all of their labels in a row.
        times: How many steps of `scores` each sample has, and `counts` how many labels. If the labels do not fit,
            the loss is infinite and the gradient 0.
    """
    if scores.ndim != 3 or not times.shape == counts.shape == scores.shape[1:2]:
        raise ValueError(
            "The CTC loss takes scores of shape (time, batch, classes) and lengths of shape (batch,), but got "
            f"{tuple(scores.shape)}, {tuple(times.shape)} and {tuple(counts.shape)}."
        )
    if not 0 <= blank < scores.shape[2]:
        raise ValueError(f"The CTC loss: blank must be one of the {scores.shape[2]} classes, but got {blank}.")
    return _Loss.apply(scores, labels, times, counts, blank, width)


class _Loss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> _Results:
        loss, gradient, alphas = torch.ops.cellnet.ctc(*arguments)
        ctx.save_for_backward(gradient)
        ctx.mark_non_differentiable(gradient, alphas)
        return loss, gradient, alphas

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, of_loss: torch.Tensor, *unused: Any) -> Any:
        return ctx.saved_tensors[0] * of_loss[:, None], *[None] * 5


def _compute(
    scores: torch.Tensor, labels: torch.Tensor, times: torch.Tensor, counts: torch.Tensor, blank: int, width: int
) -> _Results:
    steps, lengths, classes = times.tolist(), counts.tolist(), scores.shape[2]
    room = labels.shape[-1] if labels.ndim == 2 else len(labels) - sum(lengths) + max(lengths)
    if min(steps + lengths) < 0 or max(steps) > len(scores) or max(lengths) > room:
        raise ValueError(
            f"The CTC loss got input lengths {steps} and label lengths {lengths}, which must fit scores of shape "
            f"{tuple(scores.shape)} and labels of shape {tuple(labels.shape)}."
        )
    if labels.ndim == 2:
        labels = labels[torch.arange(labels.shape[1], device=labels.device) < counts[:, None]]
    labels = labels[: sum(lengths)]
    if len(wrong := labels[(labels < 0) | (labels >= classes)]):
        raise ValueError(f"The CTC loss got the label {wrong[0]}, but the scores have {classes} classes.")
    loss, gradient, alphas = _torch_private.ctc_with_gradient(scores, labels, steps, lengths, blank)
    # torch leaves what lies beyond a sample's lengths unset.
    alphas = F.pad(alphas, (0, width - alphas.shape[2]))
    in_time = torch.arange(len(scores), device=scores.device) < times[:, None]
    in_labels = torch.arange(width, device=scores.device) <= 2 * counts[:, None]
    alphas = alphas.where(in_time[:, :, None] & in_labels[:, None], -math.inf)
    return loss, gradient.contiguous(), alphas.contiguous()


def _like(scores: torch.Tensor, labels: Any, times: Any, counts: Any, blank: int, width: int) -> _Results:
    time, batch, _ = scores.shape
    return scores.new_empty(batch), scores.new_empty(scores.shape), scores.new_empty(batch, time, width)


_imports.introduce(__name__)
_library = torch.library.Library("cellnet", "FRAGMENT")
_library.define(
    "ctc(Tensor scores, Tensor labels, Tensor times, Tensor counts, int blank, int width) -> (Tensor, Tensor, Tensor)",
    tags=[torch.Tag.cudagraph_unsafe],
)
_library.impl("ctc", _compute, "CompositeExplicitAutograd")
torch.library.register_fake("cellnet::ctc", _like, lib=_library)
