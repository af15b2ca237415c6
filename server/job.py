"""The one job that the command line, the Python API and the workers all run."""

from __future__ import annotations

import copy
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

from tilewright.hardware.printer import print_kernel
from tilewright.hardware.target import Target
from tilewright.hardware.target_file import load_target
from tilewright.program.graph import Program
from tilewright.program.json_graph import dump_program, load_program
from tilewright.program.limits import Limits
from tilewright.program.text import format_graph
from tilewright.server.store import winners
from tilewright.server.store.database import Database
from tilewright.server.store.memo import SqlMemo
from tilewright.server.store.runs import Order
from tilewright.synthesis.policy import Memo, Policy, Progress
from tilewright.synthesis.winner import Winner

REPORT_VERSION = 1
REPORT, KERNEL, TRACE, PROOFS = "report.json", "kernel.py", "trace.json", "proof"

Observer = Callable[[Progress], None]


@dataclass(frozen=True)
class Job:
    program: Program
    target: Target
    policy: Policy

    def to_order(self) -> Order:
        key = winners.cache_key(self.program.graph, self.target, self.policy)
        graph = json.dumps(dump_program(self.program)).encode()
        return Order(key, self.program.name, self.target.name, asdict(self.policy), graph)

    @staticmethod
    def from_order(order: Order, limits: Limits) -> Job:
        program = load_program(json.loads(order.program), file="<graph>", limits=limits)
        return Job(program, load_target(order.target), Policy(**order.policy))


@dataclass(frozen=True)
class Answer:
    """A winner, with its report and kernel printed in the caller's names."""

    winner: Winner
    report: dict[str, Any]
    source: str

    @property
    def files(self) -> dict[str, bytes]:
        texts = {KERNEL: self.source, REPORT: json.dumps(self.report, indent=2) + "\n"}
        texts[TRACE] = self.winner.trace
        texts |= {f"{PROOFS}/{name}": text for name, text in self.winner.proofs.items()}
        return {name: text.encode() for name, text in texts.items()}


def run_job(job: Job, database: Database | None, progress: Observer | None = None) -> Answer:
    """Without a database, nothing learned before is read, and nothing is kept."""
    if database is None:
        return _answer(job, _search(job, None, progress), cached=False)
    if answer := cached_answer(job, database):
        return answer
    memo = SqlMemo(database)
    winner = _search(job, memo, progress)
    answer = _answer(job, winner, cached=False)
    memo.save()
    winners.keep(database, job.program.graph, job.target, job.policy, winner)
    return answer


def cached_answer(job: Job, database: Database) -> Answer | None:
    winner = winners.find(database, job.program.graph, job.target, job.policy)
    return _answer(job, winner, cached=True) if winner else None


def _search(job: Job, memo: Memo | None, progress: Observer | None) -> Winner:
    from tilewright.synthesis.search import search  # a cache hit must not load Z3

    return search(job.program.graph, job.target, job.policy, memo=memo, progress=progress)


def _answer(job: Job, winner: Winner, cached: bool) -> Answer:
    program = job.program
    before, after = (format_graph(g, program.arguments) for g in (program.graph, winner.variant))
    report = {"version": REPORT_VERSION, "function": program.name, "cached": cached}
    report |= copy.deepcopy(winner.report) | {"program": {"before": before, "after": after}}
    return Answer(winner, report, print_kernel(winner.kernel, job.target, program))
