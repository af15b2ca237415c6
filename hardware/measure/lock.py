"""Lets one process at a time on this machine measure kernels."""

from __future__ import annotations

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# Not under TMPDIR or the data folder, which differ between users.
LOCK = Path("/tmp/tilewright-timing.lock")


@contextmanager
def turn_to_time() -> Iterator[None]:
    """The system releases the lock if its holder dies."""
    try:
        file = _opened(LOCK)
    except OSError:  # a sandbox without /tmp
        file = _opened(Path(tempfile.gettempdir(), LOCK.name))
    try:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
    finally:
        fcntl.flock(file, fcntl.LOCK_UN)  # closing is not enough if another thread has forked
        os.close(file)


def _opened(path: Path) -> int:
    """Read-only, which is enough to lock. Linux refuses O_CREAT on another user's file in /tmp."""
    with suppress(FileExistsError):
        file = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL)
        os.fchmod(file, 0o444)
        return file
    return os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
