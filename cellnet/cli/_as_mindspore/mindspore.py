"""Makes ``mindspore.x`` the very module ``cellnet.x``. ``cellnet run --mindspore`` puts this folder on the path."""

import importlib
import importlib.abc
import importlib.util
import pkgutil
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import cellnet
from cellnet import _messages
from cellnet._compat import old_spellings


class _Alias(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not fullname.startswith("mindspore."):
            return None
        if importlib.util.find_spec(_real_name(fullname)) is None:
            known = [module.name for module in pkgutil.iter_modules(path) if not module.name.startswith("_")]
            hint = _messages.did_you_mean(fullname.rpartition(".")[2], known)
            raise ModuleNotFoundError(f"cellnet does not have the module {fullname}.{hint}", name=fullname)
        return ModuleSpec(fullname, self)

    def exec_module(self, module: ModuleType) -> None:
        # An import gives whatever is in sys.modules afterwards.
        sys.modules[module.__name__] = importlib.import_module(_real_name(module.__name__))


def _real_name(name: str) -> str:
    return "cellnet" + name.removeprefix("mindspore")


sys.meta_path.insert(0, _Alias())
sys.modules["mindspore"] = cellnet
cellnet.__version__ = old_spellings.MINDSPORE_VERSION  # Libraries choose their code by it.
