"""The device's one stream: where work is launched, captured and replayed, and where the host waits for it."""

import concurrent.futures
import contextlib
import ctypes
import os
import warnings

import torch

#: How often the host has waited for the device, and whether it warns each time.
waits, warns = 0, False
#: The graph that is being captured.
capturing = None
#: Whether the last capture was cancelled by a wait. As in torch 2.11, nothing can be drawn then.
cancelled = False
#: The device's random stream.
generator = torch.Generator()
_process, _replay = os.getpid(), None


@contextlib.contextmanager
def unobserved():
    """In this block no trace, autograd or version counter sees what is done to tensors."""
    hidden = torch._C._DisableTorchDispatch(), torch._C._AutoDispatchBelowADInplaceOrView()
    with torch._C.DisableTorchFunction(), hidden[0], hidden[1]:
        yield


def at_address(data):
    """A CPU tensor over the memory that `data` has now, even if it later gets other memory."""
    storage = data.untyped_storage()
    if not data.numel():
        return torch.empty(data.shape, dtype=data.dtype)
    memory = (ctypes.c_byte * storage.nbytes()).from_address(storage.data_ptr())
    memory.owner = storage
    whole = torch.frombuffer(memory, dtype=data.dtype, count=storage.nbytes() // data.itemsize)
    return whole.as_strided(data.shape, data.stride(), data.storage_offset())


def drain():
    """Let a replay finish, so that what follows runs after it."""
    global _replay
    if os.getpid() != _process:
        raise RuntimeError("Cannot re-initialize CUDA in forked subprocess.")
    running, _replay = _replay, None
    if running:
        running.result()


def wait(reason):
    global waits, cancelled
    if capturing:
        cancelled = True
        raise RuntimeError(f"CUDA error: operation not permitted when stream is capturing ({reason})")
    waits += 1
    if warns:
        warnings.warn(f"called a synchronizing CUDA operation ({reason})", stacklevel=1)
    drain()


class Graph:
    """``torch.cuda.CUDAGraph``. A replay runs the recorded kernels at their addresses, and no other Python."""

    def __init__(self):
        self.kernels = []
        #: Memory that was written in the capture, with its values before.
        self.overwritten = []

    def replay(self):
        global _replay
        drain()
        # The host goes on meanwhile. It may have to, for another rank to reach a collective of this graph.
        worker = concurrent.futures.ThreadPoolExecutor(1)
        _replay = worker.submit(self._run)
        worker.shutdown(wait=False)

    def _run(self):
        with unobserved():
            for kernel in self.kernels:
                kernel()

    def pool(self):
        return self._pool

    def reset(self):
        drain()
        self.kernels = None


@contextlib.contextmanager
def capture(graph, pool=None, **options):
    """``torch.cuda.graph``. The kernels do run, to give their results' shapes, but what they write is put back."""
    global capturing, cancelled
    wait("a capture")
    graph._pool = pool or object()
    capturing, cancelled, random_state = graph, False, generator.get_state()
    try:
        yield
    finally:
        capturing = None
        generator.set_state(random_state)
        with unobserved():
            while graph.overwritten:
                torch.Tensor.copy_(*graph.overwritten.pop())


class Event:
    """``torch.Event``. As on a busy GPU, it is reached only when the host waits, or is three events further."""

    recorded = 0

    def __init__(self, device=None):
        pass

    def record(self):
        Event.recorded += 1
        self._number, self._waits = Event.recorded, waits

    def query(self):
        return waits > self._waits or Event.recorded >= self._number + 3

    def synchronize(self):
        if not self.query():
            wait("an event")
