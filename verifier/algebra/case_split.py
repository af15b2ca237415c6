"""Removes guards and quotients from terms, by cutting ranges into pieces and proofs into cases.

Of quotients, it trusts only that each number has one quotient and one remainder."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from functools import cache

from tilewright.program.ir.index import ZERO, Index, Quotient
from tilewright.program.ir.operators import At
from tilewright.program.ir.terms import (
    NOUGHT,
    ONE,
    Apply,
    Case,
    Link,
    Number,
    Position,
    Reduction,
    Term,
    apply,
    case,
    reduction,
    substitute,
    subterms,
    unused,
)
from tilewright.verifier.algebra.laws import bottom_up
from tilewright.verifier.algebra.polynomial import sum_of
from tilewright.verifier.smt import text
from tilewright.verifier.smt.context import Context

Terms = tuple[Term, ...]
_MOST_PHASES = 16
_LONGEST_SUM = 4


def cases(terms: Terms, context: Context) -> Iterator[tuple[Terms, Context]]:
    """Contexts that cover this one, each with terms that are equal to these in it."""
    guarded = tuple(_cut(bottom_up(term, _guarded), context) for term in terms)
    yield from _cases(guarded, context, frozenset())


def _cases(
    terms: Terms, context: Context, tried: frozenset[Index]
) -> Iterator[tuple[Terms, Context]]:
    free = frozenset().union(*(term.free for term in terms))
    guard = next((g for g in _guards(*terms) if g.free <= free and g not in tried), None)
    if guard is None:
        yield terms, context
        return
    for side in (guard, -guard - 1):
        if context.proves(text.nonnegative(-side - 1), f"{side} is negative"):
            continue
        inside, pinned = context.assuming(text.nonnegative(side)), {}
        if inside.proves(text.equal(side, ZERO), f"{side} is 0"):
            units = [(a, n) for a, n in side.parts if isinstance(a, str) and abs(n) == 1]
            pinned = {name: Index.of(name) - side * n for name, n in units[:1]}
        narrowed = tuple(inside.simplify(substitute(term, pinned)) for term in terms)
        yield from _cases(narrowed, inside, tried | {guard})


def _guards(*terms: Term) -> Iterator[Index]:
    return (guard for term in subterms(*terms) if isinstance(term, Case) for guard in term.guards)


def _guarded(term: Term) -> Term:
    """Writes a comparison of positions as guards, and gives each guard a case of its own."""
    match term:
        case Case(guards, then, otherwise):
            for guard in guards:
                then = case([guard], then, otherwise)
            return then
        case Apply("where", (Case(guards, Number(yes), Number(no)), then, otherwise)):
            return case(guards, then if yes else otherwise, then if no else otherwise)
        case Apply("less" | "less_equal" | "equal" | "not_equal" as test, (x, y)):
            if (gap := as_index(y - x)) is None:
                return term
            if test.startswith("less"):
                return case([gap - 1 if test == "less" else gap], ONE, NOUGHT)
            same, other = (ONE, NOUGHT) if test == "equal" else (NOUGHT, ONE)
            return case([gap], case([-gap], same, other), other)
    return term


def as_index(term: Term) -> Index | None:
    if term.tensors:
        return None
    match term:
        case Position(index):
            return index
        case Number(value) if value.denominator == 1:
            return Index.of(int(value))
        case Apply("add" | "multiply" as function, arguments):
            x, y = sorted(map(as_index, arguments), key=lambda i: -1 if i is None else len(i.parts))
            if x is not None and y is not None and (function == "add" or not x.parts):
                return x + y if function == "add" else y * x.constant
    return None


def _cut(term: Term, context: Context) -> Term:
    """The term, with no guard left that depends on a bound variable in a linear way."""

    @cache
    def visit(term: Term) -> Term:
        if isinstance(term, Case):
            (guard,), then, otherwise = term.guards, term.then, term.otherwise
            return _branch(guard, context, lambda c: _cut(then, c), lambda c: _cut(otherwise, c))
        if isinstance(term, Reduction) and any(map(_is_irregular, subterms(term))):
            return _cut_reduction(term, context)
        return term.rebuilt(tuple(map(visit, term.children)), term.indices)

    return visit(context.simplify(term))


def _is_irregular(term: Term) -> bool:
    return isinstance(term, Case) or not all(index.is_affine for index in term.indices)


def _branch(
    guard: Index,
    context: Context,
    then: Callable[[Context], Term],
    otherwise: Callable[[Context], Term],
) -> Term:
    holds = text.nonnegative(guard)
    if (taken := context.decide(holds, f"{guard} >= 0")) is not None:
        return then(context) if taken else otherwise(context)
    fails = text.negation(holds)
    return case([guard], then(context.assuming(holds)), otherwise(context.assuming(fails)))


def _cut_reduction(term: Reduction, context: Context) -> Term:
    taken = term.free | context.variables
    term = term.renamed(unused("k", taken))
    if digits := _in_digits(term, taken):
        return _cut(digits, context)
    inside = text.within(Index.of(term.variable) - term.start, term.stop - term.start)
    body = _cut(term.body, context.assuming(inside))
    return _pieces(term.rebuilt((body,), term.indices), context, frozenset())


def _in_digits(term: Reduction, taken: frozenset[str]) -> Term | None:
    """The reduction as two nested ones, if its variable is divided by a factor of its length."""
    length = term.stop - term.start
    if length.parts or term.variable in term.free or isinstance(term.body, Link):
        return None
    for atom in _quotients(term.body):
        base = atom.divisor // math.gcd(atom.dividend.factor(term.variable), atom.divisor)
        if 1 < base < length.constant and length.constant % base == 0:
            high = unused("k", taken | {term.variable})
            whole = term.start + Index.of(high) * base + Index.of(term.variable)
            body = substitute(term.body, {term.variable: whole})
            inner = Reduction(term.function, term.variable, ZERO, Index.of(base), body)
            return Reduction(term.function, high, ZERO, length // base, inner)
    return None


def _pieces(term: Term, context: Context, tried: frozenset[Index]) -> Term:
    """Cut a reduction's range wherever a guard in it changes."""
    if not isinstance(term, Reduction):
        return term
    function, variable, (start, stop), body = term.function, term.variable, term.indices, term.body
    point = next((point for point in _turning_points(term) if point not in tried), None)
    if point is None:
        digits = _in_digits(term, term.free | context.variables) if tried else None
        return _cut(digits, context) if digits else term

    def piece(start: Index, stop: Index, context: Context, body: Term = body) -> Term:
        if function == "add" and context.proves(text.equal(start, stop), "a piece is empty"):
            return NOUGHT
        part = context.simplify(reduction(function, variable, start, stop, body))
        return _pieces(part, context, tried | {point})

    def whole(context: Context) -> Term:
        return piece(start, stop, context)

    def halves(context: Context) -> Term:
        first = piece(start, point, context)
        if isinstance(body, Link):
            return piece(point, stop, context, body.starting(first))
        return apply(function, first, piece(point, stop, context))

    slack = int(function == "add")  # only a sum may have an empty piece
    return _branch(
        start - point - slack,
        context,
        whole,
        lambda c: _branch(point - stop - slack, c, whole, halves),
    )


def _turning_points(term: Reduction) -> Iterator[Index]:
    for guard in _guards(term.body):
        step = guard.factor(term.variable)
        rest = guard - Index.of(term.variable) * step
        if step and term.variable not in rest.free and rest.free <= term.free:
            yield -(rest // step) if step > 0 else rest // -step + 1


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
        if isinstance(term, Reduction) and term.function == "add":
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
        if isinstance(term, Reduction) and term.function == "add" and term.start == ZERO:
            count = 0 if term.stop.parts else term.stop.constant
            divisors = _divisors(Index.of(term.variable), term.body)
            if base := max((n for n in divisors if 1 < n < count and count % n == 0), default=0):
                low = unused("k", term.body.free | {term.variable})
                whole = {term.variable: Index.of(term.variable) * base + Index.of(low)}
                inner = Reduction("add", low, ZERO, Index.of(base), substitute(term.body, whole))
                return Reduction("add", term.variable, ZERO, Index.of(count // base), visit(inner))
        return term.rebuilt(tuple(map(visit, term.children)), term.indices)

    return visit(term)


def _quotients(*terms: Term) -> Iterator[Quotient]:
    atoms = (atom for term in subterms(*terms) for index in term.indices for atom, _ in index.parts)
    return (atom for atom in atoms if isinstance(atom, Quotient))


def _divisors(dividend: Index, *terms: Term) -> set[int]:
    return {atom.divisor for atom in _quotients(*terms) if atom.dividend == dividend}
