"""A traced call in a form that can be run."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from cellnet._job import signals
from cellnet.common import Tensor
from cellnet.common._wrapping import wrap
from cellnet.compiler._backends import ladder
from cellnet.compiler._backends.protocol import Backend, Request
from cellnet.compiler._backends.traced import Traced
from cellnet.compiler._support import build_lock, error_sites, graph_writes, memory_overlap, progress
from cellnet.compiler._trace import call_arguments
from cellnet.compiler._trace.branch_splitting import Stage
from cellnet.compiler._trace.tracer import Graph


class Program:
    """Runs `graph`: as traced, or with `compile` through ``torch.compile`` and on a GPU as CUDA graphs."""

    def __init__(self, graph: Graph, compile: bool, name: str = "a graph") -> None:
        #: For a graph with symbols: whether it serves tensors of these shapes.
        self.fits: Callable[[Sequence[Sequence[int]]], bool] | None = None
        self.guards, self.state = graph.guards, graph.state
        # The guards hold a tensor that was not contiguous to its strides.
        self._slots = [(slot, _data(slot.value).is_contiguous()) for slot in graph.slots]
        self.first = Part(graph.first, len(graph.state), compile, name)
        self.written = memory_overlap.Memory({id(data): data for data in self._written_state()}.values())

    def __call__(self, tensors: list[torch.Tensor]) -> Any:
        return self.run(tensors, Part.run)

    def run(self, tensors: list[torch.Tensor], run_part: Callable[..., Sequence[torch.Tensor]]) -> Any:
        """The call's result, where ``run_part(part, *inputs)`` runs each graph on its way."""
        part = self.first
        outputs = run_part(part, *self._inputs(tensors), *self.state)
        while part.following:
            part = part.following[0 if outputs[0].item() else 1]
            outputs = run_part(part, *outputs[1:], *self.state)
        if type(part.result) is Tensor:
            return wrap(outputs[0])
        return call_arguments.replace_tensors(part.result, iter(outputs))

    def writes_to_one_of(self, tensors: list[torch.Tensor]) -> bool:
        """Whether a call would write to the memory of `tensors`, or of the attributes that it takes as plain data."""
        given = tensors + [_data(slot.read()) for slot, _ in self._slots]
        if not self.written.meets(given):
            return False
        self.written = memory_overlap.Memory(self.written.tensors)  # The state may have moved, as by ``share_memory_``.
        return self.written.meets(given)

    def _inputs(self, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        """What the first graph takes before the state, with the strides that it was traced for."""
        held = ((_data(slot.read()), was_contiguous) for slot, was_contiguous in self._slots)
        return [*map(_in_c_order, tensors), *(_in_c_order(data) if flag else data for data, flag in held)]

    def _written_state(self) -> Iterator[torch.Tensor]:
        for part in self.first.walk():
            graph = part.module.graph
            moving = len(graph.find_nodes(op="placeholder")) - len(self.state)
            yield from (self.state[place - moving] for place in graph_writes.written_inputs(graph) if place >= moving)


def _data(value: Any) -> torch.Tensor:
    return value._data if isinstance(value, Tensor) else value


def _in_c_order(data: torch.Tensor) -> torch.Tensor:
    # "Contiguous" leaves the stride of an axis of size 1 free, and by that stride a convolution chooses its layout.
    return data.contiguous().view(-1).view(data.shape) if 1 in data.shape else data.contiguous()


class Part:
    """Runs one stage, whose last `fixed` inputs are state. It is compiled when it is first reached."""

    def __init__(self, stage: Stage, fixed: int, compile: bool, name: str = "a graph") -> None:
        self.module, self.result = stage.module, stage.result
        self.following: list[Part] = [Part(later, fixed, compile, name) for later in stage.following or ()]
        self.compiles = compile
        #: None until it is built.
        self.backend: Backend | None = None if compile else Traced(stage.module)
        self.fixed = fixed
        #: What the report of a long compile calls it.
        self.name = name
        #: For `CELLNET_VERIFY`: a copy that also returns its random draws.
        self.revealing: Part | None = None

    def run(self, *inputs: torch.Tensor) -> Sequence[torch.Tensor]:
        try:
            with torch.no_grad():
                backend = self.backend
                return (self._build if backend is None or backend.is_stale() else backend)(*inputs)
        except (ValueError, LookupError, RuntimeError) as error:
            failure: Exception = error
        # After a failed kernel a GPU runs nothing more.
        raise failure if any(data.is_cuda for data in inputs) else error_sites.explained(failure, self.module, inputs)

    @property
    def compiled(self) -> bool:
        return self.backend is not None and not isinstance(self.backend, Traced)

    @property
    def rung(self) -> str:
        """How it runs."""
        return self.backend.name if self.backend else "not run yet"

    def walk(self) -> Iterator["Part"]:
        """This part and all that may follow it."""
        yield self
        for later in self.following:
            yield from later.walk()

    def _build(self, *inputs: torch.Tensor) -> Sequence[torch.Tensor]:
        with build_lock.alone(), signals.sparing_children():
            if self.backend is None or self.backend.is_stale():  # Another thread may have built it meanwhile.
                with progress.reported(f"{self.name} ({len(self.module.graph.nodes):,} operations)"):
                    self.backend = ladder.build(Request(self.module, inputs, len(inputs) - self.fixed))
            return self.backend(*inputs)
