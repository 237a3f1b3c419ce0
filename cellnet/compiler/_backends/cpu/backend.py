"""The CPU's backend: Inductor's code as one library and one straight-line function, kept in the disk cache."""

from collections.abc import Sequence
from typing import Any, Self

import torch

from cellnet.compiler._backends.cpu import assembly, memory_plan
from cellnet.compiler._backends.cpu.memory_plan import Arena
from cellnet.compiler._backends.cpu.runner import Binder, Code
from cellnet.compiler._backends.protocol import Backend, Request, layouts
from cellnet.compiler._support import disk_cache, timing

# By the graph's key.
_built: dict[str, Code] = {}


class CpuStep(Backend):
    """No input may share memory with another that the graph writes."""

    name = "finished step"

    def __init__(self, code: Code, request: Request) -> None:
        self._code, self._moving, self._written = code, request.moving, request.written
        self._layouts = layouts(request.inputs[request.moving :])
        self._threads = torch.get_num_threads()
        # Code that cannot be bound fails here, as a build does, and not in the first run.
        arena = memory_plan.borrow(code.size)
        memory_plan.give_back(arena)
        self._bind(arena, request.inputs)

    @staticmethod
    def suits(request: Request) -> bool:
        return all(data.is_cpu for data in request.values)

    @classmethod
    def build(cls, request: Request) -> Self:
        if request.key not in _built:
            stored = disk_cache.load(request.key)
            entry = stored or assembly.finished(request)
            _built[request.key] = Code(entry)
            if not stored:
                disk_cache.store(request.key, entry)
        return cls(_built[request.key], request)

    def is_stale(self) -> bool:
        # More threads would overrun its partial sums, and a forked worker, which has one, would wait for the others.
        return self._threads != torch.get_num_threads()

    def __call__(self, *inputs: torch.Tensor) -> Sequence[torch.Tensor]:
        arena = memory_plan.borrow(self._code.size)
        try:
            function, written = self._bind(arena, inputs)
            torch.autograd.graph.increment_version(written)
            return function(*inputs[: self._moving])
        finally:
            memory_plan.give_back(arena)

    def _bind(self, arena: Arena, inputs: Sequence[torch.Tensor]) -> tuple[Any, ...]:
        state = inputs[self._moving :]
        setting = list(map(torch.Tensor.data_ptr, state)), timing.recorder
        bound = arena.bound.get(self, ())
        if bound[:2] != setting:
            if layouts(state) != self._layouts:
                raise RuntimeError("A tensor that this graph holds has changed its shape or dtype. Make a new tensor.")
            function = Binder(self._code, arena, state).function()
            arena.bound[self] = bound = *setting, function, [inputs[p] for p in self._written if p >= self._moving]
        return bound[2:]
