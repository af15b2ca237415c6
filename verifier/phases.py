"""Takes quotients out of indices: by cases on an element's position in a tile, and by writing a
sum as several. Trusted here is only that each number has one quotient and one remainder."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from functools import cache

from tilewright.program.index import ZERO, Index, Quotient
from tilewright.program.operators import At
from tilewright.program.terms import Fold, Term, substitute, subterms, unused
from tilewright.verifier.polynomials import sum_of

_MOST_PHASES = 16
_LONGEST_SUM = 4


def phases(at: At, *terms: Term) -> Iterator[At]:
    """`n * i + r` for each remainder `r`, in place of each coordinate `i` that the terms divide by
    `n`. Every position is one of these, for some `i`. Nothing if they divide none, or by much."""
    periods = [max(_divisors(i, *terms), default=1) for i in at]
    if 1 < math.prod(periods) <= _MOST_PHASES:
        for remainders in itertools.product(*map(range, periods)):
            yield tuple(i * n + r for i, n, r in zip(at, periods, remainders, strict=True))


def unrolled(term: Term) -> Term:
    """The term with each sum of a few terms written out."""

    @cache
    def visit(term: Term) -> Term:
        if isinstance(term, Fold) and term.function == "add":
            count = term.stop - term.start
            if not count.parts and 0 < count.constant <= _LONGEST_SUM:
                values = ({term.variable: term.start + n} for n in range(count.constant))
                return sum_of([visit(substitute(term.body, value)) for value in values])
        return term.rebuilt(tuple(map(visit, term.children)), term.indices)

    return visit(term)


def by_digits(term: Term) -> Term:
    """The term with a sum over each digit, in place of each sum whose variable it divides."""

    @cache
    def visit(term: Term) -> Term:
        if isinstance(term, Fold) and term.function == "add" and term.start == ZERO:
            count = 0 if term.stop.parts else term.stop.constant
            divisors = _divisors(Index.of(term.variable), term.body)
            if base := max((n for n in divisors if 1 < n < count and count % n == 0), default=0):
                low = unused("k", term.body.free | {term.variable})
                whole = {term.variable: Index.of(term.variable) * base + Index.of(low)}
                inner = Fold("add", low, ZERO, Index.of(base), substitute(term.body, whole))
                return Fold("add", term.variable, ZERO, Index.of(count // base), visit(inner))
        return term.rebuilt(tuple(map(visit, term.children)), term.indices)

    return visit(term)


def _divisors(dividend: Index, *terms: Term) -> set[int]:
    atoms = (atom for term in subterms(*terms) for index in term.indices for atom, _ in index.parts)
    return {a.divisor for a in atoms if isinstance(a, Quotient) and a.dividend == dividend}
