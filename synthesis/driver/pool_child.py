"""A process that does one search after another for `SearchPool`."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import astuple

from tilewright.program.json_graph import load_program
from tilewright.synthesis.driver.cache import Cache, StoreError
from tilewright.synthesis.driver.children import memory_cap, reply, requests
from tilewright.synthesis.driver.compile import Job
from tilewright.synthesis.driver.pool import Refused, attempt
from tilewright.synthesis.results.winner import NO_LIMITS
from tilewright.verifier.verdicts import SolverDied


def main() -> None:
    load_target, opener, memory_bytes = next(asked := requests())
    target = load_target()
    with opener() if opener else nullcontext() as cache:
        for graph, policy in asked:
            job = Job(load_program(graph, limits=NO_LIMITS), target, policy)
            reply(_answer(job, cache, memory_bytes))


def _answer(job: Job, cache: Cache | None, memory_bytes: int) -> dict[str, object]:
    try:
        with memory_cap(memory_bytes):
            outcome = attempt(job, cache)
    except StoreError as error:
        return {"outage": [error.code, error.cause, error.remedy]}
    except SolverDied as error:
        return {"solver": str(error)}
    if isinstance(outcome, Refused):
        return {"refused": astuple(outcome)}
    printed = {"report": outcome.report, "source": outcome.source}
    return {"winner": outcome.winner.to_json(), "candidates": dict(outcome.candidates), **printed}


if __name__ == "__main__":
    main()
