"""Special functions. Editors read ``special.pyi``, which is generated."""

import torch

from cellnet import _messages
from cellnet.mint._table import Table
from cellnet.mint.nn import functional

_declare = Table(__name__)
_declare(torch.special, "input", "erfc exp2 expm1 log1p round sinc")
_declare.add(functional.log_softmax, "log_softmax")

__getattr__ = _messages.explain_lacking(__name__)
