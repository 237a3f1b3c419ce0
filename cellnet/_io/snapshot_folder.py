"""Snapshots on disk. Each is a folder, in which every replica set has a manifest and a file for each of its ranks.

A manifest is written last, so a set's part exists only once all of it is safe. docs/formats.md has the format.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import re
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from cellnet import _messages
from cellnet._io import atomic_files, safetensors_file
from cellnet._io.stored_tensors import Damaged

VERSION = 2
Manifest = dict[str, Any]

_FORMAT = "cellnet snapshot"
_TREE = "state.json"
_NAME = re.compile(r"snapshot-(\d+)-step-\d+")
# The ranks of a job that has just been killed need a moment to end.
_LOCK_SECONDS = 5
# A process does not conflict with its own POSIX locks.
_locked: set[Path] = set()


@dataclass
class State:
    """All that one rank keeps."""

    tree: dict[str, Any]
    tensors: dict[str, torch.Tensor]


def name(number: int, step: int) -> str:
    return f"snapshot-{number:06}-step-{step}"


def number_of(folder: Path) -> int:
    match = _NAME.fullmatch(folder.name)
    return int(match[1]) if match else 0


def listed(directory: Path) -> list[Path]:
    """The snapshots in `directory`, whole or not, oldest first."""
    return sorted(filter(number_of, directory.glob("snapshot-*/")), key=number_of)


@contextlib.contextmanager
def locked(directory: Path, writer: int) -> Iterator[None]:
    """In this block no other job's rank `writer` has `directory`. The system frees the lock when a process dies."""
    path = directory / f"lock-{writer}"
    in_use = BlockingIOError(f"Another job is using the snapshots in {directory}. End it, or use another folder.")
    if path in _locked:
        raise in_use
    with contextlib.ExitStack() as stack:
        try:
            directory.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(open(path, "ab"))
            # The lock's file may be left from when the folder could be written.
            with atomic_files.replacing(f"{path}.trial"):
                stack.callback(Path(f"{path}.trial").unlink, missing_ok=True)
        except OSError as error:
            cause = os.strerror(error.errno or 0)
            raise OSError(f"Snapshots cannot be written to {directory}: {cause}. Use another folder.") from None
        deadline = time.monotonic() + _LOCK_SECONDS
        while not _try_lock(file):
            if time.monotonic() > deadline:
                raise in_use
            time.sleep(0.1)
        _locked.add(path)
        stack.callback(_locked.discard, path)
        yield


def write(folder: Path, facts: Manifest, states: dict[int, State]) -> None:
    """Write the part of one set. Its lowest rank's state is whole, and the others' have what differs from that."""
    files = {}
    try:
        for rank, state in states.items():
            tree = torch.frombuffer(bytearray(json.dumps(state.tree).encode()), dtype=torch.uint8)
            files[_file(folder, rank).name] = _save(_file(folder, rank), state.tensors | {_TREE: tree})
        _sync(folder)
        manifest = {"format": _FORMAT, "version": VERSION, **facts, "members": sorted(states), "files": files}
        with atomic_files.replacing(str(folder / f"manifest-{min(states)}.json")) as file:
            file.write(json.dumps(manifest | {"sha256": _checksum(manifest)}, indent=2).encode())
        _sync(folder)
        _sync(folder.parent)
    except OSError:
        with contextlib.suppress(OSError):
            for rank in states:
                _file(folder, rank).unlink(missing_ok=True)
            folder.rmdir()
        raise


def manifests(folder: Path) -> tuple[list[Manifest], list[str]]:
    """The sound manifests in `folder`, and what is wrong with the others."""
    found, faults = [], []
    for path in sorted(folder.glob("manifest-*.json")):
        try:
            manifest = json.loads(path.read_bytes())
            if not isinstance(manifest, dict) or manifest.pop("sha256", None) != _checksum(manifest):
                raise ValueError
        except (ValueError, RecursionError):
            faults.append(f"{path.name} is damaged")
            continue
        if manifest["version"] > VERSION:
            raise ValueError(f"{path} has version {manifest['version']} of the format. Resume with a newer cellnet.")
        found.append(manifest)
    return found, faults


def read(folder: Path, manifest: Manifest) -> dict[int, State]:
    """The whole state of each member of a set."""
    states: dict[int, State] = {}
    for rank in manifest["members"]:
        path = _file(folder, rank)
        try:
            with open(path, "rb") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() != manifest["files"][path.name]["sha256"]:
                    raise Damaged(f"{path.name} does not match its checksum")
                tensors, _ = safetensors_file.tensors_of(file, lambda name: True)
        except FileNotFoundError:
            raise Damaged(f"{path.name} is missing") from None
        tree = json.loads(tensors.pop(_TREE).numpy().tobytes())
        states[rank] = State(tree, (states[manifest["members"][0]].tensors if states else {}) | tensors)
    return states


def remove_before(directory: Path, number: int) -> None:
    for folder in listed(directory):
        if number_of(folder) < number:
            # Another set's writer may be doing the same.
            for manifest in folder.glob("manifest-*.json"):
                manifest.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)


def set_aside(directory: Path) -> None:
    """Keep the snapshots that could not be used from being removed as old ones."""
    for folder in listed(directory):
        if any(folder.glob("manifest-*.json")):
            with contextlib.suppress(FileNotFoundError):
                folder.rename(folder.with_name(f"unusable-{folder.name}-{time.time_ns()}"))


def newest_parameters(path: Path) -> dict[str, torch.Tensor]:
    """Rank 0's Parameters by name, from the snapshot `path` or the newest usable one in that folder."""
    for snapshot in reversed(listed(path) or [path]):
        found, faults = manifests(snapshot)
        for manifest in found:
            if manifest["members"][0] == 0:
                try:
                    state = read(snapshot, manifest | {"members": [0]})[0]
                except Damaged as error:
                    faults.append(str(error))
                else:
                    return _parameters(snapshot, state)
        if faults:
            _messages.warn(f"The snapshot {snapshot} is passed over: {faults[0]}.")
    raise ValueError(f"Cannot load the checkpoint {path}: it is not a file, and holds no usable snapshot.")


def _parameters(snapshot: Path, state: State) -> dict[str, torch.Tensor]:
    found: dict[str, torch.Tensor] = {}
    for owner, saved in state.tree["objects"].items():
        for name in saved.get("parameters", ()):
            if name in found:
                raise ValueError(f"{snapshot} has two Parameters named {name!r}. Restore it with Snapshot.resume.")
            found[name] = state.tensors[f"{owner}/{name}"]
    if not found:
        raise ValueError(f"No Cell was a keyword of resume in {snapshot}. Restore it with Snapshot.resume.")
    return found


def _save(path: Path, tensors: dict[str, torch.Tensor]) -> dict[str, Any]:
    """Write a file with no copy of it in memory, and return its entry in the manifest."""
    try:
        path.parent.mkdir(exist_ok=True)
        safetensors.torch.save_file(tensors, path)
        with open(path, "rb") as file:
            os.fsync(file.fileno())
            return {"bytes": path.stat().st_size, "sha256": hashlib.file_digest(file, "sha256").hexdigest()}
    except (OSError, safetensors.SafetensorError) as error:
        raise OSError(None, f"Cannot write {path}: {getattr(error, 'strerror', error)}") from None


def _file(folder: Path, rank: int) -> Path:
    return folder / f"rank-{int(rank)}.safetensors"


def _checksum(manifest: Manifest) -> str:
    return hashlib.sha256(json.dumps(manifest, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def _try_lock(file: Any) -> bool:
    try:
        # Unlike flock, this is not inherited by a data loader's workers, which may outlive a killed rank.
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True


def _sync(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
