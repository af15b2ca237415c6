"""The views of one run. Each is drawn from the run's report and files alone."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Annotated, Any

from fastapi import Query, Request, Response
from fastapi.responses import RedirectResponse

from tilewright.hardware.profile import FULL_DETAIL
from tilewright.server.dashboard.figures import charts, listings
from tilewright.server.dashboard.figures.graphs import draw
from tilewright.server.dashboard.figures.timeline import lanes_of
from tilewright.server.dashboard.form.rerun import can_run_again
from tilewright.server.dashboard.rendering import HEADERS, page, page_router
from tilewright.server.dashboard.units import timing_of
from tilewright.server.store import blobs
from tilewright.server.store.runs import Run
from tilewright.server.web.problems import Problem
from tilewright.server.web.service import Service, Serving
from tilewright.synthesis.driver.compile import PROOFS, TRACE
from tilewright.synthesis.results.measured import part_us

Ordinal = Annotated[int, Query(ge=1)]
_MOST_SHOWN = 2 << 20  # bytes of a file
_TRACES = "traces/"  # a model's
_TABS = ["graph", "derivation", "search", "timeline", "kernel", "files"]  # of a program
_TEXTS = ".py", ".c", ".json", ".smt2"
router = page_router()


@router.get("/runs/{id}")
def show_run(id: str, request: Request, service: Serving) -> Response:
    run = service.find(id)
    if run.report is None:
        return _view(request, run, "unfinished", tab="", timing=timing_of(run.target))
    if "kernels" in run.report:
        return _view(request, run, "model", tab="", shares=_shares(run.report))
    return _view(request, run, "overview", tab="", roofline=charts.roofline(run.report))


@router.get("/runs/{id}/graph")
def show_graph(
    id: str,
    request: Request,
    service: Serving,
    before: Ordinal = 1,
    after: Ordinal = 1,
    prepare: Ordinal = 1,
) -> Response:
    run, report = _having(service, id, "graph")
    parts = {"before": before, "after": after, "prepare": prepare}
    drawings = {name: draw(graph, parts[name]) for name, graph in report["graph"].items()}
    return _view(request, run, "graph", drawings=drawings)


@router.get("/runs/{id}/derivation")
def show_derivation(id: str, request: Request, service: Serving) -> Response:
    run, _ = _having(service, id, "derivation")
    index = json.loads(_text(service, run, f"{PROOFS}/index.json"))["queries"]
    queries = (query | {"path": f"{PROOFS}/{query['file']}"} for query in index)
    return _view(request, run, "derivation", queries={query["path"]: query for query in queries})


@router.get("/runs/{id}/search")
def show_search(id: str, request: Request, service: Serving) -> Response:
    run, report = _having(service, id, "search")
    return _view(request, run, "search", history=charts.history(report))


@router.get("/runs/{id}/compare")
def compare_candidates(
    id: str, request: Request, service: Serving, a: Ordinal = 1, b: Ordinal = 2
) -> Response:
    run, report = _having(service, id, "search")
    ranked = {candidate["rank"]: candidate for candidate in report["candidates"]}
    if missing := {a, b} - ranked.keys():
        detail = f"there is no candidate {min(missing)}: the run ranked {len(ranked)}"
        raise Problem(404, "not_found", detail)
    texts = [_text(service, run, ranked[rank]["file"]) for rank in (a, b)]
    is_cut = any(text.count("\n") > listings.MOST_COMPARED for text in texts)
    stretches = listings.side_by_side(texts[0], texts[1], ranked[a]["file"])
    values = {"a": ranked[a], "b": ranked[b], "cut_at": listings.MOST_COMPARED if is_cut else None}
    return _view(request, run, "compare", tab="search", stretches=stretches, **values)


@router.get("/runs/{id}/timeline")
def show_timeline(id: str, request: Request, service: Serving) -> Response:
    run, _ = _having(service, id, "timeline")
    return _view(request, run, "timeline", trace=TRACE, full_detail=FULL_DETAIL)


@router.get("/runs/{id}/lanes/{name:path}")
def get_lanes(id: str, name: str, service: Serving) -> Response:
    if name != TRACE and not name.startswith(_TRACES):
        raise Problem(404, "not_found", f"{name[:100]!r} is no trace")
    lanes = lanes_of(service.database, _address(service.find(id), name))
    return Response(lanes, headers=HEADERS, media_type="application/json")


@router.get("/runs/{id}/kernel")
def show_kernel(id: str, request: Request, service: Serving) -> Response:
    run, _ = _having(service, id, "kernel")
    name = next(name for name in run.artifacts if name.startswith("kernel."))
    return _view(request, run, "file", tab="kernel", name=name, text=_shown(service, run, name))


@router.get("/runs/{id}/kernels/{name}")
def show_kernel_of_model(id: str, name: str, request: Request, service: Serving) -> Response:
    run = service.find(id)
    kernels = {kernel["name"]: kernel for kernel in (run.report or {}).get("kernels", ())}
    if (kernel := kernels.get(name)) is None:
        raise Problem(404, "not_found", f"the run has no kernel {name[:100]!r}")
    values = {"kernel": kernel, "text": _shown(service, run, kernel["file"])}
    return _view(request, run, "model_kernel", tab="", trace=f"{_TRACES}{name}.json", **values)


@router.get("/runs/{id}/files")
def list_files(id: str, request: Request, service: Serving) -> Response:
    run, _ = _having(service, id, "files")
    folders: dict[str, list[str]] = {}
    for name in sorted(run.files, key=lambda name: name.rpartition("/")):
        folders.setdefault(name.rpartition("/")[0], []).append(name)
    return _view(request, run, "files", folders=folders)


@router.get("/runs/{id}/files/{name:path}")
def show_file(id: str, name: str, request: Request, service: Serving) -> Response:
    run, _ = _having(service, id, "files")
    return _view(request, run, "file", tab="files", name=name, text=_shown(service, run, name))


@router.post("/runs/{id}/cancel")
def cancel_from_page(id: str, service: Serving) -> Response:
    """If the run ended first, its page shows how."""
    try:
        service.cancel(id)
    except Problem as problem:
        if problem.code != "run_has_ended":
            raise
    return RedirectResponse(f"/runs/{id}", 303)


@router.get("/runs/{id}/delete")
def confirm_deleting_run(id: str, request: Request, service: Serving) -> Response:
    return page(request, "delete", run=service.find(id), batch=None)


@router.post("/runs/{id}/delete")
def delete_run_from_page(id: str, service: Serving) -> Response:
    service.delete_run(id)
    return RedirectResponse("/", 303)


def _shares(report: Mapping[str, Any]) -> list[tuple[float, Any]]:
    """A model's kernels, by their share of the time of them all."""
    whole = sum(part_us(k, report) for k in report["kernels"])
    shares = ((part_us(k, report) / whole, k) for k in report["kernels"])
    return sorted(shares, key=lambda share: -share[0])


def _tabs(run: Run) -> list[str]:
    if run.report is None:
        return []
    return ["files"] if "kernels" in run.report else _TABS


def _having(service: Service, run_id: str, tab: str) -> tuple[Run, dict[str, Any]]:
    run = service.find(run_id)
    if run.report is None or tab not in _tabs(run):
        why = "its report has no such part" if run.report else f"its status is {run.status}"
        raise Problem(404, "not_found", f"the run has no {tab} to show: {why}")
    return run, run.report


def _view(request: Request, run: Run, view: str, **values: Any) -> Response:
    common: dict[str, Any] = {"run": run, "report": run.report, "tabs": _tabs(run), "tab": view}
    common["can_run_again"] = can_run_again(run)
    return page(request, f"run_{view}", **common | values)


def _address(run: Run, name: str) -> str:
    if name not in run.files:
        raise Problem(404, "artifact_not_found", f"the run has no file {name[:100]!r}")
    return run.artifacts[name]


def _text(service: Service, run: Run, name: str) -> str:
    return blobs.get(service.database, _address(run, name)).decode(errors="replace")


def _shown(service: Service, run: Run, name: str) -> str | None:
    """None for a file that is better downloaded."""
    size = blobs.size(service.database, _address(run, name)) or 0
    return _text(service, run, name) if name.endswith(_TEXTS) and size <= _MOST_SHOWN else None
