"""The pipeline: legalize, rewrite, partition, schedule, prove, profile and rank.

A `Ranking` does the last three to every kernel that is entered into it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tilewright.hardware.backend import backend_of
from tilewright.hardware.target import Target
from tilewright.program.ir.graph import Graph
from tilewright.synthesis.context.ablation import Ablation
from tilewright.synthesis.context.context import Context, opened
from tilewright.synthesis.context.memo import Memo
from tilewright.synthesis.context.statistics import Listener
from tilewright.synthesis.policy import Policy
from tilewright.synthesis.ranking.algorithms import AlgorithmSelection
from tilewright.synthesis.ranking.baseline import Baseline, baseline_for
from tilewright.synthesis.ranking.ranking import Ranking
from tilewright.synthesis.ranking.strategies import (
    by_estimate,
    first_kernel,
    promising_fusions,
    tune,
    variants_of,
)
from tilewright.synthesis.ranking.weights import WeightSplit, best_division
from tilewright.synthesis.results.adapting import adapt
from tilewright.synthesis.results.algorithms import with_algorithms
from tilewright.synthesis.results.report import Findings, Stop, prepared, winner_of
from tilewright.synthesis.results.winner import Winner
from tilewright.synthesis.rewrites.explore import Variant
from tilewright.synthesis.schedulers.base import Phase, legalize


def search(
    graph: Graph,
    target: Target,
    policy: Policy,
    *,
    weights: Sequence[int] = (),
    nearest: Winner | None = None,
    ablation: Ablation | None = None,
    memo: Memo | None = None,
    progress: Listener | None = None,
) -> Winner:
    """`weights` are the positions of the policy's `const` arguments. A `nearest` is the winner
    of the same program at other sizes, which is adapted if it can be."""
    source, readings = legalize(graph, target)
    backend_of(target).provenance()  # so that a missing compiler is not blamed on a candidate
    with opened(target, policy, progress, ablation, memo) as context:
        division = best_division(source, weights, context) if weights else None
        preparer = _preparer(division, context) if division else None
        ranking = Ranking(division.parts.rest if division else source, context)
        algorithms = AlgorithmSelection(source, context, weights, division)
        findings = _find(ranking, algorithms, nearest)
        if (other := algorithms.won and algorithms.won.division) and other is not division:
            division, preparer = other, _preparer(other, context)
        winner = winner_of(graph, findings, readings)
        if division and preparer:
            winner = prepared(winner, weights, division, preparer)
        return with_algorithms(winner, source, algorithms)


def _find(ranking: Ranking, algorithms: AlgorithmSelection, nearest: Winner | None) -> Findings:
    context, whole = ranking.context, algorithms.source
    thorough, first = context.policy.strategy == "profile", None
    if thorough and not nearest:
        context.begin("proving a first kernel", share=1.0)
        first = first_kernel(ranking)

    context.begin("rewriting", share=0.35)
    variants = variants_of(ranking.source, context)
    ranked = partial(_ranked, ranking, algorithms, variants)

    if nearest and adapt(ranking, [*variants, *algorithms.variants], nearest):
        return ranked(baseline_for(ranking, whole, tune=False), "adapted", nearest)
    if not thorough:
        by_estimate(ranking, variants)
        algorithms.challenge(ranking, share=1.0)
        return ranked(baseline_for(ranking, whole, tune=False), "heuristic")

    for phase, share in ranking.scheduler.phases.items():
        match phase:
            case Phase.PARTITION:
                context.begin("fusing", share)
                fusions = promising_fusions(ranking, variants, first or first_kernel(ranking))
            case Phase.BASELINE:
                baseline = baseline_for(ranking, whole, tune=True, share=algorithms.share(share))
            case Phase.TUNE:
                context.begin("tuning", algorithms.share(share))
                tune(ranking, fusions)
            case Phase.ALGORITHMS:
                algorithms.challenge(ranking, share)
    return ranked(baseline, "exhausted")


def _ranked(
    ranking: Ranking,
    algorithms: AlgorithmSelection,
    variants: Sequence[Variant],
    baseline: Baseline,
    stop: Stop,
    adapted: Winner | None = None,
) -> Findings:
    context, won = ranking.context, algorithms.settle(ranking)
    best = won.candidates[0]
    context.stats.conclude(best.profile.time_us)
    graphs = [variant.graph for variant in variants if won is ranking]
    stop = "budget" if context.budget.cuts or context.solver.overruns else stop
    return Findings(won, baseline, [*graphs, best.fusion.variant.graph], stop, adapted)


def _preparer(division: WeightSplit, context: Context) -> Winner:
    """The kernel that prepares the weights runs once, so it is neither tuned nor compared."""
    ranking = Ranking(graph := division.parts.preparing, context.aside())
    ranking.context.begin("rewriting", share=1.0)
    by_estimate(ranking, variants := variants_of(graph, ranking.context))
    return winner_of(graph, Findings(ranking, Baseline(), [v.graph for v in variants], "heuristic"))
