"""Compares two programs in a child process, under a deadline and a memory cap."""

from __future__ import annotations

import base64
from collections.abc import Callable
from typing import Any

from tilewright.program.json_graph import dump_program, load_program
from tilewright.server.settings import Settings
from tilewright.synthesis.driver.children import (
    Crashed,
    Stopped,
    ask_child,
    memory_cap,
    reply,
    requests,
)
from tilewright.synthesis.driver.verify import COUNTEREXAMPLE, Pair, run_verification
from tilewright.synthesis.results.winner import NO_LIMITS
from tilewright.verifier.verdicts import SolverDied

_LARGEST_REPLY = 64 << 20  # bytes of inputs


class NoAnswer(Exception):
    """The child was stopped, or died."""


def compare_apart(pair: Pair, settings: Settings, stopping: Callable[[], bool]) -> dict[str, Any]:
    """The report, with the `proof` files and the `counterexample` archive in base64."""
    request = dump_program(pair.left), dump_program(pair.right), pair.budget, settings.child_limits
    allowed = pair.budget + settings.max_overrun_seconds
    try:
        answer = ask_child(__name__, request, settings.search_niceness, allowed, stopping)
    except Stopped as why:
        raise NoAnswer(str(why)) from None
    except Crashed:
        raise NoAnswer("the comparison crashed or ran out of memory") from None
    if "solver" in answer:
        raise NoAnswer(answer["solver"])
    return answer


def main() -> None:
    *graphs, budget, limits = next(requests())
    left, right = (load_program(graph, limits=NO_LIMITS) for graph in graphs)
    try:
        with memory_cap(limits.memory_bytes):
            findings = run_verification(Pair(left, right, budget))
    except SolverDied as error:
        return reply({"solver": str(error)})
    inputs, archive = findings.counterexample, None
    if inputs is not None and sum(array.nbytes for array in inputs.values()) <= _LARGEST_REPLY:
        archive = base64.b64encode(findings.files[COUNTEREXAMPLE]).decode()
    reply(findings.report | {"proof": findings.proofs, "counterexample": archive})


if __name__ == "__main__":
    main()
