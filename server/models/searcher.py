"""A process that does one search after another for `Searchers`.

It reads lines of JSON on stdin, answers each with one, and lives only while stdin stays open."""

from __future__ import annotations

import json
import os
import queue
import sys
import threading
from contextlib import nullcontext
from dataclasses import astuple, fields

from tilewright.hardware.target_file import load_target
from tilewright.program.json_graph import load_program
from tilewright.program.limits import Limits
from tilewright.server.job import Job
from tilewright.server.models.searchers import Refused, attempt
from tilewright.server.settings import Settings
from tilewright.server.store.database import Database, StoreError
from tilewright.server.workers.process import kill_group, memory_cap
from tilewright.synthesis.policy import Policy
from tilewright.verifier.verdicts import SolverDied

_NO_LIMITS = Limits(*[2**62] * len(fields(Limits)))  # the model was admitted when it was read


def main() -> None:
    lines = queue.SimpleQueue[bytes]()
    threading.Thread(target=_listen, args=[lines], daemon=True).start()
    assignment = json.loads(lines.get())
    settings = Settings(**assignment["settings"])
    target = load_target(assignment["target"], assignment["threads"])
    with Database(settings) if assignment["cache"] else nullcontext() as database:
        while True:
            request = json.loads(lines.get())
            program = load_program(request["program"], limits=_NO_LIMITS)
            job = Job(program, target, Policy.from_json(request["policy"]))
            print(json.dumps(_reply(job, database, settings)), flush=True)


def _listen(lines: queue.SimpleQueue[bytes]) -> None:
    # Not `sys.stdin`, whose lock the interpreter needs in order to exit.
    with open(sys.stdin.fileno(), "rb", closefd=False) as stream:
        for line in stream:
            lines.put(line)
    kill_group(os.getpid())


def _reply(job: Job, database: Database | None, settings: Settings) -> dict[str, object]:
    try:
        with memory_cap(settings.max_memory_bytes):
            outcome = attempt(job, database)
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
