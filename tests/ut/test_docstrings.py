import doctest
import importlib
import pkgutil

import cellnet

MODULES = [module.name for module in pkgutil.walk_packages(cellnet.__path__, "cellnet.")]
MODULES.remove("cellnet.__main__")


def test_the_examples_in_docstrings_are_true():
    results = [doctest.testmod(importlib.import_module(name)) for name in MODULES]
    assert sum(result.failed for result in results) == 0
    assert sum(result.attempted for result in results) > 10
