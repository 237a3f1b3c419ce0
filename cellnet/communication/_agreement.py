"""Makes sure that ranks mean the same collective before any data moves.

MPI, gloo and NCCL pair calls by their order alone. Given unlike ones they crash, hang, or add up unrelated bytes. So
the hosts first exchange a checksum of what each is about to do, in a call of fixed size that needs no GPU.
"""

import functools
import socket
import time
import zlib
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from cellnet.communication._watchdog import GRACE_SECONDS

_TEXT_BYTES = 160
_ADVICE = "Every rank must call the same collectives in the same order, on the same shapes and dtypes."


@functools.lru_cache(maxsize=4096)
def describe(name: str, shape: torch.Size, dtype: torch.dtype) -> str:
    return f"{name} of {str(dtype).removeprefix('torch.')} {tuple(shape)}"


class Hosts:
    """Small exchanges between the members' hosts: through `mpi` if there is one, or else through the gloo `backend`.

    A call of gloo's takes as long as a small network's step. So the checksums use `lines` where there are any: on rank
    0 a socket to each other rank, and on the others the one to rank 0.
    """

    def __init__(self, size: int, mpi: Any, backend: Any, lines: dict[int, socket.socket]) -> None:
        self._size, self._mpi, self._backend = size, mpi, backend
        self._numbers = np.zeros(3, np.int64)
        self._options = dist.AllreduceOptions()
        self._options.reduceOp = dist.ReduceOp.MAX  # type: ignore[assignment]
        if mpi is not None:
            from mpi4py import MPI

            self._maximum = functools.partial(mpi.Allreduce, MPI.IN_PLACE, [self._numbers, MPI.INT64_T], MPI.MAX)
        elif lines:
            self._maximum = functools.partial(self._maximum_at_rank_0, lines)
        else:
            self._maximum = functools.partial(self._gloo_maximum, [torch.from_numpy(self._numbers)])

    def agree(self, what: str, ranks: Any, vote: int = 0) -> int:
        """The largest `vote`. If the members, the job's `ranks`, differ in `what`, all of them get an error."""
        numbers, checksum = self._numbers, zlib.crc32(what.encode())
        numbers[0], numbers[1], numbers[2] = checksum, -checksum, vote
        self._maximum()
        highest, lowest, vote = numbers.tolist()
        if highest != -lowest:
            texts = self._all_texts(what)
            other = next((place for place, text in enumerate(texts) if text != texts[0]), -1)
            raise RuntimeError(
                f"Rank {ranks[0]} calls {texts[0]}, but rank {ranks[other]} calls {texts[other]}. {_ADVICE}"
            )
        return vote

    def tell(self, what: str, peer: int, tag: int) -> None:
        """Say to `peer` what the next message is."""
        if self._mpi is not None:
            self._mpi.Send(_encoded(what), peer, tag)
        else:
            self._backend.send([torch.from_numpy(_encoded(what))], peer, tag).wait()

    def hear(self, peer: int, tag: int) -> str:
        text = _encoded("")
        if self._mpi is not None:
            self._mpi.Recv(text, peer, tag)
        else:
            self._backend.recv([torch.from_numpy(text)], peer, tag).wait()
        return _decoded(text)

    def _maximum_at_rank_0(self, lines: dict[int, socket.socket]) -> None:
        numbers = self._numbers
        try:
            if 0 in lines:
                lines[rank := 0].sendall(numbers.tobytes())
            for rank in lines:
                theirs = np.frombuffer(
                    lines[rank].recv(numbers.nbytes, socket.MSG_WAITALL), numbers.dtype, len(numbers)
                )
                np.maximum(numbers, theirs, out=numbers)
            for rank in lines.keys() - {0}:
                lines[rank].sendall(numbers.tobytes())
        except (OSError, ValueError):
            # The watchdog knows which rank ended first, and how.
            time.sleep(GRACE_SECONDS + 1)
            raise RuntimeError(f"The connection to rank {rank} has closed.") from None

    def _gloo_maximum(self, tensors: list[torch.Tensor]) -> None:
        self._backend.allreduce(tensors, self._options).wait()

    def _all_texts(self, what: str) -> list[str]:
        texts = np.zeros((self._size, _TEXT_BYTES), np.uint8)
        if self._mpi is not None:
            self._mpi.Allgather(_encoded(what), texts)
        else:
            self._backend.allgather([list(torch.from_numpy(texts))], [torch.from_numpy(_encoded(what))]).wait()
        return list(map(_decoded, texts))


def _encoded(text: str) -> np.ndarray:
    return np.frombuffer(bytearray(text.encode()[:_TEXT_BYTES].ljust(_TEXT_BYTES)), np.uint8)


def _decoded(data: np.ndarray) -> str:
    return data.tobytes().decode(errors="replace").rstrip()
