"""The search: a first proved kernel, then rewrites, fusion and tuning while the budget lasts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tilewright.hardware.native.compiler import find_compiler
from tilewright.hardware.target import Target
from tilewright.program.graph import Graph
from tilewright.synthesis.ablation import Ablation
from tilewright.synthesis.adapting import adapt
from tilewright.synthesis.algorithms.rivalry import Rivalry
from tilewright.synthesis.algorithms.standings import with_algorithms
from tilewright.synthesis.baseline import Baseline, baseline_of
from tilewright.synthesis.contests import contest_for
from tilewright.synthesis.legalizing import legalized
from tilewright.synthesis.policy import Memo, Policy
from tilewright.synthesis.preparing import Division, best_division
from tilewright.synthesis.report import Findings, Stop, prepared, winner_of
from tilewright.synthesis.strategies import (
    by_estimate,
    first_kernel,
    promising_designs,
    tune,
    variants_of,
)
from tilewright.synthesis.support import require_supported
from tilewright.synthesis.winner import Winner
from tilewright.synthesis.workshop import Listener, Workshop, opened


def search(
    graph: Graph,
    target: Target,
    policy: Policy,
    *,
    weights: Sequence[int] = (),
    precedent: Winner | None = None,
    ablation: Ablation | None = None,
    memo: Memo | None = None,
    progress: Listener | None = None,
) -> Winner:
    """`weights` are the positions of the policy's `const` arguments. A `precedent` is the winner
    of the same program at other sizes, which is adapted if it can be."""
    require_supported(graph, target)
    if target.processor:
        find_compiler()
    exact, readings = legalized(graph, target)
    with opened(target, policy, progress, ablation) as workshop:
        division = preparer = None
        if weights:
            workshop.begin("preparing the weights", share=0.3)
            division = best_division(exact, weights, workshop, memo)
            preparer = _preparer(division, workshop, memo)
        rivalry = Rivalry(exact, workshop, weights, division)
        rest = division.parts.rest if division else exact
        findings = _find(rest, exact, workshop, memo, precedent, rivalry)
        if (other := rivalry.won and rivalry.won.division) and other is not division:
            division, preparer = other, _preparer(other, workshop, memo)
        winner = winner_of(graph, findings, workshop, readings)
        if division and preparer:
            winner = prepared(winner, weights, division, preparer)
        return with_algorithms(winner, exact, rivalry)


def _preparer(division: Division, workshop: Workshop, memo: Memo | None) -> Winner:
    """It runs once, so it is neither tuned nor compared with a baseline."""
    graph = division.parts.preparing
    aside = workshop.aside(replace(workshop.policy, strategy="heuristic"))
    aside.begin("choosing by the estimate", share=1.0)
    by_estimate(contest := contest_for(graph, aside), variants := variants_of(graph, aside, memo))
    graphs = [variant.graph for variant in variants]
    return winner_of(graph, Findings(contest, Baseline(), graphs, "heuristic"), aside)


def _find(
    graph: Graph,
    whole: Graph,
    workshop: Workshop,
    memo: Memo | None,
    precedent: Winner | None,
    rivalry: Rivalry,
) -> Findings:
    """The baseline is that of the `whole` source, of which `graph` may be only a part."""
    contest, searching = contest_for(graph, workshop), workshop.policy.strategy == "profile"
    own = None
    if searching and not precedent:
        workshop.begin("proving a first kernel", share=1.0)
        own = first_kernel(contest)
    workshop.begin("rewriting", share=0.35)
    variants = variants_of(graph, workshop, memo)

    def baseline(tuned: bool, share: float = 0.7) -> Baseline:
        workshop.begin("tuning the baseline" if tuned else "timing the baseline", share)
        competes = whole is graph
        return baseline_of(contest if competes else contest_for(whole, workshop), tuned, competes)

    def findings(stop: Stop, compared: Baseline) -> Findings:
        won = rivalry.settle(contest)
        workshop.conclude(won.ranking[0].profile.time_us)
        graphs = [variant.graph for variant in variants if won is contest]
        graphs.append(won.ranking[0].design.variant.graph)
        cut_short = workshop.cuts or workshop.solver.overruns
        return Findings(won, compared, graphs, "budget" if cut_short else stop, adapted)

    adapted = None
    if precedent:
        workshop.begin("adapting the nearest shape", share=1.0)
        if adapt(contest, [*variants, *rivalry.variants], adapted := precedent):
            return findings("adapted", baseline(tuned=False))
        adapted = None
    if not searching:
        workshop.begin("choosing by the estimate", share=1.0)
        by_estimate(contest, variants)
        rivalry.challenge(contest, share=1.0)
        return findings("heuristic", baseline(tuned=False))
    workshop.begin("fusing", share=0.3 if workshop.target.processor else 0.55)
    designs = promising_designs(contest, variants, own or first_kernel(contest))
    if workshop.target.processor:  # the baseline takes over what is measured on its stages
        workshop.begin("tuning", share=rivalry.share(0.7))
        tune(contest, designs)
        rivalry.challenge(contest, share=0.72)
        return findings("exhausted", baseline(tuned=True, share=0.8))
    compared = baseline(tuned=True, share=rivalry.share(0.7))
    workshop.begin("tuning", share=rivalry.share(0.95))
    tune(contest, designs)
    rivalry.challenge(contest, share=0.95)
    return findings("exhausted", compared)
