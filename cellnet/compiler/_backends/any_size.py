"""Runs a graph whose sizes are symbols through plain ``torch.compile``, which builds it once."""

import copy
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self

import torch

from cellnet import _torch_private
from cellnet.compiler._backends import pipeline, torch_compile
from cellnet.compiler._backends.protocol import Backend, Request
from cellnet.compiler._backends.traced import Traced
from cellnet.compiler._passes.all_reduce_overlap import overlap_all_reduce

Test = Callable[[Sequence[torch.Tensor]], bool]

# By the graph's key.
_built: dict[str, tuple[Callable[..., Any], Test]] = {}


class AnySize(Backend):
    """Inductor tunes its loops, and so their rounding, for the sizes that it first sees.

    Those are always the trace's example, whichever call a resumed run happens to begin with. For the same reason a call
    that Inductor's code does not allow for is not compiled anew, but runs as traced.
    """

    name = "torch.compile"

    def __init__(self, function: Callable[..., Any], allows: Test, request: Request) -> None:
        self._function, self._allows, self._module, self._moving = function, allows, request.module, request.moving

    @staticmethod
    def suits(request: Request) -> bool:
        sizes = (size for value in request.values for size in value.shape)
        return any(isinstance(size, torch.SymInt) and _torch_private.example_of(size) is not None for size in sizes)

    @classmethod
    def build(cls, request: Request) -> Self:
        nodes = request.module.graph.find_nodes(op="placeholder")[: request.moving]
        examples = [
            _example(node.meta.get("val", data), data) for node, data in zip(nodes, request.inputs, strict=False)
        ]
        request = replace(request, inputs=[*examples, *request.inputs[request.moving :]])
        if request.key not in _built:
            _built[request.key] = _compiled(request)
        return cls(*_built[request.key], request)

    def __call__(self, *inputs: torch.Tensor) -> Sequence[torch.Tensor]:
        if not self._allows(inputs):
            return self._traced(*inputs)
        # Dynamo would compile again for a view, or for a tensor that comes twice.
        return self._function(*map(torch.Tensor.detach, inputs[: self._moving]), *inputs[self._moving :])

    @functools.cached_property
    def _traced(self) -> Traced:
        return Traced(self._module)


def _example(value: torch.Tensor, given: torch.Tensor) -> torch.Tensor:
    """A tensor with the sizes that the fake `value` was traced with, on which those that are symbols are marked."""
    if not (axes := [axis for axis, size in enumerate(value.shape) if _torch_private.is_symbol(size)]):
        return given.detach()
    shape, strides = (list(map(_torch_private.example_of, sizes)) for sizes in (value.shape, value.stride()))
    example = given.new_empty_strided(shape, strides)
    _torch_private.mark_as_changing(example, axes)
    return example


def _compiled(request: Request) -> tuple[Callable[..., Any], Test]:
    from cellnet.compiler._backends import inductor_fixes

    graph = copy.deepcopy(request.module.graph)
    if request.with_passes and overlap_all_reduce.__name__ in pipeline.enabled():
        overlap_all_reduce(graph)
    tests: list[Test] = []

    def note_assumptions(taken: torch.fx.GraphModule, arguments: list[Any]) -> None:
        numbers = {id(data): n for n, data in enumerate(request.inputs)}
        symbols = {
            (numbers[id(data)], axis): size
            for data, fake in zip(arguments, _torch_private.dynamos_examples(taken), strict=True)
            if id(data) in numbers
            for axis, size in enumerate(fake.shape)
            if isinstance(size, torch.SymInt)
        }
        holds, axes = _torch_private.assumptions_about(list(symbols.values())), list(symbols)
        tests.append(lambda inputs: holds([inputs[n].shape[axis] for n, axis in axes]))

    # Inductor's cache would hand over code that was tuned for another example.
    example = repr([tuple(data.shape) for data in request.inputs[: request.moving]])
    settings: Any = torch.compiler.config
    with settings.patch(cache_key_tag=settings.cache_key_tag + example), inductor_fixes.sums_of_any_length():
        function = torch_compile.compiled(torch.fx.GraphModule(request.module, graph), request.inputs, note_assumptions)
    return function, tests[0] if tests else lambda inputs: True
