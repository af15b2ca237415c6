"""How to fill a ranking: by the estimate alone, or by tuning and profiling."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

from tilewright.program.errors import InputError
from tilewright.program.ir.graph import Graph
from tilewright.synthesis.context.context import Context
from tilewright.synthesis.errors import Infeasible, NoProvedKernel
from tilewright.synthesis.fusion.cuts import MOST_FUSED, cuttable
from tilewright.synthesis.fusion.roofline import floor_us
from tilewright.synthesis.fusion.search import (
    Cutter,
    Design,
    Scorer,
    fits_workspace,
    unfused,
    workspace_bytes,
)
from tilewright.synthesis.legalize.support import WRITE_OTHERWISE, unsupported
from tilewright.synthesis.ranking.ranking import Ranking
from tilewright.synthesis.rewrites.cost_model import effort
from tilewright.synthesis.rewrites.explore import Variant, proved_variants
from tilewright.synthesis.rewrites.step import Move
from tilewright.verifier.floats.rules import Rule

_REWRITES_LOWERED = 4
_DESIGNS_TUNED = 3
_WORTH_TUNING = 1.5  # times the best quick score
_MUCH_LEANER = 0.7  # times the work of the variant that leads
_QUICK_QUESTIONS = 400  # about as many nodes as the heuristic may try to rewrite
_NEAR_FLOOR = 1.3  # the heuristic takes the first design whose estimate is within this


def variants_of(
    graph: Graph, context: Context, work: Callable[[Graph], float] | None = None
) -> list[Variant]:
    """The source comes first."""
    questions = itertools.count()
    most = math.inf if context.policy.strategy == "profile" else _QUICK_QUESTIONS

    def enough() -> bool:
        return next(questions) > most or context.budget.expired()

    def refused(move: Move, rule: Rule) -> None:
        context.stats.drop(f"{move.description}: {rule.broken}")

    found, given = [Variant(graph)], (context.target, context.solver, context.memo)
    if context.ablation.rewrites and not context.budget.expired():
        with context.attempt():
            found = proved_variants(graph, *given, enough, work, refused)
    context.stats.counts["variants"] += len(found)
    return found


def first_kernel(ranking: Ranking) -> Cutter:
    """Prove some kernel for the source as it is, whatever the time."""
    context, source = ranking.context, Variant(ranking.source)
    cutter = Cutter(source, ranking.scheduler)
    cutter.start()
    if any(map(ranking.enter_quickly, cutter.designs)):
        return cutter
    plain, reasons = _plain_design(source, ranking.scheduler), context.stats.dropped
    if plain and fits_workspace(plain.staging, context):
        if ranking.enter_quickly(plain, stands=True):
            return cutter
    elif plain and not cutter.designs:
        raise _too_little_workspace(cutter, plain)
    cutter.explore()
    if any(map(ranking.enter_quickly, sorted(cutter.designs, key=_promise))):
        return cutter
    raise NoProvedKernel(f"no kernel could be proved: {'; '.join(list(reasons)[-3:])}")


def _plain_design(source: Variant, scorer: Scorer) -> Design | None:
    context, lacking = scorer.context, None
    with context.attempt():
        try:
            return unfused(source, scorer)
        except Infeasible as error:
            lacking = str(error)
    if lacking and (context.solver.overruns or context.stats.bugs):
        cause = context.stats.bugs[0] if context.stats.bugs else "Z3 did not answer in time"
        raise NoProvedKernel(f"no kernel could be proved: {cause}")
    if lacking:
        raise unsupported(context.target, lacking, WRITE_OTHERWISE)
    return None


def _too_little_workspace(cutter: Cutter, plain: Design) -> InputError:
    limit = cutter.context.policy.workspace_limit
    least = min(cutter.least_workspace, workspace_bytes(plain.staging))
    cause = f"no kernel was found that needs at most {limit:,} bytes of workspace"
    remedy = f"Raise the workspace limit: the leanest design needs {least:,.0f} bytes."
    return InputError("workspace_limit", cause, remedy)


def by_estimate(ranking: Ranking, variants: Sequence[Variant]) -> None:
    """Prove the design that the estimate likes best among a few, with its quick schedules."""
    context = ranking.context
    context.begin("choosing by the estimate", share=1.0)
    near = _NEAR_FLOOR * floor_us(
        [variant.graph for variant in variants], ranking.scheduler.partitioner
    )
    rewritten = next(_promising(ranking, variants), variants[0])
    cutter = Cutter(min(variants[0], rewritten, key=_work(context)), ranking.scheduler)
    cutter.start()
    designs = cutter.designs
    if all(context.target.launch_us + design.score > near for design in designs):
        cutter.sample()
        designs = cutter.designs + _baseline_design(variants[0], ranking.scheduler)
    if not any(map(ranking.enter_quickly, sorted(designs, key=_promise))):
        first_kernel(ranking)


def _baseline_design(source: Variant, scorer: Scorer) -> list[Design]:
    """It is lowered for the report anyway."""
    with scorer.context.attempt():
        if len(cuttable(source.graph)) <= MOST_FUSED:
            design = unfused(source, scorer)
            return [design] if fits_workspace(design.staging, scorer.context) else []
    return []


def promising_designs(ranking: Ranking, variants: Sequence[Variant], own: Cutter) -> list[Design]:
    """Ways to cut the most promising variants into stages, the most promising first."""
    context, cutters = ranking.context, [own]
    for variant in itertools.islice(_promising(ranking, variants), _REWRITES_LOWERED):
        cutters.append(Cutter(variant, ranking.scheduler))
        cutters[-1].start()
    leader = min(cutters, key=lambda c: min(map(_promise, c.designs), default=(math.inf, 0)))
    if leader is not own and leader.designs:  # a better time spares trying cuts that cannot win
        ranking.enter_quickly(min(leader.designs, key=_promise))
    leader.refine()
    leanest = min(cutters, key=lambda cutter: _work(context)(cutter.variant))
    if _much_leaner(leanest.variant, leader.variant, context):
        leanest.refine()
    designs = [design for cutter in cutters for design in cutter.designs]
    distinct = {tuple(stage for stage, _ in d.staging.stages): d for d in reversed(designs)}
    return sorted(distinct.values(), key=_promise)


def tune(ranking: Ranking, designs: Sequence[Design]) -> None:
    """The leaders; then, only while nothing has come of them, the others."""
    if (shortlist := ranking.scheduler.shortlist(designs)) is not None:
        for design in shortlist:
            ranking.enter_tuned(design)
        return
    before, leaders, context = len(ranking.candidates), _leaders(designs), ranking.context
    leaders += [d for d in designs if _much_leaner(d.variant, designs[0].variant, context)][:1]
    for design in dict.fromkeys(leaders):
        fewest = len(design.staging.stages) == min(len(d.staging.stages) for d in leaders)
        lean = _much_leaner(design.variant, designs[0].variant, context)
        if fewest or lean or design.score < _WORTH_TUNING * (context.stats.best_us or math.inf):
            ranking.enter_tuned(design)
        else:
            context.stats.drop("its quick estimate is far above the best time")
    for design in itertools.islice((d for d in designs if d not in leaders), _DESIGNS_TUNED):
        if len(ranking.candidates) == before and design.score < (context.stats.best_us or 0):
            ranking.enter_tuned(design)


def _promising(ranking: Ranking, variants: Sequence[Variant]) -> Iterator[Variant]:
    """The rewritten variants that pass the gate, the most promising first."""
    for variant in variants[1:]:
        if not ranking.context.budget.expired() and ranking.is_safe(variant):
            yield variant


def _work(context: Context) -> Callable[[Variant], float]:
    return lambda variant: effort(variant.graph, context.target)


def _much_leaner(one: Variant, other: Variant, context: Context) -> bool:
    """Such a variant deserves tuning even if its quick schedules are poor."""
    return _work(context)(one) < _MUCH_LEANER * _work(context)(other)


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
