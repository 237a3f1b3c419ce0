"""Puts a finished step together from Inductor's code, for the whole graph or for each kind of piece that it has."""

import functools
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch
from torch.fx import Node

from cellnet import _imports, _torch_private
from cellnet.compiler._backends.cpu import codegen, pieces, runner
from cellnet.compiler._backends.cpu.codegen import Code
from cellnet.compiler._backends.cpu.pieces import Cut, Piece, View
from cellnet.compiler._backends.protocol import Request, Unsuited, tools
from cellnet.compiler._kernels import launch
from cellnet.compiler._support import disk_cache, shared_work

#: Starting Inductor on a piece takes as long as this many operations.
_PIECE_COST = 8
#: A graph is cut if that saves the time of so many operations. Inductor joins more loops in a whole one.
LEAST_SAVING = 100


def finished(request: Request) -> disk_cache.Entry:
    """The finished form of the graph, for inputs that share no memory. Nothing runs."""
    module = request.optimized()
    with launch.building(launch.kernels_in(module.graph)):
        code = _code(request, module)
        source = "\n".join([*code.body, f"[{', '.join(code.results)}]"])
        if need := runner.unmet_need(source, [*code.inputs, *code.loops]):
            raise Unsuited(f"Inductor's code uses `{need}`")
        step = {"inputs": code.inputs, "loops": list(code.loops), "source": source}
        return {"step.json": json.dumps(step).encode()} | (_library(code) if code.loops else {})


def _library(code: Code) -> disk_cache.Entry:
    def build() -> disk_cache.Entry:
        from cellnet.compiler._backends import inductor_fixes

        with inductor_fixes.quoted_paths():
            return {"loops.so": _torch_private.built_with_inductors_flags(source)}

    source = codegen.library_source(code.loops)
    return shared_work.entry(disk_cache.key(source, tools()), build)


def _code(request: Request, module: torch.fx.GraphModule) -> Code:
    examples = [torch.empty_strided(data.shape, data.stride(), dtype=data.dtype) for data in request.inputs]
    # A fault that is not the cut's comes again with the whole graph.
    with suppress(Exception), _imports.collection_paused():
        if len(module.graph.nodes) > LEAST_SAVING and (code := _in_pieces(module, examples)):
            return code
    key = disk_cache.key("whole", request.key, request.with_passes)
    return _read(shared_work.entry(key, lambda: _written(module, examples)))


def _in_pieces(module: torch.fx.GraphModule, examples: list[torch.Tensor]) -> Code | None:
    cut = Cut(module, examples)
    kinds = {step.key: step for step in cut.steps if isinstance(step, Piece)}
    cost = sum(len(piece.graph.nodes) - len(piece.inputs) + _PIECE_COST for piece in kinds.values())
    if cost + LEAST_SAVING > cut.size - len(examples):
        return None
    keys = {kind: disk_cache.key("piece", kind, tools()) for kind in kinds}
    entries = shared_work.entries({keys[kind]: functools.partial(_for, piece) for kind, piece in kinds.items()})
    return _Step(cut, {kind: _read(entries[key]) for kind, key in keys.items()}).code()


def _for(piece: Piece) -> disk_cache.Entry:
    examples = [torch.empty_strided(shape, strides, dtype=dtype) for shape, dtype, strides, _ in piece.examples]
    return _written(torch.fx.GraphModule({}, piece.graph), examples, piece.length is not None)


def _written(module: torch.fx.GraphModule, examples: list[torch.Tensor], any_length: bool = False) -> disk_cache.Entry:
    return {"code.json": json.dumps(codegen.written(module, examples, any_length)).encode()}


def _read(entry: disk_cache.Entry) -> Code:
    return Code(*json.loads(entry["code.json"]))


class _Step:
    """Writes the statements of all steps of `cut`, in the form of Inductor's."""

    def __init__(self, cut: Cut, codes: dict[str, Code]) -> None:
        self._cut, self._codes = cut, codes
        self._numbers = {key: number for number, key in enumerate(codes)}

    def code(self) -> Code:
        lines = [
            line
            for place, step in enumerate(self._cut.steps)
            for line in (self._use(step, place) if isinstance(step, Piece) else self._call(step))
        ]
        results = list(map(self._argument, self._cut.results))
        loops = {
            f"{name}_{self._numbers[key]}": loop
            for key, code in self._codes.items()
            for name, loop in code.loops.items()
        }
        return Code(list(map(_name, self._cut.inputs)), list(_freeing(lines, results)), results, loops, [])

    def _call(self, node: Node) -> Iterator[str]:
        members = [user for user in node.users if isinstance(node.meta.get("val"), list | tuple)]
        if node.target is launch.OPERATOR:
            for member in members:
                shape, dtype, strides, _ = pieces.layout(member)
                yield f"{_name(member)} = empty_strided_cpu({shape}, {strides}, {dtype})"
            arguments = [node.args[0], *members, *node.args[2]]  # type: ignore[misc]
            yield f"torch.ops.{node.target}({', '.join(map(self._argument, arguments))})"
            return
        given = [*map(self._argument, node.args), *(f"{k}={self._argument(v)}" for k, v in node.kwargs.items())]
        yield f"{_name(node)} = torch.ops.{node.target}({', '.join(given)})"
        yield from (f"{_name(member)} = {_name(node)}[{member.args[1]}]" for member in members)

    def _use(self, piece: Piece, place: int) -> Iterator[str]:
        code = self._codes[piece.key]
        body = [line for line in code.body if not line.startswith("del ")]
        names = {name: f"p{place}_{name}" for name in [*code.inputs, *_assigned(body)]}
        names |= {name: f"{name}_{self._numbers[piece.key]}" for name in code.loops}
        names |= dict.fromkeys(code.lengths, str(piece.length))
        for name, source in zip(code.inputs, piece.inputs, strict=True):
            yield f"{names[name]} = {_tensor(source) if isinstance(source, View) else f'number({source})'}"
        yield from (_renamed(line, names) for line in body)
        for node, result in zip(piece.results, code.results, strict=True):
            shape, _, strides, _ = pieces.layout(node)
            value = _renamed(result, names)
            yield f"{_name(node)} = " + (f"reinterpret_tensor({value}, {shape}, {strides})" if piece.length else value)

    def _argument(self, value: Any) -> str:
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(self._argument, value))}]"
        return _tensor(self._cut.view(value)) if isinstance(value, Node) else repr(value)


def _name(node: Node) -> str:
    return f"v_{node.name}"


def _tensor(view: View) -> str:
    base = pieces.layout(view.base)
    shape, _, strides, offset = view.layout
    if view.layout == base:
        return _name(view.base)
    return f"reinterpret_tensor({_name(view.base)}, {shape}, {strides}, {offset - base.offset})"


# A name, or else a string or an attribute, in which no name is to be found.
_TOKEN = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|\.?\w+""")


def _renamed(line: str, names: dict[str, str]) -> str:
    return _TOKEN.sub(lambda token: names.get(token[0], token[0]), line)


def _assigned(lines: list[str]) -> list[str]:
    return [match[1] for line in lines if (match := re.match(r"(\w+) = ", line))]


def _freeing(lines: list[str], results: list[str]) -> Iterator[str]:
    """`lines`, with each variable deleted after its last use."""
    own = set(_assigned(lines))
    last = {token: place for place, line in enumerate([*lines, *results]) for token in _TOKEN.findall(line)}
    for place, line in enumerate(lines):
        yield line
        if done := [token for token in dict.fromkeys(_TOKEN.findall(line)) if token in own and last[token] == place]:
            yield f"del {', '.join(done)}"
