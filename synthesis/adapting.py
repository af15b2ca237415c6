"""Makes a stored winner's choices again, for its program at other sizes."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.synthesis.contest import Contest
from tilewright.synthesis.fusion import Design, fits_workspace
from tilewright.synthesis.outlines import outline, outlines
from tilewright.synthesis.rewrites import Variant
from tilewright.synthesis.staging import staged
from tilewright.synthesis.winner import Making, Winner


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
    if fits_workspace(staging, workshop) and contest.is_safe(variant):
        design = Design(variant, staging, making.merged, precedent.report["time_us"])
        contest.enter(design, contest.adapted(design, making.recipes))
