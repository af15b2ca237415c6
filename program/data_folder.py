"""The data folder, which holds users' programs and weights and so is its owner's alone."""

from __future__ import annotations

import os
import re
import stat
from contextlib import suppress
from pathlib import Path

from platformdirs import user_data_path

DATABASE, OBJECTS = "tilewright.db", "objects"
_OURS = re.compile(rf"{re.escape(DATABASE)}(-\w+)?|{OBJECTS}-\d+")


def usual_folder() -> Path:
    return user_data_path("tilewright", appauthor=False)


def prepare(folder: Path) -> None:
    """Make it, or close it to others. One that holds anything else is the user's to look after."""
    make_folder(folder)
    with suppress(OSError):
        is_public = folder.stat().st_mode & stat.S_ISVTX  # as /tmp is, even while it is empty
        if not is_public and all(map(_is_ours, folder.iterdir())):
            restrict(folder)


def make_folder(folder: Path) -> None:
    """It and its missing parents are private, whatever the umask."""
    if folder.is_dir():
        return
    make_folder(folder.parent)
    folder.mkdir(mode=0o700, exist_ok=True)
    with suppress(OSError):  # some file systems have no modes
        folder.chmod(0o700)


def make_file(path: Path) -> None:
    """An empty private file, unless there is one. That is not opened: closing it would drop every
    lock that this process has on it."""
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
        with suppress(OSError):
            path.chmod(0o600)


def restrict(path: Path) -> None:
    """Take all rights to it from others, if it is there and this user's."""
    with suppress(OSError):
        status = path.stat()
        if status.st_uid == os.geteuid() and status.st_mode & 0o077:
            path.chmod(status.st_mode & 0o700)


def _is_ours(path: Path) -> bool:
    with suppress(FileNotFoundError):  # SQLite's files come and go
        return bool(_OURS.fullmatch(path.name)) and path.lstat().st_uid == os.geteuid()
    return True
