"""A traced graph in a form that can be called."""

from collections.abc import Sequence
from typing import Any

import torch

from cellnet import _checks
from cellnet.common import Tensor
from cellnet.common.tensor import _wrap
from cellnet.compiler import _arguments, _backend
from cellnet.compiler._cuda_graph import CudaGraph
from cellnet.compiler._trace import Graph


class Program:
    """Runs `graph`: as traced, or with `compile` through ``torch.compile`` and on a GPU as a CUDA graph."""

    def __init__(self, graph: Graph, compile: bool) -> None:
        self.graph, self.guards = graph, graph.guards
        self.compiled = False
        self.runner: _backend.Runner = self._build if compile else graph.module.forward

    def __call__(self, tensors: list[torch.Tensor]) -> Any:
        graph = self.graph
        for slot in graph.slots:
            value = slot.read()
            tensors.append((value._data if isinstance(value, Tensor) else value).contiguous())
        with torch.no_grad():
            outputs = self.runner(*tensors, *graph.state)
        if type(graph.result) is Tensor:
            return _wrap(outputs[0])
        return _arguments.replace_tensors(graph.result, iter(outputs))

    def _build(self, *inputs: torch.Tensor) -> Sequence[torch.Tensor]:
        compiled, outputs = _backend.build_and_run(self.graph.module, inputs)
        self.compiled = compiled is not None
        self.runner = compiled or self.graph.module.forward
        if (
            compiled
            and inputs
            and all(data.is_cuda for data in inputs)
            and _checks.environment_switch("CELLNET_CUDA_GRAPH")
        ):
            self.runner = CudaGraph(compiled, moving=len(inputs) - len(self.graph.state))
        return outputs
