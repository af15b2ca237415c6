"""Files that callers send before the runs that name them."""

from __future__ import annotations

import time
from collections.abc import Collection
from contextlib import suppress
from typing import IO

from sqlalchemy import and_, update

from tilewright.server.store import blobs, deletion, holds, tables
from tilewright.server.store.database import Database
from tilewright.server.store.holds import UPLOADER, Hold
from tilewright.server.store.tables import PARTIAL
from tilewright.synthesis.driver.cache import StoreError

_blobs = tables.blobs


def add(database: Database, file: IO[bytes]) -> str:
    """Gives its digest. If it fails, what was stored of it goes: it may have filled the disk."""
    address, length = blobs.digest_of_file(file)
    if blobs.size(database, address) is None:
        database.require_room(length)
    try:
        with holds.holding(database) as hold:
            blobs.put_file(database, file, address, hold)
            keep(database, [address], Hold(UPLOADER))
    except StoreError:
        with suppress(StoreError):
            unfinished = and_(_blobs.c.size == PARTIAL, ~holds.is_needed(by_uploader=False))
            deletion.delete_blobs(database, [address], unfinished)
            database.shrink()
        raise
    return address


def keep(database: Database, addresses: Collection[str], hold: Hold | None) -> dict[str, int]:
    """Start their retention anew, and give the size of each that is stored whole."""
    sizes, mark = {}, update(_blobs).where(_blobs.c.size != PARTIAL).values(used_at=time.time())
    with database.writing() as connection:
        for address in sorted(set(addresses)):
            marking = mark.where(_blobs.c.digest == address).returning(_blobs.c.size)
            if (length := connection.scalar(marking)) is not None:
                sizes[address] = length
        if hold:
            hold.add(connection, sizes)
    return sizes
