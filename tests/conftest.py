import gc
import logging.handlers
import os
import re
import tempfile

import pytest

import cellnet
from cellnet import _config
from cellnet.compiler import _jit
from cellnet.compiler._kernels import launch


@pytest.fixture(autouse=True)
def fresh_context():
    """Each test starts in PyNative mode, and traces each new shape at once, without compiling unless it asks."""
    before = dict(vars(_config.settings))
    cellnet.set_context(mode=cellnet.PYNATIVE_MODE, compile=False, compile_after=0)
    cellnet.reset_auto_parallel_context()
    cellnet.set_seed(0)
    _jit._used_once.clear()
    yield
    # A job of several ranks outlives a test, on the device that it was joined on.
    job = {name: getattr(_config.settings, name) for name in ("placement", "device")}
    vars(_config.settings).update(before, **job if job["placement"] else {"placement": None})


@pytest.fixture
def graph_mode():
    cellnet.set_context(mode=cellnet.GRAPH_MODE)


@pytest.fixture(params=["pynative", pytest.param("traced", marks=pytest.mark.traced)])
def each_mode(request):
    cellnet.set_context(mode=cellnet.PYNATIVE_MODE if request.param == "pynative" else cellnet.GRAPH_MODE)
    return request.param


@pytest.fixture
def log():
    """A handler of the root logger, whose ``buffer`` has the records."""
    handler = logging.handlers.BufferingHandler(capacity=1000)
    logging.getLogger().addHandler(handler)
    yield handler
    logging.getLogger().removeHandler(handler)


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests that are marked slow")


def pytest_report_header(config):
    if not _wants_slow(config):
        return "slow tests: left out unless their file is named; --slow runs them"


def _wants_slow(config):
    # A -m that mentions the mark has made the choice already.
    return config.getoption("slow") or "slow" in re.findall(r"\w+", config.getoption("markexpr"))


def pytest_itemcollected(item):
    if "graph_mode" in getattr(item, "fixturenames", ()):
        item.add_marker("traced")


def pytest_collection_modifyitems(config, items):
    if _wants_slow(config):
        return
    named = {(config.invocation_params.dir / argument.partition("::")[0]).resolve() for argument in config.args}
    left_out = {item for item in items if item.get_closest_marker("slow") and item.path.resolve() not in named}
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


def pytest_collection_finish():
    # torch's objects all live, and each full collection would walk through them again.
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("compiles") and not launch.cpp_compiler():
        pytest.skip("needs a C++ compiler")


def pytest_configure(config):
    # The jobs that tests start inherit this cache, so each graph is compiled once in a run.
    if "CELLNET_CACHE_DIR" not in os.environ:
        cache = tempfile.TemporaryDirectory(prefix="cellnet-tests-")
        config.add_cleanup(cache.cleanup)
        os.environ["CELLNET_CACHE_DIR"] = cache.name
    # The warning comes once in a process, so as an error it would fail whichever test met it first.
    if not launch.cpp_compiler():
        config.addinivalue_line("filterwarnings", r"ignore:No C\+\+ compiler")
    # A checkout that is not installed has no entry point for the plugin.
    if not config.pluginmanager.has_plugin("cellnet"):
        config.pluginmanager.import_plugin("cellnet._pytest_plugin")
