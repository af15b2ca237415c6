"""The routes of the HTTP API."""

from __future__ import annotations

import asyncio
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from sqlalchemy import select

from tilewright.server.catalogue import Catalogue, catalogue
from tilewright.server.settings import Settings
from tilewright.server.store import blobs, runs
from tilewright.server.store.database import Database
from tilewright.server.store.runs import Run
from tilewright.server.web.problems import Problem, documented
from tilewright.server.web.schemas import Health, RunReply, RunRequest, VerifyReply, VerifyRequest
from tilewright.server.web.submission import submit
from tilewright.server.web.verifying import Verifier

_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Service:
    """What the routes work with. `dispatch` is told the id of each run that is queued."""

    settings: Settings
    database: Database
    dispatch: Callable[[str], None]
    is_stopping: Callable[[], bool]

    @cached_property
    def verifier(self) -> Verifier:
        return Verifier(self.settings, self.is_stopping)


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


Serving = Annotated[Service, Depends(_service)]
Wait = Annotated[
    float, Query(ge=0, allow_inf_nan=False, description="Seconds to wait for the run to end.")
]
router = APIRouter()


@router.post(
    "/v1/runs",
    responses={202: {"model": RunReply, "description": "The run has not ended yet"}}
    | documented(401, 413, 415, 422, 429, 503),
)
async def create_run(
    request: RunRequest, response: Response, service: Serving, wait: Wait = 0
) -> RunReply:
    """Optimize a program. A cached winner is returned at once."""
    run = await run_in_threadpool(submit, request, service.database, service.settings)
    if not run.status.has_ended:
        service.dispatch(run.id)
    run = await _awaited(service, run, wait)
    response.status_code = 200 if run.status.has_ended else 202
    response.headers["Location"] = f"/v1/runs/{run.id}"
    return RunReply.of(run)


@router.get("/v1/runs/{id}", responses=documented(401, 404, 422, 503))
async def get_run(id: str, service: Serving, wait: Wait = 0) -> RunReply:
    run = await run_in_threadpool(_find, service.database, id)
    return RunReply.of(await _awaited(service, run, wait))


@router.get(
    "/v1/runs/{id}/artifacts/{name:path}",
    response_class=Response,
    responses={200: {"content": {"text/plain": {}, "application/json": {}}}}
    | documented(401, 404, 422, 503),
)
def get_artifact(id: str, name: str, service: Serving) -> Response:
    """One of the files that the run lists, such as `kernel.py`."""
    run = _find(service.database, id)
    if name not in run.artifacts:
        why = "lists its artifacts" if run.artifacts else f"has none, as its status is {run.status}"
        raise Problem(404, "artifact_not_found", f"no artifact {name[:100]!r}: the run {why}")
    with service.database.reading() as connection:
        content = blobs.get(connection, run.artifacts[name])
    headers = {"ETag": f'"{run.artifacts[name]}"', "X-Content-Type-Options": "nosniff"}
    media_type = "application/json" if name.endswith(".json") else "text/plain"
    return Response(content, headers=headers, media_type=media_type)


@router.post("/v1/verify", responses=documented(401, 413, 415, 422, 429))
async def verify(request: VerifyRequest, service: Serving) -> VerifyReply:
    """Prove that one program may replace another, or find inputs on which they differ."""
    return await run_in_threadpool(service.verifier.answer, request)


@router.get("/v1/targets", responses=documented(401))
def list_targets() -> Catalogue:
    return catalogue()


@router.get("/healthz", responses=documented(503))
def check_health(service: Serving) -> Health:
    """Whether the service can reach its database."""
    with service.database.reading() as connection:
        connection.execute(select(1))
    return Health(status="ok")


def _find(database: Database, run_id: str) -> Run:
    run = runs.get(database, run_id) if re.fullmatch("[0-9a-f]{32}", run_id) else None
    if run is None:
        raise Problem(404, "run_not_found", f"there is no run {run_id[:100]!r}")
    return run


async def _awaited(service: Service, run: Run, seconds: float) -> Run:
    """Watch the database, since any process may end the run. Waiting holds no thread."""
    until = time.monotonic() + min(seconds, service.settings.max_wait_seconds)
    while not (run.status.has_ended or service.is_stopping()) and time.monotonic() < until:
        await asyncio.sleep(min(_POLL_SECONDS, until - time.monotonic()))
        run = await run_in_threadpool(_find, service.database, run.id)
    return run
