"""The search: from the baseline, through rewrites, fusion and tuning, to a proved winner."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from tilewright.hardware.estimate import estimate
from tilewright.hardware.target import Target
from tilewright.hardware.timing import profile
from tilewright.program.graph import Graph
from tilewright.synthesis.candidates import Rehearsal, assemble, rehearse
from tilewright.synthesis.floor import floor_us, rough_work
from tilewright.synthesis.fusion import Design, fused, unfused
from tilewright.synthesis.policy import Memo, NoProvedKernel, Policy, Progress
from tilewright.synthesis.report import Candidate, winner_of
from tilewright.synthesis.rewrites import Variant, proved_variants
from tilewright.synthesis.schedule import Schedule
from tilewright.synthesis.stages import Infeasible
from tilewright.synthesis.support import require_supported, unsupported
from tilewright.synthesis.winner import Winner
from tilewright.synthesis.workshop import Workshop
from tilewright.verifier.gate import Failed, Gate, Passed
from tilewright.verifier.hard_inputs import Shrinker
from tilewright.verifier.kernels import validate
from tilewright.verifier.solver import Solver
from tilewright.verifier.steps import prove_rewrite
from tilewright.verifier.verdicts import Proved, Unknown

_VARIANTS_LOWERED = 5
_DESIGNS_TUNED = 3
_SCHEDULES_PROFILED = 4  # of each design
_WORTH_TUNING = 1.5  # times the best quick score
_MOST_BAN_ROUNDS = 5


def search(
    graph: Graph,
    target: Target,
    policy: Policy,
    *,
    memo: Memo | None = None,
    progress: Callable[[Progress], None] | None = None,
) -> Winner:
    require_supported(graph, target)
    with Solver() as solver:
        workshop = Workshop(target, solver, policy.budget, progress)
        run = _Search(graph, workshop)
        baseline = run.baseline()
        workshop.begin("rewriting", share=0.4)
        variants = proved_variants(graph, target, solver, memo, workshop.expired)
        floor = floor_us([variant.graph for variant in variants], target)
        for design in run.designs(variants):
            run.tune(design, _SCHEDULES_PROFILED)
        return winner_of(run.ranking(baseline), baseline, floor, len(variants), workshop)


@dataclass
class _Search:
    source: Graph
    workshop: Workshop
    candidates: list[Candidate] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.shrinker = Shrinker(self.source)
        self.gate = Gate(self.shrinker(self.source)[0])

    def baseline(self) -> Candidate:
        """One tuned stage for each operator of the source. It stands even if it fails the gate,
        since it is the source itself."""
        workshop = self.workshop
        workshop.begin("tuning the baseline", share=0.3)
        try:
            found = self.tune(unfused(Variant(self.source), workshop), 1, gated=False)
        except Infeasible as error:
            remedy = "Compute that step outside the kernel, or write it with other operators."
            raise unsupported(workshop.target, str(error), remedy) from None
        if not found:
            raise NoProvedKernel(f"no kernel could be proved: {workshop.dropped[-1]}")
        return found[0]

    def designs(self, variants: Sequence[Variant]) -> Iterator[Design]:
        """The most promising ways to cut the most promising variants into stages."""
        workshop = self.workshop
        workshop.begin("fusing", share=0.6)
        rewritten = sorted(variants[1:], key=lambda v: rough_work(v.graph, workshop.target))
        safe = (
            variant for variant in rewritten if not workshop.expired() and self._is_safe(variant)
        )
        chosen = [variants[0], *itertools.islice(safe, _VARIANTS_LOWERED - 1)]
        designs = [design for variant in chosen for design in fused(variant, workshop, False)]
        if designs:
            designs += fused(min(designs, key=_promise).variant, workshop, thorough=True)
        distinct = {tuple(s for s, _ in d.staging.stages): d for d in reversed(designs)}
        leaders = sorted(distinct.values(), key=_promise)[:_DESIGNS_TUNED]
        workshop.begin("tuning", share=0.9)
        for design in leaders:
            if design is leaders[0] or (
                design.score < _WORTH_TUNING * leaders[0].score and not workshop.expired()
            ):
                yield design

    def _is_safe(self, variant: Variant) -> bool:
        outcome = self.gate.test_graph(self.shrinker(variant.graph)[0])
        if isinstance(outcome, Failed):
            self.workshop.dropped.append(
                f"a variant failed the floating-point gate {outcome.reason}"
            )
        return isinstance(outcome, Passed)

    def tune(self, design: Design, count: int, gated: bool = True) -> list[Candidate]:
        """Prove and then profile the design's best few kernels."""
        workshop, found = self.workshop, []
        try:
            options = self._schedules(design, count)
        except Infeasible:
            if gated:
                return []
            raise
        for rank, schedules in enumerate(options):
            if rank and workshop.expired():
                break
            if candidate := self._candidate(design, schedules):
                found.append(candidate)
        self.candidates += found
        return found

    def _schedules(self, design: Design, count: int) -> list[list[Schedule]]:
        """Where a function leaves its valid range on the gate's inputs, ban it and tune again."""
        workshop, stages = self.workshop, [stage for stage, _ in design.staging.stages]
        for _ in range(_MOST_BAN_ROUNDS):
            quick = [workshop.tuner(stage).first().schedule for stage in stages]
            if not self._bans_more(design, quick):
                break
        for _ in range(_MOST_BAN_ROUNDS):
            ranked = [workshop.tuner(stage).best(count) for stage in stages]
            options = [
                [some[min(rank, len(some) - 1)].schedule for some in ranked]
                for rank in range(max(map(len, ranked)))
            ]
            if not self._bans_more(design, options[0]):
                break
        return options

    def _bans_more(self, design: Design, schedules: Sequence[Schedule]) -> bool:
        before = self.workshop.bans
        if any(way.match.form.restrictions for s in schedules for way in s.plan.values()):
            self.workshop.bans |= self._rehearse(design, schedules).strays
        return self.workshop.bans != before

    def _rehearse(self, design: Design, schedules: Sequence[Schedule]) -> Rehearsal:
        small = self.shrinker(design.variant.graph)
        return rehearse(design, schedules, small, self.gate, self.workshop)

    def _candidate(self, design: Design, schedules: Sequence[Schedule]) -> Candidate | None:
        workshop, target = self.workshop, self.workshop.target
        assembly = assemble(design.staging, schedules)
        bound = target.launch_us + estimate(assembly.kernel.body, target).bound
        if workshop.best_us is not None and bound >= workshop.best_us:
            return None
        steps = [
            prove_rewrite(m.before, m.after, m.leaves, workshop.solver)
            for m in design.variant.derivation
        ]
        verdict = validate(
            assembly.kernel, design.variant.graph, target, workshop.solver, assembly.holds
        )
        if not isinstance(verdict, Proved) or not all(isinstance(step, Proved) for step in steps):
            workshop.dropped += [v.reason for v in (*steps, verdict) if isinstance(v, Unknown)]
            return None
        workshop.proved += 1
        timed = profile(assembly.kernel.body, target)
        workshop.profiled += 1
        workshop.best_us = min(timed.time_us, workshop.best_us or timed.time_us)
        workshop.report()
        rewrites = tuple(step for step in steps if isinstance(step, Proved))
        return Candidate(design, tuple(schedules), assembly, rewrites, verdict, timed)

    def ranking(self, baseline: Candidate) -> tuple[list[Candidate], Rehearsal]:
        """The candidates from the fastest that passes the gate on, and how that one fared."""
        self.workshop.begin("testing in floating point", share=1)
        ranked = sorted(self.candidates, key=lambda candidate: candidate.profile.time_us)
        for at, candidate in enumerate(ranked):
            rehearsal = self._rehearse(candidate.design, candidate.schedules)
            tolerated = frozenset().union(*(s.selector.bans for s in candidate.schedules))
            if candidate is baseline or (
                isinstance(rehearsal.outcome, Passed) and rehearsal.strays <= tolerated
            ):
                return ranked[at:], rehearsal
            reason = getattr(rehearsal.outcome, "reason", "as a function left its valid range")
            self.workshop.dropped.append(f"a kernel failed the floating-point gate {reason}")
        raise AssertionError("the baseline is one of the candidates")


def _promise(design: Design) -> tuple[float, int]:
    return design.score, len(design.variant.derivation)
