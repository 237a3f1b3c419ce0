"""The path and the spellings of MindSpore 1.x."""

from cellnet.dataset.transforms.transforms import Compose, PyTensorOperation, RandomApply, RandomChoice, RandomOrder
from cellnet.dataset.transforms.transforms import OneHot as OneHotOp

__all__ = ["Compose", "OneHotOp", "PyTensorOperation", "RandomApply", "RandomChoice", "RandomOrder"]
