"""The search: from the baseline, through rewrites, fusion and tuning, to a proved winner."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress

from tilewright.hardware.target import Target
from tilewright.program.graph import Graph
from tilewright.synthesis.candidates import Candidate, admitted
from tilewright.synthesis.constants import with_exact_constants
from tilewright.synthesis.floor import floor_us, rough_work
from tilewright.synthesis.fusion import Design, fused, unfused
from tilewright.synthesis.policy import Memo, NoProvedKernel, Policy, Progress
from tilewright.synthesis.rehearsal import Rehearser
from tilewright.synthesis.report import Findings, winner_of
from tilewright.synthesis.rewrites import Variant, proved_variants
from tilewright.synthesis.schedule import Schedule
from tilewright.synthesis.stages import Infeasible
from tilewright.synthesis.support import require_supported, unsupported
from tilewright.synthesis.winner import Winner
from tilewright.synthesis.workshop import Workshop
from tilewright.verifier.gate import Failed
from tilewright.verifier.solver import Solver

_REWRITES_LOWERED = 4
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
    graph, readings = with_exact_constants(graph, target)
    with Solver() as solver:
        workshop = Workshop(target, solver, policy.budget, progress)
        run = _Search(graph, workshop)
        workshop.begin("tuning the baseline", share=0.3)
        baseline = run.baseline()
        workshop.begin("rewriting", share=0.4)
        variants = proved_variants(graph, target, solver, memo, workshop.expired)
        workshop.begin("fusing", share=0.6)
        designs = run.designs(variants)
        workshop.begin("tuning", share=0.9)
        ranking = run.ranking(baseline, designs)
        floor = floor_us([variant.graph for variant in variants], target)
        gate = run.rehearser.kernel(ranking[0].design, ranking[0].schedules).outcome
        findings = Findings(ranking, baseline, gate, floor, len(variants), readings)
        return winner_of(findings, workshop)


class _Search:
    def __init__(self, source: Graph, workshop: Workshop) -> None:
        self.source, self.workshop = source, workshop
        self.rehearser = Rehearser(source, workshop)

    def baseline(self) -> Candidate:
        """One tuned stage for each operator of the source. Being the source, it stands even if
        it fails the floating-point gate."""
        workshop = self.workshop
        try:
            design = unfused(Variant(self.source), workshop)
            candidate = admitted(design, self._schedules(design, 1)[0], workshop)
        except Infeasible as error:
            remedy = "Compute that step outside the kernel, or write it with other operators."
            raise unsupported(workshop.target, str(error), remedy) from None
        if candidate is None:
            raise NoProvedKernel(f"no kernel could be proved: {workshop.dropped[-1]}")
        workshop.improve(candidate.profile.time_us)
        return candidate

    def designs(self, variants: Sequence[Variant]) -> list[Design]:
        """Ways to cut the most promising variants into stages, the most promising first."""
        workshop, (source, *rewritten) = self.workshop, variants
        rewritten.sort(key=lambda variant: rough_work(variant.graph, workshop.target))
        safe = (v for v in rewritten if not workshop.expired() and self._is_safe(v))
        chosen = itertools.chain([source], itertools.islice(safe, _REWRITES_LOWERED))
        designs = [design for variant in chosen for design in fused(variant, workshop, False)]
        designs += fused(min(designs, key=_promise).variant if designs else source, workshop, True)
        distinct = {tuple(stage for stage, _ in d.staging.stages): d for d in reversed(designs)}
        return sorted(distinct.values(), key=_promise)

    def _is_safe(self, variant: Variant) -> bool:
        outcome = self.rehearser.variant(variant.graph)
        if isinstance(outcome, Failed):
            self.workshop.dropped.append(f"a variant failed the float gate {outcome.reason}")
        return not isinstance(outcome, Failed)

    def ranking(self, baseline: Candidate, designs: Sequence[Design]) -> list[Candidate]:
        """The proved kernels, fastest first. Any that takes the lead must pass the gate."""
        workshop, ranking = self.workshop, [baseline]
        leaders = _leaders(designs)
        for design in dict.fromkeys([*leaders, *designs]):
            if design not in leaders and (len(ranking) > 1 or not workshop.dropped):
                break  # the others only stand in for leaders that were all dropped
            options: list[list[Schedule]] = []
            if design is leaders[0] or not workshop.expired():
                with suppress(Infeasible):
                    options = self._schedules(design, _SCHEDULES_PROFILED)
            for schedules in options:
                if schedules is not options[0] and workshop.expired():
                    break
                if (found := admitted(design, schedules, workshop)) and self._may_stand(found):
                    ranking.append(found)
                    workshop.improve(found.profile.time_us)
        return sorted(ranking, key=lambda candidate: candidate.profile.time_us)

    def _may_stand(self, candidate: Candidate) -> bool:
        best = self.workshop.best_us
        if best is not None and candidate.profile.time_us >= best:
            return True
        rehearsal = self.rehearser.kernel(candidate.design, candidate.schedules)
        if isinstance(rehearsal.outcome, Failed):
            self.workshop.dropped.append(
                f"a kernel failed the float gate {rehearsal.outcome.reason}"
            )
            return False
        # A schedule that uses a function in spite of its ban has no other way.
        if not rehearsal.strays <= frozenset().union(
            *(s.selector.bans for s in candidate.schedules)
        ):
            self.workshop.dropped.append("a kernel took a function outside its valid range")
            return False
        return True

    def _schedules(self, design: Design, count: int) -> list[list[Schedule]]:
        """The best few for the whole design. Where a function leaves its valid range on the gate's
        inputs, it is banned and its stage is tuned again."""
        tuner, stages = self.workshop.tuner, [stage for stage, _ in design.staging.stages]
        for _ in range(_MOST_BAN_ROUNDS):
            if not self._bans_more(design, [tuner(stage).first().schedule for stage in stages]):
                break
        for _ in range(_MOST_BAN_ROUNDS):
            ranked = [tuner(stage).best(count) for stage in stages]
            options = [
                [some[min(rank, len(some) - 1)].schedule for some in ranked]
                for rank in range(max(map(len, ranked)))
            ]
            if not self._bans_more(design, options[0]):
                break
        return options

    def _bans_more(self, design: Design, schedules: Sequence[Schedule]) -> bool:
        before = self.workshop.bans
        if any(way.form.restrictions for s in schedules for way in s.plan.values()):
            self.workshop.bans |= self.rehearser.kernel(design, schedules).strays
        return self.workshop.bans != before


def _leaders(ranked: Sequence[Design]) -> list[Design]:
    """The best of each number of stages, then the runners-up. Quick tuning underrates long stages
    most, so the design with the fewest has its turn whatever its score."""
    by_length = {len(design.staging.stages): design for design in reversed(ranked)}
    others = [*sorted(by_length.values(), key=_promise), *ranked[:2]]
    close = [design for design in others if design.score < _WORTH_TUNING * ranked[0].score]
    most_fused = [by_length[min(by_length)]] if ranked else []
    return list(dict.fromkeys([*ranked[:1], *most_fused, *close]))[:_DESIGNS_TUNED]


def _promise(design: Design) -> tuple[float, int]:
    return design.score, len(design.variant.derivation)
