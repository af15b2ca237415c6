"""Runs and their queue. A worker holds a run by a lease that it must keep renewing, and only the
holder can end it: so whatever dies, a run ends exactly once."""

from __future__ import annotations

import time
import uuid
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any

from sqlalchemy import ColumnElement, Connection, and_, func, insert, select, update

from tilewright.server.store import blobs
from tilewright.server.store.database import Database
from tilewright.server.store.tables import runs


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def has_ended(self) -> bool:
        return self not in (Status.QUEUED, Status.RUNNING)


@dataclass(frozen=True)
class Order:
    """All that a worker on any machine needs: `program` is a JSON graph, `key` its cache key."""

    key: str
    function: str
    target: str
    policy: dict[str, Any]
    program: bytes


@dataclass(frozen=True)
class Success:
    report: dict[str, Any]
    files: Mapping[str, bytes]


@dataclass(frozen=True)
class Failure:
    code: str
    detail: str


@dataclass(frozen=True)
class Lease:
    run: str
    token: str


@dataclass(frozen=True)
class Run:
    id: str
    status: Status
    function: str
    target: str
    policy: dict[str, Any]
    attempts: int
    created_at: float
    started_at: float | None
    ended_at: float | None
    report: dict[str, Any] | None
    error: Failure | None
    artifacts: dict[str, str]


class QueueFull(Exception):
    """As many runs are waiting as may."""


_FREE = {"lease": None, "leased_until": None}


def enqueue(database: Database, order: Order, most_queued: int) -> Run:
    queued = select(func.count()).where(runs.c.status == Status.QUEUED)
    with database.writing() as connection:
        if connection.execute(queued).scalar_one() >= most_queued:
            raise QueueFull
        return _insert(connection, order, {"status": Status.QUEUED, "artifacts": {}})


def record(database: Database, order: Order, success: Success) -> Run:
    """Add a run that the cache answered, and that needs no worker."""
    with database.writing() as connection:
        return _insert(connection, order, _ending(connection, success))


def get(database: Database, run_id: str) -> Run | None:
    with database.reading() as connection:
        row = connection.execute(select(runs).where(runs.c.id == run_id)).first()
    return _run(row._asdict()) if row else None


def order_of(database: Database, run_id: str) -> Order:
    with database.reading() as connection:
        row = connection.execute(select(runs).where(runs.c.id == run_id)).one()
        program = blobs.get(connection, row.program)
    return Order(row.key, row.function, row.target, row.policy, program)


def claim(database: Database, seconds: float) -> Lease | None:
    """Start the run that has waited longest, and hold it for so many seconds."""
    oldest = select(runs.c.id).where(runs.c.status == Status.QUEUED).order_by(runs.c.created_at)
    with database.reading() as connection:
        if connection.scalar(oldest.limit(1)) is None:
            return None  # an idle worker takes no write lock
    with database.writing() as connection:
        run_id = connection.scalar(oldest.limit(1).with_for_update(skip_locked=True))
        if run_id is None:
            return None
        lease, now = Lease(run_id, uuid.uuid4().hex), time.time()
        held = {"status": Status.RUNNING, "lease": lease.token, "leased_until": now + seconds}
        start = update(runs).values(attempts=runs.c.attempts + 1, started_at=now, **held)
        connection.execute(start.where(runs.c.id == run_id))
    return lease


def renew(database: Database, lease: Lease, seconds: float) -> bool:
    """Whether the lease still held. If not, its work must stop."""
    with database.writing() as connection:
        return _change(connection, _held(lease), {"leased_until": time.time() + seconds})


def end(database: Database, lease: Lease, outcome: Success | Failure) -> bool:
    """Whether the lease still held. If not, the run is left as it is."""
    with database.writing() as connection:
        return _change(connection, _held(lease), _ending(connection, outcome))


def release(database: Database, lease: Lease) -> None:
    """Put a run back in the queue through no fault of its own: the attempt does not count."""
    uncounted = {"status": Status.QUEUED, "attempts": runs.c.attempts - 1, "started_at": None}
    with database.writing() as connection:
        _change(connection, _held(lease), uncounted | _FREE)


def retry(database: Database, lease: Lease, failure: Failure, most_attempts: int) -> None:
    """Put a run back in the queue, or fail it if that was its last attempt."""
    with database.writing() as connection:
        _retry(connection, _held(lease), failure, most_attempts)


def recover(database: Database, most_attempts: int) -> None:
    """Retry the runs whose workers have fallen silent."""
    expired = and_(runs.c.status == Status.RUNNING, runs.c.leased_until < time.time())
    with database.reading() as connection:
        if connection.scalar(select(runs.c.id).where(expired).limit(1)) is None:
            return
    failure = Failure("worker_lost", "the worker stopped answering, on the last attempt too")
    with database.writing() as connection:
        _retry(connection, expired, failure, most_attempts)


def _retry(connection: Connection, which: ColumnElement[bool], failure: Failure, most: int) -> None:
    _change(connection, and_(which, runs.c.attempts >= most), _ending(connection, failure))
    _change(connection, which, {"status": Status.QUEUED, "started_at": None} | _FREE)


def _held(lease: Lease) -> ColumnElement[bool]:
    return and_(runs.c.id == lease.run, runs.c.lease == lease.token)


def _change(connection: Connection, which: ColumnElement[bool], values: Mapping[str, Any]) -> bool:
    return connection.execute(update(runs).where(which).values(**values)).rowcount > 0


def _ending(connection: Connection, outcome: Success | Failure) -> dict[str, Any]:
    ended: dict[str, Any] = {"ended_at": time.time(), **_FREE}
    if isinstance(outcome, Failure):
        return ended | {"status": Status.FAILED, "error": asdict(outcome)}
    artifacts = blobs.put_all(connection, outcome.files)
    return ended | {"status": Status.SUCCEEDED, "report": outcome.report, "artifacts": artifacts}


def _insert(connection: Connection, order: Order, state: dict[str, Any]) -> Run:
    row = dict.fromkeys(runs.c.keys()) | vars(order) | state
    row |= {"id": uuid.uuid4().hex, "attempts": 0, "created_at": row["ended_at"] or time.time()}
    row["program"] = blobs.put(connection, order.program)
    connection.execute(insert(runs), row)
    return _run(row)


def _run(row: dict[str, Any]) -> Run:
    row = row | {"status": Status(row["status"]), "error": row["error"] and Failure(**row["error"])}
    return Run(**{name: row[name] for name in Run.__dataclass_fields__})
