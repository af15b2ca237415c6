"""The queue as workers use it. A worker holds a run by a lease that it must keep renewing, and
only the holder can end it: so whatever dies, a run ends exactly once."""

from __future__ import annotations

import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, and_, select, update

from tilewright.server.store import holds, turns
from tilewright.server.store.database import Database, Lock
from tilewright.server.store.runs import (
    UNLEASED,
    Failure,
    Status,
    Success,
    add_uses,
    ending,
    with_artifacts,
)
from tilewright.server.store.tables import runs


@dataclass(frozen=True)
class Lease:
    run: str
    token: str


_QUEUED, _RUNNING = runs.c.status == Status.QUEUED, runs.c.status == Status.RUNNING
_REQUEUED = {"status": Status.QUEUED, "started_at": None, "progress": None, **UNLEASED}


def claim(database: Database, seconds: float) -> Lease | None:
    """Start the run whose turn it is, and hold it for so many seconds."""
    with database.reading() as connection:
        if turns.next_run(connection) is None:
            return None  # an idle worker takes no write lock
    with database.writing(Lock.QUEUE) as connection:
        if (run_id := turns.next_run(connection)) is None:
            return None
        lease = Lease(run_id, uuid.uuid4().hex)
        held = {"lease": lease.token, "leased_until": database.now() + seconds}
        start = {"status": Status.RUNNING, "attempts": runs.c.attempts + 1}
        _change(connection, runs.c.id == run_id, held | start | {"started_at": time.time()})
    return lease


def renew(database: Database, lease: Lease, seconds: float) -> bool:
    """Whether the lease still held. If not, its work must stop."""
    with database.writing() as connection:
        return _change(connection, _held(lease), {"leased_until": database.now() + seconds})


def report_progress(database: Database, lease: Lease, progress: Mapping[str, Any]) -> None:
    with database.writing() as connection:
        _change(connection, _held(lease), {"progress": progress})


def end(
    database: Database,
    lease: Lease,
    outcome: Success | Failure,
    shared: Success | Failure | None = None,
) -> bool:
    """Whether the lease still held. If not, the run is left as it is.

    The queued runs that ask for exactly the same end along with it, as `shared`."""
    with database.writing(Lock.QUEUE) as connection:
        mine = connection.execute(select(runs).where(_held(lease)).with_for_update()).first()
        if mine is None:
            return False
        _end(connection, {lease.run: mine.artifacts}, _held(lease), outcome)
        if shared and (twins := _twins(connection, mine._asdict())):
            _end(connection, twins, _QUEUED, shared)
    return True


def _end(
    connection: Connection,
    artifacts: Mapping[str, Mapping[str, str]],
    still: ColumnElement[bool],
    outcome: Success | Failure,
) -> None:
    """`artifacts` are those that each run has so far, by its id."""
    columns = ending(connection, outcome)
    for run, earlier in artifacts.items():
        ended = _change(connection, and_(runs.c.id == run, still), with_artifacts(columns, earlier))
        if ended and isinstance(outcome, Success):
            add_uses(connection, {run: outcome.used})


def release(database: Database, lease: Lease) -> bool:
    """Put a run back in the queue through no fault of its own: the attempt does not count."""
    with database.writing() as connection:
        return _change(connection, _held(lease), _REQUEUED | {"attempts": runs.c.attempts - 1})


def retry(database: Database, lease: Lease, failure: Failure, most_attempts: int) -> None:
    """Put a run back in the queue, or fail it if that was its last attempt."""
    with database.writing() as connection:
        _retry(connection, _held(lease), failure, most_attempts)


def recover(database: Database, most_attempts: int) -> list[str]:
    """Retry the runs whose workers have fallen silent, and name them."""
    expired = select(runs.c.id).where(_RUNNING, runs.c.leased_until < database.now())
    if database.scalar(expired.limit(1)) is None:
        return []
    failure = Failure("worker_lost", "the worker stopped answering, on the last attempt too")
    with database.writing() as connection:
        lost = list(connection.scalars(expired.with_for_update(skip_locked=True)))
        _retry(connection, runs.c.id.in_(lost), failure, most_attempts)
    return lost


def _twins(connection: Connection, run: Mapping[str, Any]) -> dict[str, dict[str, str]]:
    """Their artifacts, by id."""
    same = [runs.c[name] == run[name] for name in ("program", "key", "kind", "function")]
    query = select(runs.c.id, runs.c.policy, runs.c.artifacts).where(_QUEUED, *same)
    rows = connection.execute(query.order_by(runs.c.id))
    return {row.id: row.artifacts for row in rows if row.policy == run["policy"]}


def _retry(connection: Connection, which: ColumnElement[bool], failure: Failure, most: int) -> None:
    _change(connection, and_(which, runs.c.attempts >= most), ending(connection, failure))
    _change(connection, and_(which, _RUNNING), _REQUEUED)


def _held(lease: Lease) -> ColumnElement[bool]:
    return and_(runs.c.id == lease.run, runs.c.lease == lease.token)


def _change(connection: Connection, which: ColumnElement[bool], values: Mapping[str, Any]) -> bool:
    if "artifacts" in values:
        values = {**values, "bundle": holds.bundle(connection, values["artifacts"].values())}
    return connection.execute(update(runs).where(which).values(**values)).rowcount > 0
