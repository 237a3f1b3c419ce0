"""Record the conformance cases under MindSpore. Run it from the repository's root with a Python that has MindSpore."""

import argparse
import contextlib
import sys
import tempfile
import traceback
from types import ModuleType

from tests.conformance import harness, recording


class _Watched:
    """Stands for a module, and notes the names that are taken from it and from its submodules."""

    def __init__(self, module, used, prefix=""):
        self._module, self._used, self._prefix = module, used, prefix

    def __getattr__(self, name):
        value = getattr(self._module, name)
        if isinstance(value, ModuleType):
            return _Watched(value, self._used, f"{self._prefix}{name}.")
        if not name.startswith("_"):
            self._used.add(self._prefix + name)
        return value


def record(ms, file_name):
    """Record one file's cases, and return the names of those that MindSpore could not run."""
    recorded, failed = {}, []
    for name, case in harness.cases_in(file_name).items():
        used = set()
        try:
            result = recording.encode(harness.run(case, _Watched(ms, used)))
        except Exception:
            print(f"--- {file_name}: {name}\n{traceback.format_exc(limit=-3)}", file=sys.stderr)
            failed.append(f"{file_name}: {name}")
        else:
            recorded[name] = {"uses": sorted(used), "result": result}
    recording.save(file_name, recorded, ms.__version__)
    print(f"{file_name}: recorded {len(recorded)} case(s)")
    return failed


def main():
    known = harness.file_names()
    parser = argparse.ArgumentParser(prog="python -m tests.conformance.record", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="name", help=f"any of {', '.join(known)}; by default all")
    names = [name.removeprefix("cases_").removesuffix(".py") for name in parser.parse_args().names] or known
    for name in set(names) - set(known):
        parser.error(f"there is no cases_{name}.py. Choose from {', '.join(known)}.")

    import mindspore

    mindspore.set_context(mode=mindspore.PYNATIVE_MODE)
    # MindSpore writes dumps into the working directory.
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        failed = [case for name in names for case in record(mindspore, name)]
    if failed:
        sys.exit("MindSpore could not run:\n  " + "\n  ".join(failed))


if __name__ == "__main__":
    main()
