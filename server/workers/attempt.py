"""One attempt at a claimed run: start its child process, keep its lease, hold it to its deadline.

This is all that a dispatcher has to call."""

from __future__ import annotations

import subprocess
import threading
import time
from dataclasses import asdict

from tilewright.server.settings import Settings
from tilewright.server.store import runs
from tilewright.server.store.database import Database
from tilewright.server.store.runs import Failure, Lease
from tilewright.server.workers.process import child_process

_POLL_SECONDS = 0.05
_CHILD = "tilewright.server.workers.child"


def attempt(database: Database, lease: Lease, settings: Settings, stop: threading.Event) -> None:
    """Returns once the run has ended, gone back to the queue or passed to another worker."""
    run = runs.get(database, lease.run)
    if run is None:
        return
    allowed = run.policy["budget"] + settings.max_overrun_seconds
    with child_process(_CHILD, {"lease": asdict(lease)}, settings, subprocess.DEVNULL) as child:
        in_time = _watch(child, database, lease, settings, time.monotonic() + allowed, stop)
    # If the child ended the run, the lease is void and these change nothing.
    if stop.is_set():
        runs.release(database, lease)
    elif not in_time:
        detail = f"the search was stopped after {allowed:g} s, its budget plus the limit of "
        detail += f"{settings.max_overrun_seconds:g} s (TILEWRIGHT_MAX_OVERRUN_SECONDS)"
        runs.end(database, lease, Failure("deadline_exceeded", detail))
    else:
        runs.retry(database, lease, _crash(child.returncode), settings.max_attempts)


def _watch(
    child: subprocess.Popen[bytes],
    database: Database,
    lease: Lease,
    settings: Settings,
    deadline: float,
    stop: threading.Event,
) -> bool:
    """Wait while there is a reason to. False if the deadline came first."""
    renewed = time.monotonic()
    while child.poll() is None and not stop.wait(_POLL_SECONDS):
        if time.monotonic() > deadline:
            return False
        if time.monotonic() > renewed + settings.lease_seconds / 5:
            if not runs.renew(database, lease, settings.lease_seconds):
                break
            renewed = time.monotonic()
    return True


def _crash(status: int) -> Failure:
    how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
    return Failure("worker_crashed", f"the search process {how}, on the last attempt too")
