"""Deleting what is old: ended runs and batches, winners that nobody asks for, and their blobs."""

from __future__ import annotations

from typing import Any

from sqlalchemy import ColumnElement, Table, and_, delete, exists, func, or_, select, true

from tilewright.server.store.blobs import MARK_SECONDS
from tilewright.server.store.database import Database
from tilewright.server.store.tables import batches, blobs, entries, runs, verdicts, winners
from tilewright.synthesis.policy import OPTIMIZER_VERSION

DAY = 86_400.0
# How far a blob's mark may lag a run that uses it: marks are rationed, a cache hit is repeated
# without marking for as long again, and machines' clocks differ.
GRACE_SECONDS = 5 * MARK_SECONDS
_BATCH = 200  # rows in one transaction, so that other writers go on


def delete_runs(database: Database, before: float) -> int:
    """The runs of a batch stay until all of them can go, and the batch goes with them."""
    recent = or_(runs.c.ended_at.is_(None), runs.c.ended_at >= before)
    in_use = exists().where(entries.c.batch == batches.c.id, entries.c.run == runs.c.id, recent)
    _delete(database, batches, batches.c.id, and_(batches.c.created_at < before, ~in_use))
    alone = ~exists().where(entries.c.run == runs.c.id)
    old = and_(runs.c.created_at < before, runs.c.ended_at < before, alone)
    return _delete(database, runs, runs.c.id, old)


def delete_winners(database: Database, unused_since: float | None) -> int:
    """Those of other versions of the optimizer go in any case."""
    which = winners.c.optimizer_version != OPTIMIZER_VERSION
    if unused_since is not None:
        used = and_(winners.c.used_at.is_not(None), winners.c.used_at >= unused_since)
        which = or_(which, and_(winners.c.created_at < unused_since, ~used))
    return _delete(database, winners, winners.c.key, which)


def delete_verdicts(database: Database, every: bool) -> int:
    outdated = verdicts.c.optimizer_version != OPTIMIZER_VERSION
    return _delete(database, verdicts, verdicts.c.key, true() if every else outdated)


def delete_blobs(database: Database, before: float) -> int:
    """A run marks each blob that it uses, so one unmarked since before every run is in none."""
    with database.reading() as connection:
        first_run = connection.scalar(select(func.min(runs.c.created_at)))
    horizon = min(before, first_run or before) - GRACE_SECONDS
    unused = and_(
        blobs.c.used_at < horizon,
        ~exists().where(winners.c.winner == blobs.c.digest),
        ~exists().where(runs.c.program == blobs.c.digest),
    )
    return _delete(database, blobs, blobs.c.digest, unused)


def _delete(
    database: Database, table: Table, key: ColumnElement[Any], which: ColumnElement[bool]
) -> int:
    deleted = 0
    while True:
        with database.reading() as connection:
            batch = list(connection.scalars(select(key).where(which).limit(_BATCH)))
        if not batch:
            return deleted
        with database.writing() as connection:
            # The condition is tested again, since a row may have been used meanwhile.
            deleted += connection.execute(delete(table).where(key.in_(batch), which)).rowcount
