"""What makes importing the packages quick, and what their ``__init__`` files share."""

import gc
import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from cellnet import _messages


class OtherPaths:
    """The last of the import system's finders. It makes the modules that ``_compat/paths.py`` lists."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not name.startswith("cellnet."):
            return None
        from cellnet._compat import paths

        return ModuleSpec(name, self, is_package=True) if paths.is_module(name) else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = _messages.explain_lacking(module.__name__)


@contextmanager
def collection_paused() -> Iterator[None]:
    """In this block the garbage collector rests. It would spend a fifth of torch's import on objects that all live."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


def introduce(module: str) -> None:
    """Tell `inspect` the file of `module`. For ``torch.library.register_fake`` it would search all loaded modules."""
    inspect.modulesbyfile[inspect.getfile(sys.modules[module])] = module


def names_of_submodules(package: str) -> list[str]:
    """The ``__all__`` of a package that has a star import of each submodule with one."""
    modules = (sys.modules.get(f"{package}.{name}") for name in vars(sys.modules[package]))
    return [name for module in modules for name in getattr(module, "__all__", ())]
