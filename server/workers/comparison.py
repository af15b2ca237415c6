"""Compares two programs in a child process, under a deadline and a memory cap.

The child reads a line of JSON on stdin, writes one to stdout, and lives while stdin is open."""

from __future__ import annotations

import base64
import json
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

from tilewright.program.json_graph import dump_program, load_program
from tilewright.server.settings import Settings
from tilewright.server.verification import COUNTEREXAMPLE, Pair, run_verification
from tilewright.server.workers.process import child_process, die_with_parent, memory_cap

_POLL_SECONDS = 0.1
_LARGEST_REPLY = 64 << 20  # bytes of inputs


class NoAnswer(Exception):
    """The child was stopped, or died."""


def compare_apart(pair: Pair, settings: Settings, stopping: Callable[[], bool]) -> dict[str, Any]:
    """The report, with the `proof` files and the `counterexample` archive in base64."""
    order = {"left": dump_program(pair.left), "right": dump_program(pair.right)}
    allowed = pair.budget + settings.max_overrun_seconds
    deadline = time.monotonic() + allowed
    assignment = order | {"budget": pair.budget}
    with ThreadPoolExecutor(1) as reader, child_process(__name__, assignment, settings) as child:
        assert child.stdout
        reply = reader.submit(child.stdout.read)
        while not wait([reply], _POLL_SECONDS).done:
            if stopping():
                raise NoAnswer("the service is stopping")
            if time.monotonic() > deadline:
                raise NoAnswer(f"the comparison was stopped after {allowed:g} s")
    try:
        return dict(json.loads(reply.result()))
    except ValueError:
        raise NoAnswer("the comparison crashed or ran out of memory") from None


def main() -> None:
    assignment = json.loads(sys.stdin.readline())
    threading.Thread(target=die_with_parent, daemon=True).start()
    settings = Settings(**assignment["settings"])
    left, right = (
        load_program(assignment[side], file="<graph>", limits=settings.limits)
        for side in ("left", "right")
    )
    with memory_cap(settings.max_memory_bytes):
        findings = run_verification(Pair(left, right, assignment["budget"]))
    inputs, archive = findings.counterexample, None
    if inputs is not None and sum(array.nbytes for array in inputs.values()) <= _LARGEST_REPLY:
        archive = base64.b64encode(findings.files[COUNTEREXAMPLE]).decode()
    print(json.dumps(findings.report | {"proof": findings.proofs, "counterexample": archive}))


if __name__ == "__main__":
    main()
