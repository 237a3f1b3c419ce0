"""Builds a traced graph with ``torch.compile``, finds it in the cache, or failing both runs it as it is."""

import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch

from cellnet import _messages, _torch_private
from cellnet.compiler import _disk_cache, _graph_effects, _inductor, _kernels, _passes, _step

Runner = Callable[..., Sequence[torch.Tensor]]

INSTALL_COMPILER = "`xcode-select --install`" if sys.platform == "darwin" else "`sudo apt-get install g++`"

# Graphs hold no tensors, so equal ones share their compiled code, across Cells too.
_finished: dict[str, _step.Code | None] = {}
_whole: dict[str, Runner] = {}


def build_and_run(
    module: torch.fx.GraphModule, inputs: Sequence[torch.Tensor], moving: int
) -> tuple[Runner | None, Sequence[torch.Tensor]]:
    """Run `module` on `inputs` for the first time. Returns its compiled form, if there is one, and the outputs.

    The inputs from number `moving` on are the same tensors in every call.
    """
    on_gpu = any(data.is_cuda for data in inputs)
    if _kernels.cpp_compiler() is None and not on_gpu:
        _messages.warn_once(
            "No C++ compiler was found, so graphs run as traced, which is slower. For the full speed install one "
            f"({INSTALL_COMPILER}), or name it in CXX."
        )
        return None, module.forward(*inputs)
    key = _key(module, inputs)
    try:
        compiled = _finished_step(module, inputs, moving, key) or _whole.get(key) or _compile_whole(module, inputs)
        outputs = compiled(*inputs)
    except _build_errors() as error:
        _messages.warn_once(
            f"Compiling failed, so the graph runs as traced, which is slower: {str(error).splitlines()[0]}. "
            "`cellnet doctor` checks the compiler."
        )
        return None, module.forward(*inputs)
    if not isinstance(compiled, _step.Step):
        _whole[key] = compiled
    return compiled, outputs


def _build_errors() -> tuple[type[Exception], ...]:
    return _kernels.BuildError, *_torch_private.compiler_errors()


def _finished_step(
    module: torch.fx.GraphModule, inputs: Sequence[torch.Tensor], moving: int, key: str
) -> _step.Step | None:
    """The form that needs no Inductor to run, for a CPU graph whose state tensors are apart in memory."""
    graph = module.graph
    storages = [data.untyped_storage().data_ptr() for data in inputs[moving:] if data.numel()]
    on_cpu = all(data.is_cpu for node in graph.nodes for data in _tensors(node.meta.get("val")))
    if not on_cpu or len(set(storages)) < len(storages) or graph.find_nodes(op="get_attr"):
        return None
    if key not in _finished:
        try:
            stored = _disk_cache.load(key)
            entry = stored or _inductor.build(_passes.optimized(module), inputs)
            _finished[key] = _step.Code(entry)
            if not stored:
                _disk_cache.store(key, entry)
        except _inductor.Unsuited:
            _finished[key] = None
    written = _graph_effects.written_nodes(graph)
    places = [place for place, node in enumerate(graph.find_nodes(op="placeholder")) if node in written]
    code = _finished[key]
    return None if code is None else _step.Step(code, moving, places, inputs)


def _compile_whole(module: torch.fx.GraphModule, inputs: Sequence[torch.Tensor]) -> Runner:
    # Inductor would check each input's shape again, after the cache key and Dynamo have.
    options: dict[str, Any] = {"size_asserts": False}
    compiled = torch.compile(_passes.optimized(module).forward, fullgraph=True, dynamic=False, options=options)
    if any(data.dtype == torch.float64 and not data.ndim and data.is_cpu for data in inputs):
        # Around each call, since any may compile again.
        return _torch_private.keeping_float64_scalars()(compiled)
    return compiled


def _key(module: torch.fx.GraphModule, inputs: Sequence[torch.Tensor]) -> str:
    # A collective's shape depends on its group's size, which the code does not show.
    values = [_step.layouts(_tensors(node.meta.get("val"))) for node in module.graph.nodes]
    environment = sorted(
        item for item in os.environ.items() if item[0].startswith("TORCHINDUCTOR_") and "CACHE" not in item[0]
    )
    # Dynamo would apply it to a graph that was traced without it.
    autocast = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu")
    tools = _kernels.compiler_identity(), _passes.enabled(), environment, autocast
    return _disk_cache.key(module.code, _step.layouts(inputs), values, tools)


def _tensors(value: Any) -> list[torch.Tensor]:
    return [item for item in (value if isinstance(value, list | tuple) else [value]) if isinstance(item, torch.Tensor)]
