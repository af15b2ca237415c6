"""The operations of the service, which the API's routes and the dashboard's pages share."""

from __future__ import annotations

import asyncio
import logging
import re
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import IO, Annotated

from fastapi import Depends, Request
from fastapi.concurrency import run_in_threadpool
from sqlalchemy import Table

from tilewright.server import logs
from tilewright.server.settings import Settings
from tilewright.server.store import batches, blobs, deletion, listing, runs, tables, uploads
from tilewright.server.store.batches import Batch
from tilewright.server.store.database import Database
from tilewright.server.store.holds import UPLOADER, Hold
from tilewright.server.store.runs import Run, Status
from tilewright.server.web.batching import accept_batch
from tilewright.server.web.metrics import Metrics
from tilewright.server.web.problems import AmbiguousId, Problem
from tilewright.server.web.schemas import DIGEST, BatchRequest, RunRequest
from tilewright.server.web.submission import Submitted, Submitter
from tilewright.server.web.verifying import Verifier
from tilewright.server.web.watching import Watcher

log = logging.getLogger("tilewright.service")
_LARGE_BYTES = 1 << 17
_MODELS_AT_ONCE = 2  # each is read by a process that may reach the memory cap
_ID, _SHORT_ID = re.compile("[0-9a-f]{32}"), re.compile("[0-9a-f]{7,31}")
_MOST_NAMED = 5  # of the ids that a short one could mean


class Service:
    """`dispatch` is told the id of each run that is queued. Plain methods block on the store."""

    def __init__(
        self,
        settings: Settings,
        database: Database,
        dispatch: Callable[[], None],
        is_stopping: Callable[[], bool],
        can_work: Callable[[], bool] = lambda: True,
    ) -> None:
        self.can_work = can_work
        self.settings, self.database, self.dispatch = settings, database, dispatch
        self.metrics = Metrics(database)
        self.verifier = Verifier(settings, is_stopping)
        self.watcher = Watcher(database, settings.max_wait_seconds, is_stopping)
        self._submitter = Submitter(database, settings, is_stopping)
        self._large_reader = asyncio.Lock()
        self.slow_readers = asyncio.Semaphore(_MODELS_AT_ONCE)
        self.batch_reader = asyncio.Lock()

    async def turn_to_read(self, request: Request) -> AbstractAsyncContextManager[None]:
        """Large programs are read one at a time: together they would take every thread, and
        memory without bound, and end no sooner."""
        return self._large_reader if len(await request.body()) > _LARGE_BYTES else nullcontext()

    def submit(self, request: RunRequest, idempotency_key: str | None = None) -> Submitted:
        submitted = self._submitter.submit(request, idempotency_key)
        self.metrics.submissions.labels(submitted.how).inc()
        if submitted.how == "queued":
            run = submitted.run
            logs.event(log, "run queued", run=run.id, function=run.function, target=run.target)
            self.dispatch()
        return submitted

    async def submit_model(
        self, request: RunRequest, idempotency_key: str | None = None
    ) -> Submitted:
        async with self.slow_readers:
            return await run_in_threadpool(self.submit, request, idempotency_key)

    def upload(self, file: IO[bytes]) -> str:
        """Store a file, and give its digest."""
        with blobs.spooling():
            return uploads.add(self.database, file)

    def keep_blob(self, digest: str, reserve: bool) -> int:
        """Its size."""
        wanted = [digest] if re.fullmatch(DIGEST, digest) else []
        if not (sizes := uploads.keep(self.database, wanted, Hold(UPLOADER) if reserve else None)):
            raise _no_blob(digest)
        return sizes[digest]

    def delete_blob(self, digest: str) -> None:
        if not (re.fullmatch(DIGEST, digest) and blobs.is_known(self.database, digest)):
            raise _no_blob(digest)
        deletion.delete_blob(self.database, digest)
        logs.event(log, "blob deleted", blob=digest)

    def find(self, run_id: str) -> Run:
        whole = self._whole_id(tables.runs, run_id)
        run = runs.get(self.database, whole) if whole else None
        if run is None:
            raise Problem(404, "run_not_found", f"there is no run {run_id[:100]!r}")
        return run

    def _whole_id(self, table: Table, given: str) -> str | None:
        """Pages show the first seven digits of an id, and those will do for it."""
        if not _SHORT_ID.fullmatch(given):
            return given if _ID.fullmatch(given) else None
        found = listing.ids_from(self.database, table, given, _MOST_NAMED)
        if len(found) > 1:
            raise AmbiguousId(table.name, given, found)
        return found[0] if found else None

    def cancel(self, run_id: str) -> Run:
        if runs.cancel(self.database, self.find(run_id).id):
            logs.event(log, "run cancelled", run=run_id)
        run = self.find(run_id)
        if run.status is not Status.CANCELLED:
            raise Problem(409, "run_has_ended", f"the run cannot be cancelled: it has {run.status}")
        return run

    def delete_run(self, run_id: str) -> None:
        deletion.delete_run(self.database, self.find(run_id).id)
        logs.event(log, "run deleted", run=run_id)

    def submit_batch(
        self, request: BatchRequest, idempotency_key: str | None = None
    ) -> tuple[Batch, bool]:
        """The batch, and whether an earlier request with that key made it."""
        accepted = accept_batch(request, idempotency_key, self.database, self.settings)
        counts = {"queued": len(accepted.queued), "hit": accepted.hits}
        for how, count in (counts | {"replayed": accepted.replayed}).items():
            self.metrics.submissions.labels(how).inc(count)
        if not accepted.replayed:
            logs.event(log, "batch queued", batch=accepted.batch, runs=len(request.runs))
        for _ in accepted.queued:
            self.dispatch()
        return self.find_batch(accepted.batch), accepted.replayed

    def find_batch(self, batch_id: str) -> Batch:
        whole = self._whole_id(tables.batches, batch_id)
        batch = batches.get(self.database, whole) if whole else None
        if batch is None:
            raise Problem(404, "batch_not_found", f"there is no batch {batch_id[:100]!r}")
        return batch

    def cancel_batch(self, batch_id: str) -> Batch:
        if count := batches.cancel(self.database, self.find_batch(batch_id).id):
            logs.event(log, "batch cancelled", batch=batch_id, runs=count)
        batch = self.find_batch(batch_id)
        if batch.status is not Status.CANCELLED:
            detail = f"the batch cannot be cancelled: it has {batch.status}"
            raise Problem(409, "batch_has_ended", detail)
        return batch

    def delete_batch(self, batch_id: str) -> None:
        deletion.delete_batch(self.database, self.find_batch(batch_id).id)
        logs.event(log, "batch deleted", batch=batch_id)


def _no_blob(digest: str) -> Problem:
    return Problem(404, "blob_not_found", f"there is no blob {digest[:100]!r}")


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


Serving = Annotated[Service, Depends(_service)]
