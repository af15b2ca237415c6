"""From a request to a verdict. The web process only reads the programs."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from tilewright.program.frontends.numpy import read_source
from tilewright.program.ir.graph import Program
from tilewright.program.json_graph import load_program
from tilewright.program.limits import Limits
from tilewright.server.settings import Settings
from tilewright.server.web.problems import Problem
from tilewright.server.web.schemas import FloatGate, Side, VerifyReply, VerifyRequest
from tilewright.server.web.submission import allowed_budget
from tilewright.server.workers.comparison import NoAnswer, compare_apart
from tilewright.synthesis.driver.verify import Pair


class Verifier:
    """Runs at most `max_verifications` comparisons at once."""

    def __init__(self, settings: Settings, is_stopping: Callable[[], bool]) -> None:
        self._settings, self._is_stopping = settings, is_stopping
        self._slots = threading.Semaphore(settings.max_verifications)

    def answer(self, request: VerifyRequest) -> VerifyReply:
        asked = request.budget if "budget" in request.model_fields_set else None
        budget = allowed_budget(asked, request.budget, self._settings)
        if not self._slots.acquire(blocking=False):
            limit = f"{self._settings.max_verifications} (TILEWRIGHT_MAX_VERIFICATIONS)"
            detail = f"comparisons under way are at their limit of {limit}; try again later"
            raise Problem(429, "verifier_busy", detail, {"Retry-After": "1"})
        try:
            limits = self._settings.limits
            left, right = (_program(request, s, limits) for s in (request.left, request.right))
            return self._compare(Pair(left, right, budget))
        finally:
            self._slots.release()

    def _compare(self, pair: Pair) -> VerifyReply:
        started = time.monotonic()
        try:
            return VerifyReply(**compare_apart(pair, self._settings, self._is_stopping))
        except NoAnswer as failure:
            return VerifyReply(
                left=pair.left.name,
                right=pair.right.name,
                verdict="unknown",
                reason=str(failure),
                seconds=round(time.monotonic() - started, 4),
                float_safe=False,
                float_gate=FloatGate(passed=False, trials=0, reason="it was not tested"),
            )


def _program(request: VerifyRequest, side: str | Side, limits: Limits) -> Program:
    if isinstance(side, str):
        side = Side(source=request.source, function=side)
    if side.source is None:
        return load_program(side.graph or {}, file="<graph>", limits=limits)
    return read_source(
        side.source, function=side.function, dims=request.dims, inputs=request.inputs, limits=limits
    )
