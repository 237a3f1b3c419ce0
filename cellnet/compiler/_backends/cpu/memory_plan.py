"""Gives the buffers of a step fixed places in one block of memory, so that running it allocates none of them."""

import threading
import weakref
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

_ALIGNMENT = 64


class Life(NamedTuple):
    """A buffer's bytes, and the first and the last statement that use it."""

    size: int
    first: int
    last: int


def plan(lives: Mapping[str, Life]) -> tuple[dict[str, int], int]:
    """An offset for each buffer, such that no two in use at once overlap, and the bytes that they need in all."""
    offsets: dict[str, int] = {}
    taken: list[tuple[int, int, Life]] = []
    for name, life in sorted(lives.items(), key=lambda item: -item[1].size):
        # The extra line keeps buffers whose size is a power of two from meeting in the same sets of the cache.
        size = (-(-life.size // _ALIGNMENT) + 1) * _ALIGNMENT
        offset = 0
        for start, end, _ in sorted(t for t in taken if t[2].first <= life.last and life.first <= t[2].last):
            if start - offset >= size:
                break
            offset = max(offset, end)
        offsets[name] = offset
        taken.append((offset, offset + size, life))
    return offsets, max((end for _, end, _ in taken), default=0)


class Arena:
    """The block. Nothing in it outlives a call, so all steps of a thread share one."""

    def __init__(self, size: int) -> None:
        self.size = size
        #: By step: what it has bound to this block. It is kept here, so that no idle step holds a replaced block.
        self.bound: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        # NumPy asks Linux for huge pages.
        block = np.empty(size + _ALIGNMENT, np.uint8)
        self._bytes = block[-block.ctypes.data % _ALIGNMENT :]

    def tensor(self, offset: int, size: int, dtype: torch.dtype) -> torch.Tensor:
        """A flat tensor on `size` bytes from `offset`, with a storage of its own."""
        return torch.from_numpy(self._bytes[offset : offset + size]).view(dtype)


class _Idle(threading.local):
    def __init__(self) -> None:
        self.arenas: list[Arena] = []


_idle = _Idle()


def borrow(size: int) -> Arena:
    """This thread's block, which is replaced by a larger one if it has less than `size` bytes.

    A step that runs inside another, from a custom operator or a signal handler, gets a second block.
    """
    arena = _idle.arenas.pop() if _idle.arenas else None
    return Arena(size) if arena is None or arena.size < size else arena


def give_back(arena: Arena) -> None:
    _idle.arenas.append(arena)


def release() -> None:
    """Free this thread's block. The steps that still run then get one that is just large enough for them."""
    _idle.arenas.clear()
