"""Ends the job when a rank that others need has gone.

A rank that waits in a collective cannot tell a slow peer from one that has left. So each rank keeps a connection to
rank 0, on which it says that it leaves, and after how many collectives, or that it has failed. A connection that
closes with no word means a killed rank. Rank 0 passes all news on. Nothing is sent or polled while all is well.
"""

import contextlib
import json
import os
import selectors
import socket
import threading
import time
from typing import Any, NoReturn

from cellnet import _messages
from cellnet.communication import _world

#: How long a failed rank has to write its own report, before its peers end and the launcher kills the rest.
GRACE_SECONDS = 3.0
_POLL_SECONDS = 0.1


class Watchdog:
    """Watches `peers`, the connected sockets by rank: all others on rank 0, and rank 0's elsewhere."""

    def __init__(self, rank: int, size: int, peers: dict[int, socket.socket]) -> None:
        self._rank, self._size, self._peers = rank, size, peers
        #: For each rank that has left, the collectives that it took part in.
        self._left: dict[int, dict[str, int]] = {}
        self._failed: set[int] = set()
        self._spoke = False
        self._gone = threading.Condition()
        self._sending = threading.Lock()
        # A forked worker's copy would keep a connection open after its rank was killed.
        os.register_at_fork(after_in_child=self._close)
        threading.Thread(target=self._watch, name="cellnet-watchdog", daemon=True).start()

    def say_leaving(self) -> None:
        if not self._spoke:
            self._spoke = True
            self._send({"rank": self._rank, "left": dict(_world.begun)})

    def say_failed(self, how: str) -> None:
        """Make the other ranks end. `how` continues the sentence "Rank 3 ..."."""
        self._spoke = True
        self._send({"rank": self._rank, "failed": how})

    def wait_for_others(self, timeout: float | None = None) -> None:
        """Return when every other rank has left or, with a `timeout`, has left or failed."""

        def all_gone() -> bool:
            return len(self._left.keys() | (self._failed if timeout else ())) == self._size - 1

        with self._gone:
            self._gone.wait_for(all_gone, timeout)

    def name_those_who_left(self) -> None:
        """Explain a failure, since torch's error for a closed connection names no rank."""
        with self._gone:
            if self._left and not self._failed:
                _messages.report(f"rank {next(iter(self._left))} left the job, and rank {self._rank} failed.")

    def _watch(self) -> None:
        selector = selectors.DefaultSelector()
        for rank, peer in self._peers.items():
            selector.register(peer, selectors.EVENT_READ, (rank, bytearray()))
        while True:
            for key, _ in selector.select(_POLL_SECONDS if self._left else None):
                rank, unread = key.data
                if not self._receive(rank, unread):
                    selector.unregister(key.fileobj)
                    if rank not in self._left:
                        self._hear({"rank": rank, "failed": "was killed or crashed"})
            self._check_departures()

    def _receive(self, rank: int, unread: bytearray) -> bool:
        """Act on what `rank` has sent. False means that its connection has closed."""
        try:
            chunk = self._peers[rank].recv(65536)
        except OSError:
            return False
        *lines, unread[:] = (unread + chunk).split(b"\n")
        for line in lines:
            self._hear(json.loads(line))
        return bool(chunk)

    def _hear(self, news: dict[str, Any]) -> None:
        rank = news["rank"]
        if rank == self._rank or rank in self._failed:
            return
        if self._rank == 0:
            self._send(news)
        with self._gone:
            if "left" in news:
                self._left[rank] = news["left"]
            else:
                self._failed.add(rank)
            self._gone.notify_all()
        if "failed" in news and len(self._failed) == 1:
            ending = threading.Timer(GRACE_SECONDS, self._end, [f"rank {rank} {news['failed']}"])
            ending.daemon = True
            ending.start()

    def _check_departures(self) -> None:
        for rank, theirs in self._left.items():
            for group, count in theirs.items():
                if _world.begun[group] > count and not self._failed:
                    self._end(f"rank {rank} left the job while rank {self._rank} needs it for a collective", wait=True)

    def _end(self, cause: str, wait: bool = False) -> NoReturn:
        _messages.report(f"{cause}. Rank {self._rank} ends.")
        if wait:
            self.say_failed(f"ended because {cause}")
            time.sleep(GRACE_SECONDS / 3)
        # The main thread may be stuck inside MPI or NCCL, so no exception would reach it.
        os._exit(1)

    def _send(self, news: dict[str, Any]) -> None:
        with self._sending:
            for peer in self._peers.values():
                with contextlib.suppress(OSError):
                    peer.sendall(json.dumps(news).encode() + b"\n")

    def _close(self) -> None:
        for peer in self._peers.values():
            peer.close()
