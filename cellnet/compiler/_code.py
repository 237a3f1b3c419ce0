"""Facts about Python code: whose it is, and which names it can read."""

import dis
import enum
import functools
import inspect
import io
import os
import site
import sysconfig
import time
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

import numpy as np
import torch

from cellnet._messages import PACKAGE_DIR


class Origin(enum.Enum):
    #: The program, and libraries that it brings. What this code reads is guarded, and warnings point at its lines.
    USER = enum.auto()
    #: Layers, ops and containers, which read the program's settings. Guarded too.
    LAYER = enum.auto()
    #: Code that holds none of the program's state.
    MACHINERY = enum.auto()


def _inside(module_file: str, *parts: str) -> str:
    return os.path.join(os.path.dirname(module_file), *parts)


_STDLIB = sysconfig.get_path("stdlib") + os.sep
_TORCH = _inside(torch.__file__, "")
# The first prefix that fits decides.
_PREFIXES = (
    *((PACKAGE_DIR + name, Origin.MACHINERY) for name in ("_", "common", "compiler", f"communication{os.sep}_")),
    (PACKAGE_DIR, Origin.LAYER),
    (_inside(torch.__file__, "nn", "modules"), Origin.LAYER),
    (_TORCH, Origin.MACHINERY),
    (_inside(np.__file__, ""), Origin.MACHINERY),
    *((_inside(_TORCH[:-1], name), Origin.MACHINERY) for name in ("sympy", "optree", "typing_extensions")),
    *((folder + os.sep, Origin.USER) for folder in (*site.getsitepackages(), _STDLIB + "site-packages")),
    (_STDLIB + "collections", Origin.LAYER),
    (_STDLIB, Origin.MACHINERY),
    ("<frozen ", Origin.MACHINERY),
    ("<eval_with_key>", Origin.MACHINERY),
)


@functools.cache
def origin(filename: str | None) -> Origin:
    """Whose code the file holds. Built-in modules have no file."""
    if filename is None:
        return Origin.MACHINERY
    return next((kind for prefix, kind in _PREFIXES if filename.startswith(prefix)), Origin.USER)


@dataclass(frozen=True)
class Names:
    """The names in a code object."""

    #: Attribute names, and strings that could serve as one.
    attributes: frozenset[str]
    globals: frozenset[str]
    #: It may read attributes whose names it computes.
    reflects: bool
    #: The modules that it imports.
    imports: frozenset[str]
    #: By line: the dotted names that may be a function with an effect outside the program, such as ``print``.
    suspects: dict[int | None, list[tuple[str, ...]]]


_REFLECTION = frozenset({"getattr", "vars", "__dict__", "asdict", "astuple", "attrgetter", "__getattribute__"})
_CLOCKS = (time.time, time.time_ns, time.perf_counter, time.perf_counter_ns, time.monotonic, time.sleep)
_EFFECTS: dict[Any, str] = {
    print: "prints",
    open: "opens a file",
    input: "reads input",
    breakpoint: "starts the debugger",
    os.urandom: "draws random numbers from the system",
    np.save: "writes a file",
    **dict.fromkeys(_CLOCKS, "uses the clock"),
}
_WRITERS = ("write", "writelines")
_SUSPECT_NAMES = frozenset({*(function.__name__ for function in _EFFECTS), *_WRITERS})


@functools.lru_cache(maxsize=4096)
def names(code: CodeType) -> Names:
    attributes, global_names = set(), set()
    imports: set[str] = set()
    suspects: dict[int | None, list[tuple[str, ...]]] = {}
    dotted: tuple[str, ...] = ()
    for instruction in dis.get_instructions(code):
        operation, name = instruction.opname, instruction.argval
        if operation.endswith("_GLOBAL"):
            global_names.add(name)
        elif instruction.opcode in dis.hasname:
            attributes.add(name)
        if operation == "IMPORT_NAME":
            imports.update((name, name.partition(".")[0]))
        if operation.startswith(("LOAD_GLOBAL", "LOAD_FAST", "LOAD_DEREF")):
            dotted = name[-1:] if isinstance(name, tuple) else (name,)
        elif operation != "EXTENDED_ARG":
            dotted = (*dotted, name) if dotted and operation in ("LOAD_ATTR", "LOAD_METHOD") else ()
        if dotted and dotted[-1] in _SUSPECT_NAMES and instruction.positions:
            suspects.setdefault(instruction.positions.lineno, []).append(dotted)
    attributes.update(value for value in code.co_consts if isinstance(value, str) and value.isidentifier())
    reflects = not _REFLECTION.isdisjoint(code.co_names)
    return Names(frozenset(attributes), frozenset(global_names), reflects, frozenset(imports), suspects)


def effect(frame: FrameType) -> str | None:
    """What the line that `frame` is about to run does outside the program, if anything."""
    for first, *rest in names(frame.f_code).suspects.get(frame.f_lineno, ()):
        scopes = frame.f_locals, frame.f_globals, frame.f_builtins
        value = next((scope[first] for scope in scopes if first in scope), None)
        for name in rest:
            if name in _WRITERS and isinstance(value, io.IOBase):
                return "writes to a file"
            value = inspect.getattr_static(value, name, None)
        for function, reason in _EFFECTS.items():
            if value is function:
                return reason
    return None
