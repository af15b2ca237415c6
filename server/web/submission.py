"""From a request to a run: answered from the cache, queued, or refused with nothing stored."""

from __future__ import annotations

from tilewright.hardware.target import Target
from tilewright.hardware.target_file import installed_targets, load_target
from tilewright.program.errors import InputError
from tilewright.program.graph import Program
from tilewright.program.json_graph import load_program
from tilewright.program.limits import Limits
from tilewright.program.reader import read_source
from tilewright.server.job import Job, cached_answer
from tilewright.server.settings import Settings
from tilewright.server.store import runs
from tilewright.server.store.database import Database
from tilewright.server.store.runs import QueueFull, Run, Success
from tilewright.server.web.problems import Problem
from tilewright.server.web.schemas import PolicyBody, RunRequest, VerifyRequest
from tilewright.synthesis.policy import Policy


def submit(request: RunRequest, database: Database, settings: Settings) -> Run:
    target, policy = (
        _target(request.target),
        Policy(budget=allowed_budget(request.policy, settings)),
    )
    job = Job(_program(request, settings.limits), target, policy)
    if answer := cached_answer(job, database):
        return runs.record(database, job.to_order(), Success(answer.report, answer.files))
    try:
        return runs.enqueue(database, job.to_order(), settings.max_queued_runs)
    except QueueFull:
        limit = f"{settings.max_queued_runs} runs (TILEWRIGHT_MAX_QUEUED_RUNS)"
        detail = f"the queue is at its limit of {limit}; try again later"
        raise Problem(429, "queue_full", detail, {"Retry-After": "10"}) from None


def _program(request: RunRequest, limits: Limits) -> Program:
    function, dims, inputs = request.function, request.dims, request.inputs
    if request.source is not None:
        return read_source(
            request.source, function=function, dims=dims, inputs=inputs, limits=limits
        )
    if function or dims or inputs:
        cause = "`function`, `dims` and `inputs` apply to `source`: a graph has its own"
        raise InputError("invalid_request", cause, "Leave them out, or change the graph.")
    return load_program(request.graph or {}, file="<graph>", limits=limits)


def _target(name: str) -> Target:
    """`load_target` also takes a path, which a caller over HTTP must never reach."""
    if name not in installed_targets():
        remedy = f"Choose one of: {', '.join(installed_targets())}."
        raise InputError("unknown_target", f"no target named {name[:100]!r} is installed", remedy)
    return load_target(name)


def allowed_budget(body: PolicyBody | VerifyRequest, settings: Settings) -> float:
    most = settings.max_budget_seconds
    if "budget" in body.model_fields_set and body.budget > most:
        cause = f"a budget of {body.budget:g} s is past the limit of {most:g} s"
        remedy = "Ask for less, or raise TILEWRIGHT_MAX_BUDGET_SECONDS on the service."
        raise InputError("limit_budget", cause, remedy)
    return min(body.budget, most)
