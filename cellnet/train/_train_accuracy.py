"""The training accuracy, counted inside the step, which returns only its loss."""

from typing import Any

import torch

from cellnet import _messages, nn
from cellnet.common import Parameter, Tensor, int64
from cellnet.common._wrapping import wrap


class CountingLoss(nn.Cell):
    """`loss_fn`, which once `counting` is set also counts how often the largest logit is the label's."""

    def __init__(self, loss_fn: Any) -> None:
        super().__init__(auto_prefix=False)
        self.loss_fn, self.counting = loss_fn, False
        # Hits and samples. No Cell owns them, so they are neither saved nor broadcast.
        self._counts: Parameter
        vars(self)["_counts"] = Parameter(Tensor([0, 0], int64), "hits", requires_grad=False)

    def construct(self, logits: Any, labels: Any) -> Any:
        if _would_broadcast(logits, labels):
            _messages.warn(
                f"The network's output has shape {logits.shape} and the labels {labels.shape}, so a loss that "
                "subtracts them compares every output with every label. Give both one shape, as with y.reshape(-1, 1)."
            )
        if self.counting and _are_classes(logits, labels):
            hits = logits._data.detach().argmax(1) == labels._data.reshape(-1).long()
            self._counts.set_data(self._counts + wrap(torch.stack([hits, torch.ones_like(hits)]).sum(1)))
        return self.loss_fn(logits, labels)

    def _describe(self) -> str:
        return "loss_fn"

    def counts(self) -> list[int]:
        """The hits and the samples so far."""
        return self._counts.tolist()


def _would_broadcast(logits: Any, labels: Any) -> bool:
    if not (isinstance(logits, Tensor) and isinstance(labels, Tensor)):
        return False
    return {logits.ndim, labels.ndim} == {1, 2} and logits.size == labels.size == logits.shape[0] == labels.shape[0] > 1


def _are_classes(logits: Any, labels: Any) -> bool:
    return (
        isinstance(logits, Tensor)
        and isinstance(labels, Tensor)
        and logits.ndim == 2
        and logits.shape[1] > 1
        and labels.size == logits.shape[0]
        and not labels._data.is_floating_point()
    )
