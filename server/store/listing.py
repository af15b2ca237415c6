"""Pages of runs, batches and cache entries, and the store's totals."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from sqlalchemy import ColumnElement, Select, Table, func, or_, select, tuple_

from tilewright.program.errors import InputError
from tilewright.server.store.batches import Batch, counted
from tilewright.server.store.database import Database
from tilewright.server.store.runs import WITH_ENTRY, Run, Status
from tilewright.server.store.tables import batches, blobs, entries, runs, uses, verdicts, winners
from tilewright.synthesis.policy import OPTIMIZER_VERSION

Item = TypeVar("Item")
CURSOR = r"^[0-9]{1,12}\.[0-9]{1,20}-[0-9a-f]{32,64}$"  # the last item's time and name


@dataclass(frozen=True)
class Page(Generic[Item]):
    """Newest first. `next` is the cursor of the following page, which later items do not shift."""

    items: list[Item]
    next: str | None


@dataclass(frozen=True)
class RunFilter:
    """`text` is part of the function's or entry's name, in any case, or the start of an id."""

    status: Status | None = None
    target: str | None = None
    kind: str | None = None
    text: str | None = None


@dataclass(frozen=True)
class CacheEntry:
    key: str
    title: str | None
    target: str
    optimizer_version: str
    time_us: float | None
    cut_at: float | None
    hits: int
    created_at: float
    used_at: float | None
    winner: str  # a blob


@dataclass(frozen=True)
class CacheTotals:
    """`outdated` winners are those of other versions of the optimizer, which never hit."""

    winners: int
    outdated: int
    hits: int
    targets: dict[str, int]


_ENTRIES = select(*(winners.c[name] for name in CacheEntry.__dataclass_fields__))


def list_runs(
    database: Database, which: RunFilter, limit: int = 50, cursor: str | None = None
) -> Page[Run]:
    if "\0" in f"{which.target}{which.kind}{which.text}":
        return Page([], None)  # PostgreSQL refuses to look for it
    exact = {name: getattr(which, name) for name in ("status", "target", "kind")}
    query = WITH_ENTRY.where(*(runs.c[name] == value for name, value in exact.items() if value))
    if text := which.text:
        named = runs.c.function.icontains(text, autoescape=True)
        listed = select(entries.c.run).where(entries.c.name.icontains(text, autoescape=True))
        begun = runs.c.id.startswith(text, autoescape=True)
        query = query.where(or_(named, begun, runs.c.id.in_(listed)))
    page = _page(database, query, runs.c.created_at, runs.c.id, limit, cursor)
    return Page([Run.of(row) for row in page.items], page.next)


def list_uses(
    database: Database, key: str, limit: int = 50, cursor: str | None = None
) -> Page[tuple[Run, str]]:
    """The runs that used a winner, each with its name for the kernel."""
    query = WITH_ENTRY.add_columns(uses.c.kernel).join(uses, uses.c.run == runs.c.id)
    query = query.where(uses.c.winner == key)
    page = _page(database, query, runs.c.created_at, runs.c.id, limit, cursor)
    return Page([(Run.of(row), row["kernel"]) for row in page.items], page.next)


def ids_from(database: Database, table: Table, start: str, limit: int) -> list[str]:
    """The ids of runs or batches that begin with these hexadecimal digits."""
    within = table.c.id.between(start.ljust(32, "0"), start.ljust(32, "f"))
    return database.scalars(select(table.c.id).where(within).limit(limit))


def list_batches(database: Database, limit: int = 50, cursor: str | None = None) -> Page[Batch]:
    page = _page(database, select(batches), batches.c.created_at, batches.c.id, limit, cursor)
    return Page(counted(database, page.items), page.next)


def list_cache(
    database: Database, target: str | None = None, limit: int = 50, cursor: str | None = None
) -> Page[CacheEntry]:
    if "\0" in (target or ""):
        return Page([], None)
    query = _ENTRIES.where(winners.c.target == target) if target else _ENTRIES
    page = _page(database, query, winners.c.created_at, winners.c.key, limit, cursor)
    return Page([CacheEntry(**row) for row in page.items], page.next)


def cache_entry(database: Database, key: str) -> CacheEntry | None:
    rows = database.rows(_ENTRIES.where(winners.c.key == key))
    return CacheEntry(**rows[0]) if rows else None


def count_runs(database: Database) -> dict[Status, int]:
    query = select(runs.c.status, func.count()).group_by(runs.c.status)
    with database.reading() as connection:
        counts = {Status(status): count for status, count in connection.execute(query)}
    return dict.fromkeys(Status, 0) | counts


def oldest_queued(database: Database) -> float | None:
    """When the run that has waited longest was submitted."""
    query = select(func.min(runs.c.created_at)).where(runs.c.status == Status.QUEUED)
    return database.scalar(query)


def count_cache(database: Database) -> CacheTotals:
    outdated = func.count().filter(winners.c.optimizer_version != OPTIMIZER_VERSION)
    query = select(winners.c.target, func.count(), outdated, func.sum(winners.c.hits))
    with database.reading() as connection:
        rows = connection.execute(query.group_by(winners.c.target).order_by("target")).all()
    totals = (int(sum(row[column] for row in rows)) for column in (1, 2, 3))
    return CacheTotals(next(totals), next(totals), next(totals), {row[0]: row[1] for row in rows})


def count_verdicts(database: Database) -> int:
    return database.scalar(select(func.count()).select_from(verdicts)) or 0


def count_blobs(database: Database) -> tuple[int, int]:
    """How many there are, and their bytes before compression."""
    query = select(func.count(), func.sum(blobs.c.size)).where(blobs.c.size >= 0)
    with database.reading() as connection:
        count, size = connection.execute(query).one()
    return count, int(size or 0)


def _page(
    database: Database,
    query: Select[*tuple[Any, ...]],
    time: ColumnElement[float],
    name: ColumnElement[str],
    limit: int,
    cursor: str | None,
) -> Page[Any]:
    if cursor is not None:
        if not re.fullmatch(CURSOR, cursor):
            remedy = "Pass the `next` of the page before, or none for the first page."
            raise InputError("invalid_request", f"{cursor[:100]!r} is no cursor", remedy)
        last_time, _, last_name = cursor.partition("-")
        after = tuple_(time, name) < (float(last_time), last_name)
        query = query.where(time <= float(last_time), after)
    rows = database.rows(query.order_by(time.desc(), name.desc()).limit(limit + 1))
    if len(rows) <= limit:
        return Page(list(rows), None)
    return Page(list(rows[:limit]), f"{rows[limit - 1][time]!r}-{rows[limit - 1][name]}")
