"""Makes a stored winner's choices again, for its program at other sizes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tilewright.synthesis.fusion.search import Design, fits_workspace
from tilewright.synthesis.ranking.ranking import Ranking
from tilewright.synthesis.results.winner import Making, Winner
from tilewright.synthesis.rewrites.explore import Variant
from tilewright.synthesis.shape_key import outline, outlines


def adapt(ranking: Ranking, variants: Sequence[Variant], precedent: Winner) -> bool:
    """Whether the precedent's choices gave a proved kernel."""
    ranking.context.begin("adapting the nearest shape", share=1.0)
    wanted = outline(precedent.variant)
    variant = next((v for v in variants if outline(v.graph) == wanted), None)
    if variant is None or precedent.making is None:
        ranking.context.stats.drop("the rewrites of the nearest shape do not apply")
        return False
    with ranking.context.attempt():
        _enter(ranking, variant, precedent, precedent.making)
    return bool(ranking.candidates)


def _enter(ranking: Ranking, variant: Variant, precedent: Winner, making: Making) -> None:
    context, scheduler, old = ranking.context, ranking.scheduler, outlines(precedent.variant)
    kept = {old[node] for node in making.cuts}
    cuts = [node for node, digest in outlines(variant.graph).items() if digest in kept]
    staging = scheduler.partitioner(variant.graph, cuts, making.merged)
    context.stats.counts["designs"] += 1
    if fits_workspace(staging, context) and ranking.is_safe(variant):
        design = Design(variant, staging, making.merged, precedent.report["time_us"])
        adapted = partial(scheduler.adapt, recipes=making.recipes)
        ranking.enter(design, scheduler.schedules(design, adapted))
