"""MindSpore's import path for `jit`."""

from cellnet import _messages
from cellnet.compiler import jit
from cellnet.compiler import jit as ms_function

__all__ = ["jit", "ms_function"]

__getattr__ = _messages.explain_lacking(__name__)
