"""Makes a stored winner's choices again, for its program at other sizes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tilewright.hardware.estimate import estimate
from tilewright.hardware.kernel import Buffer
from tilewright.synthesis.contest import Contest
from tilewright.synthesis.fusion import Design, fits_workspace
from tilewright.synthesis.lowering import lower
from tilewright.synthesis.nest import Namer
from tilewright.synthesis.outlines import outline, outlines
from tilewright.synthesis.recipes import counterpart, followed
from tilewright.synthesis.rewrites import Variant
from tilewright.synthesis.schedule import Schedule
from tilewright.synthesis.stages import Infeasible, Stage
from tilewright.synthesis.staging import staged
from tilewright.synthesis.winner import Making, Recipe, Winner
from tilewright.synthesis.workshop import Workshop


def adapt(contest: Contest, variants: Sequence[Variant], precedent: Winner) -> bool:
    """Whether the precedent's choices gave a proved kernel."""
    wanted = outline(precedent.variant)
    variant = next((v for v in variants if outline(v.graph) == wanted), None)
    if variant is None or precedent.making is None:
        contest.workshop.drop("the rewrites of the nearest shape do not apply")
        return False
    with contest.workshop.attempt():
        _enter(contest, variant, precedent, precedent.making)
    return bool(contest.ranking)


def _enter(contest: Contest, variant: Variant, precedent: Winner, making: Making) -> None:
    workshop, old = contest.workshop, outlines(precedent.variant)
    kept = {old[node] for node in making.cuts}
    cuts = [node for node, digest in outlines(variant.graph).items() if digest in kept]
    staging = staged(variant.graph, cuts, workshop.target, making.merged)
    workshop.counts["designs"] += 1
    if fits_workspace(staging, workshop) and contest.is_safe(variant.graph):
        design = Design(variant, staging, making.merged, precedent.report["time_us"])
        schedules = contest.within_range(design, lambda s: _adapted(s, making.recipes, workshop))
        contest.enter(design, schedules)


def _adapted(stage: Stage, recipes: Sequence[Recipe], workshop: Workshop) -> Schedule:
    """An axis that was one block may stay one block, or keep that block's size."""
    if (position := counterpart(stage, recipes)) is None:
        raise Infeasible("a stage has no counterpart at the nearest shape")
    recipe = recipes[position]
    selector = workshop.selector(stage, recipe.narrow, workshop.bans_in(stage))
    cut = {axis: size for axis, size in recipe.blocks.items() if axis not in recipe.whole}
    options = [followed(recipe, selector, blocks, True) for blocks in (cut, recipe.blocks)]
    workshop.counts["enumerated"] += len(options)
    return min(options, key=_estimated)


def _estimated(schedule: Schedule) -> float:
    stage, target = schedule.selector.stage, schedule.selector.target
    buffers = {name: Buffer(name, target.main_memory.name, *t) for name, t in stage.tensors}
    try:
        found = estimate(lower(schedule, buffers, Namer()).body, target)
    except Infeasible:
        return math.inf
    return math.inf if found.overflow else found.time
