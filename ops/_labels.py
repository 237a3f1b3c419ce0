"""A check of labels and ids that runs inside a graph, where an index out of range would wrap or crash."""

import torch

from cellnet import _imports, _torch_private
from cellnet.common._wrapping import wrap

_imports.introduce(__name__)
_library = torch.library.Library("cellnet", "FRAGMENT")
_library.define("in_range(Tensor values, int count, str got, str advice, int? ignored) -> Tensor")


def _in_range(values: torch.Tensor, count: int, got: str, advice: str, ignored: int | None) -> torch.Tensor:
    result = values.to(torch.int64, memory_format=torch.contiguous_format, copy=True)
    if result.numel():
        lowest, highest = map(int, torch.aminmax(result))
        if lowest < 0 or highest >= count:
            wrong = (result < 0) | (result >= count)
            if len(found := result[wrong if ignored is None else wrong & (result != ignored)]):
                raise ValueError(f"{got} {found[0]}{advice}")
    return result


def _like(values: torch.Tensor, count: int, got: str, advice: str, ignored: int | None) -> torch.Tensor:
    return values.new_empty(values.shape, dtype=torch.int64)


_library.impl("in_range", _in_range, "CPU")
torch.library.register_fake("cellnet::in_range", _like, lib=_library)


def in_range(values: torch.Tensor, count: int, got: str, advice: str, ignored: int | None = None) -> torch.Tensor:
    """`values` as int64. One that is neither from 0 to ``count - 1`` nor `ignored` is an error, before any use.

    The message is `got`, the value and `advice`.
    """
    if torch.compiler.is_exporting():  # No other runtime has this operator.
        return values.long()
    if values.is_cpu:
        return torch.ops.cellnet.in_range(values, count, got, advice, ignored)
    # Reading the values back would stall the GPU, and a CUDA graph cannot do it at all.
    values = values.long()
    valid = (values >= 0) & (values < count)
    if ignored is not None:
        valid |= values == ignored
    _torch_private.assert_on_device(valid.all(), f"{got} out of range{advice}")
    return values


def checked(labels: torch.Tensor, classes: int, owner: str, ignored: int | None = None) -> torch.Tensor:
    """`in_range` for the labels of a loss."""
    if labels.is_floating_point():
        raise TypeError(f"{owner} needs integer labels, but got {wrap(labels).dtype}. Cast them with astype(int32).")
    advice = (
        f", but the logits have {classes} classes. "
        f"Labels must be from 0 to {classes - 1}, or the last layer needs more outputs."
    )
    return in_range(labels, classes, f"{owner} got the label", advice, ignored)
