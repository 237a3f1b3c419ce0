"""Facts about Python code: whose it is, and which names it can read."""

import dis
import enum
import functools
import os
import site
import sysconfig
from dataclasses import dataclass
from types import CodeType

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
    #: The lines that call ``print``.
    printing_lines: frozenset[int | None]


_REFLECTION = frozenset({"getattr", "vars", "__dict__", "asdict", "astuple", "attrgetter", "__getattribute__"})


@functools.lru_cache(maxsize=4096)
def names(code: CodeType) -> Names:
    attributes, global_names, printing_lines = set(), set(), set()
    for instruction in dis.get_instructions(code):
        if instruction.opname.endswith("_GLOBAL"):
            global_names.add(instruction.argval)
            if instruction.argval == "print" and instruction.positions:
                printing_lines.add(instruction.positions.lineno)
        elif instruction.opcode in dis.hasname:
            attributes.add(instruction.argval)
    attributes.update(value for value in code.co_consts if isinstance(value, str) and value.isidentifier())
    reflects = not _REFLECTION.isdisjoint(code.co_names)
    return Names(frozenset(attributes), frozenset(global_names), reflects, frozenset(printing_lines))
