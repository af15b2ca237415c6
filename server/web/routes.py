"""The routes of runs, comparisons and housekeeping."""

from __future__ import annotations

from pathlib import PurePosixPath
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from sqlalchemy import select

from tilewright.server.catalogue import Catalogue, catalogue
from tilewright.server.store import blobs, listing
from tilewright.server.store.listing import RunFilter
from tilewright.server.store.runs import Status
from tilewright.server.web import archives
from tilewright.server.web.problems import Problem, documented
from tilewright.server.web.schemas import (
    Health,
    RunPage,
    RunReply,
    RunRequest,
    VerifyReply,
    VerifyRequest,
)
from tilewright.server.web.service import Service, Serving
from tilewright.server.web.submission import Submitted
from tilewright.server.web.uploads import FORM, FORM_SCHEMA

Wait = Annotated[
    float, Query(ge=0, allow_inf_nan=False, description="Seconds to wait for it to end.")
]
IdempotencyKey = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        min_length=1,
        max_length=255,
        description="A repeat of the request with this key gets what the first one made.",
    ),
]
Text = Annotated[
    str | None,
    Query(max_length=200, description="Part of a function's or entry's name, or an id's start."),
]
Limit = Annotated[int, Query(ge=1, le=500)]
Cursor = Annotated[
    str | None, Query(pattern=listing.CURSOR, description="The `next` of the page before.")
]
_MEDIA_TYPES = {".json": "application/json", ".bin": "application/octet-stream"}
router = APIRouter()


@router.post(
    "/v1/runs",
    responses={202: {"model": RunReply, "description": "The run has not ended yet"}}
    | documented(401, 413, 415, 422, 429, 503, 507),
    openapi_extra={"requestBody": {"content": {FORM: {"schema": FORM_SCHEMA}}}},
)
async def create_run(
    request: RunRequest,
    http: Request,
    response: Response,
    service: Serving,
    wait: Wait = 0,
    idempotency_key: IdempotencyKey = None,
) -> RunReply:
    """Optimize a program or a model. A program's cached winner is returned at once."""
    if request.model:
        submitted = await service.submit_model(request, idempotency_key)
    else:
        async with await service.turn_to_read(http):
            submitted = await run_in_threadpool(service.submit, request, idempotency_key)
    return await run_reply(submitted, response, service, wait)


async def run_reply(
    submitted: Submitted, response: Response, service: Service, wait: float
) -> RunReply:
    run = await service.watcher.awaited(submitted.run, wait)
    response.status_code = 200 if run.status.has_ended else 202
    response.headers["Location"] = f"/v1/runs/{run.id}"
    if submitted.how == "replayed":
        response.headers["Idempotent-Replayed"] = "true"
    return RunReply.of(run)


@router.get("/v1/runs", responses=documented(401, 422, 503))
def list_runs(
    service: Serving,
    status: Status | None = None,
    target: Annotated[str | None, Query(max_length=200)] = None,
    kind: Annotated[str | None, Query(max_length=200)] = None,
    q: Text = None,
    limit: Limit = 50,
    cursor: Cursor = None,
) -> RunPage:
    """Runs, newest first."""
    page = listing.list_runs(service.database, RunFilter(status, target, kind, q), limit, cursor)
    return RunPage(runs=[RunReply.of(run) for run in page.items], next=page.next)


@router.get("/v1/runs/{id}", responses=documented(401, 404, 422, 503))
async def get_run(id: str, service: Serving, wait: Wait = 0) -> RunReply:
    run = await run_in_threadpool(service.find, id)
    return RunReply.of(await service.watcher.awaited(run, wait))


@router.get(
    "/v1/runs/{id}/events",
    response_class=Response,
    responses={200: {"content": {"text/event-stream": {}}}} | documented(401, 404, 422, 503),
)
async def stream_events(id: str, service: Serving) -> Response:
    """Server-sent events: `status` and `progress` as they change, then `end` with the run."""
    events = service.watcher.events(await run_in_threadpool(service.find, id))
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(events, headers=headers, media_type="text/event-stream")


@router.post("/v1/runs/{id}/cancel", responses=documented(401, 404, 409, 422, 503))
def cancel_run(id: str, service: Serving) -> RunReply:
    """End a run that is queued or running, and stop its search. Cancelling twice is harmless."""
    return RunReply.of(service.cancel(id))


@router.delete("/v1/runs/{id}", status_code=204, responses=documented(401, 404, 409, 422, 503))
def delete_run(id: str, service: Serving) -> None:
    """Delete a run, and the blobs that nothing else needs. One that has not ended is stopped."""
    service.delete_run(id)


@router.get(
    "/v1/runs/{id}/artifacts/{name:path}",
    response_class=Response,
    responses={200: {"content": {t: {} for t in ("text/plain", *_MEDIA_TYPES.values())}}}
    | documented(401, 404, 422, 503),
)
def get_artifact(id: str, name: str, service: Serving) -> Response:
    """One of the files that the run lists, such as `kernel.py`."""
    run = service.find(id)
    if name not in run.artifacts:
        why = "lists its artifacts" if run.files else f"has none, as its status is {run.status}"
        raise Problem(404, "artifact_not_found", f"no artifact {name[:100]!r}: the run {why}")
    address = run.artifacts[name]
    headers = {"ETag": f'"{address}"', "X-Content-Type-Options": "nosniff"}
    media_type = _MEDIA_TYPES.get(PurePosixPath(name).suffix, "text/plain")
    if (size := blobs.required_size(service.database, address)) <= blobs.CHUNK_BYTES:
        return Response(blobs.get(service.database, address), 200, headers, media_type)
    headers["Content-Length"] = str(size)
    return StreamingResponse(blobs.stream(service.database, address), 200, headers, media_type)


@router.get(
    "/v1/runs/{id}/artifacts.zip",
    response_class=Response,
    responses={200: {"content": {archives.MEDIA_TYPE: {}}}} | documented(401, 404, 422, 503),
)
def get_archive(id: str, service: Serving) -> Response:
    """All the files that the run lists."""
    run = service.find(id)
    if not run.files:
        detail = f"the run has no artifacts, as its status is {run.status}"
        raise Problem(404, "artifact_not_found", detail)
    headers = {"Content-Disposition": f'attachment; filename="{archives.name_of(run)}"'}
    content = archives.zipped(service.database, run)
    return StreamingResponse(content, 200, headers, archives.MEDIA_TYPE)


@router.post("/v1/verify", responses=documented(401, 413, 415, 422, 429))
async def verify(request: VerifyRequest, service: Serving) -> VerifyReply:
    """Prove that one program may replace another, or find inputs on which they differ."""
    return await run_in_threadpool(service.verifier.verdict, request)


@router.get("/v1/targets", responses=documented(401))
def list_targets() -> Catalogue:
    return catalogue()


@router.get("/healthz", responses=documented(503), openapi_extra={"security": []})
def check_health(service: Serving) -> Health:
    """Whether the service can reach its database, and its own workers can take runs."""
    service.database.scalar(select(1))
    if not service.can_work():
        detail = "the service is stopping, or its workers cannot take runs; see its log"
        raise Problem(503, "workers_unavailable", detail)
    return Health(status="ok")


@router.get(
    "/metrics",
    response_class=Response,
    responses={200: {"content": {"text/plain": {}}}} | documented(401),
)
def get_metrics(service: Serving) -> Response:
    """In Prometheus's text format."""
    return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)
