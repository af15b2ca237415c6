"""The routes that take files: blobs, and a run whose model comes in a form."""

from __future__ import annotations

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.routing import APIRoute
from starlette.datastructures import Headers
from starlette.routing import Match
from starlette.types import Scope

from tilewright.server.web import uploads
from tilewright.server.web.problems import documented
from tilewright.server.web.routes import IdempotencyKey, Wait, run_reply
from tilewright.server.web.schemas import BlobReply, RunReply
from tilewright.server.web.service import Serving

Reserve = Annotated[
    bool, Query(description="Keep it for a run to come, even if those that name it are deleted.")
]
_RAW = {"application/octet-stream": {"schema": uploads.FILE_SCHEMA}}
router = APIRouter()


@router.post(
    "/v1/blobs",
    responses=documented(401, 413, 422, 503, 507),
    openapi_extra={"requestBody": {"content": _RAW}},
)
async def create_blob(http: Request, response: Response, service: Serving) -> BlobReply:
    """Store a model or its external data. A run names it by its digest."""
    async with uploads.file_of(http, service) as file:
        address = await run_in_threadpool(service.upload, file)
    response.headers["Location"] = f"/v1/blobs/{address}"
    return await run_in_threadpool(get_blob, address, service)


@router.get("/v1/blobs/{digest}", responses=documented(401, 404, 422, 503))
def get_blob(digest: str, service: Serving, reserve: Reserve = False) -> BlobReply:
    """Whether a file needs uploading. If not, its retention starts anew."""
    return BlobReply(digest=digest, size=service.keep_blob(digest, reserve))


@router.delete("/v1/blobs/{digest}", status_code=204, responses=documented(401, 404, 409, 422, 503))
def delete_blob(digest: str, service: Serving) -> None:
    """Delete an upload that no run needs."""
    service.delete_blob(digest)


async def create_run_from_form(
    http: Request,
    response: Response,
    service: Serving,
    wait: Wait = 0,
    idempotency_key: IdempotencyKey = None,
) -> RunReply:
    async with uploads.form_of(http, service) as form:
        request = await run_in_threadpool(uploads.model_request, form, service)
    submitted = await service.submit_model(request, idempotency_key)
    return await run_reply(submitted, response, service, wait)


class _FormRoute(APIRoute):
    """FastAPI gives a route one kind of body, so this one takes the forms from `create_run`."""

    def matches(self, scope: Scope) -> tuple[Match, Any]:
        mine = scope["type"] == "http" and uploads.is_form(Headers(scope=scope))
        return super().matches(scope) if mine else (Match.NONE, {})


router.add_api_route(
    "/v1/runs",
    create_run_from_form,
    methods=["POST"],
    include_in_schema=False,
    route_class_override=_FormRoute,
)
