"""Facts about Python code: whose it is, and what it does outside the program."""

import enum
import functools
import os
import site
import sys
import sysconfig
import time
import traceback
import uuid
from types import BuiltinFunctionType, ClassMethodDescriptorType, FrameType, ModuleType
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
_TORCH_LAYERS = ("nn modules", "nn utils", "optim", "distributions", "ao")
# The rest of cellnet is guarded, so a file that is new or has moved can cost time, but cannot make a trace stale.
_OWN_MACHINERY = (
    "__init__.py", "_checks.py", "_imports.py", "_messages.py", "_torch_private.py", "_compat/old_spellings.py",
    "_compat/hints.py", "_compat/paths.py", "_compat/refused.py", "_compat/row_gradient.py", "_job/", "common/",
    "compiler/", "communication/_",
)  # fmt: skip
# The first prefix that fits decides.
_PREFIXES = (
    *((PACKAGE_DIR + name, Origin.MACHINERY) for name in _OWN_MACHINERY),
    (PACKAGE_DIR, Origin.LAYER),
    *((os.path.join(_TORCH, *folder.split()), Origin.LAYER) for folder in _TORCH_LAYERS),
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
def origin(filename: str) -> Origin:
    """Whose code the file holds."""
    return next((kind for prefix, kind in _PREFIXES if filename.startswith(prefix)), Origin.USER)


def is_in_a_library(frame: FrameType) -> bool:
    """Whether the innermost code outside the machinery, from `frame` on, is of a package that the program brings."""
    files = (outer.f_code.co_filename for outer, _ in traceback.walk_stack(frame))
    name = next((name for name in files if origin(name) is not Origin.MACHINERY), "")
    return origin(name) is Origin.USER and not {"site-packages", "dist-packages"}.isdisjoint(name.split(os.sep))


def origin_of_module(module: ModuleType | None) -> Origin:
    if module is None:
        return Origin.MACHINERY
    names = vars(module)
    if filename := names.get("__file__"):
        return origin(filename)
    # A notebook's ``__main__``, a folder with no ``__init__.py`` and a module made by hand have no file either.
    package = str(names.get("__name__")).partition(".")[0]
    is_built_in = package != "__main__" and (package in sys.stdlib_module_names or package in ("torch", "numpy"))
    return Origin.MACHINERY if is_built_in else Origin.USER


def origin_of_class(cls: type) -> Origin:
    if cls.__flags__ & _IMMUTABLE_TYPE:
        return Origin.MACHINERY
    module = sys.modules.get(cls.__module__)
    # A class from ``exec``, ``make_dataclass`` or ``type(...)`` may claim one of these as its module.
    return Origin.USER if module is None or cls.__module__ in ("builtins", "types") else origin_of_module(module)


_IMMUTABLE_TYPE = 1 << 8
_EFFECTS: dict[int, str] = {
    id(print): "prints",
    id(open): "opens a file",
    id(input): "reads input",
    id(breakpoint): "starts the debugger",
    id(np.save): "writes a file",
    id(np.random.seed): "sets a seed",
    # Unlike NumPy's other functions, these are no methods of its generator.
    **dict.fromkeys(map(id, (np.random.sample, np.random.ranf)), "draws random numbers from numpy.random"),
    **dict.fromkeys(map(id, (os.urandom, uuid.uuid4)), "draws random numbers from the system"),
    **{id(function): "uses the clock" for function in vars(time).values() if type(function) is BuiltinFunctionType},
}
_DATES = ("datetime.now", "datetime.utcnow", "datetime.today", "date.today")


def effect(function: Any) -> str | None:
    """What a call of `function` does outside the program, if anything."""
    if type(function) in (BuiltinFunctionType, ClassMethodDescriptorType) and function.__qualname__ in _DATES:
        return "uses the clock"
    return _EFFECTS.get(id(function))
