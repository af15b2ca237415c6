"""The ways to fill a contest: by the estimate alone, or by tuning and profiling."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

from tilewright.program.errors import InputError
from tilewright.program.graph import Graph
from tilewright.synthesis.contest import Contest
from tilewright.synthesis.cuts import MOST_FUSED, cuttable
from tilewright.synthesis.effort import effort
from tilewright.synthesis.floor import floor_us
from tilewright.synthesis.fusion import Cutter, Design, fits_workspace, unfused, workspace_bytes
from tilewright.synthesis.moves import Move
from tilewright.synthesis.policy import Memo, NoProvedKernel
from tilewright.synthesis.rewrites import Variant, proved_variants
from tilewright.synthesis.stages import Infeasible
from tilewright.synthesis.support import WRITE_OTHERWISE, unsupported
from tilewright.synthesis.workshop import Workshop
from tilewright.verifier.float_rules import Rule

_REWRITES_LOWERED = 4
_DESIGNS_TUNED = 3
_WORTH_TUNING = 1.5  # times the best quick score
_MUCH_LEANER = 0.7  # times the work of the variant that leads
_QUICK_QUESTIONS = 400  # about as many nodes as the heuristic may try to rewrite
_NEAR_FLOOR = 1.3  # the heuristic takes the first design whose estimate is within this


def variants_of(
    graph: Graph,
    workshop: Workshop,
    memo: Memo | None,
    work: Callable[[Graph], float] | None = None,
) -> list[Variant]:
    """The source comes first."""
    questions = itertools.count()
    most = math.inf if workshop.policy.strategy == "profile" else _QUICK_QUESTIONS

    def enough() -> bool:
        return next(questions) > most or workshop.expired()

    def refused(move: Move, rule: Rule) -> None:
        workshop.drop(f"{move.description}: {rule.broken}")

    found, given = [Variant(graph)], (workshop.target, workshop.solver, memo)
    if workshop.ablation.rewrites and not workshop.expired():
        with workshop.attempt():
            found = proved_variants(graph, *given, enough, work, refused)
    workshop.counts["variants"] += len(found)
    return found


def first_kernel(contest: Contest) -> Cutter:
    """Prove some kernel for the source as it is, whatever the time."""
    workshop, source = contest.workshop, Variant(contest.source)
    cutter = Cutter(source, workshop)
    cutter.start()
    if any(map(contest.enter_quickly, cutter.designs)):
        return cutter
    plain, reasons = _plain_design(source, workshop), workshop.dropped
    if plain and fits_workspace(plain.staging, workshop):
        if contest.enter_quickly(plain, stands=True):
            return cutter
    elif plain and not cutter.designs:
        raise _too_little_workspace(cutter, plain)
    cutter.explore()
    if any(map(contest.enter_quickly, sorted(cutter.designs, key=_promise))):
        return cutter
    raise NoProvedKernel(f"no kernel could be proved: {'; '.join(list(reasons)[-3:])}")


def _plain_design(source: Variant, workshop: Workshop) -> Design | None:
    lacking = None
    with workshop.attempt():
        try:
            return unfused(source, workshop)
        except Infeasible as error:
            lacking = str(error)
    if lacking and (workshop.solver.overruns or workshop.bugs):
        cause = workshop.bugs[0] if workshop.bugs else "Z3 did not answer in time"
        raise NoProvedKernel(f"no kernel could be proved: {cause}")
    if lacking:
        raise unsupported(workshop.target, lacking, WRITE_OTHERWISE)
    return None


def _too_little_workspace(cutter: Cutter, plain: Design) -> InputError:
    limit = cutter.workshop.policy.workspace_limit
    least = min(cutter.least_workspace, workspace_bytes(plain.staging))
    cause = f"no kernel was found that needs at most {limit:,} bytes of workspace"
    remedy = f"Raise the workspace limit: the leanest design needs {least:,.0f} bytes."
    return InputError("workspace_limit", cause, remedy)


def by_estimate(contest: Contest, variants: Sequence[Variant]) -> None:
    """Prove the design that the estimate likes best among a few, with its quick schedules."""
    workshop = contest.workshop
    near = _NEAR_FLOOR * floor_us([variant.graph for variant in variants], workshop.target)
    rewritten = next(_promising(contest, variants), variants[0])
    cutter = Cutter(min(variants[0], rewritten, key=_work(workshop)), workshop)
    cutter.start()
    designs = cutter.designs
    if all(workshop.target.launch_us + design.score > near for design in designs):
        cutter.sample()
        designs = cutter.designs + _baseline_design(variants[0], workshop)
    if not any(map(contest.enter_quickly, sorted(designs, key=_promise))):
        first_kernel(contest)


def _baseline_design(source: Variant, workshop: Workshop) -> list[Design]:
    """It is lowered for the report anyway."""
    with workshop.attempt():
        if len(cuttable(source.graph)) <= MOST_FUSED:
            design = unfused(source, workshop)
            return [design] if fits_workspace(design.staging, workshop) else []
    return []


def promising_designs(contest: Contest, variants: Sequence[Variant], own: Cutter) -> list[Design]:
    """Ways to cut the most promising variants into stages, the most promising first."""
    workshop, cutters = contest.workshop, [own]
    for variant in itertools.islice(_promising(contest, variants), _REWRITES_LOWERED):
        cutters.append(Cutter(variant, workshop))
        cutters[-1].start()
    leader = min(cutters, key=lambda c: min(map(_promise, c.designs), default=(math.inf, 0)))
    if leader is not own and leader.designs:  # a better time spares trying cuts that cannot win
        contest.enter_quickly(min(leader.designs, key=_promise))
    leader.refine()
    leanest = min(cutters, key=lambda cutter: _work(workshop)(cutter.variant))
    if _much_leaner(leanest.variant, leader.variant, workshop):
        leanest.refine()
    designs = [design for cutter in cutters for design in cutter.designs]
    distinct = {tuple(stage for stage, _ in d.staging.stages): d for d in reversed(designs)}
    return sorted(distinct.values(), key=_promise)


def tune(contest: Contest, designs: Sequence[Design]) -> None:
    """The leaders; then, only while nothing has come of them, the others."""
    if (shortlist := contest.shortlist(designs)) is not None:
        for design in shortlist:
            contest.enter_tuned(design)
        return
    before, leaders, workshop = len(contest.ranking), _leaders(designs), contest.workshop
    leaders += [d for d in designs if _much_leaner(d.variant, designs[0].variant, workshop)][:1]
    for design in dict.fromkeys(leaders):
        fewest = len(design.staging.stages) == min(len(d.staging.stages) for d in leaders)
        lean = _much_leaner(design.variant, designs[0].variant, workshop)
        if fewest or lean or design.score < _WORTH_TUNING * (workshop.best_us or math.inf):
            contest.enter_tuned(design)
        else:
            workshop.drop("its quick estimate is far above the best time")
    for design in itertools.islice((d for d in designs if d not in leaders), _DESIGNS_TUNED):
        if len(contest.ranking) == before and design.score < (workshop.best_us or 0):
            contest.enter_tuned(design)


def _promising(contest: Contest, variants: Sequence[Variant]) -> Iterator[Variant]:
    """The rewritten variants that pass the gate, the most promising first."""
    for variant in variants[1:]:
        if not contest.workshop.expired() and contest.is_safe(variant):
            yield variant


def _work(workshop: Workshop) -> Callable[[Variant], float]:
    return lambda variant: effort(variant.graph, workshop.target)


def _much_leaner(one: Variant, other: Variant, workshop: Workshop) -> bool:
    """Such a variant deserves tuning even if its quick schedules are poor."""
    return _work(workshop)(one) < _MUCH_LEANER * _work(workshop)(other)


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
