"""Compares two programs in a child process, under a deadline and a memory cap."""

from __future__ import annotations

import base64
import json
from collections.abc import Callable
from typing import Any

from tilewright.program.json_graph import dump_program, load_program
from tilewright.server.settings import Settings
from tilewright.server.verification import COUNTEREXAMPLE, Pair, run_verification
from tilewright.server.workers.process import Crashed, Stopped, ask_child, assigned, memory_cap
from tilewright.verifier.verdicts import SolverDied

_LARGEST_REPLY = 64 << 20  # bytes of inputs


class NoAnswer(Exception):
    """The child was stopped, or died."""


def compare_apart(pair: Pair, settings: Settings, stopping: Callable[[], bool]) -> dict[str, Any]:
    """The report, with the `proof` files and the `counterexample` archive in base64."""
    order = {"left": dump_program(pair.left), "right": dump_program(pair.right)}
    allowed = pair.budget + settings.max_overrun_seconds
    try:
        reply = ask_child(__name__, order | {"budget": pair.budget}, settings, allowed, stopping)
    except Stopped as why:
        raise NoAnswer(str(why)) from None
    except Crashed:
        raise NoAnswer("the comparison crashed or ran out of memory") from None
    if "solver" in reply:
        raise NoAnswer(reply["solver"])
    return reply


def main() -> None:
    assignment, settings = assigned()
    left, right = (
        load_program(assignment[side], file="<graph>", limits=settings.limits)
        for side in ("left", "right")
    )
    try:
        with memory_cap(settings.max_memory_bytes):
            findings = run_verification(Pair(left, right, assignment["budget"]))
    except SolverDied as error:
        print(json.dumps({"solver": str(error)}))
        return
    inputs, archive = findings.counterexample, None
    if inputs is not None and sum(array.nbytes for array in inputs.values()) <= _LARGEST_REPLY:
        archive = base64.b64encode(findings.files[COUNTEREXAMPLE]).decode()
    print(json.dumps(findings.report | {"proof": findings.proofs, "counterexample": archive}))


if __name__ == "__main__":
    main()
