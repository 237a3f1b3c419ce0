"""What has been built, kept on disk for later runs. An entry is a zip file, whose checksums show any damage."""

import contextlib
import functools
import hashlib
import os
import platform
import sys
import tempfile
import zipfile
import zlib
from pathlib import Path

import platformdirs
import torch

from cellnet import _checks, _messages
from cellnet.compiler._support import cpu_info

Entry = dict[str, bytes]

_DEFAULT_MIB = 1024


def key(*parts: object) -> str:
    """The name of an entry that depends on `parts`, this CPU, torch's settings, and these builds of the software."""
    settings = torch.get_num_threads(), torch.get_default_dtype(), torch.are_deterministic_algorithms_enabled()
    return hashlib.sha256(repr((_surroundings(), settings, torch.backends.mkldnn.enabled, parts)).encode()).hexdigest()


def load(name: str) -> Entry | None:
    """The entry, unless it is missing, damaged or not this user's alone."""
    limit, path = _limit(), folder() / f"{name}.zip"
    try:
        with open(path, "rb") as file, zipfile.ZipFile(file) as archive:
            members = archive.infolist()
            if not _is_private(os.fstat(file.fileno())) or sum(member.file_size for member in members) > limit:
                return None
            # No checksum covers the list of members, so the comment repeats it.
            if archive.comment != _label(name, archive.namelist()) or any(m.compress_type for m in members):
                return None
            entry = {member.filename: archive.read(member) for member in members}
    except (OSError, EOFError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error):
        return None
    with contextlib.suppress(OSError):
        path.touch()
    return entry


def store(name: str, entry: Entry) -> None:
    """Keep `entry`, and drop those unused for longest to stay in the limit. Ranks may all do this at once."""
    limit, home = _limit(), folder()
    if not limit:
        return
    try:
        prepare()
        descriptor, draft = tempfile.mkstemp(".part", dir=home)
        try:
            with open(descriptor, "wb") as file, zipfile.ZipFile(file, "w") as archive:
                archive.comment = _label(name, list(entry))
                for member, content in entry.items():
                    archive.writestr(member, content)
            os.replace(draft, home / f"{name}.zip")
        finally:
            Path(draft).unlink(missing_ok=True)
        _trim(home, limit)
    except OSError as error:
        _messages.warn_once(
            f"Compiled steps cannot be kept in {home} ({error.strerror or error}), so each run compiles anew. "
            "Name another folder in CELLNET_CACHE_DIR, or set CELLNET_CACHE_MIB=0."
        )


def is_on() -> bool:
    return _limit() > 0


def prepare() -> None:
    """Make the folder, or raise an OSError if nothing is to be kept in it."""
    if not is_on():
        raise PermissionError("it is turned off")
    folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    if not _is_private(folder().stat()):
        raise PermissionError("it belongs to another user, or others can write to it")


def folder() -> Path:
    return Path(os.environ.get("CELLNET_CACHE_DIR") or platformdirs.user_cache_dir("cellnet")) / "built"


def _limit() -> int:
    return _checks.environment_integer("CELLNET_CACHE_MIB", _DEFAULT_MIB, minimum=0) * 2**20


def _label(name: str, members: list[str]) -> bytes:
    return " ".join([name, *members]).encode()


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.getuid() and not status.st_mode & 0o022


def _trim(home: Path, limit: int) -> None:
    files = []
    for path in [*home.glob("*.zip"), *home.glob("*.part")]:
        with contextlib.suppress(FileNotFoundError):
            files.append((path.stat(), path))
    for status, path in sorted(files, key=lambda file: -file[0].st_mtime_ns):
        limit -= status.st_size
        if limit < 0:
            path.unlink(missing_ok=True)


@functools.cache
def _surroundings() -> tuple[object, ...]:
    # All of the package, since an operator of ours may be defined anywhere in it. In a checkout ``ops`` is a link.
    folders = os.walk(_messages.PACKAGE_DIR, followlinks=True)
    sources = sorted(
        Path(folder, name) for folder, _, names in folders for name in names if name.endswith((".py", ".h"))
    )
    ours = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    torch_build = torch.__version__, torch.version.git_version, torch.backends.cpu.get_cpu_capability()
    return ours, torch_build, sys.version, platform.machine(), platform.libc_ver(), cpu_info.cpu()
