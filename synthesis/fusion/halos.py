"""Windows, padding, strides, shifts and flips of a tensor, as views of a region loaded once."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from tilewright.program.ir.index import ZERO, Index, least, total
from tilewright.program.ir.terms import Case, Read, Term, case, is_literal
from tilewright.synthesis.fusion.spans import Span, tightest

_WIDEST_SHIFT = 32  # reads that lie further apart are loaded each on its own
_WIDEST_STRIDE = 8
_FLIPPED = 3  # last axes, as many as a kernel of a convolution has
_LONG_ENOUGH = 64  # of an axis that could lie across the partitions


class HaloAxis(NamedTuple):
    """An axis of a region. It runs from `base`, which is a sum of the stage's axes, to `spread`
    beyond it."""

    base: Index
    spread: int

    def span(self, spans: Mapping[str, Span]) -> Span:
        """What these stretches of the stage's axes read of it."""
        steps = {name: self.base.factor(name) for name in self.base.free}
        ends = {name: spans[name].start + spans[name].size - 1 for name in steps}
        lowest = {name: spans[name].start if steps[name] > 0 else ends[name] for name in steps}
        last = total((spans[name].size - 1) * abs(step) for name, step in steps.items())
        most = sum((spans[name].most - 1) * abs(step) for name, step in steps.items())
        return Span(self.base.substitute(lowest), last + self.spread + 1, most + self.spread + 1)


class Halo(NamedTuple):
    """A term is `region` where each of the region's own axes has its value in `at`."""

    region: Term
    at: tuple[tuple[str, Index], ...]


Naming = Callable[[HaloAxis], str]


def halos_of(terms: Iterable[Term], extents: Mapping[str, int], name: Naming) -> dict[Term, Halo]:
    """A halo for each of the terms that has one. Reads that differ by a shift share a region."""
    found, alike = dict[Term, Halo | None](), dict[object, list[Read]]()
    for term in terms:
        if isinstance(term, Read):
            alike.setdefault((term.tensor, *(d.parts for d in term.index)), []).append(term)
        elif isinstance(term, Case):
            found[term] = padded_halo(term, extents, name)
    for reads in alike.values():
        spreads = _spreads(reads, extents)
        flips = _flips(reads[0], extents)
        for read in reads if spreads or flips or not _is_dense(reads[0], extents) else ():
            found[read] = _halo(read, (), _shifts(read, reads, spreads), flips, extents, name)
    return {term: halo for term, halo in found.items() if halo}


def padded_halo(term: Case, extents: Mapping[str, int], name: Naming) -> Halo | None:
    """For a read that is padded with a number."""
    if not (isinstance(term.then, Read) and is_literal(term.otherwise)):
        return None
    halo = _halo(term.then, term.guards, {}, _flips(term.then, extents), extents, name)
    if not halo:
        return None
    at = {_moving(one): Index.of(axis) - one.offset for axis, one in halo.at}
    at |= {-_moving(one): -Index.of(axis) + one.offset for axis, one in halo.at}
    if any(_moving(guard) not in at for guard in term.guards):
        return None
    guards = (at[_moving(guard)] + guard.offset for guard in term.guards)
    return halo._replace(region=case(guards, halo.region, term.otherwise))


def _moving(index: Index) -> Index:
    return Index(tuple(part for part in index.parts if Index.of(part[0]).free))


def _is_dense(read: Read, extents: Mapping[str, int]) -> bool:
    """Whether it takes each element of a box once, so that a region would save nothing."""
    return all(_is_tiling(digit, extents) for digit in read.index)


def _is_tiling(digit: Index, extents: Mapping[str, int]) -> bool:
    low, high = digit.ends(extents)
    return high - low + 1 == math.prod(extents[axis] for axis in digit.free)


def _flips(read: Read, extents: Mapping[str, int]) -> dict[int, int]:
    """By position in the index: how far a short axis near the end is read backwards. A transfer
    would move it an element at a time, so it is loaded forwards."""
    affine = {n: digit for n, digit in list(enumerate(read.index))[-_FLIPPED:] if digit.is_affine}
    backs = {n: digit.constant - digit.bounds(extents)[0] for n, digit in affine.items()}
    return {n: back for n, back in backs.items() if 0 < back <= _WIDEST_SHIFT}


def _spreads(reads: Sequence[Read], extents: Mapping[str, int]) -> dict[int, int]:
    """How far the reads lie apart, by position in their index. An axis of a region cannot lie
    across the partitions, so all but the last are left alone unless another axis can."""
    columns = zip(*([digit.constant for digit in read.index] for read in reads), strict=True)
    spreads = {n: max(c) - min(c) for n, c in enumerate(columns) if max(c) > min(c)}
    index = reads[0].index
    spreads = {n: s for n, s in spreads.items() if s <= _WIDEST_SHIFT and index[n].parts}
    still = (digit.variable for n, digit in enumerate(index) if n not in spreads)
    if any(axis and extents.get(axis, 0) >= _LONG_ENOUGH for axis in still):
        return spreads
    return {n: spread for n, spread in spreads.items() if n == len(index) - 1}


def _shifts(
    read: Read, reads: Sequence[Read], spreads: Mapping[int, int]
) -> dict[int, tuple[int, int]]:
    """By position in the index: how far the read is from the first, and the last is."""
    firsts = {n: min(other.index[n].constant for other in reads) for n in spreads}
    return {n: (read.index[n].constant - firsts[n], spread) for n, spread in spreads.items()}


def _halo(
    read: Read,
    guards: Sequence[Index],
    shifts: Mapping[int, tuple[int, int]],
    flips: Mapping[int, int],
    extents: Mapping[str, int],
    name: Naming,
) -> Halo | None:
    if sum(len(digit.parts) for digit in read.index) != len(read.free):
        return None
    guarded = {_moving(guard) * sign for guard in guards for sign in (1, -1)}
    index, at = list(read.index), []
    for n, digit in enumerate(read.index):
        base, (shift, spread) = Index(digit.parts) + flips.get(n, 0), shifts.get(n, (0, 0))
        strided = n == len(index) - 1 and any(1 < f <= _WIDEST_STRIDE for _, f in digit.parts)
        summed = len(digit.parts) > 1 and (n == len(index) - 1 or not _is_tiling(digit, extents))
        if summed or _moving(digit) in guarded or spread or strided or n in flips:
            if not digit.is_affine or (n not in flips and any(f < 0 for _, f in digit.parts)):
                return None
            axis = name(HaloAxis(base, spread))
            index[n] = Index.of(axis) + digit.constant - base.constant - shift
            at.append((axis, base + shift))
    return Halo(Read(read.tensor, tuple(index)), tuple(at)) if at else None


def unpadded(region: Case, spans: Mapping[str, Span], trips: Mapping[str, int]) -> dict[str, Span]:
    """The part of each guarded axis of a region's block that comes from the tensor."""
    inside: dict[str, Span] = {}
    for axis in sorted(frozenset().union(*(guard.free for guard in region.guards))):
        span, mine = spans[axis], [guard for guard in region.guards if guard.factor(axis)]
        firsts = [span.start + guard.constant for guard in mine if guard.factor(axis) > 0]
        stops = [Index.of(guard.constant + 1) for guard in mine if guard.factor(axis) < 0]
        start = span.start - tightest([ZERO, *firsts], trips)
        size = least(span.start + span.size, *stops) - start
        inside[axis] = Span(start, size, span.most if size.parts else size.constant)
    return inside
