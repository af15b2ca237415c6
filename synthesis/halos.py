"""Windows and padding over a tensor, seen as views of one region that is loaded once."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from tilewright.program.index import Index
from tilewright.program.terms import Case, Read, Term, case
from tilewright.synthesis.patterns import is_literal


class Halo(NamedTuple):
    """A term is `region` where each of the region's own axes has its value in `at`."""

    region: Term
    at: tuple[tuple[str, Index], ...]


def halo_of(term: Term, new_axis: Callable[[Index], str]) -> Halo | None:
    """For a read, perhaps padded with a number, in which several axes run along one of the
    tensor's or padding guards one. `new_axis` names an axis for a sum of others."""
    read, guards = term, tuple[Index, ...]()
    if isinstance(term, Case) and is_literal(term.otherwise):
        read, guards = term.then, term.guards
    if not isinstance(read, Read) or not all(digit.is_affine for digit in read.index):
        return None
    guarded = {parts for guard in guards for parts in (guard.parts, (-guard).parts)}
    sums = [Index(d.parts) for d in read.index if len(d.parts) > 1 or d.parts in guarded]
    distinct = sum(len(digit.parts) for digit in read.index) == len(read.free)
    rising = all(factor > 0 for one in sums for _, factor in one.parts)
    explained = {parts for one in sums for parts in (one.parts, (-one).parts)} >= guarded
    if not (sums and distinct and rising and explained):
        return None
    at = {new_axis(one): one for one in sums}

    def moved(index: Index) -> Index:
        for axis, one in at.items():
            if sign := {one.parts: 1, (-one).parts: -1}.get(index.parts):
                return Index.of(axis) * sign + index.constant
        return index

    region: Term = Read(read.tensor, tuple(map(moved, read.index)))
    if isinstance(term, Case):
        region = case(map(moved, guards), region, term.otherwise)
    return Halo(region, tuple(at.items()))


def unpadded(region: Case, extents: Mapping[str, int]) -> dict[str, range]:
    """The part of each guarded axis of a region that comes from the tensor."""
    box: dict[str, range] = {}
    for guard in region.guards:
        ((axis, sign),) = guard.parts
        now = box.get(str(axis), range(extents[str(axis)]))
        if sign > 0:
            box[str(axis)] = range(max(now.start, -guard.constant), now.stop)
        else:
            box[str(axis)] = range(now.start, min(now.stop, guard.constant + 1))
    return box
