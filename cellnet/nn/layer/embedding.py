"""Tables of vectors."""

from typing import Any

import torch
import torch.nn.functional as F

from cellnet import _checks, ops
from cellnet.common import Tensor, float32
from cellnet.common._wrapping import indices as _indices
from cellnet.common._wrapping import unwrap, wrap
from cellnet.nn.cell import Cell
from cellnet.nn.layer import _weights
from cellnet.nn.layer.math import ClipByNorm
from cellnet.ops import _labels

__all__ = ["Embedding", "EmbeddingLookup"]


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
        data = unwrap(ids)
        if data.is_floating_point():
            raise TypeError(f"{self._describe()} needs integer ids, but got {wrap(data).dtype}. Use astype(int32).")
        count = self.embedding_table.shape[0]
        advice = f". Ids must be from 0 to {count - 1}, or the layer needs a larger vocab_size."
        checked = _labels.in_range(data, count, f"{self._describe()} got the id", advice)
        rows = F.embedding(checked, self.embedding_table._data)
        return wrap(rows if self._cellnet_dtype is None else rows.to(self._cellnet_dtype._torch))

    def extend_repr(self) -> str:
        return f"vocab_size={self.vocab_size}, embedding_size={self.embedding_size}"


class EmbeddingLookup(Cell):
    """Like `Embedding`, but an id that is out of range gives zeros.

    Args:
        target: Where MindSpore keeps the table. It has no effect, nor do `slice_mode` and `manual_shapes`, which are
            for automatic model parallelism.
        max_norm: Rows that are longer come out scaled to this length. The table stays as it is.
        sparse: Look up with `ops.SparseGatherV2`, so that `LazyAdam` and `FTRL` update only the rows that were used.
    """

    BATCH_SLICE, FIELD_SLICE = "batch_slice", "field_slice"
    TABLE_ROW_SLICE, TABLE_COLUMN_SLICE = "table_row_slice", "table_column_slice"

    def __init__(
        self,
        vocab_size: int,
        embedding_size: int,
        param_init: Any = "normal",
        target: str = "CPU",
        slice_mode: str = "batch_slice",
        manual_shapes: Any = None,
        max_norm: float | None = None,
        sparse: bool = True,
        dtype: Any = float32,
    ) -> None:
        super().__init__()
        owner = "EmbeddingLookup"
        self.vocab_size = _checks.integer(owner, "vocab_size", vocab_size)
        self.embedding_size = _checks.integer(owner, "embedding_size", embedding_size)
        self.target = _checks.choice(owner, "target", target, ("CPU", "DEVICE"))
        self.max_norm = None if max_norm is None else _checks.number(owner, "max_norm", max_norm)
        self.sparse = _checks.flag(owner, "sparse", sparse)
        self.gatherv2 = ops.SparseGatherV2() if sparse else ops.Gather()
        shape = (self.vocab_size, self.embedding_size)
        self.embedding_table = _weights.parameter(owner, "embedding_table", param_init, shape, dtype)
        self._clip = None if max_norm is None else ClipByNorm(-1)

    def construct(self, indices: Tensor) -> Tensor:
        ids = _indices(indices)
        known = (ids >= 0) & (ids < self.embedding_table.shape[0])
        # An unknown id must not mark a row that the batch does not use.
        stand_in = (ids * known).amax() if ids.numel() else 0
        found = self.gatherv2(self.embedding_table, wrap(torch.where(known, ids, stand_in)), 0)
        rows = wrap(torch.where(known.unsqueeze(-1), found._data, 0))
        rows = rows if self._clip is None else self._clip(rows, self.max_norm)
        return rows.to(self._cellnet_dtype or self.embedding_table.dtype)
