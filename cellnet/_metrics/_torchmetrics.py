"""A metric of torchmetrics as one of ours."""

from typing import Any

import torch

from cellnet._metrics.metric import Metric
from cellnet.common import Tensor
from cellnet.common._tree import arrays_to_tensors, map_leaves


def adapted(value: Any) -> Any:
    """A `Metric` if `value` is a metric or a collection of torchmetrics, and otherwise `value`."""
    is_theirs = any(base.__module__.startswith("torchmetrics.") for base in type(value).__mro__)
    return _TorchMetric(value) if is_theirs else value


class _TorchMetric(Metric):
    """It covers only what it is given, so `Model.eval` gives it every rank's outputs."""

    def __init__(self, metric: Any) -> None:
        super().__init__()
        self._metric = metric
        # Those for classes refuse the floating labels that a binary loss needs.
        self._has_classes = any(".classification." in type(part).__module__ for part in metric.modules())

    def clear(self) -> None:
        self._metric.reset()

    def update(self, *inputs: Any) -> None:
        *scores, labels = map_leaves(lambda x: x._data if isinstance(x, Tensor) else x, arrays_to_tensors(inputs))
        if isinstance(labels, torch.Tensor):
            self._metric.to(labels.device)
            if labels.dtype == torch.int32 or (self._has_classes and (labels == labels.long()).all()):
                labels = labels.long()
        self._metric.update(*scores, labels)

    def eval(self) -> Any:
        # Its own sum over the ranks would count each sample again, or wait for ranks that are not evaluating.
        own = {part: part.distributed_available_fn for part in self._metric.modules() if hasattr(part, "sync")}
        try:
            for part in own:
                part.distributed_available_fn = lambda: False
            return map_leaves(_plain, self._metric.compute())
        finally:
            for part, function in own.items():
                part.distributed_available_fn = function


def _plain(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    return value.item() if value.ndim == 0 else value.cpu().numpy()
