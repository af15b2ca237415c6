"""From a request to a verdict. The web process only reads the programs."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from tilewright.program.errors import InputError
from tilewright.program.ir.graph import Program
from tilewright.server.settings import Settings
from tilewright.server.web.problems import Problem
from tilewright.server.web.schemas import FloatGate, Side, VerifyReply, VerifyRequest
from tilewright.server.web.submission import allowed_budget, program_of
from tilewright.server.workers.comparison import compare_apart
from tilewright.synthesis.driver.children import Crashed, Stopped
from tilewright.synthesis.driver.verify import Pair
from tilewright.verifier.verdicts import SolverDied


class Verifier:
    """Runs at most `max_verifications` comparisons at once."""

    def __init__(self, settings: Settings, is_stopping: Callable[[], bool]) -> None:
        self._settings, self._is_stopping = settings, is_stopping
        self._slots = threading.Semaphore(settings.max_verifications)

    def verdict(self, request: VerifyRequest) -> VerifyReply:
        asked = request.budget if "budget" in request.model_fields_set else None
        budget = allowed_budget(asked, request.budget, self._settings)
        if not self._slots.acquire(blocking=False):
            limit = f"{self._settings.max_verifications} (TILEWRIGHT_MAX_VERIFICATIONS)"
            detail = f"comparisons under way are at their limit of {limit}; try again later"
            raise Problem(429, "verifier_busy", detail, {"Retry-After": "1"})
        try:
            left, right = (self._program(request, side) for side in (request.left, request.right))
            return self._compare(Pair(left, right, budget))
        finally:
            self._slots.release()

    def _program(self, request: VerifyRequest, side: str | Side) -> Program:
        side = Side(source=request.source, function=side) if isinstance(side, str) else side
        return program_of(side, request, self._settings.limits)

    def _compare(self, pair: Pair) -> VerifyReply:
        started = time.monotonic()
        try:
            return VerifyReply(**compare_apart(pair, self._settings, self._is_stopping))
        except (Stopped, Crashed, SolverDied, InputError) as failure:
            crashed = isinstance(failure, Crashed | InputError)
            return VerifyReply(
                left=pair.left.name,
                right=pair.right.name,
                verdict="unknown",
                reason="the comparison crashed or ran out of memory" if crashed else str(failure),
                seconds=round(time.monotonic() - started, 4),
                float_safe=False,
                float_gate=FloatGate(passed=False, trials=0, reason="it was not tested"),
            )
