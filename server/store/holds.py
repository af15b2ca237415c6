"""Who needs which blob. One that nobody needs may be deleted at once.

A run needs its program and its artifacts, among which are the files of its model. Equal sets of
artifacts share one holder, their bundle, so a repeated cache hit adds no rows here."""

from __future__ import annotations

import time
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256

from sqlalchemy import ColumnElement, Connection, bindparam, delete, exists, func, or_, select

from tilewright.server.store.database import Database, upsert
from tilewright.server.store.tables import PARTIAL, blobs, holds, runs, winners
from tilewright.synthesis.driver.cache import StoreError

UPLOADER = "uploader"  # holds a file from its upload until a run names it
_SECONDS = 3600  # after which whoever was storing something has died
_COUNT_WHOLE = (
    select(func.count())
    .join_from(holds, blobs)
    .where(holds.c.holder == bindparam("holder"), blobs.c.size != PARTIAL)
)


class Hold:
    """Keeps blobs that are stored before the run that will need them."""

    def __init__(self, holder: str) -> None:
        self.holder, self.is_used = holder, False

    def add(self, connection: Connection, addresses: Collection[str]) -> None:
        self.is_used = True
        _add(connection, self.holder, addresses, time.time() + _SECONDS)


@contextmanager
def holding(database: Database) -> Iterator[Hold]:
    hold = Hold(uuid.uuid4().hex)
    try:
        yield hold
    finally:
        if hold.is_used:
            with suppress(StoreError), database.writing(freeing=True) as connection:
                connection.execute(delete(holds).where(holds.c.holder == hold.holder))


def bundle(connection: Connection, addresses: Collection[str]) -> str | None:
    """The holder of these artifacts, for a run that is written in the same transaction."""
    if not addresses:
        return None
    if not is_whole(connection, addresses):
        _add(connection, _bundle(addresses), addresses, 0)
    return _bundle(addresses)


def is_whole(connection: Connection, addresses: Collection[str]) -> bool:
    """Whether their bundle has them all, and none was found damaged."""
    whole = connection.scalar(_COUNT_WHOLE, {"holder": _bundle(addresses)})
    return bool(whole == len(set(addresses)))


def take_uploads(connection: Connection, uploads: Collection[str]) -> None:
    """For those that a new run names. From now on they go with the last such run."""
    for address in sorted(uploads):
        connection.execute(delete(holds).where(holds.c.holder == UPLOADER, holds.c.blob == address))


def is_live() -> ColumnElement[bool]:
    """Of a row of `holds`."""
    by_run = exists().where(runs.c.bundle == holds.c.holder).correlate(holds)
    return or_(holds.c.until > time.time(), by_run)


def is_needed(by_uploader: bool) -> ColumnElement[bool]:
    """Of a row of `blobs`."""
    whose = () if by_uploader else (holds.c.holder != UPLOADER,)
    return or_(
        exists().where(winners.c.winner == blobs.c.digest),
        exists().where(runs.c.program == blobs.c.digest),
        exists().where(holds.c.blob == blobs.c.digest, is_live(), *whose),
    )


def _bundle(addresses: Collection[str]) -> str:
    return sha256(" ".join(sorted(set(addresses))).encode()).hexdigest()


def _add(connection: Connection, holder: str, addresses: Collection[str], until: float) -> None:
    # Sorted, since every writer must lock rows in one order.
    rows = [{"holder": holder, "blob": at, "until": until} for at in sorted(set(addresses))]
    if not rows:
        return
    insert = upsert(connection, holds)
    renewing = insert.on_conflict_do_update(
        index_elements=["holder", "blob"], set_={"until": insert.excluded.until}
    )
    connection.execute(renewing, rows)
