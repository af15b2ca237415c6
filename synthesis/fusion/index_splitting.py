"""Splits the axes of a result until its element is free of guards and quotients."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache

from tilewright.program.ir.index import ZERO, Index, Quotient, total
from tilewright.program.ir.operators import At
from tilewright.program.ir.sizes import exact_quotient, lowest
from tilewright.program.ir.terms import Case, Read, Reduction, Term, case, substitute, subterms


@dataclass(frozen=True)
class Piece:
    """`result[index] = term`, for all values of `axes`."""

    axes: tuple[str, ...]
    index: At
    term: Term


@dataclass(frozen=True)
class Splitter:
    """`part(axis, role, extent)` names a new axis and enters it in `extents`. An `eager` splitter
    also splits an axis whose quotient is read beside a reduced one, as in a product's factor, and
    leaves a padded copy whole, since a processor masks its loads."""

    extents: Mapping[str, int]
    part: Callable[[str, str, int], str]
    eager: bool = False
    narrow: frozenset[str] = frozenset()  # tensors for which even an eager one splits a sum

    def pieces(self, whole: Piece) -> Iterator[Piece]:
        piece = Piece(whole.axes, whole.index, self._pruned(whole.term))
        parts = self._at_guard(piece) or self._at_quotient(piece) or self._in_sum(piece)
        if not parts:
            yield piece
        for part in parts:
            yield from self.pieces(part)

    def _pruned(self, term: Term) -> Term:
        @cache
        def visit(term: Term) -> Term:
            indices = tuple(map(self._index, term.indices))
            if not isinstance(term, Case):
                return term.rebuilt(tuple(map(visit, term.children)), indices)
            bounds = [guard.bounds(self.extents) for guard in indices]
            if any(high < 0 for _, high in bounds):
                return visit(term.otherwise)
            undecided = [guard for guard, (low, _) in zip(indices, bounds, strict=True) if low < 0]
            then = visit(term.then)
            return case(undecided, then, visit(term.otherwise) if undecided else term.then)

        return visit(term)

    def _index(self, index: Index) -> Index:
        def bound(quotient: Quotient) -> Index:
            whole, rest = self._index(quotient.dividend).split(quotient.divisor)
            low, high = (rest // quotient.divisor).bounds(self.extents)
            fixed = low == high and abs(low) <= 1
            return whole + (Index.of(low) if fixed else rest // quotient.divisor)

        parts = ((bound(a) if isinstance(a, Quotient) else Index.of(a)) * f for a, f in index.parts)
        return index if index.is_affine else total(parts) + index.constant

    def _replaced(
        self, piece: Piece, axis: str, start: int, *digits: tuple[str, int, int]
    ) -> Piece:
        """The piece with `axis = start + sum(digit * step)`; a digit is (role, extent, step)."""
        steps = {self.part(axis, role, n): step for role, n, step in digits if n != 1}
        value = {axis: total(Index.of(name) * step for name, step in steps.items()) + start}
        axes = tuple(new for old in piece.axes for new in (steps if old == axis else [old]))
        index = tuple(digit.substitute(value) for digit in piece.index)
        return Piece(axes, index, substitute(piece.term, value))

    def _cut(self, piece: Piece, axis: str, at: int) -> list[Piece]:
        before = self._replaced(piece, axis, 0, ("range", at, 1))
        return [before, self._replaced(piece, axis, at, ("range", self.extents[axis] - at, 1))]

    def _at_guard(self, piece: Piece) -> list[Piece]:
        if self.eager and _pads(piece.term):
            return []
        for term, index in _outer_indices(piece):
            if isinstance(term, Case) and len(index.free) == 1 and index.is_affine:
                (axis,) = index.free
                factor, offset = index.factor(axis), index.offset
                at = -(offset // factor) if factor > 0 else offset // -factor + 1
                if lowest(at) > 0 and lowest(self.extents[axis] - at) > 0:
                    return self._cut(piece, axis, at)
        return []

    def _at_quotient(self, piece: Piece) -> list[Piece]:
        atoms = [atom for _, index in _outer_indices(piece, self.eager) for atom, _ in index.parts]
        for atom in sorted((a for a in atoms if isinstance(a, Quotient)), key=lambda a: -a.divisor):
            axis = atom.dividend.variable
            if axis and exact_quotient(self.extents[axis], atom.divisor):
                return [self._digits(piece, axis, atom.divisor)]
        return []

    def _in_sum(self, piece: Piece) -> list[Piece]:
        """A sum over an axis with a quotient becomes one over each digit."""

        @cache
        def visit(term: Term) -> Term:
            term = term.rebuilt(tuple(map(visit, term.children)), term.indices)
            if not (isinstance(term, Reduction) and (base := self._base(term))):
                return term
            counts = {"high": self.extents[term.variable] // base, "low": base}
            high, low = (self.part(term.variable, *digit) for digit in counts.items())
            body = substitute(term.body, {term.variable: Index.of(high) * base + Index.of(low)})
            for axis in (low, high):
                body = Reduction("add", axis, ZERO, Index.of(self.extents[axis]), body)
            return body

        term = visit(piece.term)
        return [] if term is piece.term else [replace(piece, term=term)]

    def _base(self, summed: Reduction) -> int | None:
        axis, extent = summed.variable, self.extents[summed.variable]
        inside = list(subterms(summed.body))
        rebound = any(isinstance(term, Reduction) and term.variable == axis for term in inside)
        if summed.function != "add" or summed.stop != Index.of(extent) or rebound:
            return None
        if self.eager and self.narrow.isdisjoint(summed.tensors):
            return None
        atoms = (atom for term in inside for index in term.indices for atom, _ in index.parts)
        bases = (
            a.divisor for a in atoms if isinstance(a, Quotient) and a.dividend.variable == axis
        )
        return max(
            (base for base in bases if base != extent and exact_quotient(extent, base)),
            default=None,
        )

    def _digits(self, piece: Piece, axis: str, base: int) -> Piece:
        high = "high", self.extents[axis] // base, base
        return self._replaced(piece, axis, 0, high, ("low", base, 1))


def _pads(term: Term) -> bool:
    if not (isinstance(term, Case) and isinstance(term.then, Read) and term.otherwise.is_constant):
        return False
    return all(index.is_affine for index in (*term.guards, *term.then.index))


def _outer_indices(piece: Piece, parts: bool = False) -> Iterator[tuple[Term, Index]]:
    """The indices in the piece's term, or their parts, that depend on its own axes alone."""
    seen, stack = set(), [(piece.term, frozenset(piece.axes))]
    while stack:
        term, visible = state = stack.pop()
        if state not in seen:
            seen.add(state)
            atoms = (Index.of(atom) for index in term.indices for atom, _ in index.parts)
            yield from ((term, i) for i in (atoms if parts else term.indices) if i.free <= visible)
            inside = visible - {term.variable} if isinstance(term, Reduction) else visible
            stack += [(child, inside) for child in reversed(term.children)]
