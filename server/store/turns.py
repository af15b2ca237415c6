"""Whose turn it is. Single runs alternate with the runs of batches, and batches with each other.

A batch numbers its runs from the turn that is being served, so a later batch's fall among an
earlier one's. Single runs all have one turn, and go by age."""

from __future__ import annotations

from sqlalchemy import ColumnElement, Connection, Select, func, select

from tilewright.server.store.tables import runs

SINGLE = 0
_QUEUED, _IS_SINGLE = runs.c.status == "queued", runs.c.turn == SINGLE
_IN_BATCH = runs.c.turn > SINGLE
# A run waits while another with its key is searched, and then finds the winner in the cache.
_others = runs.alias("others")
_BUSY_KEYS = select(_others.c.key).where(_others.c.status == "running")
_LAST_STARTED = (
    select(runs.c.turn)
    .where(runs.c.started_at.is_not(None))
    .order_by(runs.c.started_at.desc())
    .limit(1)
)


class QueueFull(Exception):
    """There is no room for so many more runs, and nothing was stored."""

    def __init__(self, more: int, most: int) -> None:
        super().__init__(more, most)
        self.more, self.most = more, most


def _first(which: ColumnElement[bool]) -> Select[str, int]:
    free = select(runs.c.id, runs.c.turn).where(_QUEUED, which, runs.c.key.not_in(_BUSY_KEYS))
    return free.order_by(runs.c.turn, runs.c.created_at).limit(1)


_FIRST_SINGLE, _FIRST_IN_BATCH = _first(_IS_SINGLE), _first(_IN_BATCH)


def next_run(connection: Connection) -> str | None:
    single: str | None = connection.scalar(_FIRST_SINGLE)
    in_batch: str | None = connection.scalar(_FIRST_IN_BATCH)
    if single and in_batch:
        return in_batch if connection.scalar(_LAST_STARTED) == SINGLE else single
    return single or in_batch


def first_turn(connection: Connection) -> int:
    """For a new batch. It is past the present one, so a stream of small batches delays no other."""
    served = connection.execute(_FIRST_IN_BATCH).first()
    earliest = select(func.min(runs.c.turn)).where(_QUEUED, _IN_BATCH)
    return 1 + int(served.turn if served else connection.scalar(earliest) or SINGLE)


def require_room(connection: Connection, more: int, most_queued: int, in_batch: bool) -> None:
    """Single runs and batches each have room of their own. It needs `Lock.QUEUE`."""
    queued = select(func.count()).where(_QUEUED, _IN_BATCH if in_batch else _IS_SINGLE)
    if more and connection.execute(queued).scalar_one() + more > most_queued:
        raise QueueFull(more, most_queued)
