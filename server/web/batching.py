"""From a request to a batch: each entry is a cache hit, queued, or failed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from tilewright.program.errors import InputError
from tilewright.program.ir.work import UNITS_A_SECOND, metered
from tilewright.server.settings import Settings
from tilewright.server.store import batches, holds, runs
from tilewright.server.store.batches import NewEntry
from tilewright.server.store.database import Database
from tilewright.server.store.holds import Hold
from tilewright.server.store.runs import Failure, Given, QueuedRun, Ticket
from tilewright.server.web import origins
from tilewright.server.web.schemas import BatchEntry, BatchRequest
from tilewright.server.web.submission import (
    cached_success,
    job_of,
    once,
    queued_model,
    queued_run_of,
    request_digest,
)
from tilewright.synthesis.driver.cache import StoreError


@dataclass(frozen=True)
class Accepted:
    batch: str
    queued: list[str]  # runs
    hits: int = 0
    replayed: bool = False


def accept_batch(
    request: BatchRequest, idempotency_key: str | None, database: Database, settings: Settings
) -> Accepted:
    def new(_: str, ticket: Ticket | None) -> Accepted:
        database.require_room()
        with holds.holding(database) as hold:
            entries = _entries(request, database, settings, hold)
            added = batches.add(database, request.name, entries, settings.max_queued_runs, ticket)
        return Accepted(*added, sum(isinstance(e.outcome, runs.Success) for e in entries))

    def earlier(key: str) -> tuple[Accepted, Ticket] | None:
        found = batches.with_ticket(database, key)
        return found and (Accepted(found[0], [], replayed=True), found[1])

    return once(request, idempotency_key, settings.limits, new, earlier)


def _entries(
    request: BatchRequest, database: Database, settings: Settings, hold: Hold
) -> list[NewEntry]:
    """Only the work of reading programs counts against the limit, and equal ones are read once."""
    entries, known, work = list[NewEntry](), dict[str, NewEntry](), list[int]()
    most, spent = settings.max_reading_seconds * UNITS_A_SECOND, 0
    for entry in request.runs:
        if spent > most:
            limit = f"{settings.max_reading_seconds:g} s of work (TILEWRIGHT_MAX_READING_SECONDS)"
            remedy = f"Send at most {len(entries):,} of these runs at a time."
            raise InputError("limit_reading", f"the batch is past the limit of {limit}", remedy)
        asked = request_digest(entry.model_copy(update={"name": None}), settings.limits)
        new = known.get(asked) or _entry(entry, database, settings, hold, work.append)
        if isinstance(new.outcome, Failure):
            new = replace(new, queued_run=_refused(entry))
        known[asked], spent = new, spent + sum(work)
        work.clear()
        entries.append(replace(new, name=entry.name or new.queued_run.function))
    return entries


def _entry(
    entry: BatchEntry,
    database: Database,
    settings: Settings,
    hold: Hold,
    meter: Callable[[int], None],
) -> NewEntry:
    """A model is not read here. If it is bad, its run fails with the code of a refusal."""
    if entry.error:
        return NewEntry("", _refused(entry), Failure(entry.error.code, entry.error.detail))
    try:
        if entry.model:
            return NewEntry("", queued_model(entry, database, settings, hold))
        with metered(meter):
            job = job_of(entry, settings)
        success = cached_success(job, entry, database)
        return NewEntry(
            "", queued_run_of(job, entry), success and runs.stowed(database, success, hold)
        )
    except StoreError:
        raise
    except InputError as error:
        return NewEntry("", _refused(entry), Failure(error.code, str(error)))


def _refused(entry: BatchEntry) -> QueuedRun:
    """What a run is listed as when there is nothing that a worker could do."""
    name = PurePosixPath(entry.filename).stem if entry.model else entry.function or "program"
    function, target = (origins.storable(text) for text in (entry.name or name, entry.target))
    given = Given() if entry.model else origins.of_program(entry, None)
    return QueuedRun(
        "", function, target, {}, b"", runs.MODEL if entry.model else runs.PROGRAM, given
    )
