"""What workers ask of the operating system: ending a process tree, and capping its memory."""

from __future__ import annotations

import os
import resource
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress


def kill_group(leader: int) -> None:
    """End a process that leads its own group, and whatever it started."""
    with suppress(ProcessLookupError, PermissionError):  # it has ended by itself
        os.killpg(leader, signal.SIGKILL)


@contextmanager
def memory_cap(most_bytes: int) -> Iterator[None]:
    """Make allocations fail past a size. It is lifted afterwards, to leave room to report that."""
    before = _, hard = resource.getrlimit(resource.RLIMIT_DATA)
    cap = most_bytes if hard == resource.RLIM_INFINITY else min(most_bytes, hard)
    with suppress(ValueError):  # macOS refuses the limit
        resource.setrlimit(resource.RLIMIT_DATA, (cap, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)
