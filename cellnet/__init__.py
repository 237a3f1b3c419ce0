"""A MindSpore-style graph-mode data-parallel trainer on PyTorch.

Names are loaded on first use, so that the command line starts without importing torch.
"""

import importlib
import sys
from importlib.machinery import PathFinder
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from cellnet._api import *  # noqa: F403

from cellnet import _imports, _messages
from cellnet._messages import CellnetWarning as CellnetWarning

#: Under ``cellnet run --mindspore``, ``__version__`` becomes MindSpore's.
_own_version = __version__
_ROOMS = (
    "amp", "boost", "common", "communication", "compiler", "context", "dataset", "experimental", "log", "mindrecord",
    "mint", "models", "nn", "numpy", "ops", "parallel", "profiler", "train",
)  # fmt: skip

sys.meta_path.append(_imports.OtherPaths())


def __getattr__(name: str) -> Any:
    if name in _ROOMS:
        return _load(name)
    if name.startswith("_") and not name.startswith("__") and PathFinder.find_spec(name, __path__):  # noqa: F405
        raise AttributeError(name)  # ``from cellnet import _checks`` then imports it, with no need of the tables below.
    if name == "__all__" or not name.startswith("_"):
        api = _load("_api")
        if name == "bool":  # It is not in ``__all__``, where a star import would hide Python's.
            return api.bool_
        if name == "__all__" or name in api.__all__:
            globals()[name] = value = getattr(api, name)
            return value
    if (found := importlib.import_module("cellnet._compat.paths").find(__name__, name)) is None:
        raise _messages.lacking("cellnet", name, sys.modules[__name__])
    return found


def _load(module: str) -> Any:
    with _imports.collection_paused():
        return importlib.import_module(f"cellnet.{module}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_ROOMS, *__getattr__("__all__")})
