"""Runs a finished step: straight-line Python over C++ loops, cellnet's kernels and torch's library.

The source is Inductor's, with the list of results as its last statement. All that is the same in every call is done
once: buffers get their places, and views and addresses of buffers and state become constants.
"""

import ast
import ctypes
import json
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import torch

from cellnet import _torch_private
from cellnet.compiler._backends.cpu import memory_plan
from cellnet.compiler._backends.cpu.memory_plan import Arena, Life
from cellnet.compiler._kernels import launch
from cellnet.compiler._support import disk_cache, timing

_ALLOCATE, _VIEW, _KERNEL = "empty_strided_cpu", "reinterpret_tensor", "torch.ops.cellnet.kernel.default"
_NUMBER = "number"
_LIBRARY = ("mm", "addmm", "bmm", "baddbmm", "convolution")
_NAMES: dict[str, Any] = {
    "torch": torch,
    "aten": torch.ops.aten,
    "device": torch.device,
    "math": math,
    "inf": math.inf,
    "nan": math.nan,
    "extern_kernels": SimpleNamespace(**{name: getattr(torch, name) for name in _LIBRARY}),
    _ALLOCATE: lambda shape, strides, dtype: torch.empty_strided(shape, strides, dtype=dtype, device="cpu"),
    _NUMBER: lambda value: torch.tensor(value, dtype=torch.float32, device="cpu"),
    _VIEW: lambda data, shape, strides, offset=0: data.as_strided(shape, strides, data.storage_offset() + offset),
}


def unmet_need(source: str, given: Iterable[str]) -> str | None:
    """What keeps `source` from being straight-line code that needs only torch and the names that are `given`."""
    tree = ast.parse(source)
    nodes = list(ast.walk(tree))
    assigned = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    paths = [ast.unparse(node) for node in nodes if isinstance(node, ast.Attribute)]
    needs = [
        *(ast.unparse(line) for line in tree.body if not isinstance(line, ast.Assign | ast.Expr | ast.Delete)),
        *sorted(_read(tree) - {*_NAMES, *given, *assigned, *_torch_private.inductor_assertions(_read(tree))}),
        *(path for path in paths if "inductor" in path),
        *(path for path in paths if path.startswith("extern_kernels.") and path.partition(".")[2] not in _LIBRARY),
    ]
    return needs[0].partition("\n")[0] if needs else None


def with_results_allocated(statements: list[ast.stmt]) -> Iterator[str]:
    """The lines of `statements`, where each result of a kernel is a buffer of its own that the kernel is handed."""
    buffers: dict[str, list[str]] = {}
    for statement in statements:
        launches = _is(_call(statement), _KERNEL)
        match statement:
            case ast.Assign([ast.Name(name)], ast.Call(args=[kernel, text, ast.List(inputs)])) if launches:
                results = launch.from_text(_value(text))
                buffers[name] = [f"{name}_{index}" for index in range(len(results))]
                for buffer, (shape, dtype) in zip(buffers[name], results, strict=True):
                    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
                    yield f"{buffer} = {_ALLOCATE}({shape}, {strides}, {dtype})"
                yield f"{_KERNEL}({', '.join([ast.unparse(kernel), *buffers[name], *map(ast.unparse, inputs)])})"
            case ast.Assign([ast.Name(name)], ast.Subscript(ast.Name(listed), index)) if listed in buffers:
                yield f"{name} = {buffers[listed][_value(index)]}"
            case ast.Delete(targets):
                yield from (f"del {', '.join(buffers.get(name, [name]))}" for name in map(ast.unparse, targets))
            case _:
                yield ast.unparse(statement)


class Code:
    """A finished step as it was stored, ready for any state."""

    def __init__(self, entry: disk_cache.Entry) -> None:
        stored = json.loads(entry["step.json"])
        self.inputs: list[str] = stored["inputs"]
        tree = ast.parse(stored["source"])
        self.statements = tree.body
        self.assertions = _torch_private.inductor_assertions(_read(tree)) if "assert_" in stored["source"] else {}
        self.loops: dict[str, Any] = {}
        if stored["loops"]:
            library = launch.load_library(entry["loops.so"])
            self.loops = {name: library[name] for name in stored["loops"]}
        for loop in self.loops.values():
            loop.restype = ctypes.c_char_p
        launch.build(_value(call.args[0]) for call in map(_call, self.statements) if _is(call, _KERNEL))
        self.lives = _lives(self.statements)
        self.offsets, self.size = memory_plan.plan(self.lives)


class Binder:
    """Writes the function that runs `code` on one arena and one set of `state`."""

    def __init__(self, code: Code, arena: Arena, state: Sequence[torch.Tensor]) -> None:
        self._code, self._arena = code, arena
        self._parameters = code.inputs[: len(code.inputs) - len(state)]
        self._fixed: dict[str, Any] = dict(zip(code.inputs[len(self._parameters) :], state, strict=True))
        self._constants: dict[str, Any] = {"pointer": ctypes.c_void_p, "fail": _fail, "clock": time.perf_counter_ns}

    def function(self) -> Callable[..., Sequence[torch.Tensor]]:
        *statements, results = self._code.statements
        lines = []
        for statement in statements:
            work = list(self._lines(statement))
            if timing.recorder and work and (label := _label(statement)):
                note = f"{self._constant(timing.recorder.note)}({label!r}, start, clock())"
                work = ["start = clock()", *work, note]
            lines += work
        text = "\n    ".join([f"def step({', '.join(self._parameters)}):", *lines, f"return {ast.unparse(results)}"])
        names = _NAMES | self._code.assertions | self._code.loops | self._fixed | self._constants
        exec(compile(text, __file__ + " (a finished step)", "exec"), names)
        return names.pop("step")  # In its own globals, it would keep the state alive until a garbage collection.

    def _lines(self, statement: ast.stmt) -> Iterator[str]:
        call, name = _call(statement), _target(statement)
        if isinstance(statement, ast.Delete):
            # Inductor does not know of the inputs that are results too.
            kept = {*self._fixed, *self._parameters}
            yield from (f"del {target}" for target in map(ast.unparse, statement.targets) if target not in kept)
        elif name and (buffer := _buffer(call)):
            shape, strides, dtype = buffer
            if name in self._code.offsets:
                flat = self._arena.tensor(self._code.offsets[name], self._code.lives[name].size, dtype)
                self._fixed[name] = flat.as_strided(shape, strides)
            else:
                yield f"{name} = {_ALLOCATE}({shape}, {strides}, {dtype})"
        elif _is(call, _KERNEL):
            addresses = ", ".join(self._address(tensor, contiguous=True) for tensor in call.args[1:])
            yield f"{self._constant(launch.function(_value(call.args[0])))}({addresses})"
        elif call and ast.unparse(call.func) in self._code.loops:
            yield f"if failure := {ast.unparse(call.func)}({', '.join(map(self._address, call.args))}): fail(failure)"
        elif isinstance(statement, ast.Assign) and name and (view := self._fixed_view(statement.value)) is not None:
            self._fixed[name] = view
        else:
            yield ast.unparse(statement)

    def _fixed_view(self, node: ast.expr) -> torch.Tensor | None:
        """The value of `node`, if it is the same tensor in every call."""
        if isinstance(node, ast.Name):
            return self._fixed.get(node.id)
        if isinstance(node, ast.Call) and _is(node, _NUMBER):
            self._constant(number := _value(node))  # That keeps it alive.
            return number
        if isinstance(node, ast.Call) and _is(node, _VIEW) and (base := self._fixed_view(node.args[0])) is not None:
            return _NAMES[_VIEW](base, *map(_value, node.args[1:]))
        return None

    def _address(self, node: ast.expr, contiguous: bool = False) -> str:
        if isinstance(node, ast.Constant):  # A length.
            return self._constant(ctypes.c_int64(_value(node)))
        view = self._fixed_view(node)
        if view is not None and (view.is_contiguous() or not contiguous):
            return self._constant(ctypes.c_void_p(view.data_ptr()))
        if not contiguous:
            return f"pointer({ast.unparse(node)}.data_ptr())"
        return f"{self._constant(launch.Address)}({ast.unparse(node)})"

    def _constant(self, value: Any) -> str:
        name = f"constant{len(self._constants)}"
        self._constants[name] = value
        return name


def _lives(statements: list[ast.stmt]) -> dict[str, Life]:
    """The buffers that no result can be a view of."""
    lives: dict[str, Life] = {}
    bases: dict[str, set[str]] = {}
    used: set[str] = set()
    for number, statement in enumerate(statements):
        used = {base for name in _read(statement) for base in bases.get(name, ())}
        lives |= {base: lives[base]._replace(last=number) for base in used}
        call, name = _call(statement), _target(statement)
        if name and (buffer := _buffer(call)) and all(buffer[0]):
            shape, strides, dtype = buffer
            elements = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
            lives[name], bases[name] = Life(elements * dtype.itemsize, number, number), {name}
        elif isinstance(statement, ast.Assign) and not (call and _gives_new_memory(call)):
            bases |= {node.id: used for t in statement.targets for node in ast.walk(t) if isinstance(node, ast.Name)}
    return {name: life for name, life in lives.items() if name not in used}


def _gives_new_memory(call: ast.Call) -> bool:
    path = ast.unparse(call.func)
    if any(keyword.arg == "out" for keyword in call.keywords):
        return False
    if path.startswith(("torch.ops.", "aten.")):
        return _torch_private.gives_new_memory(_value(call.func))
    return path.startswith("extern_kernels.")


def _buffer(call: Any) -> tuple[Any, ...] | None:
    """The shape, strides and dtype of the buffer that `call` allocates, if it is ours to place."""
    return tuple(map(_value, call.args)) if _is(call, _ALLOCATE) else None


def _label(statement: ast.stmt) -> str | None:
    """What a profile calls the work of `statement`."""
    call = _call(statement)
    if call is None or ast.unparse(call.func) in (_ALLOCATE, _VIEW, _NUMBER):
        return None
    if _is(call, _KERNEL):
        return _value(call.args[0])
    return ast.unparse(call.func).removeprefix("torch.ops.").removesuffix(".default").replace("extern_kernels", "aten")


def _call(statement: ast.stmt) -> Any:
    value = getattr(statement, "value", None)
    return value if isinstance(value, ast.Call) else None


def _target(statement: ast.stmt) -> str | None:
    match statement:
        case ast.Assign([ast.Name(name)]):
            return name
    return None


def _is(call: ast.Call | None, path: str) -> bool:
    return call is not None and ast.unparse(call.func) == path


def _read(node: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Load)}


def _value(node: ast.expr) -> Any:
    return eval(compile(ast.Expression(node), "", "eval"), dict(_NAMES))


def _fail(message: bytes) -> None:
    raise RuntimeError(message.decode(errors="replace"))
