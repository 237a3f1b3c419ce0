"""Tables of vectors."""

from typing import Any

import torch
import torch.nn.functional as F

from cellnet import _checks, _torch_private
from cellnet.common import Tensor, float32
from cellnet.common.tensor import _unwrap, _wrap
from cellnet.nn.cell import Cell
from cellnet.nn.layer import _weights

__all__ = ["Embedding"]


class Embedding(Cell):
    """The row of `embedding_table` for each id. An id that is not from 0 to ``vocab_size - 1`` is an error.

    Args:
        use_one_hot: Chooses between two kernels in MindSpore, which give the same result.
        embedding_table: What `initializer` takes.
        padding_idx: This row starts as zeros. Unlike in PyTorch it is trained like any other.
    """

    def __init__(
        self,
        vocab_size: int,
        embedding_size: int,
        use_one_hot: bool = False,
        embedding_table: Any = "normal",
        dtype: Any = float32,
        padding_idx: int | None = None,
    ) -> None:
        super().__init__()
        self.vocab_size = _checks.integer("Embedding", "vocab_size", vocab_size)
        self.embedding_size = _checks.integer("Embedding", "embedding_size", embedding_size)
        self.use_one_hot = _checks.flag("Embedding", "use_one_hot", use_one_hot)
        self.padding_idx = padding_idx
        shape = (self.vocab_size, self.embedding_size)
        self.embedding_table = _weights.parameter("Embedding", "embedding_table", embedding_table, shape, dtype)
        if padding_idx is not None:
            if _checks.integer("Embedding", "padding_idx", padding_idx, minimum=0) >= vocab_size:
                raise ValueError(f"Embedding: padding_idx must be below vocab_size={vocab_size}, but is {padding_idx}.")
            self.embedding_table._storage[padding_idx] = 0

    def construct(self, ids: Tensor) -> Tensor:
        data = _unwrap(ids)
        if data.is_floating_point():
            raise TypeError(f"{self._describe()} needs integer ids, but got {_wrap(data).dtype}. Use astype(int32).")
        checked = torch.ops.cellnet.checked_ids(data, self.embedding_table.shape[0], self._describe())
        rows = F.embedding(checked, self.embedding_table._data)
        return _wrap(rows if self._compute_dtype is None else rows.to(self._compute_dtype._torch))

    def extend_repr(self) -> str:
        return f"vocab_size={self.vocab_size}, embedding_size={self.embedding_size}"


def _checked_ids(ids: torch.Tensor, rows: int, owner: str) -> torch.Tensor:
    """`ids` as int64. It is opaque to the compiler, whose code would wrap a negative id and crash at a large one."""
    ids = ids.to(torch.int64, memory_format=torch.contiguous_format, copy=True)
    outside = (ids < 0) | (ids >= rows)
    rule = f"Ids must be from 0 to {rows - 1}, or the layer needs a larger vocab_size."
    if not ids.is_cpu:
        _torch_private.assert_on_device(~outside.any(), f"{owner} got an id that is out of range. {rule}")
    elif outside.any():
        raise ValueError(f"{owner} got the id {ids[outside][0].item()}. {rule}")
    return ids


_library = torch.library.Library("cellnet", "FRAGMENT")
_library.define("checked_ids(Tensor ids, int rows, str owner) -> Tensor")
_library.impl("checked_ids", _checked_ids, "CompositeExplicitAutograd")
torch.library.register_fake(
    "cellnet::checked_ids", lambda ids, rows, owner: ids.new_empty(ids.shape, dtype=torch.int64), lib=_library
)
