"""``cellnet check``: lists the names in a project that cellnet lacks or refuses."""

import argparse
import functools
import importlib
import inspect
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from cellnet import _imports
from cellnet._compat import refused
from cellnet.cli import CommandError
from cellnet.cli._mentions import Name, Place, Project

_SKIPPED_FOLDERS = ("__pycache__", "node_modules", "site-packages")
_MARKS_OF_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")


class Gap(NamedTuple):
    """A name that cannot be used: its dotted path, and the reason if it is refused."""

    path: str
    topic: refused.Topic | None = None


def main(options: argparse.Namespace) -> int:
    files, faults, found = scan(options.path)
    for file, place, reason in faults:
        print(f"{_where(file, place)}: not checked: {reason}")
    for file, place, gap in found:
        print(f"{_where(file, place)}: {'refused' if gap.topic else 'missing'}: {gap.path}")
    gaps = {gap for _, _, gap in found}
    topics = [topic for topic in refused.TOPICS if any(gap.topic is topic for gap in gaps)]
    if topics:
        print("\nA refused name can be imported, and raises an error only if it runs.")
        print(*(f"- cellnet leaves out {topic.title}. {topic.advice}" for topic in topics), sep="\n")
    missing = sum(gap.topic is None for gap in gaps)
    counts = f"{missing} name(s) missing and {len(gaps) - missing} refused" if gaps else "No name is missing or refused"
    unread = len({file for file, _, _ in faults})
    caveat = f", of which {unread} could not be read in full" if unread else ""
    print("\n" * bool(found or faults) + f"{counts} in {len(files)} file(s){caveat}.")
    return int(bool(gaps) or unread == len(files))


def scan(path: Path) -> tuple[list[Path], list[tuple[Path, Place, str]], list[tuple[Path, Place, Gap]]]:
    """The files at `path`, the parts of them that cannot be read, and each place that names a gap."""
    if not path.exists():
        raise CommandError(f"there is no file or folder {path}.")
    if not (files := list(_files(path))):
        raise CommandError(f"there is no .py or .ipynb file at {path}.")
    project = Project(Path(os.path.abspath(path)))
    with _imports.collection_paused():
        sources = {file: project.read(Path(os.path.abspath(file))) for file in files}
    added = {str(name) for source in sources.values() for name in source.added}
    faults = [(file, *fault) for file, source in sources.items() for fault in source.faults]
    found = []
    for file, source in sources.items():
        gaps = {(place, gap) for place, name in source.mentions if (gap := gap_in(name)) and gap.path not in added}
        found += [(file, *item) for item in sorted(gaps, key=lambda item: (item[0], item[1].path))]
    return files, faults, found


@functools.cache
def gap_in(name: Name) -> Gap | None:
    """The first part of `name` that cellnet lacks or refuses. Only modules and classes are looked into."""
    parts, value = str(name).split("."), importlib.import_module("cellnet")
    imported = len(parts) - len(name.attributes)
    for count, part in enumerate(parts[1:], 2):
        if part.startswith("__") or not (inspect.ismodule(value) or (isinstance(value, type) and part[0] != "_")):
            break
        try:
            value = _import(parts[:count]) if count <= imported else _member(value, part)
        except (AttributeError, ImportError):
            return Gap(".".join(parts[:count]))
        if (topic := refused.topic_of(value)) or (name.starred and count > imported):
            return Gap(".".join(parts[:count]), topic)
    return None


def _import(parts: list[str]) -> Any:
    return importlib.import_module(".".join(["cellnet", *parts[1:]]))


def _member(holder: Any, name: str) -> Any:
    if hasattr(holder, name) or not getattr(holder, "__name__", "").startswith("cellnet"):
        return getattr(holder, name)
    return importlib.import_module(f"{holder.__name__}.{name}")


def _files(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield from [path] if path.is_file() and path.suffix in (".py", ".ipynb") else ()
        return
    for folder, folders, names in os.walk(path):
        folders[:] = sorted(name for name in folders if not _is_skipped(Path(folder, name)))
        files = (Path(folder, name) for name in sorted(names) if name.endswith((".py", ".ipynb")) and name[0] != ".")
        yield from filter(Path.is_file, files)


def _is_skipped(folder: Path) -> bool:
    is_environment = any(os.path.exists(folder / mark) for mark in _MARKS_OF_AN_ENVIRONMENT)
    return folder.name[0] == "." or folder.name in _SKIPPED_FOLDERS or is_environment


def _where(file: Path, place: Place) -> str:
    cell, line = place
    return f"{file}:cell {cell}:{line}" if cell else f"{file}:{line}"
