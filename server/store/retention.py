"""Deleting what is old: ended runs and batches, winners that nobody asks for, and their blobs."""

from __future__ import annotations

import time

from sqlalchemy import and_, exists, or_, select, true

from tilewright.server.store import deletion, holds, tables
from tilewright.server.store.database import Database
from tilewright.server.store.deletion import delete_rows
from tilewright.server.store.tables import batches, blobs, entries, runs, verdicts, winners
from tilewright.synthesis.policy import OPTIMIZER_VERSION

DAY = 86_400.0


def horizon(retention_days: float) -> float:
    """The time before which runs and uploads are past their retention. None is, if that is 0."""
    return time.time() - retention_days * DAY if retention_days else 0


def delete_runs(database: Database, before: float) -> int:
    """The runs of a batch stay until all of them can go, and the batch goes with them."""
    recent = or_(runs.c.ended_at.is_(None), runs.c.ended_at >= before)
    in_use = exists().where(entries.c.batch == batches.c.id, entries.c.run == runs.c.id, recent)
    delete_rows(database, batches, batches.c.id, and_(batches.c.created_at < before, ~in_use))
    alone = ~exists().where(entries.c.run == runs.c.id)
    old = and_(runs.c.created_at < before, runs.c.ended_at < before, alone)
    return delete_rows(database, runs, runs.c.id, old)


def delete_winners(database: Database, unused_since: float | None) -> int:
    """Those of other versions of the optimizer go in any case."""
    which = winners.c.optimizer_version != OPTIMIZER_VERSION
    if unused_since is not None:
        used = and_(winners.c.used_at.is_not(None), winners.c.used_at >= unused_since)
        which = or_(which, and_(winners.c.created_at < unused_since, ~used))
    return delete_rows(database, winners, winners.c.key, which)


def delete_verdicts(database: Database, every: bool) -> int:
    outdated = verdicts.c.optimizer_version != OPTIMIZER_VERSION
    return delete_rows(database, verdicts, verdicts.c.key, true() if every else outdated)


def delete_blobs(database: Database, before: float) -> int:
    """Those that nothing needs, but for uploads that a caller has sent or asked for since then."""
    delete_rows(database, tables.holds, tables.holds.c.holder, ~holds.is_live())
    unused = and_(blobs.c.used_at <= max(before, 0), ~holds.is_needed(by_uploader=False))
    addresses = database.scalars(select(blobs.c.digest).where(unused))
    deleted = deletion.delete_blobs(database, addresses, unused)
    database.shrink()
    return deleted
