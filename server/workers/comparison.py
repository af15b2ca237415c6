"""Compares two programs in a child process, under a deadline and a memory cap."""

from __future__ import annotations

import base64
from collections.abc import Callable

from tilewright.program.json_graph import Json, dump_program, load_program
from tilewright.server.settings import Settings
from tilewright.synthesis.driver.children import ask_child, memory_cap, reply, requests
from tilewright.synthesis.driver.verify import COUNTEREXAMPLE, Pair, run_verification
from tilewright.synthesis.results.winner import NO_LIMITS

_LARGEST_REPLY = 64 << 20  # bytes of inputs


def compare_apart(pair: Pair, settings: Settings, stopping: Callable[[], bool]) -> Json:
    """The report, with the `proof` files and the `counterexample` archive in base64."""
    graphs = dump_program(pair.left), dump_program(pair.right)
    request = *graphs, pair.budget, settings.max_memory_bytes
    allowed = pair.budget + settings.max_overrun_seconds
    return ask_child(__name__, request, settings.search_niceness, allowed, stopping)


def _compared(left: Json, right: Json, budget: float, memory_bytes: int) -> Json:
    pair = Pair(load_program(left, limits=NO_LIMITS), load_program(right, limits=NO_LIMITS), budget)
    with memory_cap(memory_bytes):
        findings = run_verification(pair)
    inputs, archive = findings.counterexample, None
    if inputs is not None and sum(array.nbytes for array in inputs.values()) <= _LARGEST_REPLY:
        archive = base64.b64encode(findings.files[COUNTEREXAMPLE]).decode()
    return findings.report | {"proof": findings.proofs, "counterexample": archive}


if __name__ == "__main__":
    reply(_compared, *next(requests()))
