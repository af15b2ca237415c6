"""Compiles one program, for the command line, the Python API and the workers alike."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

from pydantic_core import to_json  # much faster than `json` when it indents

from tilewright.hardware.backend import backend_of
from tilewright.hardware.target import Target
from tilewright.program.analysis.instances import is_instance
from tilewright.program.builders.updates import in_place
from tilewright.program.errors import InputError
from tilewright.program.ir.graph import Graph, Program
from tilewright.program.ir.ranges import Sizes, sizes_of
from tilewright.program.spelling import suggestion
from tilewright.synthesis.context.memo import Memo
from tilewright.synthesis.context.statistics import Listener
from tilewright.synthesis.driver.cache import Cache, CacheKey, caching
from tilewright.synthesis.driver.device_files import program_script
from tilewright.synthesis.legalize.support import needs_host
from tilewright.synthesis.policy import NAMING, Policy
from tilewright.synthesis.results.certificate import CERTIFICATE, dump_certificate
from tilewright.synthesis.results.naming import PREPARE, Presentation
from tilewright.synthesis.results.winner import Winner

REPORT_VERSION = 1
REPORT, TRACE, PROOFS = "report.json", "trace.json", "proof"
KERNELS = "kernels"


def kernel_file(target: Target) -> str:
    return f"kernel{backend_of(target).source_suffix}"


def signature(program: Program) -> str:
    pairs = zip(program.arguments, program.graph.inputs, strict=True)
    return f"{program.name}({', '.join(f'{name}: {node.type}' for name, node in pairs)})"


@dataclass(frozen=True)
class Job:
    """Building one raises `InputError` if the policy does not fit the program."""

    program: Program
    target: Target
    policy: Policy
    sizes: Sizes = field(default_factory=dict, hash=False)  # that were asked, of a wider program

    def __post_init__(self) -> None:
        function, arguments = self.program.name, self.program.arguments
        for option in NAMING:
            for name in (name for name in getattr(self.policy, option) if name not in arguments):
                cause = f"{name[:100]!r} cannot be {option}: {function} has no such argument"
                remedy = f"{suggestion(name[:100], arguments)}Choose among: {', '.join(arguments)}."
                raise InputError("unknown_input", cause, remedy)
        object.__setattr__(self, "program", in_place(self.program, self.policy.inplace))
        for _, position in self.program.graph.inplace:
            if arguments[position] in self.policy.const:
                cause = f"{arguments[position]!r} cannot be const, since it is updated in place"
                raise InputError("bad_argument", cause, "Name it only once.")
        if self.policy.const and function == PREPARE:
            cause = f"with const arguments, `{PREPARE}` is the name of the kernel's second function"
            raise InputError("bad_name", cause, "Give the program another name.")

    def answered_by(self, graph: Graph) -> Job:
        """By a graph with wider ranges. At other sizes than ours it may compute something else."""
        wanted, given = ([node.shape for node in g.inputs] for g in (graph, self.program.graph))
        sizes = sizes_of(wanted, given, self.program.arguments)
        return replace(self, program=replace(self.program, graph=graph), sizes=sizes)

    @cached_property
    def cache_key(self) -> CacheKey:
        names = enumerate(self.program.arguments)
        weights = tuple(position for position, name in names if name in self.policy.const)
        return CacheKey(self.program.graph, self.target, self.policy, weights)

    @cached_property
    def needs_plan(self) -> bool:
        """Whether some step must run on the host. Such a program is optimized as a model is."""
        if not needs_host(self.program.graph, self.target):
            return False
        if self.policy.const:
            cause = f"no argument can be const: {self.program.name} has steps on the host"
            raise InputError("bad_argument", cause, "Leave `const` out.")
        return True


@dataclass(frozen=True)
class Compiled:
    """A winner, with its report and kernels printed in the caller's names."""

    job: Job
    winner: Winner
    report: dict[str, Any]
    printing: Callable[[], str]  # a caller who only runs the kernel needs no text
    candidates: Mapping[str, str] = field(default_factory=dict, kw_only=True)  # by file name

    @property
    def source(self) -> str:
        return self.printing()

    @property
    def files(self) -> dict[str, bytes]:
        texts = {kernel_file(self.job.target): self.source}
        texts[REPORT] = to_json(self.report, indent=2).decode() + "\n"
        texts[TRACE] = self.winner.trace
        texts |= {f"{PROOFS}/{name}": text for name, text in self.winner.proofs.items()}
        certificate = dump_certificate(self.winner, self.job.program, self.job.target)
        texts |= {f"{PROOFS}/{CERTIFICATE}": certificate, **self.candidates}
        texts |= program_script(self.winner, self.job.program, self.job.target)
        return {name: text.encode() for name, text in texts.items()}


def run_job(job: Job, cache: Cache | None, progress: Listener | None = None) -> Compiled:
    """Without a cache, nothing learned before is read, and nothing is kept."""
    if cache is None:
        return _compiled(job, _search(job, None, None, progress), cached=False)
    if compiled := from_cache(job, cache):
        return compiled
    memo, policy = cache.memo(), job.policy
    if policy.reproducible:  # what it finds must not depend on what others found
        winner = _search(job, None, None, progress)
    else:
        nearest = (
            cache.nearest(job.cache_key)
            if policy.reuse_shapes and not job.program.graph.dims
            else None
        )
        winner = _search(job, memo, nearest, progress)
    compiled = _compiled(job, winner, cached=False)
    if policy.strategy != "cached" and compiled.source:  # what cannot be printed is not kept
        with caching():
            cache.keep(winner, job.target, signature(job.program))
            memo.save()
    return compiled


def covering(job: Job, cache: Cache | None) -> Job:
    """Under the strategy `cached`, the job for a cached range that holds this one's sizes."""
    if cache is None or job.policy.strategy != "cached" or cache.find(job.cache_key):
        return job
    for winner in cache.ranges(job.cache_key):
        if is_instance(job.program.graph, winner.source):
            return job.answered_by(winner.source)
    return job


def from_cache(job: Job, cache: Cache) -> Compiled | None:
    winner = cache.find(job.cache_key)
    return _compiled(job, winner, cached=True) if winner else None


def _search(
    job: Job, memo: Memo | None, nearest: Winner | None, progress: Listener | None
) -> Winner:
    from tilewright.synthesis.search import search  # a cache hit must not load Z3

    graph, weights, policy = job.program.graph, job.cache_key.weights, job.policy
    policy = replace(policy, strategy="heuristic") if policy.strategy == "cached" else policy
    return search(
        graph, job.target, policy, weights=weights, nearest=nearest, memo=memo, progress=progress
    )


# Printing is most of a hit's time, and the store gives the same winner for the same record.
_remembered = lru_cache(maxsize=32)(Presentation)


def _compiled(job: Job, winner: Winner, cached: bool) -> Compiled:
    presentation = (_remembered if cached else Presentation)(winner, job.program, job.target)
    policy = replace(winner.policy, threads=job.policy.threads).to_json()
    policy |= {option: list(getattr(job.policy, option)) for option in NAMING}
    report = {"version": REPORT_VERSION, "function": job.program.name, "cached": cached}
    report |= json.loads(presentation.report) | {"policy": policy}
    return Compiled(
        job, winner, report, lambda: presentation.source, candidates=presentation.candidates
    )
