"""The seed."""

import random

import numpy as np
import torch

from cellnet import _checks, _config
from cellnet._job import launchers

__all__ = ["get_seed", "set_seed"]


def set_seed(seed: int) -> None:
    """Seed the initializers, and the global streams of Python, NumPy and torch.

    torch's stream, from which dropout draws, differs between the ranks of a job. The others are the same on all.
    """
    seed = _config.seed = _checks.integer("set_seed", "seed", seed, minimum=0)
    _config.weight_stream = np.random.default_rng(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)
    rank = launchers.discover().rank
    # Hashed, since with ``seed + rank`` runs with neighbouring seeds would share masks.
    _config.rank_seed = int(np.random.SeedSequence([seed, rank]).generate_state(1)[0]) if rank else None
    torch.manual_seed(seed % 2**64 if _config.rank_seed is None else _config.rank_seed)


def get_seed() -> int | None:
    """The last value given to `set_seed`, if any."""
    return _config.seed
