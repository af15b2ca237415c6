"""The list of batches, and one batch as a table that sorts, with a chart."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import geometric_mean
from typing import Annotated, Any, Literal

from fastapi import Query, Request, Response
from fastapi.responses import RedirectResponse

from tilewright.server.dashboard.pages.lists import PAGE_LENGTH
from tilewright.server.dashboard.rendering import page, page_router
from tilewright.server.store import batches, listing
from tilewright.server.store.batches import row_of
from tilewright.server.web.problems import Problem
from tilewright.server.web.service import Serving
from tilewright.synthesis.driver.batch_table import Row

Column = Literal[
    "", "name", "status", "time_us", "speedup", "over_floor", "covered", "kernels", "search_seconds"
]
_ROWS = 100
_TIMINGS: dict[Column, str] = {"speedup": "baseline_timing", "over_floor": "floor_timing"}
router = page_router()


@dataclass(frozen=True)
class _Entry(Row):
    run_id: str = ""
    sizes: dict[str, Any] | None = None

    @property
    def over_floor(self) -> float | None:
        return self.time_us / self.floor_us if self.time_us and self.floor_us else None

    def value(self, column: Column) -> Any:
        return self.name.casefold() if column == "name" else getattr(self, column)


@dataclass(frozen=True)
class _Mean:
    """Of the entries that have the figure. `partial` of them leave something untimed."""

    value: float | None
    count: int
    partial: int
    timing: str


@router.get("/batches")
def show_batches(request: Request, service: Serving, cursor: str | None = None) -> Response:
    found = listing.list_batches(service.database, PAGE_LENGTH, cursor)
    return page(request, "batches", batches=found, cursor=cursor)


@router.get("/batches/{id}")
def show_batch(
    id: str,
    request: Request,
    service: Serving,
    sort: Column = "",
    descending: bool = False,
    start: Annotated[int, Query(ge=0)] = 0,
) -> Response:
    batch = service.find_batch(id)
    named = batches.entries(service.database, batch.id)
    entries = [
        _Entry(**vars(row_of(name, run)), run_id=run.id, sizes=run.sizes) for name, run in named
    ]
    if sort:  # entries without the figure come last either way
        known = [entry for entry in entries if entry.value(sort) is not None]
        unknown = [entry for entry in entries if entry.value(sort) is None]
        entries = sorted(known, key=lambda entry: entry.value(sort), reverse=descending) + unknown
    return page(
        request,
        "batch",
        batch=batch,
        entries=entries[start : start + _ROWS],
        timing=_joined(entry.timing for entry in entries),
        means={column: _mean(entries, column, how) for column, how in _TIMINGS.items()},
        sort=sort,
        descending=descending,
        start=start,
        length=_ROWS,
    )


@router.post("/batches/{id}/cancel")
def cancel_batch_from_page(id: str, service: Serving) -> Response:
    """If the batch ended first, its page shows how."""
    try:
        service.cancel_batch(id)
    except Problem as problem:
        if problem.code != "batch_has_ended":
            raise
    return RedirectResponse(f"/batches/{id}", 303)


@router.get("/batches/{id}/delete")
def confirm_deleting_batch(id: str, request: Request, service: Serving) -> Response:
    return page(request, "delete", run=None, batch=service.find_batch(id))


@router.post("/batches/{id}/delete")
def delete_batch_from_page(id: str, service: Serving) -> Response:
    service.delete_batch(id)
    return RedirectResponse("/batches", 303)


def _mean(entries: list[_Entry], column: Column, how: str) -> _Mean:
    known = [entry for entry in entries if entry.value(column)]
    value = geometric_mean(entry.value(column) for entry in known) if known else None
    partial = sum(entry.untimed is not None for entry in known)
    return _Mean(value, len(known), partial, _joined(getattr(entry, how) for entry in known))


def _joined(timings: Iterable[str | None]) -> str:
    """A batch may have runs for several targets."""
    return " and ".join(sorted({timing for timing in timings if timing}))
