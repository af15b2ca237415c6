"""The one job that the command line, the Python API and the workers all run."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

from pydantic_core import to_json  # much faster than `json` when it indents

from tilewright.hardware.native.provenance import machine_entry
from tilewright.hardware.target import Target
from tilewright.hardware.target_file import load_target
from tilewright.program.errors import InputError
from tilewright.program.graph import Program
from tilewright.program.json_graph import dump_program, load_program
from tilewright.program.limits import Limits
from tilewright.program.spelling import suggestion
from tilewright.server.presenting import PREPARE, Presentation
from tilewright.server.store import winners
from tilewright.server.store.database import Database, StoreError
from tilewright.server.store.memo import SqlMemo
from tilewright.server.store.runs import MODEL, PROGRAM, Order
from tilewright.server.store.winners import Question
from tilewright.synthesis.policy import Memo, Policy, Progress
from tilewright.synthesis.support import needs_host
from tilewright.synthesis.winner import Winner

REPORT_VERSION = 1
REPORT, TRACE, PROOFS = "report.json", "trace.json", "proof"
CANDIDATES = "candidates"
KERNEL_FILES = {"simulated": "kernel.py", "measured": "kernel.c"}  # by the target's timing

Observer = Callable[[Progress], None]


@dataclass(frozen=True)
class Job:
    """Building one raises `InputError` if the policy does not fit the program."""

    program: Program
    target: Target
    policy: Policy

    def __post_init__(self) -> None:
        function, arguments = self.program.name, self.program.arguments
        for name in (name for name in self.policy.const if name not in arguments):
            cause = f"{name[:100]!r} cannot be const: {function} has no such argument"
            remedy = f"{suggestion(name[:100], arguments)}Choose among: {', '.join(arguments)}."
            raise InputError("unknown_input", cause, remedy)
        if self.policy.const and function == PREPARE:
            cause = f"with const arguments, `{PREPARE}` is the name of the kernel's second function"
            raise InputError("bad_name", cause, "Give the program another name.")

    @cached_property
    def question(self) -> Question:
        names = enumerate(self.program.arguments)
        weights = tuple(position for position, name in names if name in self.policy.const)
        return Question(self.program.graph, self.target, self.policy, weights)

    @cached_property
    def needs_plan(self) -> bool:
        """Whether some step must run on the host. Such a program is optimized as a model is."""
        if not needs_host(self.program.graph, self.target):
            return False
        if self.policy.const:
            cause = f"no argument can be const: {self.program.name} has steps on the host"
            raise InputError("bad_argument", cause, "Leave `const` out.")
        return True

    @property
    def title(self) -> str:
        pairs = zip(self.program.arguments, self.program.graph.inputs, strict=True)
        return f"{self.program.name}({', '.join(f'{name}: {node.type}' for name, node in pairs)})"

    def to_order(self) -> Order:
        graph = json.dumps(dump_program(self.program)).encode()
        policy = self.policy.to_json() | {"budget": self.policy.program_budget}
        kind = MODEL if self.needs_plan else PROGRAM
        return Order(self.question.key, self.program.name, self.target.name, policy, graph, kind)

    @staticmethod
    def from_order(order: Order, limits: Limits) -> Job:
        program = load_program(json.loads(order.program), file="<graph>", limits=limits)
        policy = Policy.from_json(order.policy)
        return Job(program, load_target(order.target, policy.threads), policy)


@dataclass(frozen=True)
class Answer:
    """A winner, with its report and kernels printed in the caller's names."""

    winner: Winner
    report: dict[str, Any]
    printing: Callable[[], str]  # a caller who only runs the kernel needs no text
    candidates: Mapping[str, str] = field(default_factory=dict, kw_only=True)  # by file name

    @property
    def source(self) -> str:
        return self.printing()

    @property
    def files(self) -> dict[str, bytes]:
        texts = {KERNEL_FILES[self.report["timing"]]: self.source}
        texts[REPORT] = to_json(self.report, indent=2).decode() + "\n"
        texts[TRACE] = self.winner.trace
        texts |= {f"{PROOFS}/{name}": text for name, text in self.winner.proofs.items()}
        texts |= self.candidates
        return {name: text.encode() for name, text in texts.items()}


def run_job(job: Job, database: Database | None, progress: Observer | None = None) -> Answer:
    """Without a database, nothing learned before is read, and nothing is kept."""
    if database is None:
        return _answer(job, _search(job, None, None, progress), cached=False)
    if answer := cached_answer(job, database):
        return answer
    memo, policy = SqlMemo(database), job.policy
    if policy.reproducible:  # what it finds must not depend on what others found
        winner = _search(job, None, None, progress)
    else:
        precedent = winners.nearest(database, job.question) if policy.reuse_shapes else None
        winner = _search(job, memo, precedent, progress)
    answer = _answer(job, winner, cached=False)
    if policy.strategy != "cached" and answer.source:  # what cannot be printed is not kept
        with caching():
            database.require_room()
            memo.save()
            winners.keep(database, winner, job.target, job.title)
    return answer


@contextmanager
def caching() -> Iterator[None]:
    """For a block that keeps what a search found. The caller gets that even if the store fails."""
    try:
        yield
    except StoreError as error:
        _warn_once(f"The result is not cached: {error.cause}. {error.remedy}")


@lru_cache(maxsize=1)
def _warn_once(message: str) -> None:
    """A model would say it for each of its kernels."""
    logging.getLogger("tilewright.store").warning("%s", message)


def cached_answer(job: Job, database: Database) -> Answer | None:
    winner = winners.find(database, job.question)
    return _answer(job, winner, cached=True) if winner else None


def _search(
    job: Job, memo: Memo | None, precedent: Winner | None, progress: Observer | None
) -> Winner:
    from tilewright.synthesis.search import search  # a cache hit must not load Z3

    graph, weights, policy = job.program.graph, job.question.weights, job.policy
    policy = replace(policy, strategy="heuristic") if policy.strategy == "cached" else policy
    where = machine_entry(job.target)  # first, since it also finds that there is no compiler
    winner = search(
        graph,
        job.target,
        policy,
        weights=weights,
        precedent=precedent,
        memo=memo,
        progress=progress,
    )
    return replace(winner, report=winner.report | where)


# Printing is most of a hit's time, and the store gives the same winner for the same record.
_remembered = lru_cache(maxsize=32)(Presentation)


def _answer(job: Job, winner: Winner, cached: bool) -> Answer:
    presentation = (_remembered if cached else Presentation)(winner, job.program, job.target)
    policy = replace(winner.policy, threads=job.policy.threads).to_json()
    policy["const"] = list(job.policy.const)
    report = {"version": REPORT_VERSION, "function": job.program.name, "cached": cached}
    report |= json.loads(presentation.report) | {"policy": policy}
    return Answer(winner, report, lambda: presentation.source, candidates=presentation.candidates)
