# Generated from the declarations in mint/ by `python -m tests.conformance.update`. Do not edit.
from typing import Any
from cellnet.common.tensor import Tensor

def erfc(input: Any) -> Tensor: """See ``torch.special.erfc``."""
def exp2(input: Any) -> Tensor: """See ``torch.special.exp2``."""
def expm1(input: Any) -> Tensor: """See ``torch.special.expm1``."""
def log1p(input: Any) -> Tensor: """See ``torch.special.log1p``."""
def round(input: Any) -> Tensor: """See ``torch.special.round``."""
def sinc(input: Any) -> Tensor: """See ``torch.special.sinc``."""
def log_softmax(input: Tensor, dim: int | None = None, *, dtype: Any = None) -> Tensor: """The logarithm of `softmax`, computed without overflow."""
