"""From Python, NumPy and torch values to torch tensors on the context's device."""

from typing import Any

import numpy as np
import torch

from cellnet import _config, _torch_private
from cellnet.common import _tracing
from cellnet.common._transfer import to_device
from cellnet.common.dtype import pytype_to_dtype


def adopt(tensor: torch.Tensor, dtype: torch.dtype | None = None) -> torch.Tensor:
    """`tensor` itself, unless it must change its device or its dtype."""
    pytype_to_dtype(dtype or tensor.dtype)
    return tensor.to(_config.device(), dtype)


def copy_to_torch(value: Any, dtype: torch.dtype | None = None) -> torch.Tensor:
    """A new tensor. An array keeps its dtype; Python floats give float32 and Python integers int64."""
    if isinstance(value, _tracing.SYMBOLS):
        dtype = dtype or (torch.int64 if isinstance(value, torch.SymInt) else torch.float32)
        return torch.full((), value, dtype=dtype, device=_config.device())  # type: ignore[call-overload]
    array = np.asarray(value)
    if array.dtype.kind not in "biufc":
        raise TypeError(f"A Tensor holds numbers or booleans, but got {type(value).__name__} of {array.dtype}.")
    if dtype is None:
        from_python = array.dtype.kind == "f" and not isinstance(value, np.ndarray | np.generic)
        dtype = torch.float32 if from_python else pytype_to_dtype(array.dtype)._torch
    # torch takes neither negative strides nor the other byte order.
    array = array.astype(array.dtype.newbyteorder("=").name, order="C")
    if not _tracing.state.tracing:
        return to_device(torch.from_numpy(array).to(dtype), _config.device())
    # The constant becomes an input of the graph, already on its device. The clone keeps writes away from it.
    with _torch_private.real_tensors():
        constant = torch.from_numpy(array).to(_config.device(), dtype)
    return constant.clone()
