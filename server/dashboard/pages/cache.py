"""The list of cached winners, and each one's kernel and runs."""

from __future__ import annotations

import json
import re
from functools import cache

from fastapi import Request, Response

from tilewright.hardware.backend import backend_of, load_target
from tilewright.hardware.target import Target
from tilewright.hardware.target_file import INSTALLED
from tilewright.program.errors import InputError
from tilewright.program.ir.graph import Graph, Program
from tilewright.server.dashboard.pages.lists import PAGE_LENGTH, Words
from tilewright.server.dashboard.rendering import HEADERS, page, page_router
from tilewright.server.dashboard.units import timing_of
from tilewright.server.store import blobs, listing
from tilewright.server.store.cache.sql import drop
from tilewright.server.store.listing import CacheEntry
from tilewright.server.web.problems import Problem
from tilewright.server.web.schemas import DIGEST
from tilewright.server.web.service import Service, Serving
from tilewright.synthesis.driver.cache import DAMAGED, StoreError
from tilewright.synthesis.driver.compile import kernel_file
from tilewright.synthesis.policy import OPTIMIZER_VERSION
from tilewright.synthesis.results.naming import Presentation
from tilewright.synthesis.results.winner import Winner

_AS_DATA = "kernel.json"
router = page_router()


@router.get("/cache")
def show_cache(
    request: Request, service: Serving, target: Words = "", cursor: str | None = None
) -> Response:
    return page(
        request,
        "cache",
        entries=listing.list_cache(service.database, target, PAGE_LENGTH, cursor),
        totals=listing.count_cache(service.database),
        verdicts=listing.count_verdicts(service.database),
        target=target,
        cursor=cursor,
        version=OPTIMIZER_VERSION,
        timing_of=cache(timing_of),
    )


@router.get("/cache/{key}")
def show_entry(key: str, request: Request, service: Serving, cursor: str | None = None) -> Response:
    entry = _find(service, key)
    name, text = _kernel(service, entry)
    return page(
        request,
        "cache_entry",
        entry=entry,
        name=name,
        text=text,
        uses=listing.list_uses(service.database, key, PAGE_LENGTH, cursor),
        cursor=cursor,
        version=OPTIMIZER_VERSION,
        timing=timing_of(entry.target),
    )


@router.get("/cache/{key}/kernel")
def get_cached_kernel(key: str, service: Serving) -> Response:
    return Response(_kernel(service, _find(service, key))[1], 200, HEADERS, "text/plain")


def _find(service: Service, key: str) -> CacheEntry:
    entry = listing.cache_entry(service.database, key) if re.fullmatch(DIGEST, key) else None
    if entry is None:
        raise Problem(404, "not_found", f"the cache has no winner {key[:100]!r}")
    return entry


def _kernel(service: Service, entry: CacheEntry) -> tuple[str, str]:
    """A file's name and text. It is printed from the winner, which may have no run."""
    stored = _stored(service, entry)
    try:
        winner = Winner.from_json(stored)
        target = _target(entry.target, winner)
        program = _named(winner.source, entry.title or "")
        return kernel_file(target), Presentation(winner, program, target).source
    except (InputError, LookupError):  # its target is not installed, or has other instructions now
        return _AS_DATA, json.dumps(json.loads(stored)["kernel"], indent=1)


def _stored(service: Service, entry: CacheEntry) -> str:
    """Hits may not meet the damage, since a process remembers the winners that it has read."""
    try:
        return blobs.get(service.database, entry.winner).decode()
    except StoreError as error:
        if error.code == DAMAGED:
            drop(service.database, entry.winner)
        raise


def _target(name: str, winner: Winner) -> Target:
    if name not in INSTALLED:  # `load_target` would take it for a path
        raise LookupError(name)
    return backend_of(load_target(name)).adopt(winner.report)


def _named(graph: Graph, title: str) -> Program:
    """With the names in the title, if it has them: that of an import can be any text."""
    name, _, rest = title.partition("(")
    arguments = tuple(re.findall(r"(\w+): ", rest))
    if len({*arguments}) != len(graph.inputs) or not all(map(str.isidentifier, arguments)):
        arguments = tuple(f"x{position}" for position in range(len(graph.inputs)))
    name = name if name.isidentifier() else "kernel"
    return Program(name, arguments[: len(graph.inputs)], graph, len(graph.outputs) > 1)
