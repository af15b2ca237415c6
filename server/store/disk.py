"""The disk under an SQLite database: private files, and a reserve for the day that it is full."""

from __future__ import annotations

import errno
import fcntl
import os
import shutil
import stat
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tilewright.program import data_folder

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_UNIT = 1 << 18
_MOST_RESERVED = 16 << 20  # a few times what the log grows to between checkpoints
_creating = threading.Lock()  # no thread may lock the new file before its creator has closed it


class Disk:
    """Deleting needs room too: for the log of its own changes, and for a checkpoint of earlier
    ones. A file of zeros beside the database keeps that room."""

    def __init__(self, database: Path) -> None:
        self._database = Path(os.path.realpath(database))  # where SQLite puts its other files
        self._log, self._index, self._reserve = (
            Path(f"{self._database}-{suffix}") for suffix in ("wal", "shm", "reserve")
        )

    def make_private(self, unless_shared: bool) -> None:
        """SQLite gives its other files the database's mode. It never lets others write, so a
        database that they can write was shared on purpose."""
        with _creating:
            data_folder.make_file(self._database)
        if not (unless_shared and self._database.stat().st_mode & (stat.S_IWGRP | stat.S_IWOTH)):
            for path in (self._database, self._log, self._index, self._reserve):
                data_folder.restrict(path)

    def is_full(self) -> bool:
        """Only writing tells, since there may be a quota."""
        try:
            with tempfile.TemporaryFile(dir=self._database.parent) as probe:
                probe.write(bytes(_UNIT))
        except OSError as error:
            return error.errno in NO_ROOM
        return False

    def is_tight(self) -> bool:
        with suppress(OSError):
            return shutil.disk_usage(self._database.parent).free < _MOST_RESERVED or self.is_full()
        return False

    def fill_reserve(self) -> None:
        """As far as there is room, and unless somebody is using it."""
        with suppress(OSError):
            stored = _size(self._database) + _size(self._log)
            wanted = min((stored // _UNIT + 2) * _UNIT, _MOST_RESERVED)
            if wanted <= _size(self._reserve) <= 2 * wanted:
                return
            with self._locked_reserve(fcntl.LOCK_EX | fcntl.LOCK_NB) as handle:
                os.ftruncate(handle, min(os.fstat(handle).st_size, wanted))
                while os.fstat(handle).st_size < wanted:
                    os.write(handle, bytes(_UNIT))

    @contextmanager
    def reserve_released(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.callback(self.fill_reserve)
            with suppress(OSError):
                os.ftruncate(stack.enter_context(self._locked_reserve(fcntl.LOCK_SH)), 0)
            yield

    @contextmanager
    def _locked_reserve(self, how: int) -> Iterator[int]:
        data_folder.make_file(self._reserve)
        handle = os.open(self._reserve, os.O_WRONLY | os.O_APPEND | os.O_NOFOLLOW)
        try:
            fcntl.flock(handle, how)
            yield handle
        finally:
            os.close(handle)


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0
