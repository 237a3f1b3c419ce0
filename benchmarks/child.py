"""One contender in a process of its own, which may be another Python. It answers each line of JSON with one."""

import importlib
import json
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from benchmarks import contenders, workload


class Child:
    def __init__(self, name: str, process: subprocess.Popen, log: Path) -> None:
        self._name, self._process, self._log = name, process, log

    def build(self, workload_name: str, count: int, scale: int = 1) -> contenders.Burst:
        """The steps are timed in the child, so the pipe costs it nothing."""
        self._ask(build=[workload_name, count, scale])
        return lambda indices: self._ask(run=list(indices))

    def peak_mib(self) -> float:
        return self._ask(peak=True)

    def version(self) -> str:
        return self._ask(version=True)

    def _ask(self, **request: Any) -> Any:
        assert self._process.stdin and self._process.stdout
        with suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
        if not (answer := self._process.stdout.readline()):
            raise ChildProcessError(f"{self._name} ended early:\n{self._log.read_text(errors='replace')[-3000:]}")
        return json.loads(answer)


@contextmanager
def started(name: str, python: str, environment: Mapping[str, str]) -> Iterator[Child]:
    """It inherits this process's cores, and works in a scratch folder because MindSpore leaves files behind."""
    path = os.pathsep.join(filter(None, [str(Path(__file__).parent.parent), environment.get("PYTHONPATH")]))
    with (
        tempfile.TemporaryDirectory() as folder,
        Path(folder, "log").open("w") as log,
        subprocess.Popen(
            [python, "-m", "benchmarks.child", name],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            cwd=folder,
            env={**environment, "PYTHONPATH": path},
        ) as process,
    ):
        yield Child(name, process, Path(log.name))


def _serve(name: str) -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What a library prints must not pass for an answer.
    for line in sys.stdin:
        answer: Any = None
        match json.loads(line):
            case {"build": [workload_name, count, scale]}:
                chosen = workload.named(workload_name)
                burst = contenders.build(name, chosen, chosen.batches(0, count, scale))
            case {"run": indices}:
                answer = burst(indices)
            case {"peak": _}:
                unit = 2**20 if sys.platform == "darwin" else 2**10
                answer = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit
            case {"version": _}:
                answer = importlib.import_module(name).__version__
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    _serve(sys.argv[1])
