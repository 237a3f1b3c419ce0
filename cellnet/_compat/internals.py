"""Private helpers of MindSpore that programs call. `paths` says under which names."""

import os
from typing import Any, Self

import numpy as np
import torch

from cellnet import _config
from cellnet.common import Tensor, _tracing


class MSContext:
    """Programs ask it which Ascend chip they run on."""

    @classmethod
    def get_instance(cls) -> Self:
        return cls()

    def get_ascend_soc_version(self) -> str:
        return ""


class _Executor:
    def sync(self) -> None:
        """Wait for the GPU's work."""
        if _config.device().type == "cuda" and not _tracing.state.tracing:
            torch.cuda.synchronize()

    def grad_flag(self) -> bool:
        """Whether a gradient is being taken."""
        return _tracing.state.differentiating

    requires_grad = grad_flag


pynative_executor = _Executor()


def handle_loss(loss: Any) -> Any:
    """The mean of the loss, which is a step's result or the first of several."""
    if isinstance(loss, tuple | list) and isinstance(loss[0], Tensor):
        loss = loss[0]
    return float(np.mean(loss.asnumpy())) if isinstance(loss, Tensor) else loss


def make_directory(path: str, arg_name: str = "path") -> str:
    """Create the folder if need be, and return its absolute path."""
    if not isinstance(path, str) or not path.strip():
        raise ValueError(f"{arg_name} must name a folder, but got {path!r}.")
    os.makedirs(path, exist_ok=True)
    return os.path.realpath(path)
