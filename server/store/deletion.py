"""Deleting runs, batches and blobs, in steps so small that other writers go on, and that a full
disk has room for."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Table,
    delete,
    exists,
    func,
    select,
    tuple_,
    update,
)

from tilewright.program.errors import InputError
from tilewright.server.store import holds, runs, tables
from tilewright.server.store.blobs import is_known
from tilewright.server.store.database import Database
from tilewright.server.store.tables import PARTIAL, batches, blobs, chunks, entries

_STEP_ROWS, _STEP_BYTES = 50, 2 << 20
_runs = tables.runs


class InUse(InputError):
    """Something else needs what was to be deleted, and nothing was."""


def delete_run(database: Database, run_id: str) -> None:
    """With the blobs that only it needs. A worker finds its lease gone, and kills the search."""
    if batch := database.scalar(select(entries.c.batch).where(entries.c.run == run_id)):
        cause = f"the run is an entry of the batch {batch}, whose table needs it"
        raise InUse("run_in_batch", cause, "Delete the batch.")
    _delete_runs(database, [run_id])


def delete_batch(database: Database, batch_id: str) -> None:
    """Its runs end as it goes, so any that a crash leaves are ordinary ended runs."""
    listed = select(entries.c.run).where(entries.c.batch == batch_id)
    with database.deleting() as connection:
        run_ids = list(connection.scalars(listed))
        runs.cancel_where(connection, _runs.c.id.in_(listed))
        connection.execute(delete(batches).where(batches.c.id == batch_id))
    _delete_runs(database, run_ids)


def delete_blob(database: Database, address: str) -> None:
    delete_blobs(database, [address], ~holds.is_needed(by_uploader=False))
    database.shrink()
    if is_known(database, address):
        cause = "a run, a cached winner or a submission in flight needs the blob"
        raise InUse("blob_in_use", cause, "Delete the runs that name it; it goes with the last.")


def delete_blobs(database: Database, addresses: Collection[str], which: ColumnElement[bool]) -> int:
    """Each step tests the condition again, since a blob may be stored again meanwhile."""
    deleted = 0
    for step in _steps(sorted(addresses)):
        while step:
            with database.deleting() as connection:
                some = blobs.c.digest.in_(step)
                mark = update(blobs).where(some, which).values(size=PARTIAL)
                doomed = set(connection.scalars(mark.returning(blobs.c.digest)))
                gone = _delete_some_chunks(connection, doomed)
            deleted, step = deleted + len(gone), list(doomed - gone)
    return deleted


def delete_rows(
    database: Database, table: Table, key: ColumnElement[Any], which: ColumnElement[bool]
) -> int:
    keys = database.scalars(select(key).where(which).distinct())
    deleted = 0
    for step in _steps(keys):
        with database.deleting() as connection:
            # The condition is tested again, since a row may have been used meanwhile.
            deleted += connection.execute(delete(table).where(key.in_(step), which)).rowcount
    return deleted


def _delete_runs(database: Database, run_ids: Sequence[str]) -> None:
    used = set[str]()
    for step in _steps(run_ids):
        with database.deleting() as connection:
            which = delete(_runs).where(_runs.c.id.in_(step))
            rows = connection.execute(which.returning(_runs.c.program, _runs.c.bundle)).all()
            holders = {row.bundle for row in rows}
            held = select(tables.holds.c.blob).where(tables.holds.c.holder.in_(holders))
            used |= {*connection.scalars(held), *(row.program for row in rows)}
    delete_blobs(database, used, ~holds.is_needed(by_uploader=True))
    database.shrink()


def _delete_some_chunks(connection: Connection, addresses: Collection[str]) -> set[str]:
    """And the blobs that then have none, which it names."""
    place = chunks.c.digest, chunks.c.position
    query = select(*place, func.length(chunks.c.deflated)).where(chunks.c.digest.in_(addresses))
    rows = connection.execute(query.order_by(*place).limit(_STEP_ROWS)).all()
    before = accumulate((row[2] for row in rows), initial=0)
    step = [row[:2] for row, size in zip(rows, before, strict=False) if size < _STEP_BYTES]
    among = chunks.c.digest.in_(addresses)  # without which SQLite uses no index
    connection.execute(delete(chunks).where(among, tuple_(*place).in_(step)))
    empty = blobs.c.digest.in_(addresses), ~exists().where(chunks.c.digest == blobs.c.digest)
    return set(connection.scalars(delete(blobs).where(*empty).returning(blobs.c.digest)))


def _steps(keys: Sequence[str]) -> Iterator[Sequence[str]]:
    return (keys[start : start + _STEP_ROWS] for start in range(0, len(keys), _STEP_ROWS))
