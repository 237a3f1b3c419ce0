"""MindSpore's import path for `jit`."""

from cellnet.compiler import jit
from cellnet.compiler import jit as ms_function

__all__ = ["jit", "ms_function"]
