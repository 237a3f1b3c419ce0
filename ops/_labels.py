"""A check of class labels that runs inside a graph, where an index out of range would wrap or crash."""

import torch

from cellnet import _torch_private

_library = torch.library.Library("cellnet", "FRAGMENT")
_library.define("checked_labels(Tensor labels, int classes, str owner, int? ignored) -> Tensor")


def _checked_labels(labels: torch.Tensor, classes: int, owner: str, ignored: int | None) -> torch.Tensor:
    result = labels.to(torch.int64, memory_format=torch.contiguous_format, copy=True)
    values = result.numpy().reshape(-1)
    if ignored is not None:
        values = values[values != ignored]
    # As unsigned numbers, the negative labels are the largest.
    if values.size and values.view("uint64").max() >= classes:
        bad = values[(values < 0) | (values >= classes)][0]
        raise ValueError(
            f"{owner} got the label {bad}, but the logits have {classes} classes. "
            f"Labels must be from 0 to {classes - 1}, or the last layer needs more outputs."
        )
    return result


def _like_labels(labels: torch.Tensor, classes: int, owner: str, ignored: int | None) -> torch.Tensor:
    return labels.new_empty(labels.shape, dtype=torch.int64)


_library.impl("checked_labels", _checked_labels, "CPU")
torch.library.register_fake("cellnet::checked_labels", _like_labels, lib=_library)


def checked(labels: torch.Tensor, classes: int, owner: str, ignored: int | None = None) -> torch.Tensor:
    """`labels` as int64. One that is neither a class nor `ignored` is an error, before anything uses it."""
    if labels.is_floating_point():
        raise TypeError(f"{owner} needs integer labels, but got {labels.dtype}. Cast them with astype(int32).")
    if labels.is_cpu:
        return torch.ops.cellnet.checked_labels(labels, classes, owner, ignored)
    # Reading the labels back would stall the GPU, and a CUDA graph cannot do it at all.
    labels = labels.long()
    valid = (labels >= 0) & (labels < classes)
    if ignored is not None:
        valid |= labels == ignored
    _torch_private.assert_on_device(valid.all(), f"{owner} got a label that is not from 0 to {classes - 1}")
    return labels
