"""Runs a graph through plain ``torch.compile``."""

import copy
import os
import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Self

import torch

from cellnet import _torch_private
from cellnet.compiler._backends.protocol import Backend, Request
from cellnet.compiler._kernels import launch
from cellnet.compiler._passes import views

# By the graph's key. Graphs hold no tensors, so equal ones share their code.
_built: dict[str, Callable[..., Any]] = {}


class TorchCompile(Backend):
    name = "torch.compile"

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    @classmethod
    def build(cls, request: Request) -> Self:
        if request.key not in _built:
            _built[request.key] = compiled(request.optimized(), request.inputs)
        return cls(_built[request.key])

    def __call__(self, *inputs: torch.Tensor) -> Sequence[torch.Tensor]:
        return self._function(*inputs)


class _Built(BaseException):
    """Ends the call that has built a graph, before the graph runs."""


class _Building(threading.local):
    now = False


_building = _Building()


def compiled(
    module: torch.fx.GraphModule, inputs: Sequence[torch.Tensor], on_built: Callable[..., None] | None = None
) -> Callable[..., Any]:
    """`module` under ``torch.compile``, built for `inputs`. Nothing runs. `on_built` gets what a backend does."""
    from cellnet.compiler._backends import inductor_fixes

    launch.build(launch.kernels_in(module.graph))

    def backend(graph: torch.fx.GraphModule, taken: list[torch.Tensor]) -> Callable[..., Any]:
        # Timing could pick another order of summation on each rank and in each run, so that replicas drift apart.
        untimed = {"deterministic": any(data.is_cuda for data in inputs)}
        with inductor_fixes.correct_code() as options, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "TensorFloat32")  # Advice to give up float32, which gpu_config decides.
            built = _torch_private.inductor_function(graph, taken, options | check_options() | untimed)
        if on_built and _building.now:
            on_built(graph, taken)

        def run(*args: torch.Tensor) -> Any:
            if _building.now:
                raise _Built
            return built(*args)

        return run

    function = under_dynamo(torch.fx.GraphModule(module, copy.deepcopy(module.graph)), backend)
    if any(data.dtype == torch.float64 and not data.ndim and data.is_cpu for data in inputs):
        # Around each call, since any may compile again.
        function = _torch_private.keeping_float64_scalars()(function)
    with suppress(_Built):
        first_call(function, inputs)
    return function


def check_options() -> dict[str, Any]:
    # Inductor would check each input's shape again, after the cache key has. Its own switch brings the checks back.
    return {"size_asserts": os.environ.get("TORCHINDUCTOR_SIZE_ASSERTS") == "1"}


def under_dynamo(
    module: torch.fx.GraphModule, backend: Callable[..., Any], dynamic: bool = False
) -> Callable[..., Any]:
    with module.graph.inserting_before(next(node for node in module.graph.nodes if node.op != "placeholder")):
        module.graph.call_function(_stop_unless_compiling)
    return torch.compile(views.for_any_strides(module), backend=backend, fullgraph=True, dynamic=dynamic)


def first_call(compiled: Callable[..., Any], inputs: Sequence[torch.Tensor]) -> Any:
    """Call `compiled` so that it is built. Its backend must keep the graph from running."""
    from cellnet.compiler._backends import inductor_fixes

    _building.now = True
    try:
        with inductor_fixes.random_streams_untouched():
            return compiled(*inputs)
    finally:
        _building.now = False


def _stop_unless_compiling() -> None:
    # The graph, with its collectives, would otherwise really run, maybe on examples that hold no values.
    if not torch.compiler.is_dynamo_compiling() and _building.now:
        raise launch.BuildError("torch.compile is turned off, as by TORCH_COMPILE_DISABLE or TORCHDYNAMO_DISABLE")
