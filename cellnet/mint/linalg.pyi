# Generated from the declarations in mint/ by `python -m tests.conformance.update`. Do not edit.
from typing import Any
from cellnet.common.tensor import Tensor

def inv(input: Any) -> Tensor: """See ``torch.linalg.inv``."""
def qr(A: Any, mode: Any = 'reduced') -> tuple[Tensor, ...]: """See ``torch.linalg.qr``."""
def norm(A: Any, ord: Any = None, dim: Any = None, keepdim: Any = False, *, dtype: Any = None) -> Tensor: """See ``torch.linalg.norm``."""
def matrix_norm(A: Any, ord: Any = 'fro', dim: Any = (-2, -1), keepdim: Any = False, *, dtype: Any = None) -> Tensor: """See ``torch.linalg.matrix_norm``."""
def vector_norm(x: Any, ord: Any = 2, dim: Any = None, keepdim: Any = False, *, dtype: Any = None) -> Tensor: """See ``torch.linalg.vector_norm``."""
