"""Reads a step's loss. On a GPU that can be left for later, so that the host need not wait for each step."""

import collections
import math
from typing import Any

import numpy as np
import torch

from cellnet.common import Tensor


def unread_loss(params: Any) -> Any:
    """This rank's loss in the last step: the mean of the first thing that it returned. On a GPU it is a tensor."""
    loss = params.net_outputs
    if isinstance(loss, tuple | list):
        loss = loss[0]
    if isinstance(loss, Tensor):
        data = loss._data.detach()
        mean = data.reshape(()) if data.numel() == 1 else data.double().mean()
        return mean.double() if mean.is_cuda else float(mean)
    if not isinstance(loss, int | float | np.ndarray | np.number):
        raise TypeError(f"A callback needs the loss, but the step returned {loss!r}. Return the loss first.")
    return float(np.mean(loss))


def last_loss(params: Any) -> float:
    return float(unread_loss(params))


def require_finite(params: Any, step: str) -> None:
    """Raise if the last loss is NaN or infinite: now, or from a later call once the GPU has got that far."""
    loss, done = unread_loss(params), None
    if isinstance(loss, torch.Tensor):
        done, loss = torch.Event(loss.device), loss.to("cpu", non_blocking=True)
        done.record()
    params.setdefault("_unchecked_losses", collections.deque()).append((step, loss, done))
    check_losses(params, wait=False)


def check_losses(params: Any, wait: bool = True) -> None:
    """Catch up with the losses that `require_finite` was given."""
    unchecked = params.get("_unchecked_losses")
    while unchecked:
        step, loss, done = unchecked[0]
        if done is not None and not done.query():
            if not wait:
                return
            done.synchronize()
        unchecked.popleft()
        if not math.isfinite(loss):
            unchecked.clear()
            raise ValueError(
                f"{step}, loss is {float(loss)}, so training ends. Lower the learning rate, or check the data for NaN. "
                "CELLNET_FIND_NAN=1 names the line that makes one."
            )
