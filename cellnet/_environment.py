"""Checks the ``CELLNET_*`` variables at the start. Needs no torch.

Some are read only late, or inside a step that has a fallback, where a bad value would go unnoticed.
"""

import os

from cellnet import _checks
from cellnet._job import timeout


def check() -> None:
    for name in "CELLNET_COMPILE", "CELLNET_CUDA_GRAPH":
        _checks.environment_switch(name)
    for name, minimum in ("CELLNET_CACHE_MIB", 0), ("CELLNET_MAX_TRACES", 1), ("CELLNET_VERIFY", 0):
        _checks.environment_integer(name, minimum, minimum)
    device()
    timeout.limit()


def device() -> str:
    name = "CELLNET_DEVICE"
    return _checks.choice("The environment", name, (os.environ.get(name) or "gpu").lower(), ("cpu", "gpu"))
