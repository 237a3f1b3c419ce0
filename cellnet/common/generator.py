"""The stream that random ops and dropout draw from. It is torch's; initializers and datasets follow `set_seed`."""

from types import ModuleType

import torch

from cellnet import _checks, _config
from cellnet.common import _tracing
from cellnet.common._wrapping import unwrap, wrap
from cellnet.common.tensor import Tensor

__all__ = ["get_rng_state", "initial_seed", "manual_seed", "seed", "set_rng_state"]


def manual_seed(seed: int) -> None:
    """Seed the stream. Unlike with `set_seed`, ranks with one seed draw the same numbers.

    MindSpore returns the stream's generator. As a ``generator=``, None stands for the same stream.
    """
    torch.manual_seed(_checks.integer("manual_seed", "seed", seed, minimum=-(2**63)))


def seed() -> int:
    """Seed the stream at random, and return the seed."""
    return torch.seed()


def initial_seed() -> int:
    """The last seed of the stream."""
    return torch.initial_seed()


def get_rng_state() -> Tensor:
    """The stream's state, for `set_rng_state`."""
    _tracing.refuse("reads the state of the random stream")
    return wrap(_streams().get_rng_state().to(_config.device()))


def set_rng_state(state: Tensor) -> None:
    """Go back to a state that `get_rng_state` gave."""
    _tracing.refuse("sets the state of the random stream")
    _streams().set_rng_state(unwrap(state).cpu())


def _streams() -> ModuleType:
    return torch.cuda if _config.device().type == "cuda" else torch
