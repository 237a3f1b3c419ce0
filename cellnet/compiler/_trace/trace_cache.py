"""Traces a call without fake tensors, whose imports take seconds, if an earlier run has traced the same call.

A trace leaves a *script* in the disk cache: the operators that the function called, their arguments, the layouts of
their results, and the graph that came of them. A *rehearsal* runs the function as any trace does, so its guards are
today's, but answers each operator from the script. Only a function that makes exactly those calls gets that graph.
"""

import contextlib
import json
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from cellnet import _config, _torch_private
from cellnet._torch_private import Hollow
from cellnet.common._tracing import Untraceable
from cellnet.compiler._support import disk_cache, error_sites, quick_trace
from cellnet.compiler._trace.symbolic_sizes import Symbols

Function = Callable[..., list[torch.Tensor]]

# One function has a script for each mode, each side of a branch and each of its recent edits.
_MOST_SCRIPTS = 16
_NAMED = (torch.dtype, torch.layout, torch.memory_format)


class _Unwritable(Exception):
    """A script cannot hold this value."""


class Scripts:
    """The scripts of `function` for arguments like `tensors`. It is true if there are any."""

    def __init__(
        self, function: Callable[..., Any], tensors: Sequence[torch.Tensor], symbols: Symbols | None = None
    ) -> None:
        self._tensors, self._symbols, self._key = tensors, symbols, ""
        settings = _config.settings
        if settings.compile and not symbols and _config.device().type == "cpu" and all(data.is_cpu for data in tensors):
            name = type(getattr(function, "__self__", function)).__qualname__, getattr(function, "__qualname__", "")
            # The shape of a collective's result depends on the size of the job.
            ranks = settings.placement and settings.placement.size
            self._key = disk_cache.key("scripts", name, ranks, [(data.shape, data.dtype) for data in tensors])
        self._stored = (self._key and disk_cache.load(self._key)) or {}

    def __bool__(self) -> bool:
        return bool(self._stored)

    def trace(self, function: Function, tracer: Callable[..., GraphModule]) -> GraphModule:
        """The graph that `tracer` finds for `function`. Its script is kept."""
        writer = _Writer(enabled=bool(self._key))

        def watched(*fakes: torch.Tensor) -> list[torch.Tensor]:
            writer.tensors.add(fakes)
            outputs = function(*fakes)
            writer.note(None, outputs, {}, None, [])
            return outputs

        # Each example is an object of its own, even where one tensor was passed twice.
        examples = [torch.empty(data.shape, dtype=data.dtype, device=data.device) for data in self._tensors]
        examples = self._symbols.examples(self._tensors) if self._symbols else examples
        module = tracer(watched, examples, writer.note)
        with contextlib.suppress(_Unwritable):
            scripts = list(dict.fromkeys([writer.script(module), *self._stored.values()]))[:_MOST_SCRIPTS]
            disk_cache.store(self._key, {f"{number}.json": script for number, script in enumerate(scripts)})
        return module

    def rehearse(self, function: Function) -> GraphModule:
        """The graph of `function` from a script. It raises `Untraceable` if the function follows none of them."""
        prompter = _Prompter([json.loads(script) for script in self._stored.values()])
        examples = [Hollow(data.shape, data.dtype) for data in self._tensors]
        prompter.tensors.add(examples)
        with _torch_private.answering(prompter.answer):
            outputs = function(*examples)
        prompter.answer(None, outputs, {})
        return prompter.module()


class _Tensors:
    """Numbers the tensors of a call in the order in which they appear."""

    def __init__(self) -> None:
        self.seen: list[torch.Tensor] = []
        self.numbers: dict[int, int] = {}

    def add(self, tensors: Sequence[torch.Tensor]) -> None:
        for data in tensors:
            self.numbers[id(data)] = len(self.seen)
            self.seen.append(data)

    def describe(self, data: torch.Tensor) -> dict[str, Any]:
        if id(data) in self.numbers:
            return {"seen": self.numbers[id(data)]}
        self.add([data])
        return _layout(data)

    def restore(self, described: dict[str, Any]) -> torch.Tensor:
        if "seen" not in described:
            self.add([_hollow(described)])
        return self.seen[described.get("seen", -1)]

    def call(self, op: Any, args: Any, kwargs: dict[str, Any]) -> str:
        """All that the result of `op` and its nodes depend on. None stands for the function's return."""
        # Another library's operator could change its results' shapes without our knowing.
        if op and not quick_trace.is_plain(op, args):
            raise _Unwritable
        literal = None
        if op is torch.ops.aten.lift_fresh.default and args[0].numel() == 1:
            with _torch_private.real_tensors():  # Fake mode computes with such a literal.
                literal = args[0].item()
        return json.dumps([str(op), _encode([list(args), list(kwargs.items()), literal], self.describe)])


class _Writer:
    """Writes the script of a trace."""

    def __init__(self, enabled: bool) -> None:
        self.tensors = _Tensors()
        self._calls: list[tuple[str, Any]] | None = [] if enabled else None
        self._origins: dict[Node, int] = {}

    def note(self, op: Any, args: Any, kwargs: dict[str, Any], result: Any, nodes: list[Node]) -> None:
        costs_a_capture = _config.device().type == "cuda" and getattr(result, "is_cpu", False)
        if nodes and (site := error_sites.site_of(op, always=costs_a_capture)) is not None:
            for node in nodes:
                node.meta[error_sites.SITE] = site
        if self._calls is not None:
            self._origins |= dict.fromkeys(nodes, len(self._calls))
            try:
                self._calls.append((self.tensors.call(op, args, kwargs), _encode(result, self.tensors.describe)))
            except _Unwritable:
                self._calls = None

    def script(self, module: GraphModule) -> bytes:
        if self._calls is None:
            raise _Unwritable
        nodes = []
        for node in module.graph.nodes:
            target: Any = node.target
            if node.op == "get_attr":
                if (number := self.tensors.numbers.get(id(getattr(module, target)))) is None:
                    raise _Unwritable
                target = number
            elif node.op == "call_function":
                target = "getitem" if target is operator.getitem else str(target)
            arguments = _encode([node.args, list(node.kwargs.items())], lambda other: {"node": other.name})
            value = _encode(node.meta.get("val"), _layout)
            nodes.append([node.op, node.name, target, arguments, value, self._origins.get(node)])
        return json.dumps({"calls": self._calls, "nodes": nodes}).encode()


class _Prompter:
    """Answers the operators of a rehearsal, for as long as one of `scripts` has all of them."""

    def __init__(self, scripts: list[dict[str, Any]]) -> None:
        self.tensors = _Tensors()
        self._scripts = scripts
        self._sites: list[str | None] = []

    def answer(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        place, call = len(self._sites), None
        with contextlib.suppress(_Unwritable):
            call = self.tensors.call(op, args, kwargs)
        self._scripts = [script for script in self._scripts if script["calls"][place][0] == call]
        if not self._scripts:
            raise Untraceable("follows no script")
        self._sites.append(op and error_sites.site_of(op))
        return _decode(self._scripts[0]["calls"][place][1], self.tensors.restore)

    def module(self) -> GraphModule:
        graph = Graph()
        nodes: dict[str, Node] = {}
        constants: dict[str, torch.Tensor] = {}
        for kind, name, target, arguments, value, origin in self._scripts[0]["nodes"]:
            if kind == "get_attr":
                constants[f"tensor{target}"] = self.tensors.seen[target]
                target = f"tensor{target}"
            elif kind == "call_function":
                target = operator.getitem if target == "getitem" else operator.attrgetter(target)(torch.ops)
            args, kwargs = _decode(arguments, lambda other: nodes[other["node"]])
            nodes[name] = node = graph.create_node(kind, target, args, dict(kwargs), name)
            node.meta["val"] = _decode(value, _hollow)
            if origin is not None and self._sites[origin] is not None:
                node.meta[error_sites.SITE] = self._sites[origin]
        return _torch_private.uncompiled_module(constants, graph)


def _encode(value: Any, describe: Callable[[Any], dict[str, Any]]) -> Any:
    """`value` for JSON, with what `describe` says of each tensor or node."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, torch.Tensor | Node):
        return describe(value)
    if isinstance(value, list | tuple):
        items = [_encode(item, describe) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, _NAMED):
        return {"torch": str(value).removeprefix("torch.")}
    if isinstance(value, torch.device) and value.type == "cpu":
        return {"device": str(value)}
    raise _Unwritable


def _decode(value: Any, restore: Callable[[dict[str, Any]], Any]) -> Any:
    match value:
        case list():
            return [_decode(item, restore) for item in value]
        case {"tuple": items}:
            return tuple(_decode(items, restore))
        case {"torch": name}:
            return getattr(torch, name)
        case {"device": name}:
            return torch.device(name)
        case dict():
            return restore(value)
    return value


def _layout(data: torch.Tensor) -> dict[str, Any]:
    if not data.is_cpu or data.layout != torch.strided or data.is_conj() or data.is_neg():
        raise _Unwritable
    return {"layout": _encode([list(data.shape), data.dtype, list(data.stride()), data.storage_offset()], _layout)}


def _hollow(described: dict[str, Any]) -> Hollow:
    return Hollow(*_decode(described["layout"], _hollow))
