"""How cellnet speaks to the user: warnings, notices and hints."""

import difflib
import importlib
import opcode
import os
import sys
import warnings
from collections.abc import Callable, Iterable
from typing import Any

PACKAGE_DIR = os.path.dirname(__file__) + os.sep

#: Where `report` writes. The pytest plugin points it past pytest's capture.
report_descriptor = 2
_warned: set[str] = set()


class CellnetWarning(UserWarning):
    """The program runs, but more slowly than it could or not as its author may think."""


def warn(message: str) -> None:
    """Issue a warning at the innermost line outside cellnet."""
    import traceback

    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(None))
    depth = next((n for n, name in enumerate(files) if not name.startswith(PACKAGE_DIR)), 0)
    warnings.warn(message, CellnetWarning, stacklevel=depth + 2)


def warn_once(message: str) -> None:
    """`warn`, unless this process has said so before."""
    if message not in _warned:
        _warned.add(message)
        warn(message)


def report(message: str) -> None:
    """Write to standard error in one piece, so that the lines of several ranks do not mix."""
    os.write(report_descriptor, f"cellnet: {message}\n".encode(errors="backslashreplace"))


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence that suggests the nearest of `known`, or nothing."""
    nearest = difflib.get_close_matches(name, list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def lacking(owner: str, name: str, holder: Any) -> Exception:
    """What a ``__getattr__`` raises when `holder`, a module or class that users call `owner`, lacks `name`."""
    if name.startswith("_"):
        return AttributeError(f"{owner} has no attribute {name!r}")
    known = {other.lower(): other for other in sorted(dir(holder), reverse=name[:1].isupper()) if other[0] != "_"}
    nearest = difflib.get_close_matches(name.lower(), known, n=1)
    hint = f" Did you mean {known[nearest[0]]!r}?" if nearest else ""
    path = f"{owner}.{name}".removeprefix("cellnet.")
    message = f"cellnet lacks {path}.{hint} docs/coverage.md lists the MindSpore names that it has."
    # ``from module import name`` drops the text of an AttributeError. It needs one only for a submodule in mid-import.
    caller = sys._getframe(1).f_back
    importing = caller is not None and caller.f_code.co_code[caller.f_lasti] == opcode.opmap["IMPORT_FROM"]
    if importing and f"{getattr(holder, '__name__', '')}.{name}" not in sys.modules:
        return ImportError(message)
    return AttributeError(message, name=name)


def explain_lacking(module: str, **lazy: str) -> Callable[[str], Any]:
    """A ``__getattr__`` for `module`. It serves MindSpore's other paths, or says what cellnet lacks.

    The submodules that a package has loaded get one too. `lazy` has the submodule of each name that loads on first use.
    """

    def __getattr__(name: str) -> Any:
        from cellnet._compat import paths

        if name in lazy:
            return getattr(importlib.import_module(f"{module}.{lazy[name]}"), name)
        if (found := paths.find(module, name)) is None:
            raise lacking(module, name, sys.modules[module])
        return found

    for name in list(vars(sys.modules[module])):
        if (child := sys.modules.get(f"{module}.{name}")) and "__getattr__" not in vars(child):
            vars(child)["__getattr__"] = explain_lacking(child.__name__)
    return __getattr__
