"""Deleting a run or a batch, once the user has confirmed it on a page of its own."""

from __future__ import annotations

from fastapi import Request, Response
from fastapi.responses import RedirectResponse

from tilewright.server.dashboard.rendering import page, page_router
from tilewright.server.web.service import Serving

router = page_router()


@router.get("/runs/{id}/delete")
def confirm_deleting_run(id: str, request: Request, service: Serving) -> Response:
    return page(request, "delete", run=service.find(id), batch=None)


@router.post("/runs/{id}/delete")
def delete_run_from_page(id: str, service: Serving) -> Response:
    service.delete_run(id)
    return RedirectResponse("/", 303)


@router.get("/batches/{id}/delete")
def confirm_deleting_batch(id: str, request: Request, service: Serving) -> Response:
    return page(request, "delete", run=None, batch=service.find_batch(id))


@router.post("/batches/{id}/delete")
def delete_batch_from_page(id: str, service: Serving) -> Response:
    service.delete_batch(id)
    return RedirectResponse("/batches", 303)
