"""Replays a compiled graph, its NCCL collectives included, as one CUDA graph."""

import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Self

import torch

from cellnet import _checks, _imports, _messages, _torch_private
from cellnet.communication import _graph_ops, _world
from cellnet.compiler._backends import host_work
from cellnet.compiler._backends.protocol import Backend, Request, cause
from cellnet.compiler._backends.torch_compile import TorchCompile

_MOST_CAPTURES = 8
_captured: "weakref.WeakSet[CudaGraph]" = weakref.WeakSet()


class CudaGraph(Backend):
    """A replay reads and writes fixed addresses. So arguments and CPU scalars are copied into buffers first."""

    name = "CUDA graph"

    def __init__(self, runner: Backend, request: Request, scalars: list[int]) -> None:
        self._runner, self._written, self._moving = runner, request.written, request.moving
        self._calls = self._captures = 0
        #: By the position of the input that they stand for.
        self._scalars = {place: request.inputs[place] for place in scalars}
        self._buffers: list[torch.Tensor] = []
        self._graph: torch.cuda.CUDAGraph | None = None
        #: What the last call's `_assumptions` were.
        self._assumed: list[Any] | None = None
        self._outputs: Sequence[torch.Tensor] = ()
        self._collectives: list[Callable[[], object]] = []
        #: Graphs that share memory share this too. It is held from a replay until its outputs have been copied.
        self._turn = threading.RLock()
        self._state: set[int] = set()

    @staticmethod
    def suits(request: Request) -> bool:
        return any(data.is_cuda for data in request.inputs) and _checks.environment_switch("CELLNET_CUDA_GRAPH")

    @classmethod
    def build(cls, request: Request) -> Self:
        scalars = [place for place, data in enumerate(request.inputs) if data.is_cpu]
        on_gpu = host_work.removed(request)
        return cls(TorchCompile.build(on_gpu), on_gpu, scalars)

    def __call__(self, *given: torch.Tensor) -> Sequence[torch.Tensor]:
        self._calls += 1
        inputs = list(given)
        for place, buffer in self._scalars.items():
            # Unlike a copy, this does not wait for the GPU.
            inputs[place] = buffer.fill_(given[place]) if buffer.numel() else buffer
        # A graph that runs once is not worth a capture. In a local trial, a replay would really communicate.
        if self._calls == 1 or self.name != CudaGraph.name or _graph_ops.is_local():
            return self._runner(*inputs)
        if (assumed := self._assumptions(inputs)) != self._assumed:
            # This call sees the very tensors that the capture will. So whatever is still to be set up happens outside
            # of it: cuBLAS and cuDNN, or a second compile if the first call was given one tensor twice.
            self._free()
            self._assumed, self._captures = assumed, self._captures + 1
            if self._captures > _MOST_CAPTURES:
                self._give_up("the tensors that it holds keep getting new memory. Update them in place, as with copy_")
                return self._runner(*inputs)
            self._buffers = [data.clone() for data in inputs[: self._moving]]
            return self._runner(*self._buffered(inputs))
        graph = self._graph or self._capture(self._buffered(inputs))
        if graph is None:
            return self._runner(*inputs)
        with self._turn:
            for buffer, data in zip(self._buffers, inputs, strict=False):
                buffer.copy_(data)
            graph.replay()
            # Before the replay, this would wait for a rank that runs op by op and needs the first result to go on.
            for meet in self._collectives:
                meet()
            self.replays += 1
            # Autograd and loss scaling tell by these counts that a tensor was written.
            torch.autograd.graph.increment_version([inputs[place] for place in self._written])
            # The next replay, of this graph or of one that shares its memory, overwrites the outputs.
            return [output.clone() for output in self._outputs]

    def _assumptions(self, inputs: list[torch.Tensor]) -> list[Any]:
        """What a capture fixes: where the state is, and the settings by which torch picks its kernels."""
        precisions = torch.backends.cuda.matmul.fp32_precision, torch.backends.cudnn.conv.fp32_precision  # type: ignore[attr-defined]
        return [
            *map(torch.Tensor.data_ptr, inputs[self._moving :]),
            precisions,
            torch.are_deterministic_algorithms_enabled(),
        ]

    def _buffered(self, inputs: list[torch.Tensor]) -> list[torch.Tensor]:
        return [*self._buffers, *inputs[self._moving :]]

    def _capture(self, inputs: Sequence[torch.Tensor]) -> torch.cuda.CUDAGraph | None:
        """Record the kernels. None of them runs, so the state is left as it is."""
        graph = torch.cuda.CUDAGraph()
        self._state, pool = set(map(torch.Tensor.data_ptr, inputs[self._moving :])), None
        # Nothing in a graph's memory outlives its call, so the graphs of one network can all use the same.
        for other in list(_captured):
            if other._graph is not None and not self._state.isdisjoint(other._state):
                pool, self._turn = other._graph.pool(), other._turn
        # In the default mode, a CUDA call by NCCL's watchdog thread would spoil the capture.
        capture = torch.cuda.graph(graph, pool, capture_error_mode="thread_local")
        stream = torch.accelerator.current_stream()
        try:
            with _sharing_nothing(), _graph_ops.deferred() as self._collectives, capture:
                self._outputs = self._runner(*inputs)
        except RuntimeError as error:
            _recover(stream)
            self._give_up(f"{cause(error)}. With CELLNET_CUDA_GRAPH=0 no capture is tried")
            return None
        self._graph = graph
        _captured.add(self)
        return graph

    def _give_up(self, reason: str) -> None:
        self._free()
        self.name = TorchCompile.name
        _messages.warn_once(f"A graph runs through plain torch.compile, which is slower than a CUDA graph: {reason}.")

    def _free(self) -> None:
        if self._graph is not None:
            self._graph.reset()
        self._graph, self._assumed, self._buffers, self._outputs = None, None, [], ()


@contextmanager
def _sharing_nothing() -> Iterator[None]:
    """Goes round a capture, so that freeing another graph harms this one neither now nor later."""
    # Otherwise all graphs use one cuBLAS workspace, which goes with the first that is freed (pytorch#193402).
    _torch_private.forget_cublas_workspaces()
    try:
        with _imports.collection_paused():
            yield
    finally:
        _torch_private.forget_cublas_workspaces()


def _recover(stream: torch.Stream) -> None:
    """Clean up after a capture that CUDA has cancelled. torch stays on the capture's stream."""
    # torch 2.11 also refuses to draw random numbers until another capture has ended (pytorch#171263).
    capture = torch.cuda.graph(torch.cuda.CUDAGraph(), capture_error_mode="thread_local")
    with suppress(RuntimeError), _sharing_nothing(), capture:
        torch.zeros(1, device=stream.device)  # An empty graph would be warned about.
    torch.accelerator.set_stream(stream)


def _free_all() -> None:
    """NCCL waits for ever to destroy a communicator that a live graph has captured."""
    for graph in list(_captured):
        graph._free()
        graph._captures = 0


_world.before_release.append(_free_all)
