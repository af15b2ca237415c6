"""What workers ask of the operating system: starting and ending children, and capping memory."""

from __future__ import annotations

import json
import os
import resource
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from tilewright.server.settings import Settings

# Workers already fill the cores, and each BLAS thread's buffers would count against the memory cap.
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}


@contextmanager
def child_process(
    module: str, assignment: Mapping[str, object], settings: Settings, output: int = subprocess.PIPE
) -> Iterator[subprocess.Popen[bytes]]:
    """Run a module, which gets the assignment and the settings as one line of JSON on stdin."""
    line = json.dumps(
        {**assignment, "settings": settings.model_dump(mode="json", exclude={"token"})}
    )
    environment = {k: v for k, v in os.environ.items() if k != "TILEWRIGHT_TOKEN"} | _ONE_THREAD
    # -P keeps the working folder, which may hold anybody's `numpy.py`, off the module path.
    with subprocess.Popen(
        [sys.executable, "-P", "-m", module],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=output,
        env=environment,
        start_new_session=True,
    ) as child:
        try:
            assert child.stdin
            with suppress(BrokenPipeError):  # its exit status will tell
                child.stdin.write(line.encode() + b"\n")
            yield child
        finally:
            kill_group(child.pid)


def die_with_parent() -> None:
    """For a thread of a child process: end its group once stdin is closed."""
    # A thread inside `sys.stdin.read()` holds a lock that the interpreter needs in order to exit.
    with suppress(OSError):
        while os.read(sys.stdin.fileno(), 1):
            pass
    kill_group(os.getpid())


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
