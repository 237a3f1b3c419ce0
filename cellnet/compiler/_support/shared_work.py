"""Builds entries of the disk cache. Processes that need the same ones, as a host's ranks do, each build a share."""

import contextlib
import fcntl
import functools
import os
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from cellnet.compiler._support import disk_cache, progress
from cellnet.compiler._support.disk_cache import Entry

# The other process may have been suspended.
_PATIENCE_SECONDS = 60


def entries(builders: Mapping[str, Callable[[], Entry]]) -> dict[str, Entry]:
    """The entry for each key. Its builder is called if it is missing and no other process is building it."""
    done = {key: entry for key in builders if (entry := disk_cache.load(key))}
    progress.expect(len(builders) - len(done))
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while missing := [key for key in builders if key not in done]:
        for key in missing:
            with _claim(key) as is_free:
                if is_free or time.monotonic() > deadline:
                    if (entry := disk_cache.load(key)) is None:
                        disk_cache.store(key, entry := builders[key]())
                    done[key], deadline = entry, time.monotonic() + _PATIENCE_SECONDS
                    progress.advance()
        if done.keys().isdisjoint(missing):
            time.sleep(0.05)
    return done


def entry(key: str, build: Callable[[], Entry]) -> Entry:
    return entries({key: build})[key]


@contextlib.contextmanager
def _claim(key: str) -> Iterator[bool]:
    """Lock the key's byte of one file, unless another process has. Where nothing can be locked, each builds its own."""
    place = int(key[:8], 16)
    with contextlib.ExitStack() as stack:
        try:
            descriptor = _claims(disk_cache.folder())
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, place)
            stack.callback(fcntl.lockf, descriptor, fcntl.LOCK_UN, 1, place)
            is_free = True
        except OSError as error:
            is_free = not isinstance(error, BlockingIOError)
        yield is_free


@functools.cache
def _claims(folder: Path) -> int:
    """The file stays open, since closing it would release the locks of all threads."""
    disk_cache.prepare()
    return os.open(folder / "claims", os.O_RDWR | os.O_CREAT, 0o600)
