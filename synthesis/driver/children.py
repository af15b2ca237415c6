"""Work in child processes, which die with their parent and have a cap on their memory.

A child gets pickled requests, since it trusts its parent, and answers each with a line of JSON."""

from __future__ import annotations

import base64
import json
import mmap
import os
import pickle
import queue
import resource
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any, NamedTuple

from tilewright.hardware.processes import Child, Overdue, kill_group
from tilewright.program.errors import InputError
from tilewright.synthesis.driver.cache import StoreError
from tilewright.verifier.verdicts import SolverDied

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


class ChildLimits(NamedTuple):
    niceness: int
    memory_bytes: int
    overrun_seconds: float  # past its budget, after which a search is killed


class Stopped(Exception):
    """A child was killed before it answered. The message says why."""


class Crashed(Exception):
    """A child ended without an answer."""


# What a child may raise in its parent, the more specific first.
_PASSED_ON = {kind.__name__: kind for kind in (StoreError, InputError, SolverDied)}


@contextmanager
def child_process(module: str, niceness: int, output: int = subprocess.PIPE) -> Iterator[Child]:
    kept = {name: value for name, value in os.environ.items() if name not in _SECRETS}
    with _own_temporary_folder() as temporary:
        # -P keeps the working folder, which may hold anybody's `numpy.py`, off the module path.
        # It gets no session of its own: Linux shares the processor between sessions whatever their
        # niceness, and searches must yield to the API.
        environment = kept | _ONE_THREAD | _NO_BACKTRACE | temporary
        arguments = "-P", "-m", module
        with closing(Child(arguments, stdout=output, env=environment, process_group=0)) as child:
            _lower_priority(child.process.pid, niceness)
            yield child


def packed(request: object) -> str:
    return base64.b64encode(pickle.dumps(request)).decode()


def ask_child(
    module: str, request: object, niceness: int, seconds: float, stopping: Callable[[], bool]
) -> dict[str, Any]:
    """Run a module that answers one request."""
    with child_process(module, niceness) as child:
        child.send(packed(request))
        try:
            line = child.receive(seconds, stopping)
        except Overdue:
            late = f"its process was stopped after {seconds:g} s"
            raise Stopped("the service is stopping" if stopping() else late) from None
    return unpacked(line)


def unpacked(line: str | None) -> dict[str, Any]:
    """What a child's work returned. Raises what it raised."""
    try:
        message = dict(json.loads(line or ""))
    except ValueError:
        raise Crashed from None
    if "raised" in message:
        raise _PASSED_ON[message["raised"]](*message["arguments"])
    return message


def requests() -> Iterator[Any]:
    """For a child process. From the first on, it lives only while stdin is open."""
    lines = queue.SimpleQueue[bytes]()

    def listen() -> None:
        # Not `sys.stdin`, whose lock the interpreter needs in order to exit.
        with open(sys.stdin.fileno(), "rb", closefd=False) as stream:
            for line in stream:
                lines.put(line)
        kill_group(os.getpid())

    threading.Thread(target=listen, daemon=True).start()
    while True:
        yield pickle.loads(base64.b64decode(lines.get()))


def reply(work: Callable[..., Mapping[str, object]], *arguments: object) -> None:
    """For a child process: sends the outcome of this call to the parent. An error has no place."""
    try:
        message = work(*arguments)
    except (InputError, SolverDied) as error:
        kind = next(name for name, kind in _PASSED_ON.items() if isinstance(error, kind))
        message = {"raised": kind, "arguments": error.args[:3]}
    print(json.dumps(message), flush=True)


@contextmanager
def _own_temporary_folder() -> Iterator[dict[str, str]]:
    """As the child's environment. A child that is killed cannot remove its files itself."""
    with ExitStack() as stack:
        variables = {}
        with suppress(OSError):  # a child that needs the folder says so itself
            folder = tempfile.TemporaryDirectory(prefix="tilewright-", ignore_cleanup_errors=True)
            variables["TMPDIR"] = stack.enter_context(folder)
        yield variables


def _lower_priority(process: int, steps: int) -> None:
    with suppress(OSError):  # it has ended already
        os.setpriority(os.PRIO_PROCESS, process, os.getpriority(os.PRIO_PROCESS, 0) + steps)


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
