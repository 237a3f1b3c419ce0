"""Linear algebra. Editors read ``linalg.pyi``, which is generated."""

import torch

from cellnet import _messages
from cellnet.mint._table import Table

_declare = Table(__name__)
_declare(torch.linalg, "input", "inv")
_declare(torch.linalg, "A, mode='reduced'", "qr", "tuple[Tensor, ...]")
_declare(torch.linalg, "A, ord=None, dim=None, keepdim=False, *, dtype=None", "norm")
_declare(torch.linalg, "A, ord='fro', dim=(-2, -1), keepdim=False, *, dtype=None", "matrix_norm")
_declare(torch.linalg, "x, ord=2, dim=None, keepdim=False, *, dtype=None", "vector_norm")

__getattr__ = _messages.explain_lacking(__name__)
