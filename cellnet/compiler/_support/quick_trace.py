"""Traces a function of plain CPU tensors many times as fast as ``make_fx``, and gives the same kind of graph."""

import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch.fx import Node

from cellnet import _torch_private
from cellnet._torch_private import Hollow
from cellnet.common._tracing import Untraceable
from cellnet.compiler._support import result_layouts
from cellnet.compiler._support.result_layouts import Given, Layout

aten = torch.ops.aten


def trace(
    function: Callable[..., Any], examples: Sequence[torch.Tensor], on_call: Callable[..., None] | None = None
) -> torch.fx.GraphModule:
    """Like `trace_on_fake_tensors`. It raises `Untraceable` for what only that can do."""
    _torch_private.fake_mode()  # Its imports must not run inside the trace.
    tracer = _Tracer(on_call)
    inputs = [
        tracer.fresh(_layout(data), tracer.graph.placeholder(f"input{number}")) for number, data in enumerate(examples)
    ]
    with _torch_private.answering(tracer.answer):
        outputs = function(*inputs)
    tracer.graph.output([tracer.find(data)[0] for data in outputs])
    return _torch_private.uncompiled_module(tracer.constants, tracer.graph)


def is_plain(op: Any, args: Sequence[Any]) -> bool:
    """Whether `op` is torch's or ours, and can't change the shape of a given tensor, as it does an empty ``out``'s."""
    if op.namespace not in ("aten", "cellnet") or torch.Tag.inplace_view in op.tags:
        return False
    return all(place < len(args) for place in _torch_private.written_arguments(op))


class _Tracer:
    def __init__(self, on_call: Callable[..., None] | None) -> None:
        self.graph = torch.fx.Graph()
        self.constants: dict[str, torch.Tensor] = {}
        self._on_call = on_call
        # By a tensor's id. Holding the tensor keeps that id its own.
        self._known: dict[int, tuple[Node, Layout, torch.Tensor]] = {}
        self._results: dict[Hashable, Any] = {}
        self._examples: dict[Layout, Hollow] = {}

    def answer(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        tensors: list[torch.Tensor] = []
        key: list[Any] = [op, *kwargs]

        def argument(value: Any) -> Any:
            if isinstance(value, torch.Tensor):
                node, layout, _ = self.find(value)
                tensors.append(value)
                key.append(layout)
                return node
            if isinstance(value, list | tuple):
                key.append((list, len(value)))
                return list(map(argument, value))
            key.append((type(value), value))
            return value

        given, named = tuple(map(argument, args)), {name: argument(value) for name, value in kwargs.items()}
        # A literal, such as ``torch.tensor(2)``, must be new in each call.
        target = aten.lift_fresh_copy.default if op is aten.lift_fresh.default else op
        if (call := (*key, torch.get_default_dtype())) not in self._results:
            if not is_plain(op, args):
                raise Untraceable(f"calls {op}")
            layouts = [self.find(data)[1] for data in tensors]
            try:
                self._results[call] = result_layouts.results(target, args, kwargs, layouts)
            except Exception as error:  # The program must not catch it.
                raise Untraceable(f"fails in {op}") from error
        result, nodes = self._results[call], []
        if not isinstance(result, int | torch.dtype):  # As from ``promote_types``.
            nodes.append(self.graph.create_node("call_function", target, given, named, op.__name__.partition(".")[0]))
            result = self._result(result, nodes, tensors)
        if self._on_call:
            self._on_call(op, args, kwargs, result, nodes)
        return result

    def find(self, data: torch.Tensor) -> tuple[Node, Layout, torch.Tensor]:
        if id(data) not in self._known:
            self.constants[name := f"tensor{len(self.constants)}"] = data
            self._note(data, _layout(data), self.graph.create_node("get_attr", name))
        return self._known[id(data)]

    def fresh(self, layout: Layout, node: Node) -> torch.Tensor:
        return self._note(Hollow(*layout), layout, node)

    def _note(self, data: torch.Tensor, layout: Layout, node: Node) -> torch.Tensor:
        self._known[id(data)] = node, layout, data
        if layout not in self._examples:
            self._examples[layout] = Hollow(*layout)
        node.meta["val"] = self._examples[layout]
        return data

    def _result(self, known: Any, nodes: list[Node], tensors: list[torch.Tensor]) -> Any:
        """The value of the last of `nodes`, to which those for its members are added."""
        node = nodes[-1]
        if isinstance(known, Layout):
            return self.fresh(known, node)
        if isinstance(known, Given):
            return self._note(tensors[known.number], self.find(tensors[known.number])[1], node)
        if isinstance(known, list | tuple):
            values, examples = [], []
            for index, member in enumerate(known):
                nodes.append(part := self.graph.call_function(operator.getitem, (node, index)))
                values.append(self._result(member, nodes, tensors))
                examples.append(part.meta.get("val"))
            node.meta["val"] = type(known)(examples)
            return type(known)(values)
        if known is not None:
            raise Untraceable(f"gets a {type(known).__name__} from {node.target}")
        return None


def _layout(data: torch.Tensor) -> Layout:
    is_dense = type(data) in (torch.Tensor, torch.nn.Parameter) and data.layout == torch.strided
    if not (is_dense and data.is_cpu) or data.is_conj() or data.is_neg() or torch.is_inference_mode_enabled():
        raise Untraceable("uses a tensor that is not a plain one on the CPU")
    return Layout.of(data)
