"""Masks that compare positions: how a stage writes them, and which tiles they let it skip."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

from tilewright.program.ir.index import ZERO, Index, least, options_of
from tilewright.program.ir.sizes import highest, usual
from tilewright.program.ir.terms import (
    IDENTITIES,
    NOUGHT,
    Apply,
    Case,
    Position,
    Reduction,
    Term,
    apply,
    bottom_up,
    subterms,
)
from tilewright.synthesis.fusion.guards import guarded, vanished
from tilewright.synthesis.fusion.spans import Span, tightest

_GRID = 2**20


def selection(place: Term, then: Term, otherwise: Term) -> Term:
    return apply("where", apply("less_equal", NOUGHT, place), then, otherwise)


def with_plain_masks(term: Term) -> Term:
    """Each choice by position becomes one selection for each of its guards. A product with a mask
    stays one, since 0 times NaN is NaN, unless a reduction can skip what the mask hides."""

    def step(term: Term) -> Term:
        if not isinstance(term, Case):
            return term
        selected = term.then
        for guard in term.guards:
            selected = selection(Position(guard), selected, term.otherwise)
        return selected

    kinds = set(map(type, subterms(term)))
    if Position not in kinds or Case in kinds:
        return term
    reduced = {part.variable for part in subterms(term) if isinstance(part, Reduction)}
    return bottom_up(guarded(term, reduced), step)


def guard_of(term: Term) -> Index | None:
    """If the term is a selection, what is at least 0 where it takes its second argument."""
    match term:
        case Apply("where", (Apply("less_equal", (zero, Position(guard))), _, _)) if zero is NOUGHT:
            return guard
    return None


def supports(terms: Sequence[Term], loops: Sequence[str]) -> dict[str, list[Index]]:
    """For axes that are only reduced: guards outside which every element is the identity."""
    found: dict[str, list[Index]] = {}
    for guard in dict.fromkeys(filter(None, map(guard_of, terms))):
        if len(reduced := guard.free - set(loops)) == 1 and len(guard.free) > 1:
            (axis,) = reduced
            reductions = (t for t in terms if isinstance(t, Reduction) and t.variable == axis)
            if abs(guard.factor(axis)) == 1 and all(_vanishes(r, guard) for r in reductions):
                found.setdefault(axis, []).append(guard)
    return found


def _vanishes(reduction: Reduction, guard: Index) -> bool:
    @cache
    def masked(term: Term) -> Term:
        if reduction.variable not in term.free:
            return term
        children = tuple(map(masked, term.children))
        if (own := guard_of(term)) and (own == guard or children[1] is children[2]):
            return children[2]
        return term.rebuilt(children, term.indices)

    is_scan = bool(reduction.stop.free)
    return not is_scan and vanished(masked(reduction.body)) is IDENTITIES[reduction.function]


def share_kept(guards: Sequence[Index], extents: Mapping[str, int]) -> float:
    """Of all positions, those at which every guard holds: counted on a grid if they are many."""
    axes = sorted(frozenset().union(*(guard.free for guard in guards)))
    points = round(_GRID ** (1 / len(axes)))
    lengths = (usual(extents[axis]) for axis in axes)
    steps = (np.linspace(0, n - 1, min(n, points)).round() for n in lengths)
    grid = dict(zip(axes, np.meshgrid(*steps, indexing="ij", sparse=True), strict=True))
    values = (
        sum(g.factor(axis) * at for axis, at in grid.items()) + usual(g.offset) for g in guards
    )
    return float(np.mean(np.logical_and.reduce([np.asarray(value) >= 0 for value in values])))


def _ends(guard: Index, axis: str, spans: Mapping[str, Span], unit: int) -> tuple[Index, Index]:
    """The stretch of the axis, in whole units, over which the guard changes in this block."""
    sign, others = guard.factor(axis), guard - Index.of(axis) * guard.factor(axis)
    corner = others.substitute({name: spans[name].start for name in others.free}) * -sign
    reaches = [others.factor(name) * -sign * (spans[name].most - 1) for name in others.free]
    first = corner + sum(min(reach, 0) for reach in reaches)
    last = corner + sum(max(reach, 0) for reach in reaches)
    return first // unit, last // unit + 1


def unmasked(
    axis: str,
    extent: int,
    guards: Sequence[Index],
    spans: Mapping[str, Span],
    unit: int,
    trips: Mapping[str, int],
) -> Span:
    """The part of the axis that these blocks of the others need. It starts at a whole unit."""
    starts, stops = [ZERO], [Index.of(extent)]
    for guard in guards:
        first, stop = _ends(guard, axis, spans, unit)
        if first.is_affine and guard.factor(axis) > 0:
            starts.append(-first)
        elif stop.is_affine and guard.factor(axis) < 0:
            stops.append(stop * unit)
    start = tightest(starts, trips) * -unit
    size = least(tightest(stops, trips) - start)
    fewest, most = size.bounds(trips)
    return (
        Span(start, size, extent if most >= highest(extent) else most)
        if fewest > 0
        else Span.whole(extent)
    )


def edge(
    guard: Index, axis: str, spans: Mapping[str, Span], unit: int, trips: Mapping[str, int]
) -> Span | None:
    """The part of an `unmasked` span outside which the guard surely holds."""
    span, (first, stop) = spans[axis], _ends(guard, axis, spans, unit)
    if not first.is_affine or (width := (stop - first) * unit).parts or not span.size.parts:
        return None
    start = span.start if guard.factor(axis) > 0 else first * unit
    size = tightest(options_of(least(width, span.start + span.size - start)), trips)
    inside = (start - span.start).bounds(trips)[0] >= 0 and size.bounds(trips)[0] > 0
    return Span(start, size, width.constant) if inside else None
