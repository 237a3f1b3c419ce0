"""Builds a traced graph with ``torch.compile``, or runs it as it is where that cannot be done."""

import sys
from collections.abc import Callable, Hashable, Sequence

import torch

from cellnet import _messages, _torch_private
from cellnet.compiler import _kernels, _passes

Runner = Callable[..., Sequence[torch.Tensor]]

INSTALL_COMPILER = "`xcode-select --install`" if sys.platform == "darwin" else "`sudo apt-get install g++`"

_OPTIONS = {
    # Inductor would check each input's shape again, after the cache key and Dynamo have.
    "size_asserts": False,
}

# Graphs hold no tensors, so equal ones share their compiled code, across Cells too.
_built: dict[Hashable, Runner] = {}
_warned: set[str] = set()


def build_and_run(
    module: torch.fx.GraphModule, inputs: Sequence[torch.Tensor]
) -> tuple[Runner | None, Sequence[torch.Tensor]]:
    """Run `module` on `inputs` for the first time. Returns its compiled form, if there is one, and the outputs."""
    if _kernels.cpp_compiler() is None and not any(data.is_cuda for data in inputs):
        _warn_once(
            "No C++ compiler was found, so graphs run as traced, which is slower. For the full speed install one "
            f"({INSTALL_COMPILER}), or name it in CXX."
        )
        return None, module.forward(*inputs)
    layouts = tuple((data.shape, data.stride(), data.dtype, data.device) for data in inputs)
    key = (module.code, layouts, torch.get_num_threads(), _passes.enabled())
    try:
        compiled = _built.get(key) or torch.compile(
            _passes.optimized(module).forward, fullgraph=True, dynamic=False, options=dict(_OPTIONS)
        )
        outputs = compiled(*inputs)
    except (_kernels.BuildError, *_torch_private.compiler_errors()) as error:
        _warn_once(
            f"Compiling failed, so the graph runs as traced, which is slower: {str(error).splitlines()[0]}. "
            "`cellnet doctor` checks the compiler."
        )
        return None, module.forward(*inputs)
    _built[key] = compiled
    return compiled, outputs


def _warn_once(message: str) -> None:
    if message not in _warned:
        _warned.add(message)
        _messages.warn(message)
