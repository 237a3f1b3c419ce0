"""Every private or experimental torch API that cellnet uses. Each has a test.

The tracing imports take seconds, so they wait until a function needs them.
"""

import itertools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_map_only


def trace_on_fake_tensors(
    function: Callable[..., Any], examples: Sequence[torch.Tensor], on_node: Callable[[torch.fx.Node], None]
) -> torch.fx.GraphModule:
    """The ATen operations of ``function(*examples)``. A real tensor that it touches becomes a ``get_attr`` node.

    `on_node` gets each operation's node while the code that asked for it is still on the stack.
    """
    from torch.fx.experimental.proxy_tensor import get_proxy_mode, make_fx

    def with_stand_ins(*fakes: torch.Tensor) -> Any:
        mode: Any = get_proxy_mode()
        with _StandIns(mode.tracer.graph, on_node):
            return function(*fakes)

    return make_fx(with_stand_ins, tracing_mode="fake", _allow_non_fake_inputs=True)(*examples)


class _StandIns(TorchDispatchMode):
    """Gives each real tensor a fake alias. Fake mode alone would really run ``real += 1``, and fold ``real + 1``."""

    def __init__(self, graph: torch.fx.Graph, on_node: Callable[[torch.fx.Node], None]) -> None:
        super().__init__()
        self._graph, self._on_node = graph, on_node
        self._aliases: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not torch.ops.aten.lift_fresh.default:  # It brings in a literal, such as ``torch.tensor(2)``.
            args, kwargs = tree_map_only(torch.Tensor, self._alias, (args, kwargs))
        count = len(self._graph.nodes)
        result = func(*args, **kwargs or {})
        for node in itertools.islice(reversed(self._graph.nodes), len(self._graph.nodes) - count):
            self._on_node(node)
        return result

    def _alias(self, tensor: torch.Tensor) -> torch.Tensor:
        if isinstance(tensor, FakeTensor):
            return tensor
        if id(tensor) not in self._aliases:
            self._aliases[id(tensor)] = tensor, torch.ops.aten.alias.default(tensor)
        return self._aliases[id(tensor)][1]


def real_tensors() -> AbstractContextManager[Any]:
    """Inside this block of a trace, operations really run and are not recorded."""
    return _disable_current_modes()


def write_count(tensor: torch.Tensor) -> int:
    """A number that grows whenever `tensor` or a view of it is written in place, in a trace too."""
    return tensor._version


def written_arguments(op: Any) -> tuple[int, ...]:
    """The positions of the arguments that the operator `op` writes to. Other functions have none."""
    arguments = op._schema.arguments if isinstance(op, torch._ops.OpOverload) else ()
    return tuple(place for place, item in enumerate(arguments) if item.alias_info and item.alias_info.is_write)


def assert_on_device(condition: torch.Tensor, message: str) -> None:
    """Fail if `condition` is false, without making the host wait for the device."""
    torch._assert_async(condition, message)


def compiler_errors() -> tuple[type[Exception], ...]:
    """What ``torch.compile`` raises when it cannot build a graph. Nothing of the graph has run by then."""
    from torch._dynamo.exc import TorchDynamoException

    return (TorchDynamoException,)
