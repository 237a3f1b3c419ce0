"""The text of docs/coverage.md, from the code and the recordings. update.py writes it."""

import functools
import importlib
import inspect
import textwrap

import cellnet
from cellnet._compat import refused
from cellnet.ops._declaration import OPS, parse
from tests.conformance import harness, record_ops, recording

PAGE = harness.DIRECTORY.parents[1] / "docs" / "coverage.md"
MODULES = (
    "",
    "nn",
    "ops",
    "numpy",
    "amp",
    "mint",
    "mint.nn",
    "mint.nn.functional",
    "mint.linalg",
    "mint.special",
    "mint.distributed",
    "mint.optim",
    "experimental",
    "experimental.optim",
    "experimental.optim.lr_scheduler",
    "train",
    "common.initializer",
    "context",
    "communication",
    "dataset",
    "dataset.vision",
    "dataset.transforms",
    "dataset.text",
    "mindrecord",
)

_INTRODUCTION = """\
# Coverage

The public names that cellnet has, and which of them a conformance case compares with MindSpore 2.10 on a CPU.
A case compares values, shapes, dtypes and parameter names, and gradients where it takes them. It runs in PyNative mode
and as a traced graph, unless it needs a tensor's value or another case traces the same code. What MindSpore cannot run
on a CPU, such as collectives and `einsum`, has no case; the unit and multi-rank tests check those.

Any other name of `cellnet`, `nn`, `ops` or `Tensor` gives an error that suggests the nearest one. `ops.operations`,
`ops.functional` and `ops.composite` offer the classes and functions of `ops` again.

Each op's function is also recorded on samples that cover its domain. Its Tensor method, primitive class and `numpy`
spelling must give the same results, and so must transposed inputs, the other float dtypes and a compiled graph.
`DIFFERENCES` in `tests/conformance/op_samples.py` lists where cellnet differs, such as `maximum`, which keeps a NaN.

This page is generated. To change a case or a name:

```sh
python -m venv /path/to/oracle && /path/to/oracle/bin/pip install mindspore==2.10.0 'numpy<2'
/path/to/oracle/bin/python -m tests.conformance.record   # all cases, or the named cases_<name>.py
python -m tests.conformance.update                       # writes this page
python -m tests.conformance.update --record /path/to/oracle/bin/python   # records the ops' samples first
pytest tests/conformance                                 # needs no MindSpore
```
"""


@functools.cache
def _covered():
    """The objects that recorded cases use, by their ids, so that a second name for one is covered too."""
    paths = set()
    for file_name in harness.file_names():
        for name, case in recording.load(file_name).items():
            paths.update(case["uses"], name.split()[:1] if name.startswith("Tensor.") else ())
    for name in recording.load(record_ops.FILE_NAME).keys() & OPS:
        op = OPS[name]
        paths.update((f"ops.{name}", f"ops.{parse(op.primitive)[0]}", f"numpy.{parse(op.numpy)[0]}"))
        paths.update(f"Tensor.{method}" for method in op.methods)
    return {id(found): found for found in map(_member, paths) if found is not None}


def _member(path):
    owner, _, name = path.rpartition(".")
    if owner == "Tensor":
        return inspect.getattr_static(cellnet.Tensor, name, None)
    return functools.reduce(lambda holder, part: getattr(holder, part, None), path.split("."), cellnet)


def has_case(path):
    """Whether a recorded case uses a name such as ``nn.Dense`` or ``Tensor.sum``."""
    return id(_member(path)) in _covered()


def _public_names():
    for module in MODULES:
        holder = importlib.import_module(f"cellnet.{module}".rstrip("."))
        yield module, {name for name in holder.__all__ if not inspect.ismodule(getattr(holder, name))}
    yield "Tensor", dir(cellnet.Tensor)


def page():
    rows, sections = ["| Where | Names | With a case |", "|---|---|---|"], []
    for owner, found in _public_names():
        names = sorted(
            (name for name in found if name[0] != "_"), key=lambda name: (name[0].islower(), name.lower(), name)
        )
        covered = [name for name in names if has_case(f"{owner}.{name}".lstrip("."))]
        title = f"cellnet.{owner}".rstrip(".")
        rows.append(f"| `{title}` | {len(names)} | {len(covered)} |")
        sections.append(f"## {title}")
        for label, group in (("With a case", covered), ("Without", [name for name in names if name not in covered])):
            if group:
                sections.append(textwrap.fill(f"**{label}:** " + ", ".join(f"`{name}`" for name in group), 120))
    return "\n\n".join([_INTRODUCTION.rstrip(), "\n".join(rows), *sections, _out_of_scope()]) + "\n"


def _out_of_scope():
    lines = [
        "## Out of scope\n\nThese can be imported and mentioned, and raise an error when they run. They are not "
        "counted above.\n\n| Left out | Names | Instead |\n|---|---|---|"
    ]
    for topic in refused.TOPICS:
        names = ", ".join(f"`{path}`" for path, other in refused.PATHS.items() if other is topic)
        lines.append(f"| {topic.title[0].upper()}{topic.title[1:]} | {names} | {topic.advice} |")
    return "\n".join(lines)
