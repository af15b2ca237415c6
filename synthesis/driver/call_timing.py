"""Has a whole call of a plan timed once, in a process whose crash or hang costs only that."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, PositiveFloat, TypeAdapter, ValidationError

from tilewright.hardware.backend import backend_of
from tilewright.program.analysis.picks import index_limits
from tilewright.program.ir.ranges import Sizes
from tilewright.program.json_graph import Json
from tilewright.synthesis.context.memo import Memo
from tilewright.synthesis.driver.budgeting import ModelSearch
from tilewright.synthesis.driver.cache import caching
from tilewright.synthesis.driver.children import Crashed, Stopped, ask_child
from tilewright.synthesis.driver.pool import SearchPool
from tilewright.synthesis.plans.plan import Plan
from tilewright.synthesis.plans.storage import structure_digest, write_plan

_CALLER = "tilewright.synthesis.driver.call_child"


class _Timed(BaseModel):
    time_us: PositiveFloat
    host_us: float
    runs: int
    busy: bool
    across: list[float | None] = []


class _Refused(BaseModel):
    error: str


class _Mishap(Exception):
    """It may not happen again, so it is never remembered."""


def call_of(plan: Plan, search: ModelSearch, points: Sequence[Sizes]) -> Json:
    """The report's `call`, with the times `across` these run-time sizes."""
    pool, policy = search.pool, search.policy
    memo = pool.memo()
    key = f"call {pool.target.digest} {structure_digest(plan)}"
    if memo and (earlier := _recalled(memo, key, pool)):
        return earlier
    search.tell("timing a whole call")
    graph = search.placement.graph
    rows = [(graph.inputs.index(node), count) for node, count in index_limits(graph).items()]
    try:
        call = _in_child(plan, pool, policy.model_budget - search.seconds, points, rows)
    except _Mishap as mishap:
        return {"error": str(mishap)}
    if memo and policy.strategy != "cached":
        memo.remember(f"busy {key}" if call.get("busy") else key, json.dumps(call))
        with caching():
            memo.save()
    return call


def _recalled(memo: Memo, key: str, pool: SearchPool) -> Json | None:
    """A time from a busy machine does not answer for a quiet one."""
    if quiet := _parsed(memo.recall(key)):
        return quiet
    busy = _parsed(memo.recall(f"busy {key}"))
    return busy if busy and backend_of(pool.target).is_busy() else None


def _parsed(text: str | None) -> Json | None:
    """None if it is missing or damaged."""
    try:
        return dict(TypeAdapter[_Timed | _Refused](_Timed | _Refused).validate_json(text or ""))
    except ValidationError:
        return None


def _in_child(
    plan: Plan,
    pool: SearchPool,
    spare_seconds: float,
    points: Sequence[Sizes],
    rows: Sequence[tuple[int, int]],
) -> Json:
    limits = pool.limits
    # Inside a run's deadline, with a second to compile each kernel and two for each point, if
    # the budget has that left.
    seconds = limits.overrun_seconds / 2 + min(
        max(int(spare_seconds), 0), len(plan.kernels) + 2 * len(points)
    )
    try:
        with tempfile.TemporaryDirectory(prefix="tilewright-") as folder:
            write_plan(plan, Path(folder))
            request = Path(folder), pool.target_loader, limits.memory_bytes, points, rows
            call = ask_child(_CALLER, request, limits.niceness, seconds, lambda: pool.closed)
    except Stopped as stop:
        raise _Mishap(f"{stop} (see TILEWRIGHT_MAX_OVERRUN_SECONDS)") from None
    except Crashed:
        raise _Mishap("its process crashed") from None
    except OSError as error:
        raise _Mishap(f"its process could not be set up: {error.strerror}") from None
    if "mishap" in call:
        raise _Mishap(call["mishap"])
    return call
