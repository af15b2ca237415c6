"""Adds the pages, their files and their errors to the service."""

from __future__ import annotations

from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse

from tilewright.server.dashboard.pages import batches, cache, lists, new_run, runs, visitors
from tilewright.server.dashboard.rendering import HEADERS, STATIC, page, page_router
from tilewright.server.web.guards import wants_page
from tilewright.server.web.problems import Problem

# The system's own table may call a script plain text, which a browser would not run.
_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_FILES = {path.name: path for path in STATIC.iterdir() if path.suffix in _MEDIA_TYPES}
_PAGES = batches, cache, lists, new_run, runs, visitors
router = page_router()


def add_dashboard(app: FastAPI) -> None:
    for pages in _PAGES:
        app.include_router(pages.router)
    app.include_router(router)


def show_problem(request: Request, problem: Problem) -> Response:
    """As a page for a browser, and as problem details for anyone else."""
    if not wants_page(request):
        return problem.response()
    title = HTTPStatus(problem.status_code).phrase
    reply = page(request, "problem", problem.status_code, problem=problem, title=title)
    reply.headers.update(problem.headers or {})
    return reply


@router.get("/static/{name}")
def get_static(name: str, v: str = "") -> Response:
    if (path := _FILES.get(name)) is None:
        raise Problem(404, "not_found", f"there is no file {name[:100]!r}")
    headers = HEADERS | {"Cache-Control": "max-age=31536000, immutable" if v else "no-cache"}
    return FileResponse(path, headers=headers, media_type=_MEDIA_TYPES[path.suffix])
