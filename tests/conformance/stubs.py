"""The type stubs that show editors and mypy what the declarations in ``ops/`` and ``mint/`` build at run time."""

import inspect
import re
from pathlib import Path
from typing import Any

import cellnet
from cellnet import mint, ops
from cellnet.ops._declaration import OPS, parse

PACKAGE = Path(cellnet.__file__).parent

_HEADER = """\
# Generated from the declarations in ops/ by `python -m tests.conformance.update`. Do not edit.
"""
_TYPES = """\
from collections.abc import Callable, Sequence
from typing import Any, Generic, ParamSpec, TypeVar
from cellnet.common._wrapping import Axes, Wrapper
from cellnet.common.tensor import Tensor
from cellnet.mint.nn._base import Layer
"""


def files():
    """The text of each stub, by its path."""
    stubs = {
        "common/_op_methods.pyi": _methods(),
        "ops/function/_elementwise.pyi": _elementwise(),
        "_numpy_ops.pyi": _numpy(),
        "ops/operations/_from_functions.pyi": _primitives(),
        "mint/_functions.pyi": _mint(mint._functions),
        "mint/linalg.pyi": _mint(mint.linalg),
        "mint/special.pyi": _mint(mint.special),
        "mint/nn/functional.pyi": _mint(mint.nn.functional),
        "mint/nn/_stateless.pyi": _mint(mint.nn._stateless),
    }
    texts = {name: _module("\n".join(lines)) for name, lines in stubs.items()}
    return {PACKAGE / name: text.replace("ops/", "mint/", name.startswith("mint")) for name, text in texts.items()}


def _module(body):
    imports = []
    for line in _TYPES.splitlines():
        source, _, names = line.partition(" import ")
        if used := [name for name in names.split(", ") if re.search(rf"\b{name}\b", body)]:
            imports.append(f"{source} import {', '.join(used)}\n")
    return f"{_HEADER}{''.join(imports)}{body}\n"


def _methods():
    same, written = {}, []
    for name, op in OPS.items():
        for spelling in op.methods:
            if spelling == f"{name}_":
                written.append(_def(spelling, getattr(cellnet.Tensor, spelling)))
            elif hasattr(op.function, "__wrapped__"):
                written.append(_def(spelling, op.function, with_synonyms=True))
            else:
                same[spelling] = f"F.{name}"
    yield "from cellnet.ops import function as F\n"
    yield "class OpMethods(Wrapper):"
    yield from (f"    {line}" for line in [*_assignments(same, 116), *written])


def _elementwise():
    names = ops.function._elementwise.__all__
    yield ""
    yield from (_def(name, OPS[name].function) for name in names if name in OPS)
    yield from _assignments({name: getattr(ops, name).__name__ for name in names if name not in OPS})


def _numpy():
    yield ""
    for name in (parse(op.numpy)[0] for op in OPS.values() if op.numpy):
        yield _def(name, getattr(cellnet.numpy, name))


def _primitives():
    declared = [(*parse(op.primitive)[:2], name) for name, op in OPS.items() if op.primitive]
    yield "from cellnet.ops import function as _F\nfrom cellnet.ops.primitive import Primitive\n"
    yield '_P = ParamSpec("_P")\n_T = TypeVar("_T")'
    yield "class _Of(Primitive, Generic[_P, _T]):"
    yield "    def __call__(self, *args: _P.args, **kwargs: _P.kwargs) -> _T: ..."
    yield "def _of(function: Callable[_P, _T]) -> type[_Of[_P, _T]]: ...\n"
    yield from _assignments({name: f"_of(_F.{function})" for name, settings, function in declared if not settings})
    for name, settings, _ in declared:
        if settings:
            kind = getattr(ops, name)
            yield f"class {name}(Primitive):"
            init = _signature(inspect.signature(kind.__init__))
            yield f'    def __init__{init} -> None: """{inspect.getdoc(kind).splitlines()[0]}"""'
            yield f"    {_def('__call__', kind.__call__, doc=inspect.getdoc(kind))}"


def _mint(module):
    def line(name, function, returns, doc):
        signature = inspect.signature(function)
        parameters = [
            p.replace(
                annotation=Any if p.annotation is p.empty else p.annotation,
                default=... if isinstance(p.default, cellnet.common.Type) else p.default,
            )
            for p in signature.parameters.values()
        ]
        signature = signature.replace(parameters=parameters, return_annotation=returns)
        text = re.sub(r"-> '(.*)'$", r"-> \1", _signature(signature))
        return f'def {name}{text}: """{doc.splitlines()[0]}"""' if doc else f"def {name}{text}: ..."

    yield ""
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.isclass(value):
            yield f"class {name}(Layer):"
            yield f"    {line('__init__', value.__init__, None, value.__doc__)}"
        else:
            yield line(name, value, inspect.signature(value).return_annotation, value.__doc__)


def _def(name, function, with_synonyms=False, doc=None):
    signature = inspect.signature(function)
    if with_synonyms:
        first, *rest = signature.parameters.values()
        # A required axis may come under its other name.
        required = next((n for n, item in enumerate(rest) if item.name in ("axis", "dim")), len(rest))
        rest[required:] = [
            item.replace(default=...) if item.default is item.empty else item for item in rest[required:]
        ]
        synonyms = inspect.Parameter("synonyms", first.VAR_KEYWORD, annotation="Any")
        signature = signature.replace(parameters=[first.replace(name="self"), *rest, synonyms])
    summary = (doc or inspect.getdoc(function)).splitlines()[0]
    return f'def {name}{_signature(signature)}: """{summary}"""'


def _signature(signature):
    parameters = [p.replace(annotation=p.empty) if p.name == "self" else p for p in signature.parameters.values()]
    text = re.sub(
        r"(cellnet\.common\.tensor|collections\.abc|typing)\.|'(?=Any)|(?<=Any)'",
        "",
        str(signature.replace(parameters=parameters)),
    )
    text = re.sub(r"= cellnet\.\w+", "= ...", text)
    return text.replace("int | Sequence[int] | None", "Axes").replace("Ellipsis", "...")


def _assignments(values, width=120):
    """``a, b = x, y``, with as many to a line as fit."""

    def line(names):
        return f"{', '.join(names)} = {', '.join(values[name] for name in names)}"

    rows = []
    for name in values:
        if rows and len(line([*rows[-1], name])) <= width:
            rows[-1].append(name)
        else:
            rows.append([name])
    return [line(row) for row in rows]
