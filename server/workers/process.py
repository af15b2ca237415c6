"""What workers ask of the operating system: starting and ending children, and capping memory."""

from __future__ import annotations

import json
import mmap
import os
import resource
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from tilewright.server.settings import Settings

# Workers already fill the cores, and each BLAS thread's buffers would count against the memory cap.
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
# A Rust library that runs out of memory while it prints a backtrace waits for its own lock.
_NO_BACKTRACE = {"RUST_BACKTRACE": "0"}
_HEADROOM = 1 << 20  # bytes, without which nothing can even fail cleanly
# How loading a library, starting a thread or a process, and a Rust library fail under the cap.
_SIGNS_OF_NO_MEMORY = (
    "failed to map segment",
    "cannot map zero-fill",
    "can't start new thread",
    "Cannot allocate memory",
    "PyObject pointer is null",
)
_SECRETS = ("TILEWRIGHT_TOKEN", "TILEWRIGHT_BROKER_URL")
_POLL_SECONDS = 0.1


class Stopped(Exception):
    """A child was killed before it answered. The message says why."""


class Crashed(Exception):
    """A child ended without an answer."""


@contextmanager
def child_process(
    module: str, assignment: Mapping[str, object], settings: Settings, output: int = subprocess.PIPE
) -> Iterator[subprocess.Popen[bytes]]:
    """Run a module, which gets the assignment and the settings as one line of JSON on stdin."""
    shared = settings.model_dump(mode="json", exclude={"token", "broker_url"})
    line = json.dumps({**assignment, "settings": shared})
    environment = {k: v for k, v in os.environ.items() if k not in _SECRETS} | _ONE_THREAD
    # -P keeps the working folder, which may hold anybody's `numpy.py`, off the module path.
    with (
        _own_temporary_folder() as temporary,
        subprocess.Popen(
            [sys.executable, "-P", "-m", module],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=output,
            env=environment | _NO_BACKTRACE | temporary,
            # Not a session of its own: Linux shares the processor between sessions whatever their
            # niceness, and searches must yield to the API.
            process_group=0,
        ) as child,
    ):
        try:
            _lower_priority(child.pid, settings.search_niceness)
            assert child.stdin
            unsent = memoryview(line.encode() + b"\n")
            with suppress(BrokenPipeError):  # its exit status will tell
                while unsent:
                    unsent = unsent[child.stdin.write(unsent) :]
            yield child
        finally:
            kill_group(child.pid)


@contextmanager
def _own_temporary_folder() -> Iterator[dict[str, str]]:
    """As the child's environment. A child that is killed cannot remove its files itself."""
    with ExitStack() as stack:
        variables = {}
        with suppress(OSError):  # a child that needs the folder says so itself
            folder = tempfile.TemporaryDirectory(prefix="tilewright-", ignore_cleanup_errors=True)
            variables["TMPDIR"] = stack.enter_context(folder)
        yield variables


def ask_child(
    module: str,
    assignment: Mapping[str, object],
    settings: Settings,
    seconds: float,
    stopping: Callable[[], bool],
) -> dict[str, Any]:
    """Run a module that prints one JSON object and ends."""
    deadline = time.monotonic() + seconds
    with ThreadPoolExecutor(1) as reader, child_process(module, assignment, settings) as child:
        assert child.stdout
        reply = reader.submit(child.stdout.read)
        while not wait([reply], _POLL_SECONDS).done:
            if stopping():
                raise Stopped("the service is stopping")
            if time.monotonic() > deadline:
                raise Stopped(f"its process was stopped after {seconds:g} s")
    try:
        return dict(json.loads(reply.result()))
    except ValueError:
        raise Crashed from None


def assigned() -> tuple[dict[str, Any], Settings]:
    """For a child process: what it was given. From now on it lives only while stdin is open."""
    assignment = json.loads(sys.stdin.readline())
    threading.Thread(target=_die_with_parent, daemon=True).start()
    return assignment, Settings(**assignment["settings"])


def _lower_priority(process: int, steps: int) -> None:
    with suppress(OSError):  # it has ended already
        os.setpriority(os.PRIO_PROCESS, process, os.getpriority(os.PRIO_PROCESS, 0) + steps)


def _die_with_parent() -> None:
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
        mmap.mmap(-1, _HEADROOM, mmap.MAP_PRIVATE).close()
        yield
    except BaseException as error:  # a Rust panic is no `Exception`
        if lacked_memory(error):
            raise MemoryError from error
        raise
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


def lacked_memory(error: BaseException) -> bool:
    """A library that cannot load or start a thread under the cap says so in its own way."""
    if isinstance(error, ImportError | OSError | RuntimeError) or not isinstance(error, Exception):
        return any(sign in str(error) for sign in _SIGNS_OF_NO_MEMORY)
    return isinstance(error, MemoryError)
