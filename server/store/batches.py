"""Batches: named lists of ordinary runs. A batch has no state but that of its runs."""

from __future__ import annotations

import itertools
import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import func, insert, null, select

from tilewright.server.store import tables, turns
from tilewright.server.store.database import Database, Lock, upsert
from tilewright.server.store.runs import (
    Failure,
    QueuedRun,
    Run,
    Status,
    Success,
    Ticket,
    TicketUsed,
    add_uses,
    cancel_where,
    ending,
    new_row,
    stored_columns,
    with_artifacts,
)
from tilewright.server.store.tables import batches, runs
from tilewright.synthesis.driver.batch_table import Row

LONGEST_NAME = 1000  # of a batch or an entry
_entries = tables.entries


@dataclass(frozen=True)
class NewEntry:
    """It has an outcome if it was a cache hit, or if it was refused."""

    name: str
    queued_run: QueuedRun
    outcome: Success | Failure | None = None


@dataclass(frozen=True)
class Batch:
    id: str
    name: str | None
    created_at: float
    ended_at: float | None
    counts: dict[Status, int]  # of its runs

    @property
    def size(self) -> int:
        return sum(self.counts.values())

    @property
    def status(self) -> Status:
        if self.counts[Status.QUEUED] == self.size:
            return Status.QUEUED
        if self.ended_at is None:
            return Status.RUNNING
        worst = (s for s in (Status.CANCELLED, Status.FAILED) if self.counts[s])
        return next(worst, Status.SUCCEEDED)


def add(
    database: Database,
    name: str | None,
    given: Sequence[NewEntry],
    most_queued: int,
    ticket: Ticket | None = None,
) -> tuple[str, list[str]]:
    """Add all the runs or none. Gives the ids of the batch, and of the runs that were queued."""
    batch = {"id": uuid.uuid4().hex, "name": name, "created_at": time.time()}
    with database.writing(Lock.QUEUE) as connection:
        once = upsert(connection, batches).on_conflict_do_nothing(
            index_elements=["idempotency_key"]
        )
        ticketed = batch | (vars(ticket) if ticket else {})
        if connection.scalar(once.returning(batches.c.id), ticketed) is None:
            raise TicketUsed
        waiting = sum(entry.outcome is None for entry in given)
        turns.require_room(connection, waiting, most_queued, in_batch=True)
        turn = itertools.count(turns.first_turn(connection))
        rows, used = [], {}
        for entry, row in zip(
            given, stored_columns(connection, [e.queued_run for e in given]), strict=True
        ):
            state = ending(connection, entry.outcome) if entry.outcome else {"turn": next(turn)}
            rows.append(new_row(connection, row | with_artifacts(state, row["artifacts"])))
            if isinstance(entry.outcome, Success):
                used[rows[-1]["id"]] = entry.outcome.used
        connection.execute(insert(runs), rows)
        add_uses(connection, used)
        listed = [
            {"batch": batch["id"], "position": position, "name": entry.name, "run": row["id"]}
            for position, (entry, row) in enumerate(zip(given, rows, strict=True))
        ]
        connection.execute(insert(_entries), listed)
    return str(batch["id"]), [row["id"] for row in rows if row["status"] is Status.QUEUED]


def get(database: Database, batch_id: str) -> Batch | None:
    rows = database.rows(select(batches).where(batches.c.id == batch_id))
    return counted(database, rows)[0] if rows else None


def with_ticket(database: Database, idempotency_key: str) -> tuple[str, Ticket] | None:
    rows = database.rows(select(batches).where(batches.c.idempotency_key == idempotency_key))
    return (rows[0]["id"], Ticket(idempotency_key, rows[0]["request"])) if rows else None


def counted(database: Database, rows: Sequence[Mapping[Any, Any]]) -> list[Batch]:
    """The batches of these rows."""
    counts = {row["id"]: dict.fromkeys(Status, 0) for row in rows}
    latest = dict.fromkeys(counts, 0.0)
    group = _entries.c.batch, runs.c.status
    query = select(*group, func.count(), func.max(runs.c.ended_at)).join_from(_entries, runs)
    with database.reading() as connection:
        found = connection.execute(query.where(_entries.c.batch.in_(counts)).group_by(*group))
        for batch, status, count, ended_at in found:
            counts[batch][Status(status)] = count
            latest[batch] = max(latest[batch], ended_at or 0)
    ended = {b: at for b, at in latest.items() if all(s.has_ended for s in Status if counts[b][s])}
    return [
        Batch(row["id"], row["name"], row["created_at"], ended.get(row["id"]), counts[row["id"]])
        for row in rows
    ]


def entries(database: Database, batch_id: str, reports: bool = True) -> list[tuple[str, Run]]:
    """Names and runs, as they were given. Without `reports`, those and the artifacts are left."""
    heavy = () if reports else ("report", "artifacts")
    columns = (null().label(c.name) if c.name in heavy else c for c in runs.c)
    query = select(_entries.c.name, _entries.c.batch, *columns).join_from(_entries, runs)
    query = query.where(_entries.c.batch == batch_id).order_by(_entries.c.position)
    rows = database.rows(query)
    return [(row["name"], Run.of({**row, "artifacts": row["artifacts"] or {}})) for row in rows]


def unended_run(database: Database, batch_id: str) -> Run | None:
    """The last of those that have not ended."""
    query = select(runs).join_from(_entries, runs).order_by(_entries.c.position.desc()).limit(1)
    which = _entries.c.batch == batch_id, runs.c.ended_at.is_(None)
    return next(map(Run.of, database.rows(query.where(*which))), None)


def cancel(database: Database, batch_id: str) -> int:
    """How many runs had not ended."""
    listed = select(_entries.c.run).where(_entries.c.batch == batch_id)
    with database.writing(Lock.QUEUE) as connection:
        return cancel_where(connection, runs.c.id.in_(listed))


def row_of(name: str, run: Run) -> Row:
    if run.error:
        return Row.failed(name, run.error.code, run.error.detail)
    return Row.succeeded(name, run.report) if run.report else Row(name, run.status.value)


def stored_table(database: Database, batch_id: str) -> tuple[list[Row], str]:
    """The rows as they stand, and the names of the targets."""
    named = entries(database, batch_id)
    targets = ", ".join(sorted({run.target for _, run in named}))
    return [row_of(*entry) for entry in named], targets
