"""The record of each run: adding one, reading it and cancelling it. Workers use `leases`."""

from __future__ import annotations

import io
import time
import uuid
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from typing import Any

from sqlalchemy import ColumnElement, Connection, bindparam, insert, select, update

from tilewright.server.store import blobs, holds, turns
from tilewright.server.store.database import Database, Lock, upsert
from tilewright.server.store.holds import Hold
from tilewright.server.store.tables import batches, entries, runs, uses, winners

PROGRAM, MODEL = "program", "model"  # the kinds of run
_LONGEST_NAME = 200  # of a function as listed; PostgreSQL cannot index much more
# A winner that the cache did not keep has no uses.
_ADD_USES = insert(uses).from_select(
    ["run", "winner", "kernel"],
    select(
        bindparam("user", type_=uses.c.run.type),
        winners.c.key,
        bindparam("name", type_=uses.c.kernel.type),
    ).where(winners.c.key == bindparam("entry")),
)


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def has_ended(self) -> bool:
        return self not in (Status.QUEUED, Status.RUNNING)


@dataclass(frozen=True)
class Given:
    """What a run keeps of its request, however it ends. The files become dot-named artifacts."""

    sizes: Mapping[str, Any] | None = None
    files: Mapping[str, bytes] = field(default_factory=dict)
    stored: Mapping[str, str] = field(default_factory=dict)  # more files, which are blobs already


@dataclass(frozen=True)
class QueuedRun:
    """All that a worker on any machine needs. Runs with one `key` never run at the same time.

    `kind` says how to read `program`. For a program it is a JSON graph, and `key` its cache key.
    For a model it is an `UploadedModel`, or the JSON graph of a program that needs a plan."""

    key: str
    function: str
    target: str
    policy: dict[str, Any]
    program: bytes
    kind: str = PROGRAM
    given: Given = field(default=Given(), compare=False)  # no worker needs it


@dataclass(frozen=True)
class Ticket:
    """Digests of a caller's idempotency key, and of the request that it came with."""

    idempotency_key: str
    request: str


@dataclass(frozen=True)
class Success:
    """Files whose names start with a dot are kept for our own use, and not listed."""

    report: dict[str, Any]
    files: Mapping[str, bytes]
    stored: Mapping[str, str] = field(default_factory=dict)  # more files, which are blobs already
    used: Mapping[str, str] = field(default_factory=dict)  # its kernels' names, by cache key
    sizes: Mapping[str, Any] | None = None  # if they are not all those that it was given


@dataclass(frozen=True)
class Failure:
    code: str
    detail: str


@dataclass(frozen=True)
class Run:
    id: str
    kind: str
    status: Status
    key: str
    function: str
    target: str
    policy: dict[str, Any]
    program: str  # a blob
    attempts: int
    created_at: float
    started_at: float | None
    ended_at: float | None
    progress: dict[str, Any] | None
    report: dict[str, Any] | None
    error: Failure | None
    artifacts: dict[str, str]  # blobs, by file name
    sizes: dict[str, Any] | None
    # Of a batch's entry:
    name: str | None
    batch: str | None
    batch_name: str | None

    @property
    def files(self) -> list[str]:
        return [name for name in self.artifacts if not name.startswith(".")]

    @staticmethod
    def of(row: Mapping[Any, Any]) -> Run:
        values: dict[str, Any] = {name: row.get(name) for name in Run.__dataclass_fields__}
        stored = Run(**values)
        error = Failure(**row["error"]) if row["error"] else None
        return replace(stored, status=Status(row["status"]), error=error)


@dataclass(frozen=True)
class State:
    """What changes while a run is watched."""

    status: Status
    attempts: int
    progress: dict[str, Any] | None


class TicketUsed(Exception):
    """A run or batch has this idempotency key already, and nothing was stored."""


UNLEASED = {"lease": None, "leased_until": None}
WITH_ENTRY = select(
    runs, entries.c.name, entries.c.batch, batches.c.name.label("batch_name")
).select_from(runs.outerjoin(entries).outerjoin(batches))
# Building a statement costs more than SQLite takes to run it, so those of a cache hit are kept.
_INSERT = insert(runs)
_COUNT_HIT = (
    update(winners)
    .where(winners.c.key == bindparam("entry"), winners.c.winner == bindparam("blob"))
    .values(hits=winners.c.hits + 1, used_at=bindparam("now"))
)


def enqueue(
    database: Database, queued_run: QueuedRun, most_queued: int, ticket: Ticket | None = None
) -> Run:
    with database.writing(Lock.QUEUE) as connection:
        turns.require_room(connection, 1, most_queued, in_batch=False)
        return _insert(connection, stored_columns(connection, [queued_run])[0], ticket)


def stored_columns(
    connection: Connection, queued_runs: Sequence[QueuedRun]
) -> list[dict[str, Any]]:
    """The columns of each run. All blobs are stored at once, and so in one order."""
    files = [{"": queued_run.program, **queued_run.given.files} for queued_run in queued_runs]
    flat = {f"{n}/{name}": content for n, own in enumerate(files) for name, content in own.items()}
    digests, rows = blobs.put_all(connection, flat), []
    holds.take_uploads(
        connection, {at for queued_run in queued_runs for at in queued_run.given.stored.values()}
    )
    for n, queued_run in enumerate(queued_runs):
        artifacts = {name: digests[f"{n}/{name}"] for name in queued_run.given.files}
        row = {name: value for name, value in vars(queued_run).items() if name != "given"}
        row |= {"program": digests[f"{n}/"], "sizes": queued_run.given.sizes}
        rows.append(row | {"artifacts": {**artifacts, **queued_run.given.stored}})
    return rows


def record(
    database: Database, queued_run: QueuedRun, success: Success, ticket: Ticket | None = None
) -> Run:
    """Add a run that was a cache hit, and so needs no worker."""
    with database.writing() as connection:
        given = replace(queued_run.given, files={**success.files, **queued_run.given.files})
        (row,) = stored_columns(connection, [replace(queued_run, given=given)])
        state = {"status": Status.SUCCEEDED, "report": success.report}
        run = _insert(connection, row | state, ticket)
        add_uses(connection, {run.id: success.used})
        return run


def stowed(database: Database, success: Success, hold: Hold) -> Success:
    """The same, with its files stored. Weights in one transaction would block every lease."""
    small = {name: c for name, c in success.files.items() if len(c) <= blobs.CHUNK_BYTES}
    with database.writing() as connection:
        stored = blobs.put_all(connection, small)
        hold.add(connection, stored.values())
    for name in success.files.keys() - small:
        stored[name] = blobs.digest(success.files[name])
        blobs.put_file(database, io.BytesIO(success.files[name]), stored[name], hold)
    in_order = {name: stored[name] for name in success.files}
    return replace(success, files={}, stored={**success.stored, **in_order})


def ending(connection: Connection, outcome: Success | Failure) -> dict[str, Any]:
    """The columns of a run that ends so."""
    ended: dict[str, Any] = {"ended_at": time.time(), **UNLEASED}
    if isinstance(outcome, Failure):
        # A detail may quote a lone surrogate, which no reply could then hold.
        error = replace(outcome, detail=outcome.detail.encode(errors="backslashreplace").decode())
        return ended | {"status": Status.FAILED, "error": asdict(error)}
    artifacts = {**outcome.stored, **blobs.put_all(connection, outcome.files)}
    ended |= {"sizes": outcome.sizes} if outcome.sizes else {}
    return ended | {"status": Status.SUCCEEDED, "report": outcome.report, "artifacts": artifacts}


def with_artifacts(columns: Mapping[str, Any], earlier: Mapping[str, str]) -> dict[str, Any]:
    """A run that ends keeps the files that it was given."""
    return {**columns, "artifacts": {**columns.get("artifacts", {}), **earlier}}


def repeat(database: Database, hit: Run, winner: str, ticket: Ticket | None = None) -> Run | None:
    """Add a copy of a recent cache hit, if the cache still holds that winner for it, and the
    store its files."""
    with database.writing() as connection:
        if not holds.is_whole(connection, hit.artifacts.values()):
            return None
        if blobs.size(connection, hit.program) is None:
            return None
        entry = {"entry": hit.key, "blob": winner, "now": time.time()}
        if connection.execute(_COUNT_HIT, entry).rowcount == 0:
            return None
        run = _insert(connection, {k: v for k, v in vars(hit).items() if k in runs.c}, ticket)
        add_uses(connection, {run.id: {hit.key: hit.function}})
        return run


def get(database: Database, run_id: str) -> Run | None:
    return next(map(Run.of, database.rows(WITH_ENTRY.where(runs.c.id == run_id))), None)


def with_ticket(database: Database, idempotency_key: str) -> tuple[Run, Ticket] | None:
    rows = database.rows(select(runs).where(runs.c.idempotency_key == idempotency_key))
    return (Run.of(rows[0]), Ticket(idempotency_key, rows[0]["request"])) if rows else None


def states(database: Database, run_ids: Collection[str]) -> dict[str, State]:
    query = select(runs.c.id, runs.c.status, runs.c.attempts, runs.c.progress)
    with database.reading() as connection:
        rows = connection.execute(query.where(runs.c.id.in_(run_ids)))
        return {row.id: State(Status(row.status), row.attempts, row.progress) for row in rows}


def has_succeeded(database: Database, program: bytes) -> bool:
    """Whether some run of this program or model has."""
    same = runs.c.program == blobs.digest(program), runs.c.status == Status.SUCCEEDED
    return database.scalar(select(runs.c.id).where(*same).limit(1)) is not None


def queued_run_of(database: Database, run_id: str) -> QueuedRun:
    with database.reading() as connection:
        row = connection.execute(select(runs).where(runs.c.id == run_id)).one()
    program = blobs.get(database, row.program)
    return QueuedRun(row.key, row.function, row.target, row.policy, program, row.kind)


def cancel(database: Database, run_id: str) -> bool:
    """End a run unless it has ended. Its worker finds its lease gone, and kills the search."""
    with database.writing(Lock.QUEUE) as connection:
        return cancel_where(connection, runs.c.id == run_id) > 0


def cancel_where(connection: Connection, which: ColumnElement[bool]) -> int:
    """It needs a lock: ending a run ends its twins too, so two such writers could deadlock."""
    unended = runs.c.status.in_([Status.QUEUED, Status.RUNNING])
    change = update(runs).values(status=Status.CANCELLED, ended_at=time.time(), **UNLEASED)
    return connection.execute(change.where(which, unended)).rowcount


def new_row(connection: Connection, state: Mapping[str, Any]) -> dict[str, Any]:
    """The row of a run that is made now, with its blobs held. It is queued unless `state` has a
    status."""
    now, usual = time.time(), {"status": Status.QUEUED, "artifacts": {}, "turn": turns.SINGLE}
    row: dict[str, Any] = {**dict.fromkeys(runs.c.keys()), **usual, **state}
    row |= {"bundle": holds.bundle(connection, row["artifacts"].values())}
    row |= {"id": uuid.uuid4().hex, "attempts": 0, "function": state["function"][:_LONGEST_NAME]}
    return row | {"created_at": now, "ended_at": now if row["status"].has_ended else None}


def _insert(connection: Connection, state: dict[str, Any], ticket: Ticket | None) -> Run:
    row = new_row(connection, state | (vars(ticket) if ticket else {}))
    if ticket is None:
        connection.execute(_INSERT, row)
    else:
        once = upsert(connection, runs).on_conflict_do_nothing(index_elements=["idempotency_key"])
        if connection.scalar(once.returning(runs.c.id), row) is None:
            raise TicketUsed
    return Run.of(row)


def add_uses(connection: Connection, used: Mapping[str, Mapping[str, str]]) -> None:
    """`used` has, for each run's id, the names of its kernels by their winners' keys. A use is
    deleted with its run."""
    rows = [
        {"user": run, "entry": key, "name": name}
        for run, kernels in used.items()
        for key, name in kernels.items()
    ]
    if rows:
        connection.execute(_ADD_USES, rows)
