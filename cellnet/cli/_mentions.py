"""Finds where a project's source names something of MindSpore or cellnet. It runs none of that source."""

import ast
import builtins
import importlib
import json
import re
import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

_ROOTS = ("mindspore", "cellnet")
_ALWAYS_DEFINED = {*dir(builtins), "display", "get_ipython"}
_IPYTHON_LINE = re.compile(r"^([ \t]*)(?:(?:\w+\s*=\s*)?[%!?].*|[\w.]+\?+)$", re.MULTILINE)
_OTHER_LANGUAGE = re.compile(r"\s*%%(?!time|capture|prun)")

#: A notebook's cell, counted from 1, or 0 in a .py file; and the line.
Place = tuple[int, int]


class Name(NamedTuple):
    """A module that is imported, and the attributes that are then taken from it."""

    module: str
    attributes: tuple[str, ...] = ()
    #: Only ``from module import *`` could have defined it, and in cellnet that does not.
    starred: bool = False

    def __str__(self) -> str:
        return ".".join((self.module, *self.attributes))

    def within_cellnet(self) -> str:
        return ".".join(["cellnet", *self.module.split(".")[1:]])


#: What each variable stands for. None is anything else.
Variables = dict[str, Name | None]


@dataclass
class Source:
    """What one file holds."""

    mentions: set[tuple[Place, Name]] = field(default_factory=set)
    #: What it assigns to, as in ``ops.mine = ...``.
    added: set[Name] = field(default_factory=set)
    variables: Variables = field(default_factory=dict)
    #: The parts that cannot be read, with the reason.
    faults: list[tuple[Place, str]] = field(default_factory=list)


class Project:
    """The files below `root`, each of which is read once."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._readers: dict[Path, _Reader] = {}
        self._modules: dict[tuple[Path, str], Path | None] = {}

    def read(self, path: Path) -> Source:
        source = self.top_level(path)
        with _noting_faults(source):
            self._readers[path].read_functions()
        return source

    def top_level(self, path: Path) -> Source:
        """A file without the bodies of its functions, which is what another file can import from."""
        if path not in self._readers:
            self._readers[path] = reader = _Reader(self, path)  # First, since files may import each other.
            with _noting_faults(reader.source):
                reader.read_top_level()
        return self._readers[path].source

    def own_module(self, importer: Path, module: str, level: int) -> Path | None:
        """The project's file that an import in `importer` names. Any folder above it may be on Python's path."""
        if level:
            folders = list(importer.parents)[level - 1 : level]
        elif module.partition(".")[0] in _ROOTS:  # Only a script's neighbour comes before what is installed.
            folders = [] if importer.with_name("__init__.py").exists() else [importer.parent]
        else:
            folders = [folder for folder in importer.parents if folder.is_relative_to(self._root.parent)]
        return next(filter(None, (self._file(folder, module) for folder in folders)), None)

    def _file(self, folder: Path, module: str) -> Path | None:
        if (folder, module) not in self._modules:
            stem = folder.joinpath(*module.split("."))
            files = (stem / "__init__.py", Path(f"{stem}.py"))
            self._modules[folder, module] = next(filter(Path.is_file, files), None)
        return self._modules[folder, module]


@contextmanager
def _noting_faults(source: Source) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, RecursionError, MemoryError) as error:
        source.faults.append(((0, 1), str(error) or type(error).__name__))


def _parsed(path: Path, faults: list[tuple[Place, str]]) -> Iterator[tuple[int, ast.Module]]:
    for cell, text in _cells(path) if path.suffix == ".ipynb" else [(0, path.read_bytes())]:
        with warnings.catch_warnings(action="ignore"):
            try:
                try:
                    tree = ast.parse(text)
                except SyntaxError:
                    if isinstance(text, bytes):
                        raise
                    tree = ast.parse(_IPYTHON_LINE.sub(r"\1pass", text.replace("\\\n", " ")))
            except SyntaxError as error:
                faults.append(((cell, error.lineno or 1), error.msg))
                continue
        yield cell, tree


def _cells(path: Path) -> list[tuple[int, str | bytes]]:
    try:
        cells = enumerate(json.loads(path.read_bytes())["cells"], 1)
        code = [(number, "".join(cell["source"])) for number, cell in cells if cell["cell_type"] == "code"]
    except (KeyError, TypeError, ValueError):
        raise ValueError("it is not a notebook of format 4") from None
    return [(number, text) for number, text in code if not _OTHER_LANGUAGE.match(text)]


@dataclass
class _Scope:
    #: The function or module around it. What a class defines is not seen in its methods.
    outer: "_Scope | None"
    variables: Variables = field(default_factory=dict)
    is_class: bool = False
    #: Names under ``global`` or ``nonlocal``.
    shared: set[str] = field(default_factory=set)
    #: Uses of variables that it has not defined so far: the place, the variable and its attributes.
    free: list[tuple[Place, str, tuple[str, ...]]] = field(default_factory=list)


class _Reader:
    """Walks a file's statements in order. A function's body comes last, when the variables around it are known."""

    def __init__(self, project: Project, path: Path) -> None:
        self._project, self._path, self.source = project, path, Source()
        self._scope = self._module = _Scope(None, self.source.variables)
        self._cell = 0
        self._bodies: deque[tuple[int, _Scope, Any]] = deque()
        #: The modules of ``import *``. None is one whose names are not known.
        self._stars: list[str | None] = []
        #: Names that no ``import *`` has to supply.
        self._defined = set(_ALWAYS_DEFINED)

    def read_top_level(self) -> None:
        for cell, tree in _parsed(self._path, self.source.faults):
            self._cell = cell
            self._visit(tree)

    def read_functions(self) -> None:
        scopes = [self._module]
        while self._bodies:
            self._cell, self._scope, body = self._bodies.popleft()
            self._visit(body)
            scopes.append(self._scope)
        for scope in scopes:
            for place, variable, attributes in scope.free:
                if variable not in scope.variables:
                    self._mention(place, self._lookup(scope, variable, at_end=True), attributes)
            scope.free.clear()

    def _visit(self, node: Any) -> None:
        if isinstance(node, list):
            for item in node:
                self._visit(item)
        elif method := _METHODS.get(type(node)):
            method(self, node)
        elif isinstance(node, ast.AST):
            for name in node._fields:
                self._visit(getattr(node, name, None))

    def _lookup(self, scope: _Scope | None, variable: str, at_end: bool = False) -> Name | None:
        while scope is not None and variable not in scope.variables:
            scope = scope.outer
        if scope is not None:
            return scope.variables[variable]
        is_starred = at_end and self._stars and None not in self._stars
        if is_starred and variable not in self._defined and variable[0] != "_":
            return Name(str(self._stars[-1]), (variable,), starred=True)
        return None

    def _mention(self, place: Place, name: Name | None, attributes: tuple[str, ...] = ()) -> None:
        if name is not None:
            self.source.mentions.add((place, name._replace(attributes=name.attributes + attributes)))

    def _bind(self, variable: str | None, name: Name | None = None) -> None:
        if variable in self._scope.shared:
            self._module.variables[str(variable)] = self._module.variables.get(str(variable)) or name
        elif variable:
            self._scope.variables[variable] = name

    def _meaning(self, node: ast.expr) -> Name | None:
        base, attributes = _chain(node)
        name = self._lookup(self._scope, base.id) if isinstance(base, ast.Name) else None
        return name and name._replace(attributes=name.attributes + attributes)

    def _use(self, node: ast.Name | ast.Attribute) -> None:
        if not isinstance(node.ctx, ast.Load):
            if isinstance(node, ast.Name):
                return self._bind(node.id)
            self.source.added.update(filter(None, [self._meaning(node)]))
            return self._visit(node.value)
        (base, attributes), place = _chain(node), (self._cell, node.end_lineno or node.lineno)
        if not isinstance(base, ast.Name):
            self._visit(base)
        elif base.id in self._scope.variables:
            self._mention(place, self._scope.variables[base.id], attributes)
        else:
            self._scope.free.append((place, base.id, attributes))

    def _assign(self, node: ast.Assign | ast.AnnAssign | ast.NamedExpr) -> None:
        self._visit([node.value, getattr(node, "annotation", None)])
        pairs: list[Any] = [(target, node.value) for target in getattr(node, "targets", None) or [node.target]]  # type: ignore[union-attr]
        for target, value in pairs:
            if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple) and len(target.elts) == len(value.elts):
                pairs += zip(target.elts, value.elts, strict=True)
            elif not isinstance(target, ast.Name):
                self._visit(target)
            elif isinstance(value, ast.Constant) and value.value is None and self._scope is self._module:
                self._defined.add(target.id)  # As around an optional import, which is then followed.
            else:
                self._bind(target.id, value and self._meaning(value))

    def _import(self, node: ast.Import) -> None:
        for alias in node.names:
            root = alias.name.partition(".")[0]
            is_ours = root in _ROOTS and not self._project.own_module(self._path, root, 0)
            self._mention((self._cell, alias.lineno), Name(alias.name) if is_ours else None)
            self._bind(alias.asname or root, Name(alias.name if alias.asname else root) if is_ours else None)

    def _import_from(self, node: ast.ImportFrom) -> None:
        module = node.module or ""
        root = module.partition(".")[0]
        is_ours = not node.level and root in _ROOTS and not self._project.own_module(self._path, root, 0)
        own = None if is_ours else self._project.own_module(self._path, module, node.level)
        offered = self._project.top_level(own).variables if own else {}
        for alias in node.names:
            place = self._cell, alias.lineno
            if alias.name != "*":
                name = Name(module, (alias.name,)) if is_ours else offered.get(alias.name)
                self._mention(place, name if is_ours else None)
                self._bind(alias.asname or alias.name, name)
                continue
            names = _exported(Name(module)) if is_ours else None
            self._mention(place, Name(module) if is_ours else None)
            self._stars.append(None if names is None else module)
            self._scope.variables.update(offered | {name: Name(module, (name,)) for name in names or ()})

    def _function(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> None:
        self._visit([node.args, *(getattr(node, part, None) for part in ("decorator_list", "returns"))])
        self._bind(getattr(node, "name", None))
        args = node.args
        names = (arg.arg for arg in (*args.posonlyargs, *args.args, *args.kwonlyargs, args.vararg, args.kwarg) if arg)
        self._bodies.append((self._cell, _Scope(self._enclosing(), dict.fromkeys(names)), node.body))

    def _class(self, node: ast.ClassDef) -> None:
        self._visit([node.decorator_list, node.bases, node.keywords])
        self._inside(_Scope(self._enclosing(), is_class=True), node.body)
        self._bind(node.name)

    def _comprehension(self, node: Any) -> None:
        loops = [[loop.iter, loop.target, loop.ifs] for loop in node.generators]
        self._inside(_Scope(self._scope), [loops, *(getattr(node, part, None) for part in ("elt", "key", "value"))])

    def _enclosing(self) -> _Scope | None:
        return self._scope.outer if self._scope.is_class else self._scope

    def _inside(self, scope: _Scope, body: list[Any]) -> None:
        """Visit a scope that runs at once, so what it does not define is looked up now."""
        outer, self._scope = self._scope, scope
        self._visit(body)
        self._scope = outer
        for place, variable, attributes in scope.free:
            if variable in outer.variables:
                self._mention(place, outer.variables[variable], attributes)
            else:
                outer.free.append((place, variable, attributes))

    def _branches(self, node: Any) -> None:
        """After an ``if`` or a ``try``, a variable that may also be torch's ``nn``, say, is not followed."""
        self._visit(getattr(node, "test", None))
        sides = [node.body, node.orelse] if isinstance(node, ast.If) else [[node.body, node.orelse], *node.handlers]
        variables = self._scope.variables
        before, ends = dict(variables), []
        for side in sides:
            self._visit(side)
            ends.append({key: name for key, name in variables.items() if before.get(key, ...) is not name})
            variables.clear()
            variables.update(before)
        for key in set().union(*ends):
            unchanged = [] if key in self._scope.shared or key not in before else [before[key]]
            names = [name for end in ends for name in ([end[key]] if key in end else unchanged)]
            variables[key] = names[0] if all(names) else None
        self._visit(getattr(node, "finalbody", None))

    def _capture(self, node: Any) -> None:
        self._bind(getattr(node, "name", None) or getattr(node, "rest", None))
        self._visit([getattr(node, name) for name in node._fields])

    def _loop(self, node: ast.For | ast.AsyncFor) -> None:
        self._visit([node.iter, node.target, node.body, node.orelse])

    def _share(self, node: ast.Global | ast.Nonlocal) -> None:
        self._scope.shared.update(node.names)


_METHODS: dict[type, Any] = {
    ast.Import: _Reader._import,
    ast.ImportFrom: _Reader._import_from,
    ast.ClassDef: _Reader._class,
    **dict.fromkeys((ast.Constant, str, type(None)), lambda reader, node: None),
    **dict.fromkeys((ast.Name, ast.Attribute), _Reader._use),
    **dict.fromkeys((ast.Assign, ast.AnnAssign, ast.NamedExpr), _Reader._assign),
    **dict.fromkeys((ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda), _Reader._function),
    **dict.fromkeys((ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp), _Reader._comprehension),
    **dict.fromkeys((ast.If, ast.Try, ast.TryStar), _Reader._branches),
    **dict.fromkeys((ast.ExceptHandler, ast.MatchAs, ast.MatchStar, ast.MatchMapping), _Reader._capture),
    **dict.fromkeys((ast.For, ast.AsyncFor), _Reader._loop),
    **dict.fromkeys((ast.Global, ast.Nonlocal), _Reader._share),
}


def _chain(node: ast.expr) -> tuple[ast.expr, tuple[str, ...]]:
    """``a().b.c`` is ``a()`` with the attributes b and c."""
    attributes: tuple[str, ...] = ()
    while isinstance(node, ast.Attribute):
        attributes = node.attr, *attributes
        node = node.value
    return node, attributes


def _exported(module: Name) -> list[str] | None:
    """What ``import *`` takes from a module, if cellnet has it."""
    try:
        return list(importlib.import_module(module.within_cellnet()).__all__) if "__" not in module.module else None
    except (ImportError, AttributeError):
        return None
