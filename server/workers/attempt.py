"""One attempt at a claimed run: start its child, keep its lease, hold it to its deadline."""

from __future__ import annotations

import logging
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto

from tilewright.hardware.processes import cause_of_end
from tilewright.server import logs
from tilewright.server.settings import Settings
from tilewright.server.store import leases, runs
from tilewright.server.store.database import Database
from tilewright.server.store.leases import Lease
from tilewright.server.store.runs import Failure, Run
from tilewright.synthesis.driver.cache import StoreError
from tilewright.synthesis.driver.children import child_process, packed
from tilewright.synthesis.policy import MODEL_BUDGET

log = logging.getLogger("tilewright.worker")
SOLVER_DIED, STORE_FULL, STORE_UNAVAILABLE = 71, 74, 75  # the child's exit statuses
_CHILD = "tilewright.server.workers.child"
_POLL_SECONDS = 0.02
_RENEW_SECONDS = 0.5  # at most: renewing is also how a worker learns of a cancellation
_REPRODUCIBLE_SLACK = 10  # such a budget counts steps, which a slow machine takes longer over


class _Why(Enum):
    EXITED = auto()
    LEASE_GONE = auto()
    STOPPED = auto()
    LATE = auto()


def attempt(
    database: Database,
    lease: Lease,
    settings: Settings,
    must_stop: Callable[[], bool],
    renewed: Callable[[], None],
) -> None:
    """Returns once the run has ended, gone back to the queue or passed to another worker."""
    if (run := runs.get(database, lease.run)) is None:
        return
    logs.event(log, "attempt started", run=run.id, function=run.function, attempt=run.attempts)
    started, allowed = time.monotonic(), _allowed_seconds(run, settings)
    with child_process(_CHILD, settings.search_niceness, subprocess.DEVNULL) as child:
        child.send(packed((lease, settings.without_secrets())))
        why = _watch(
            child.process, database, lease, settings, started + allowed, must_stop, renewed
        )
    # If the child ended the run, the lease is void and these change nothing.
    if why is _Why.STOPPED:
        leases.release(database, lease)
    elif why is _Why.LATE:
        detail = f"the search was stopped after {allowed:g} s: its budget allows it to overrun by "
        detail += f"{settings.max_overrun_seconds:g} s (TILEWRIGHT_MAX_OVERRUN_SECONDS)"
        late = Failure("deadline_exceeded", detail)
        leases.end(database, lease, late, shared=late)
    else:
        leases.retry(database, lease, _crash(child.process.returncode), settings.max_attempts)
    if after := runs.get(database, run.id):
        facts = {"status": after.status, "error": after.error and after.error.code}
        seconds = round(time.monotonic() - started, 3)
        logs.event(log, "attempt ended", run=run.id, seconds=seconds, **facts)


def _allowed_seconds(run: Run, settings: Settings) -> float:
    slack = _REPRODUCIBLE_SLACK if run.policy.get("reproducible") else 1
    budget = float(run.policy["budget"])
    if run.kind == runs.MODEL:  # every region gets a first kernel, however small the budget
        budget = max(budget, min(MODEL_BUDGET, settings.max_budget_seconds))
    return budget * slack + settings.max_overrun_seconds


def _watch(
    child: subprocess.Popen[bytes],
    database: Database,
    lease: Lease,
    settings: Settings,
    deadline: float,
    must_stop: Callable[[], bool],
    renewed: Callable[[], None],
) -> _Why:
    asked = time.monotonic()
    while child.poll() is None:
        if must_stop():
            return _Why.STOPPED
        if time.monotonic() > deadline:
            return _Why.LATE
        if time.monotonic() > asked + min(settings.lease_seconds / 5, _RENEW_SECONDS):
            # The search goes on through an outage: without the lease it could end nothing.
            with suppress(StoreError):
                if not leases.renew(database, lease, settings.lease_seconds):
                    return _Why.LEASE_GONE
                renewed()
            asked = time.monotonic()
        time.sleep(_POLL_SECONDS)
    return _Why.EXITED


def _crash(status: int) -> Failure:
    if status == SOLVER_DIED:
        detail = "Z3 died again and again, on the last attempt too; the worker's log has the cause"
        return Failure("solver_died", detail)
    if status == STORE_FULL:
        return Failure("store_full", "the database's disk was full, on the last attempt too")
    if status == STORE_UNAVAILABLE:
        return Failure("store_unavailable", "the database failed, on the last attempt too")
    detail = f"the search process {cause_of_end(status)}, on the last attempt too"
    return Failure("worker_crashed", detail)
