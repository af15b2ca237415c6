"""Makes a stored winner's choices again, for its program at other sizes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tilewright.synthesis.fusion.search import FusionPlan, fits_workspace
from tilewright.synthesis.ranking.ranking import Ranking
from tilewright.synthesis.results.winner import Construction, Winner
from tilewright.synthesis.rewrites.explore import Variant
from tilewright.synthesis.shape_key import outline, outlines


def adapt(ranking: Ranking, variants: Sequence[Variant], nearest: Winner) -> bool:
    """Whether the nearest shape's choices gave a proved kernel."""
    ranking.context.begin("adapting the nearest shape", share=1.0)
    wanted = outline(nearest.variant)
    variant = next((v for v in variants if outline(v.graph) == wanted), None)
    if variant is None or nearest.construction is None:
        ranking.context.stats.drop("the rewrites of the nearest shape do not apply")
        return False
    with ranking.context.attempt():
        _enter(ranking, variant, nearest, nearest.construction)
    return bool(ranking.candidates)


def _enter(ranking: Ranking, variant: Variant, nearest: Winner, construction: Construction) -> None:
    context, scheduler, old = ranking.context, ranking.scheduler, outlines(nearest.variant)
    kept = {old[node] for node in construction.cuts}
    cuts = [node for node, digest in outlines(variant.graph).items() if digest in kept]
    partition = scheduler.partitioner(variant.graph, cuts, construction.merged)
    context.stats.counts["designs"] += 1
    if fits_workspace(partition, context) and ranking.is_safe(variant):
        fusion = FusionPlan(variant, partition, construction.merged, nearest.report["time_us"])
        adapted = partial(scheduler.adapt, traces=construction.traces)
        ranking.enter(fusion, scheduler.schedules(fusion, adapted))
