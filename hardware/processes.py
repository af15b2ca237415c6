"""A child process that answers lines with lines, and is killed when it takes too long."""

from __future__ import annotations

import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

_CHUNK = 1 << 16
_POLL_SECONDS = 0.1


class Overdue(Exception):
    """The child has not answered, and is still running."""


class Child:
    """Python with these arguments. `options` are those of `Popen`. One thread talks to it."""

    def __init__(self, arguments: Sequence[str], **options: Any) -> None:
        options = {"stdout": subprocess.PIPE} | options
        self.process = subprocess.Popen(
            [sys.executable, *arguments], bufsize=0, stdin=subprocess.PIPE, **options
        )
        self._leads_a_group = "process_group" in options

    def send(self, line: str) -> None:
        assert self.process.stdin
        unsent = memoryview(line.encode() + b"\n")
        with suppress(BrokenPipeError):  # the end of its output will tell
            while unsent:
                unsent = unsent[self.process.stdin.write(unsent) :]

    def receive(self, seconds: float, stopping: Callable[[], bool] = lambda: False) -> str | None:
        """None if it has ended."""
        assert self.process.stdout
        deadline, chunks, output = time.monotonic() + seconds, [b""], select.poll()
        output.register(self.process.stdout, select.POLLIN)
        while not chunks[-1].endswith(b"\n"):
            while not output.poll(1e3 * max(0, min(deadline - time.monotonic(), _POLL_SECONDS))):
                if stopping() or time.monotonic() >= deadline:
                    raise Overdue
            chunks.append(self.process.stdout.read(_CHUNK))
            if not chunks[-1]:
                return None
        return b"".join(chunks).decode().strip()

    def ask(self, line: str, seconds: float) -> str | None:
        self.send(line)
        return self.receive(seconds)

    def kill(self) -> None:
        """Also whatever it started, if it leads a process group. Any thread may do this."""
        if self._leads_a_group:
            kill_group(self.process.pid)
        self.process.kill()

    def close(self) -> None:
        with self.process:
            self.kill()


def kill_group(leader: int) -> None:
    """End a process that leads its own group, and whatever it started."""
    with suppress(ProcessLookupError, PermissionError):  # it has ended by itself
        os.killpg(leader, signal.SIGKILL)


def cause_of_end(status: int) -> str:
    return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
