"""Polynomials with exact coefficients, over whatever in a term is no sum, product or number.

Nothing here is trusted: Z3 checks every rearrangement that these functions suggest."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction

from tilewright.program.terms import NOUGHT, ONE, Apply, Number, Term, add, apply, number

Monomial = tuple[Term, ...]  # atoms by serial, repeated for powers
Polynomial = dict[Monomial, Fraction]


def _collected(monomials: Iterable[tuple[Monomial, Fraction]]) -> Polynomial:
    polynomial: Polynomial = {}
    for monomial, coefficient in monomials:
        polynomial[monomial] = polynomial.get(monomial, 0) + coefficient
    return {monomial: coefficient for monomial, coefficient in polynomial.items() if coefficient}


class Expander:
    def __init__(self) -> None:
        self._known: dict[Term, Polynomial] = {}

    def __call__(self, term: Term) -> Polynomial:
        if term not in self._known:
            self._known[term] = self._expand(term)
        return self._known[term]

    def _expand(self, term: Term) -> Polynomial:
        match term:
            case Number(value):
                return _collected([((), value)])
            case Apply("add", (left, right)):
                return _collected([*self(left).items(), *self(right).items()])
            case Apply("multiply", (left, right)):
                return _collected(
                    (tuple(sorted(one + other, key=lambda atom: atom.serial)), a * b)
                    for one, a in self(left).items()
                    for other, b in self(right).items()
                )
        return {(term,): Fraction(1)}


def _balanced(join: Callable[[Term, Term], Term], terms: Sequence[Term], empty: Term) -> Term:
    if len(terms) < 2:
        return terms[0] if terms else empty
    half = len(terms) // 2
    return join(_balanced(join, terms[:half], empty), _balanced(join, terms[half:], empty))


def product_of(factors: Sequence[Term]) -> Term:
    return _balanced(lambda left, right: apply("multiply", left, right), factors, ONE)


def sum_of(terms: Sequence[Term]) -> Term:
    return _balanced(add, terms, NOUGHT)


def written_out(polynomial: Polynomial) -> Term:
    """One term for each polynomial."""
    ordered = sorted(polynomial, key=lambda monomial: [atom.serial for atom in monomial])
    return sum_of([product_of([product_of(m), number(polynomial[m])]) for m in ordered])
