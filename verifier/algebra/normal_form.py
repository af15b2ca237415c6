"""Brings terms to polynomials over canonical atoms, by the laws of the elementwise functions.

Functions are made total so that every law holds without a condition: `1/0` and `log(0)` are 0,
and `sqrt` and `log` take the absolute value first. Where a program is defined, which `domains`
settles, these are its values."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from fractions import Fraction
from functools import reduce

from tilewright.program.ir.functions import EXPANSIONS, Fact, having
from tilewright.program.ir.index import Index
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
    number,
)
from tilewright.verifier.algebra.definedness import REQUIRING, Sign, Signs
from tilewright.verifier.algebra.polynomial import (
    UNIT,
    Polynomial,
    Power,
    constant,
    factored,
    is_call,
    is_truth,
    leading,
    minus,
    plus,
    scaled,
    single,
    times,
    value_of,
    written,
)
from tilewright.verifier.algebra.reductions import Effort, Reductions

_LARGEST_PRODUCT = 400  # monomials; a larger product's operands stay unexpanded
_HIGHEST_POWER = 32
_HALF = Fraction(1, 2)
_PARITIES = dict.fromkeys(having(Fact.EVEN), 1) | dict.fromkeys(having(Fact.ODD), -1)


class NormalForms:
    """`representative` may replace a polynomial by any other that is proved equal to it.
    `tick` is called at each step, and raises when time is up."""

    def __init__(
        self,
        representative: Callable[[Polynomial], Polynomial],
        tick: Callable[[], None],
        effort: Effort,
    ) -> None:
        self.representative, self._tick = representative, tick
        self.known: dict[Term, Polynomial] = {}
        self.sign = Signs()
        self._reductions = Reductions(self, effort)

    def __call__(self, term: Term) -> Polynomial:
        if term not in self.known:
            self._tick()
            self.known[term] = self._normalise(term)
        return self.known[term]

    def term(self, polynomial: Polynomial) -> Term:
        term = written(polynomial)
        self.known.setdefault(term, polynomial)
        return term

    def argument(self, polynomial: Polynomial) -> Term:
        return self.term(self.representative(polynomial))

    def _normalise(self, term: Term) -> Polynomial:
        match term:
            case Number(value):
                return constant(value)
            case Position(index):
                parts = (scaled(single(Position(Index.of(a))), n) for a, n in index.parts)
                return plus(constant(index.constant), *parts)
            case Case(guards, then, otherwise):
                return self._chosen(single(Case(guards, ONE, NOUGHT)), self(then), self(otherwise))
            case Reduction():
                return self._reductions(term)
            case Link():
                return single(Link(*(self.argument(self(child)) for child in term.children)))
            case Apply(function, (_, value)) if function == REQUIRING:
                return self(value)
            case Apply(function, arguments) if function in EXPANSIONS:
                return self(EXPANSIONS[function](*arguments))
            case Apply(function, arguments):
                return self._call(function, [self(argument) for argument in arguments])
        return single(term)

    def _call(self, function: str, arguments: list[Polynomial]) -> Polynomial:
        match function, arguments:
            case "add", _:
                return plus(*arguments)
            case "multiply", _:
                return self.product(arguments)
            case "where", [test, then, otherwise]:
                return self._chosen(self._nonzero(test), then, otherwise)
            case "less", [x, y]:
                return self._positive(minus(y, x))
            case "less_equal", [x, y]:
                return minus(constant(1), self._positive(minus(x, y)))
            case "not_equal", [x, y]:
                return self._nonzero(minus(x, y))
            case "equal", [x, y]:
                return minus(constant(1), self._nonzero(minus(x, y)))
            case "maximum", [x, y]:
                return self._maximum(x, y)
            case "minimum", [x, y]:
                return scaled(self._maximum(scaled(x, -1), scaled(y, -1)), -1)
            case "exp", [x]:
                return self._exp(self.representative(x))
            case "power", [x, y] if self.sign(self.term(x)) is Sign.POSITIVE:
                return self._call("exp", [self.product([y, self._log(x)])])
            case "reciprocal", [x]:
                return self._reciprocal(x)
            case "sqrt", [x]:
                return self._sqrt(x)
            case "log", [x]:
                return self._log(x)
            case _, [x] if function in _PARITIES and x and leading(x) < 0:
                return scaled(self._call(function, [scaled(x, -1)]), _PARITIES[function])
        return single(Apply(function, tuple(map(self.argument, arguments))))

    def product(self, factors: Iterable[Polynomial]) -> Polynomial:
        return reduce(self._times, factors, constant(1))

    def _times(self, *pair: Polynomial) -> Polynomial:
        few, many = sorted(map(len, pair))
        powers = (n for p in pair for m in p for atom, n in m if not is_call(atom, "exp"))
        if (few > 1 and few * many > _LARGEST_PRODUCT) or max(powers, default=0) > _HIGHEST_POWER:
            pair = tuple(single(Apply("itself", (self.argument(factor),))) for factor in pair)
        return times(*pair)

    def _chosen(self, truth: Polynomial, then: Polynomial, otherwise: Polynomial) -> Polynomial:
        return plus(otherwise, self.product([truth, minus(then, otherwise)]))

    def _factors(self, x: Polynomial) -> tuple[Fraction, list[tuple[Term, Power]]]:
        """A number and powers of terms, whose product is `x`."""
        if not x:
            return Fraction(0), []
        scale, common, rest = factored(x)
        return scale, [*common, *([(self.argument(rest), UNIT)] if len(rest) > 1 else [])]

    def _nonzero(self, x: Polynomial) -> Polynomial:
        if _is_boolean(x):
            return x
        return self.product(self._factor_nonzero(factor) for factor, _ in self._factors(x)[1])

    def _factor_nonzero(self, factor: Term) -> Polynomial:
        if self.sign(factor) is Sign.POSITIVE:
            return constant(1)
        if is_call(factor, "reciprocal", "sqrt"):
            return self._factor_nonzero(factor.children[0])
        return single(factor if is_truth(factor) else Apply("not_equal", (factor, NOUGHT)))

    def _positive(self, x: Polynomial) -> Polynomial:
        if (value := value_of(x)) is not None:
            return constant(value > 0)
        scale, common, rest = factored(x)
        signed = tuple(part for part in common if self.sign(part[0]) is not Sign.POSITIVE)
        x = times({signed: scale / abs(scale)}, rest)
        if self.sign(self.term(x)):
            return self._nonzero(x)
        if self.sign(self.term(scaled(x, -1))):
            return {}
        return single(Apply("less", (NOUGHT, self.argument(x))))

    def _maximum(self, x: Polynomial, y: Polynomial) -> Polynomial:
        if (gap := value_of(minus(x, y))) is not None:
            return x if gap > 0 else y
        if _is_boolean(x) and _is_boolean(y):
            return minus(plus(x, y), times(x, y))
        pair = sorted(map(self.argument, (x, y)), key=lambda term: term.serial)
        return single(Apply("maximum", tuple(pair)))

    def _exp(self, x: Polynomial) -> Polynomial:
        return self.product(self._exp_power(self.term({m: UNIT}), n) for m, n in x.items())

    def _exp_power(self, x: Term, power: Fraction) -> Polynomial:
        if is_call(x, "log") and abs(power) == 1 and self.sign(x.arguments[0]) is Sign.POSITIVE:
            inside = self(x.arguments[0])
            return inside if power > 0 else self._reciprocal(inside)
        return single(Apply("exp", (x,)), power)

    def _multiplicative(
        self, function: str, exponent: Fraction, factors: list[tuple[Term, Power]]
    ) -> Polynomial:
        """`reciprocal` or `sqrt` of a product, factor by factor."""
        parts = []
        for factor, power in factors:
            if is_call(factor, "exp"):
                parts.append(single(factor, power * exponent))
            elif is_call(factor, "reciprocal"):
                inner = self(factor.children[0])
                if function == "sqrt":
                    inner = self._reciprocal(self._sqrt(inner))
                parts += [inner] * int(power)
            else:
                parts.append(
                    single(factor)
                    if is_truth(factor)
                    else single(Apply(function, (factor,)), power)
                )
        return self.product(parts)

    def _reciprocal(self, x: Polynomial) -> Polynomial:
        scale, factors = self._factors(x)
        return scaled(self._multiplicative("reciprocal", -UNIT, factors), 1 / scale) if x else {}

    def _sqrt(self, x: Polynomial) -> Polynomial:
        scale, factors = self._factors(x)
        return times(_root(abs(scale)), self._multiplicative("sqrt", _HALF, factors))

    def _log(self, x: Polynomial) -> Polynomial:
        scale, factors = self._factors(x)
        factors += [(number(abs(scale)), UNIT)] if x and abs(scale) != 1 else []
        parts = []
        for factor, power in factors:
            others = (self._factor_nonzero(other) for other, _ in factors if other is not factor)
            parts.append(scaled(self.product([self._factor_log(factor), *others]), power))
        return plus(*parts)

    def _factor_log(self, factor: Term) -> Polynomial:
        match factor:
            case Apply("exp", (x,)):
                return self(x)
            case Apply("reciprocal" | "sqrt" as function, (x,)):
                return scaled(self._log(self(x)), _HALF if function == "sqrt" else -1)
            case Number(value) if 0 < value < 1:
                return scaled(self._factor_log(number(1 / value)), -1)
        return single(Apply("log", (factor,)))


def _is_boolean(x: Polynomial) -> bool:
    return len(x) < 20 and all(is_truth(atom) for m in x for atom, _ in m) and times(x, x) == x


def _root(value: Fraction) -> Polynomial:
    whole, outside = value.numerator * value.denominator, Fraction(1, value.denominator)
    if math.isqrt(whole) ** 2 == whole:
        return constant(outside * math.isqrt(whole))
    for n in range(2, 32):
        while whole % (n * n) == 0:
            whole, outside = whole // (n * n), outside * n
    return scaled(single(Apply("sqrt", (number(whole),))), outside)
