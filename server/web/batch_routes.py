"""The routes of batches."""

from __future__ import annotations

import time
from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.concurrency import run_in_threadpool

from tilewright.server.store import batches, listing
from tilewright.server.store.batches import stored_table
from tilewright.server.web.problems import documented
from tilewright.server.web.routes import Cursor, IdempotencyKey, Limit, Wait
from tilewright.server.web.schemas import (
    BatchPage,
    BatchReply,
    BatchRequest,
    BatchSummary,
    BatchTable,
)
from tilewright.server.web.service import Service, Serving
from tilewright.synthesis.driver.batch_table import AS_CSV, AS_JSON, table_csv, table_json

Reports = Annotated[bool, Query(description="If false, runs have no `report` and no `artifacts`.")]
router = APIRouter()


@router.post(
    "/v1/batches",
    responses={202: {"model": BatchReply, "description": "The batch has not ended yet"}}
    | documented(401, 413, 415, 422, 429, 503, 507),
)
async def create_batch(
    request: BatchRequest,
    response: Response,
    service: Serving,
    wait: Wait = 0,
    reports: Reports = True,
    idempotency_key: IdempotencyKey = None,
) -> BatchReply:
    """Optimize many programs and models. An entry that cannot be used is a run that has failed."""
    async with service.batch_reader:
        batch, replayed = await run_in_threadpool(service.submit_batch, request, idempotency_key)
    reply = await get_batch(batch.id, service, wait, reports)
    response.status_code = 200 if reply.status.has_ended else 202
    response.headers["Location"] = f"/v1/batches/{batch.id}"
    if replayed:
        response.headers["Idempotent-Replayed"] = "true"
    return reply


@router.get("/v1/batches", responses=documented(401, 422, 503))
def list_batches(service: Serving, limit: Limit = 50, cursor: Cursor = None) -> BatchPage:
    """Batches without their runs, newest first."""
    page = listing.list_batches(service.database, limit, cursor)
    return BatchPage(batches=list(map(BatchSummary.of, page.items)), next=page.next)


@router.get("/v1/batches/{id}", responses=documented(401, 404, 422, 503))
async def get_batch(
    id: str, service: Serving, wait: Wait = 0, reports: Reports = True
) -> BatchReply:
    id = (await run_in_threadpool(service.find_batch, id)).id
    until = time.monotonic() + min(wait, service.settings.max_wait_seconds)
    while wait and (run := await run_in_threadpool(batches.unended_run, service.database, id)):
        if not (await service.watcher.awaited(run, until - time.monotonic())).status.has_ended:
            break
    return await run_in_threadpool(_reply, id, service, reports)


@router.post("/v1/batches/{id}/cancel", responses=documented(401, 404, 409, 422, 503))
def cancel_batch(id: str, service: Serving, reports: Reports = True) -> BatchReply:
    """Cancel each run that has not ended. Cancelling twice is harmless."""
    return _reply(service.cancel_batch(id).id, service, reports)


@router.delete("/v1/batches/{id}", status_code=204, responses=documented(401, 404, 422, 503))
def delete_batch(id: str, service: Serving) -> None:
    """Delete a batch with its runs, and the blobs that nothing else needs."""
    service.delete_batch(id)


@router.get(f"/v1/batches/{{id}}/{AS_JSON}", responses=documented(401, 404, 422, 503))
def get_table(id: str, service: Serving) -> BatchTable:
    """The table as it stands."""
    return BatchTable(**table_json(*stored_table(service.database, service.find_batch(id).id)))


@router.get(
    f"/v1/batches/{{id}}/{AS_CSV}",
    response_class=Response,
    responses={200: {"content": {"text/csv": {}}}} | documented(401, 404, 422, 503),
)
def get_table_as_csv(id: str, service: Serving) -> Response:
    """The table for a spreadsheet, in which names stay text."""
    content = table_csv(stored_table(service.database, service.find_batch(id).id)[0])
    headers = {"Content-Disposition": f'attachment; filename="{AS_CSV}"'}
    return Response(content, headers=headers, media_type="text/csv")


def _reply(batch_id: str, service: Service, reports: bool) -> BatchReply:
    # In this order, a batch that has ended never lists a run that has not.
    batch = service.find_batch(batch_id)
    return BatchReply.with_runs(batch, batches.entries(service.database, batch_id, reports))
