"""What the checkpoint formats share."""

import zlib
from typing import BinaryIO

import torch

from cellnet.common import dtype

#: By name: a contiguous CPU tensor, or a string.
Stored = dict[str, torch.Tensor | str]
#: The dtypes that a Parameter can have, with MindSpore's names for them.
DTYPE_NAMES = {kind._torch: str(kind) for kind in (dtype.bool_, *dtype.number_type) if not kind._torch.is_complex}


class Damaged(Exception):
    """A file cannot be read. The message is the cause, as a clause."""


def content(tensor: torch.Tensor) -> memoryview:
    """The bytes of a contiguous CPU tensor, with no copy."""
    # A tensor with one element or none counts as contiguous whatever its stride.
    return tensor.as_strided((tensor.numel(),), (1,)).view(torch.uint8).numpy().data


def fill(memory: memoryview, file: BinaryIO, start: int) -> None:
    """Read the bytes of `file` from `start` on straight into `memory`."""
    file.seek(start)
    if file.readinto(memory) != len(memory):  # type: ignore[attr-defined]
        raise Damaged("it is cut off")


def checksum(tensor: torch.Tensor) -> int:
    """The CRC of a tensor's bytes."""
    return zlib.crc32(content(tensor.cpu().contiguous()))
