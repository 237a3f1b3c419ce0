"""Which processor this is."""

import functools
import itertools
import platform
import sys

import torch

# Other facts, such as the clock rate, change while the processor stays the same.
_FACTS = ("vendor_id", "cpu family", "model", "flags", "Features", "CPU implementer", "CPU part")
_ARITHMETIC = {torch.bfloat16: ("avx512_bf16", "amx_bf16", "bf16"), torch.float16: ("avx512_fp16", "asimdhp")}


@functools.cache
def cpu() -> dict[str, str]:
    """All that tells this processor from one that needs other code."""
    if sys.platform != "linux":
        return {"host": platform.node()}
    with open("/proc/cpuinfo") as lines:
        pairs = [line.partition(":") for line in itertools.takewhile(str.strip, lines)]
    return {name.strip(): value.strip() for name, _, value in pairs if name.strip() in _FACTS}


def emulated_dtypes() -> list[torch.dtype]:
    """The half-precision dtypes for which it has no arithmetic."""
    flags = {*cpu().get("flags", "").split(), *cpu().get("Features", "").split()}
    return [dtype for dtype, needed in _ARITHMETIC.items() if flags.isdisjoint(needed)]
