"""What must hold for a term to be defined, and the signs that settle most of it at a glance."""

from __future__ import annotations

from collections.abc import Iterator
from enum import IntEnum

from tilewright.program.ir.functions import Fact, having
from tilewright.program.ir.index import Index
from tilewright.program.ir.terms import (
    NOUGHT,
    ONE,
    Apply,
    Case,
    Number,
    Reduction,
    Symbol,
    Term,
    apply,
    case,
    substitute,
    subterms,
    unused,
)

REQUIRING = "requiring"  # its second argument, which is defined only where the first is not 0
EVERY = "?"  # begins the name of a variable for all of whose values a need must hold
_NOT_AT_0, _NOT_BELOW_0 = having(Fact.UNDEFINED_AT_ZERO), having(Fact.UNDEFINED_BELOW_ZERO)


class Sign(IntEnum):
    UNKNOWN = 0
    NONNEGATIVE = 1
    POSITIVE = 2


class Signs:
    """What a term's form shows about its sign, whatever the inputs and indices."""

    def __init__(self) -> None:
        self._known: dict[Term, Sign] = {}

    def __call__(self, term: Term) -> Sign:
        if term not in self._known:
            self._known[term] = self._derive(term)
        return self._known[term]

    def _derive(self, term: Term) -> Sign:
        match term:
            case Number(value):
                return Sign((value >= 0) + (value > 0))
            case Apply("exp") | Symbol("pi"):
                return Sign.POSITIVE
            case Apply("less" | "less_equal" | "equal" | "not_equal"):
                return Sign.NONNEGATIVE
            case Apply("sqrt", (x,)):
                return max(self(x), Sign.NONNEGATIVE)
            case Apply("multiply", (x, y)) if x is y:
                return max(self(x), Sign.NONNEGATIVE)
            case Apply("maximum", (x, y)):
                return max(self(x), self(y), Sign(y is -x or x is -y))
            case Apply("add", (x, y)):
                return max(self(x), self(y)) if self(x) and self(y) else Sign.UNKNOWN
            case Apply("where", (_, x, y)):
                return min(self(x), self(y))
            case Reduction(_, _, start, stop, body):
                length = stop - start
                return self(body) if not length.parts and length.constant > 0 else Sign.UNKNOWN
            case Apply("multiply" | "minimum" | "reciprocal" | "itself") | Case():
                return min(map(self, term.children))
        return Sign.UNKNOWN

    def of_sums(self, *terms: Term) -> Iterator[Term]:
        """Tests that state the signs of reductions as they were written, which expanding them
        hides."""
        free = frozenset().union(*(term.free for term in terms))
        for term in subterms(*terms):
            if isinstance(term, Reduction) and term.free <= free and (sign := self(term.body)):
                test = apply("less" if sign is Sign.POSITIVE else "less_equal", NOUGHT, term)
                yield case([term.stop - term.start - 1], test, ONE)


class DomainConditions:
    """The tests that are all true exactly where a term is defined. A branch that is not chosen
    need not be defined. Tests that signs settle are left out."""

    def __init__(self) -> None:
        self._sign = Signs()
        self._known: dict[Term, tuple[Term, ...]] = {}

    def __call__(self, term: Term) -> tuple[Term, ...]:
        if term not in self._known:
            needs = dict.fromkeys(self._derive(term))
            self._known[term] = tuple(need for need in needs if need is not ONE)
        return self._known[term]

    def _derive(self, term: Term) -> Iterator[Term]:
        match term:
            case Case(guards, then, otherwise):
                yield from (case(guards, need, ONE) for need in self(then))
                yield from (case(guards, ONE, need) for need in self(otherwise))
            case Apply("where", (test, then, otherwise)):
                yield from self(test)
                yield from (apply("where", test, need, ONE) for need in self(then))
                yield from (apply("where", test, ONE, need) for need in self(otherwise))
            case Reduction():
                yield from (_throughout(term, need) for need in self(term.body))
            case _:
                yield from (need for child in term.children for need in self(child))
                yield self._own(term)

    def _own(self, term: Term) -> Term:
        match term:
            case Apply(function, (x,)) if function in _NOT_AT_0 and self._sign(x) < Sign.POSITIVE:
                positive = function in _NOT_BELOW_0
                return apply("less", NOUGHT, x) if positive else apply("not_equal", x, NOUGHT)
            case Apply(function, (x,)) if function in _NOT_BELOW_0 and not self._sign(x):
                return apply("less_equal", NOUGHT, x)
            case Apply("power", (x, y)) if self._sign(x) is not Sign.POSITIVE:
                whole = apply("equal", apply("floor", y), y)
                at_most_0 = apply("where", x, whole, apply("less_equal", NOUGHT, y))
                return apply("where", apply("less", NOUGHT, x), ONE, at_most_0)
            case Apply(function, (test, _)) if function == REQUIRING:
                return test
            case Symbol("nan"):
                return NOUGHT
        return ONE


def _throughout(term: Reduction, need: Term) -> Term:
    if term.variable not in need.free:
        return case([term.stop - term.start - 1], need, ONE)
    each = Index.of(unused(EVERY, need.free))
    guards = [each - term.start, term.stop - each - 1]
    return case(guards, substitute(need, {term.variable: each}), ONE)
