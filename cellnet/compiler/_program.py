"""A traced call in a form that can be run."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from cellnet import _checks, _signals
from cellnet.common import Tensor
from cellnet.common.tensor import _wrap
from cellnet.communication import _world
from cellnet.compiler import _arguments, _backend, _errors
from cellnet.compiler._cuda_graph import CudaGraph, suits
from cellnet.compiler._stages import Stage
from cellnet.compiler._step import Step
from cellnet.compiler._trace import Graph


class Program:
    """Runs `graph`: as traced, or with `compile` through ``torch.compile`` and on a GPU as CUDA graphs."""

    def __init__(self, graph: Graph, compile: bool) -> None:
        self.guards = graph.guards
        self._slots, self._state = graph.slots, graph.state
        self.first = Part(graph.first, len(graph.state), compile)

    def __call__(self, tensors: list[torch.Tensor]) -> Any:
        for slot in self._slots:
            value = slot.read()
            tensors.append((value._data if isinstance(value, Tensor) else value).contiguous())
        part = self.first
        outputs = part.run(*tensors, *self._state)
        while part.following:
            part = part.following[0 if outputs[0].item() else 1]
            outputs = part.run(*outputs[1:], *self._state)
        if type(part.result) is Tensor:
            return _wrap(outputs[0])
        return _arguments.replace_tensors(part.result, iter(outputs))


class Part:
    """Runs one stage, whose last `fixed` inputs are state. It is compiled when it is first reached."""

    def __init__(self, stage: Stage, fixed: int, compile: bool) -> None:
        self.module, self.result = stage.module, stage.result
        self.following: list[Part] = [Part(later, fixed, compile) for later in stage.following or ()]
        self.compiled = False
        self.runner: _backend.Runner = self._build if compile else stage.module.forward
        self._fixed = fixed
        self._threads: int | None = None

    def run(self, *inputs: torch.Tensor) -> Sequence[torch.Tensor]:
        # A finished step is built for one number of threads. More would overrun its partial sums, and a forked worker,
        # which turns to one, would wait forever for the others.
        if self._threads and self._threads != torch.get_num_threads():
            self.runner = self._build
        try:
            with torch.no_grad():
                return self.runner(*inputs)
        except (ValueError, LookupError, RuntimeError) as error:
            failure: Exception = error
        # After a failed kernel a GPU runs nothing more.
        raise failure if any(data.is_cuda for data in inputs) else _errors.explained(failure, self.module, inputs)

    def walk(self) -> Iterator["Part"]:
        """This part and all that may follow it."""
        yield self
        for later in self.following:
            yield from later.walk()

    def _build(self, *inputs: torch.Tensor) -> Sequence[torch.Tensor]:
        with _world.compiling(), _signals.sparing_children():
            compiled, outputs = _backend.build_and_run(self.module, inputs, len(inputs) - self._fixed)
        self.compiled = compiled is not None
        self.runner = compiled or self.module.forward
        self._threads = torch.get_num_threads() if isinstance(compiled, Step) else None
        if (
            compiled
            and inputs
            and all(data.is_cuda for data in inputs)
            and _checks.environment_switch("CELLNET_CUDA_GRAPH")
            and suits(self.module)
        ):
            self.runner = CudaGraph(compiled, moving=len(inputs) - self._fixed)
        return outputs
