"""What a term means in real numbers alone: its value, where it is infinite, and what must hold for
it to be defined."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from fractions import Fraction
from functools import cache, lru_cache, reduce
from typing import NamedTuple

from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.functions import FUNCTIONS, IN_ONE_STEP, ROUNDED_TO, Fact, having
from tilewright.program.ir.index import Index
from tilewright.program.ir.terms import (
    INFINITY,
    NOUGHT,
    ONE,
    Apply,
    Case,
    Number,
    Read,
    Reduction,
    Symbol,
    Term,
    apply,
    case,
    number,
    substitute,
    subterms,
    unused,
)
from tilewright.verifier.logic.formulas import at_most, equal, less
from tilewright.verifier.logic.laws import HUGE
from tilewright.verifier.logic.lemmas import Obligation, Prover, require
from tilewright.verifier.smt.context import Context
from tilewright.verifier.verdicts import Unproved

REQUIRING = "requiring"  # its second argument, which is defined only where the first is not 0
EVERY = "?"  # begins the name of a variable for all of whose values a need must hold
LARGEST = number(Fraction(DType.F32.largest))
FINITE_IDENTITIES = {"maximum": -LARGEST, "minimum": LARGEST}
_NOT_AT_0, _NOT_BELOW_0 = having(Fact.UNDEFINED_AT_ZERO), having(Fact.UNDEFINED_BELOW_ZERO)
Guarded = tuple[tuple[Index, ...], Term]  # a test, which must hold where the guards do


class Hazards(NamedTuple):
    """What a value may be, other than a real number."""

    low: bool = True
    high: bool = True
    undefined: bool = True

    def read(self, tensor: str, at: tuple[Index, ...]) -> Term:
        """An element of a tensor that holds such values."""
        low, high, defined = (Read(f"{tensor} {flag}", at) for flag in ("low", "high", "defined"))
        value = apply("where", high, INFINITY, Read(tensor, at)) if self.high else Read(tensor, at)
        value = apply("where", low, -INFINITY, value) if self.low else value
        return Apply(REQUIRING, (defined, value)) if self.undefined else value


def require_refinement(
    source: Term,
    other: Term,
    context: Context,
    prover: Prover,
    claim: str,
    limit: Term | None = None,
) -> Hazards:
    """Wherever `source` is defined so is `other`, and they are equal.

    A kernel gives a `limit` that no operand of an extreme passes: `HUGE`, or `LARGEST` if it starts
    extremes from there. Its values must be equal even where the source is undefined."""
    fixed = context.variables | source.free | other.free
    bound = {term.variable for term in subterms(source, other) if isinstance(term, Reduction)}
    meaning = _Meaning(limit or HUGE, fixed | bound)
    givens, needs = (
        {case(*n, ONE): why for n, why in meaning.needs(t).items()} for t in (source, other)
    )
    base, parts = Obligation(ONE, tuple(givens), fixed, context, claim), meaning.parts(source)
    for sides in zip(parts.exact, meaning.parts(other).exact, strict=True):
        if sides[0] is not sides[1]:
            require(base._replace(goal=equal(*sides), givens=() if limit else base.givens), prover)
    for need in (need for need in needs if need not in givens):
        defined = f"{claim}, and its {needs[need]} is defined"
        require(base._replace(goal=need, claim=defined, is_need=True), prover)
    return Hazards(parts.low is not NOUGHT, parts.high is not NOUGHT, bool(givens))


@lru_cache(maxsize=4096)
def with_limit(guess: Term, limit: Term) -> Term:
    """A term from the prover, made to mean the same however it is simplified later."""
    if guess is HUGE:
        raise Unproved("an invariant names the stand-in for an infinity")
    term = guess.rebuilt(tuple(with_limit(child, limit) for child in guess.children), guess.indices)
    clamps = limit is LARGEST and (function := getattr(term, "function", "")) in FINITE_IDENTITIES
    return apply(function, FINITE_IDENTITIES[function], term) if clamps else term


class _Parts(NamedTuple):
    """`-inf` where `low` is 1, `inf` where `high` is 1, and `value` where both are 0."""

    value: Term
    low: Term = NOUGHT
    high: Term = NOUGHT

    @property
    def infinite(self) -> Term:
        return _any(self.low, self.high)

    @property
    def exact(self) -> tuple[Term, ...]:
        return _where(self.infinite, NOUGHT, self.value), self.low, self.high


def _any(x: Term, y: Term) -> Term:
    return ONE if ONE in (x, y) else x + y if NOUGHT in (x, y) else apply("maximum", x, y)


def _all(x: Term, y: Term) -> Term:
    return NOUGHT if NOUGHT in (x, y) else x * y if ONE in (x, y) else apply("minimum", x, y)


def _where(test: Term, x: Term, y: Term) -> Term:
    return y if x is y or test is NOUGHT else x if test is ONE else apply("where", test, x, y)


def _never(flag: Term) -> Term:
    return ONE if flag is NOUGHT else equal(flag, NOUGHT)


def _sign(term: Term) -> int:
    """1 or -1 if the term's form shows that it has that sign, else 0."""
    match term:
        case Number(value):
            return (value > 0) - (value < 0)
        case Apply("exp") | Symbol("pi"):
            return 1
        case Apply("log", (Number(value),)) if value > 0:
            return _sign(number(value - 1))
        case Apply("multiply", (left, right)):
            return _sign(left) * _sign(right)
        case Apply("reciprocal" | "sqrt" as function, (x,)):
            return _sign(x) if function == "reciprocal" else max(_sign(x), 0)
    return 0


def _factor_sign(x: _Parts) -> int:
    return _sign(x.value) if x.infinite is NOUGHT else 0


class _Meaning:
    def __init__(self, limit: Term, taken: frozenset[str]) -> None:
        self._limit, self._taken = limit, taken
        self._derived, self._bounded = cache(self._derive), cache(self._bound)
        self.needs = cache(lambda term: dict(self._needs(term)))

    def parts(self, term: Term) -> _Parts:
        return self._derived(term)[0]

    def _derive(self, term: Term) -> tuple[_Parts, Term]:
        """Also what the term itself needs of its operands."""
        function = getattr(term, "function", "")
        parts = [*map(self.parts, term.children)]
        clamped = self._limit is LARGEST and isinstance(term, Reduction)
        finite = all(part.infinite is NOUGHT for part in parts)
        values, lows, highs = zip(*parts, strict=True) if parts else ((), (), ())

        def over(function: str, flags: tuple[Term, ...]) -> Term:
            if not isinstance(term, Reduction):
                return (_any if function == "maximum" else _all)(*flags)
            whole = Reduction(function, term.variable, term.start, term.stop, flags[0])
            return flags[0] if flags[0] in (NOUGHT, ONE) else whole

        match function, parts:
            case "", [] if term is INFINITY:
                return _Parts(NOUGHT, NOUGHT, ONE), ONE
            case "requiring", [test, x]:
                return x, test.value
            case "maximum" | "minimum", _ if not finite or clamped:
                dual = "minimum" if function == "maximum" else "maximum"
                low, high = over(dual, lows), over(function, highs)
                return _Parts(self._bounded(term, function), low, high), ONE
            case _ if finite:
                return _Parts(term.rebuilt(values, term.indices)), _domain(term, *values)
            case "", _ if isinstance(term, Case):
                branches = values, lows, highs
                return _Parts(*(term.rebuilt(both, term.indices) for both in branches)), ONE
            case "where", [test, x, y]:
                chosen = _where(test.infinite, ONE, test.value)
                return _Parts(*(_where(chosen, *both) for both in zip(x, y, strict=True))), ONE
            case "add", _:
                low, high = over("maximum", lows), over("maximum", highs)
                value = term.rebuilt(values, term.indices)
                return _Parts(value, low, high), _never(_all(low, high))
            case "multiply", [x, y] if sign := _factor_sign(x) + _factor_sign(y):
                low, high = (_any(*lows), _any(*highs))[::sign]
                return _Parts(apply(function, *values), low, high), ONE
            case "exp", [x]:
                return _Parts(_where(x.low, NOUGHT, apply("exp", x.value))), _never(x.high)
            case _, [x] if function in ROUNDED_TO and ROUNDED_TO[function].is_float:
                return x._replace(value=apply(function, x.value)), ONE
        if not isinstance(term, Apply):
            raise Unproved("an infinity may reach a scan")
        # Any other function of an infinity is unknown, and undefined unless it is finite.
        operands = tuple(value for part in parts for value in part.exact)
        if function == "multiply":  # which these decide, in either order
            operands = tuple(map(operator.add, *(part.exact for part in parts)))
        value, defined = (Apply(f"{function} {name}", operands) for name in ("value", "defined"))
        infinite = reduce(_any, (part.infinite for part in parts))
        value = _where(infinite, value, apply(function, *values))
        need = _where(infinite, defined, _domain(term, *values))
        judges = function in FUNCTIONS and FUNCTIONS[function].result == "bool"
        return _Parts(value), ONE if judges else need

    def _bound(self, term: Term, function: str) -> Term:
        """The operand of an extreme, with the limit in place of the infinity that it ignores."""
        if getattr(term, "function", "") == function:
            children = tuple(self._bounded(child, function) for child in term.children)
            return term.rebuilt(children, term.indices)
        x = self.parts(term)
        flag, end = (x.low, -self._limit) if function == "maximum" else (x.high, self._limit)
        return apply(function, end, _where(flag, end, x.value))

    def _needs(self, term: Term) -> Iterator[tuple[Guarded, str]]:
        """Each with the function that has it. A branch that is not chosen need not be defined."""
        for place, child in enumerate(term.children):
            for need, why in self.needs(child).items():
                yield from ((lifted, why) for lifted in self._lifted(term, place, *need))
        if (own := self._derived(term)[1]) is not ONE:
            yield ((), own), getattr(term, "function", "value").replace(REQUIRING, "read")

    def _lifted(
        self, term: Term, place: int, guards: tuple[Index, ...], test: Term
    ) -> list[Guarded]:
        match term:
            case Case():
                ways = [(-guard - 1,) for guard in term.guards] if place else [term.guards]
                return [((*way, *guards), test) for way in ways]
            case Apply("where", (chooser, *_)) if place:
                x = self.parts(chooser)
                options = (test, ONE) if place == 1 else (ONE, test)
                return [(guards, _where(_where(x.infinite, ONE, x.value), *options))]
            case Reduction(_, variable, start, stop):
                free = test.free.union(*(guard.free for guard in guards))
                if variable not in free:
                    return [((stop - start - 1, *guards), test)]
                k = {variable: Index.of(unused(EVERY, free | self._taken))}
                inside = k[variable] - start, stop - k[variable] - 1
                guards = tuple(guard.substitute(k) for guard in guards)
                return [((*inside, *guards), substitute(test, k))]
        return [(guards, test)]


def _domain(term: Term, *operands: Term) -> Term:
    match getattr(term, "function", ""), operands:
        case function, (_, y) if function in IN_ONE_STEP.values():
            return ONE if _sign(y) else apply("not_equal", y, NOUGHT)
        case _, (x, *_) if _sign(x) > 0:
            return ONE
        case "power", (x, y):
            at_most_0 = apply("where", x, equal(apply("floor", y), y), at_most(NOUGHT, y))
            return apply("where", less(NOUGHT, x), ONE, at_most_0)
        case function, (x,) if function in _NOT_AT_0:
            return less(NOUGHT, x) if function in _NOT_BELOW_0 else apply("not_equal", x, NOUGHT)
        case function, (x,) if function in _NOT_BELOW_0:
            return at_most(NOUGHT, x)
    return NOUGHT if term is Symbol("nan") else ONE
