"""The lists of runs and targets."""

from __future__ import annotations

from typing import Annotated, Literal

from fastapi import Query, Request, Response

from tilewright.hardware.backend import backend_of, load_target
from tilewright.hardware.target_file import INSTALLED
from tilewright.server.dashboard.rendering import page, page_router
from tilewright.server.store import listing
from tilewright.server.store.listing import RunFilter
from tilewright.server.store.runs import Status
from tilewright.server.web.service import Serving

PAGE_LENGTH = 50
Words = Annotated[str, Query(max_length=200)]
router = page_router()


@router.get("/")
def show_runs(
    request: Request,
    service: Serving,
    q: Words = "",
    status: Status | Literal[""] = "",
    target: Words = "",
    kind: Words = "",
    cursor: str | None = None,
) -> Response:
    which = RunFilter(status or None, target or None, kind or None, q.strip() or None)
    return page(
        request,
        "runs",
        runs=listing.list_runs(service.database, which, PAGE_LENGTH, cursor),
        counts=listing.count_runs(service.database),
        which=which,
        cursor=cursor,
        targets=INSTALLED,
        address=str(request.base_url).rstrip("/"),
    )


@router.get("/targets")
def show_targets(request: Request) -> Response:
    return page(request, "targets", backends=[backend_of(load_target(name)) for name in INSTALLED])
