"""Tells the user on rank 0 about a compile that takes long."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from cellnet import _config, _messages
from cellnet.compiler._support import disk_cache

FIRST_SECONDS, LATER_SECONDS = 2.0, 10.0

# One compile runs at a time. Its threads only append here: None for a piece to build, and True for one that is built.
_pieces: list[bool | None] = []


def expect(count: int) -> None:
    _pieces.extend([None] * count)


def advance() -> None:
    _pieces.append(True)


@contextmanager
def reported(what: str) -> Iterator[None]:
    """While this block lasts, say from time to time that `what` is being compiled."""
    _pieces.clear()
    if _config.settings.placement and _config.settings.placement.rank:
        yield
        return
    start, ended, lines = time.monotonic(), threading.Event(), list[str]()

    def speak() -> None:
        while not ended.wait(LATER_SECONDS if lines else FIRST_SECONDS):
            far = f"{_pieces.count(True)} of {_pieces.count(None)} pieces, " * bool(_pieces)
            later = " The next run will find it in the cache." * (not lines and disk_cache.is_on())
            lines.append(f"Compiling {what}: {far}{time.monotonic() - start:.0f} s.{later}")
            _say(lines[-1])

    speaker = threading.Thread(target=speak, name="cellnet progress", daemon=True)
    speaker.start()
    try:
        yield
    finally:
        ended.set()
        speaker.join()
    if lines:
        _say(f"Compiled {what} in {time.monotonic() - start:.0f} s.")


def _say(line: str) -> None:
    """A progress bar makes way for the line."""
    bars = getattr(sys.modules.get("tqdm"), "tqdm", None)
    with bars.external_write_mode(sys.stderr) if bars else nullcontext():
        _messages.report(line)
