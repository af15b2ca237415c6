"""The private folder in which compiled shared objects are kept: its size and their checksums."""

from __future__ import annotations

import atexit
import grp
import hashlib
import os
import pwd
import shutil
import stat
import tempfile
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from tilewright.program import data_folder

MOST_BYTES = 256 << 20
_LEAST_FREE_BYTES = 4 << 20
_IN_USE_SECONDS = 600  # another process may be about to load what it has just asked for


def object_folder() -> Path:
    """In the data folder; or a temporary one, if that is unusable, full, or open to others."""
    home = os.environ.get("TILEWRIGHT_HOME") or data_folder.usual_folder()
    folder = Path(home).expanduser() / f"{data_folder.OBJECTS}-{os.geteuid()}"
    with suppress(OSError):
        data_folder.prepare(folder.parent)
        data_folder.make_folder(folder)
        if _is_private(folder := folder.resolve()) and has_room(folder):
            data_folder.restrict(folder)
            return folder
    folder = _temporary(os.getpid())
    if not folder.is_dir():  # a cleaner of temporary files took it, so anyone may take its name
        _temporary.cache_clear()
    return _temporary(os.getpid())


def has_room(folder: Path) -> bool:
    return shutil.disk_usage(folder).free >= _LEAST_FREE_BYTES


def _is_private(folder: Path) -> bool:
    """Code is loaded from it, so no other user may write to it or put another in its place."""
    own, user = folder.stat(), os.geteuid()
    if own.st_uid != user or _is_shared(own) or not os.access(folder, os.W_OK):
        return False
    if os.statvfs(folder).f_flag & getattr(os, "ST_NOEXEC", 0):
        return False
    return all(
        above.st_uid in (0, user) and (not _is_shared(above) or above.st_mode & stat.S_ISVTX)
        for above in map(Path.stat, folder.parents)
    )


def _is_shared(status: os.stat_result) -> bool:
    by_group = status.st_mode & stat.S_IWGRP and not _is_own_group(status.st_gid)
    return bool(by_group or status.st_mode & stat.S_IWOTH)


def _is_own_group(number: int) -> bool:
    """Many systems give each user a group of the same name, and let it write to everything."""
    try:
        group, user = grp.getgrgid(number), pwd.getpwuid(os.geteuid())
    except KeyError:
        return False
    alone = set(group.gr_mem) <= {user.pw_name}
    # Containers often run other users in root's group.
    return alone and number == user.pw_gid != 0 and group.gr_name == user.pw_name


@cache
def _temporary(process: int) -> Path:
    folder = Path(tempfile.mkdtemp(prefix="tilewright-objects-"))
    atexit.register(_remove, folder, process)
    return folder


def _remove(folder: Path, process: int) -> None:
    if os.getpid() == process:  # a forked child inherits the handler
        shutil.rmtree(folder, ignore_errors=True)


def seal(path: Path) -> None:
    """Note a new object's checksum beside it."""
    with suppress(OSError):  # it will be compiled again
        data_folder.make_file(_seal_of(path))
        _seal_of(path).write_bytes(_checksum(path))


def is_intact(path: Path) -> bool:
    """Loading a damaged object could crash the process, or give wrong results."""
    with suppress(OSError):
        for file in (path, _seal_of(path)):
            os.utime(file)  # marks it as used
        return _seal_of(path).read_bytes() == _checksum(path)
    return False


def note(file: Path, built: Path) -> None:
    """Gives an object a second name, by which `noted` finds it."""
    with suppress(OSError):
        data_folder.make_file(file)
        file.write_text(built.name)


def noted(file: Path) -> Path | None:
    with suppress(OSError, ValueError):
        if is_intact(path := file.with_name(file.read_text())):
            os.utime(file)
            return path
    return None


def _seal_of(path: Path) -> Path:
    return path.with_suffix(".sha256")


def _checksum(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).hexdigest().encode()


def trim(folder: Path, most_bytes: int = MOST_BYTES) -> None:
    """Delete the least recently used files until the rest fit."""
    files = []
    for path in folder.iterdir():
        with suppress(FileNotFoundError):
            status = path.stat()
            files.append((status.st_mtime, status.st_size, path))
    excess = sum(size for _, size, _ in files) - most_bytes
    for used, size, path in sorted(files):
        if excess <= 0 or used > time.time() - _IN_USE_SECONDS:
            return
        with suppress(OSError):  # gone already, or the folder of a search
            path.unlink()
        excess -= size
