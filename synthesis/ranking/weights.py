"""Chooses what is done to a program's weights once, so that its kernel has the least to do."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

from tilewright.program.ir.graph import Graph
from tilewright.synthesis.context.context import Context
from tilewright.synthesis.fusion.roofline import floor_us
from tilewright.synthesis.fusion.search import FusionSearch
from tilewright.synthesis.ranking.ranking import Ranking, WeightSplit
from tilewright.synthesis.ranking.strategies import variants_of
from tilewright.synthesis.rewrites.constant_weights import relaid, split
from tilewright.synthesis.rewrites.cost_model import work_ns
from tilewright.synthesis.rewrites.explore import Variant
from tilewright.synthesis.schedulers.base import AnyScheduler
from tilewright.verifier.proving import prove_rewrite
from tilewright.verifier.verdicts import Proved

_VARIANTS_SPLIT = 3  # by the search; the heuristic takes one


def best_split(source: Graph, weights: Sequence[int], context: Context) -> WeightSplit:
    context.begin("preparing the weights", share=0.3)
    ranking = Ranking(source, context)

    def work(graph: Graph) -> float:
        """The floor counts the bytes that the kernel reads, which preparing can shrink or swell."""
        rest = split(graph, weights).rest
        return work_ns(rest, context.target) + 1e3 * floor_us([rest], ranking.scheduler.partitioner)

    variants = sorted(variants_of(source, context, work), key=lambda v: work(v.graph))
    safe = (v for v in variants if not v.derivation or ranking.is_safe(v))
    count = _VARIANTS_SPLIT if context.policy.strategy == "profile" else 1
    chosen = itertools.islice(safe, count)
    found = [one for v in chosen for one in weight_splits(v, weights, ranking.scheduler)]
    if len(found) > 1:
        found.sort(key=lambda one: _quick_score(one.parts.rest, ranking.scheduler))
    return found[0] if found else WeightSplit(split(source, weights))


def weight_splits(
    variant: Variant, weights: Sequence[int], scheduler: AnyScheduler
) -> Iterator[WeightSplit]:
    """With the weights laid out for their products, and as they are."""
    solver, widths = scheduler.context.solver, scheduler.panel_widths
    each = (relaid(variant.graph, weights, widths, groups) for groups in (scheduler.dot_groups, {}))
    laid = {graph: (kept, layouts) for graph, layouts, kept in each if layouts}
    options = [(split(graph, weights, kept), layouts) for graph, (kept, layouts) in laid.items()]
    for parts, more in (*options, (split(variant.graph, weights), [])):
        steps = (*variant.derivation, *more)
        verdicts = [prove_rewrite(s.before, s.after, s.leaves, solver) for s in steps]
        proofs = tuple(verdict for verdict in verdicts if isinstance(verdict, Proved))
        if len(proofs) == len(steps):
            yield WeightSplit(parts, steps, proofs, variant)


def _quick_score(rest: Graph, scheduler: AnyScheduler) -> float:
    if scheduler.context.budget.expired():
        return math.inf
    search = FusionSearch(Variant(rest), scheduler)
    search.sample() if scheduler.panel_widths else search.start()  # panels force some cuts
    return min((f.score * scheduler.skew(f) for f in search.fusions), default=math.inf)
