"""Polynomials in which exponentials have any rational power, and a truth is its own square."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import TypeGuard

from tilewright.program.terms import Apply, Case, Term, apply, number
from tilewright.verifier.polynomials import product_of, sum_of

Monomial = tuple[tuple[Term, Fraction], ...]  # atoms by serial, with their powers
Polynomial = dict[Monomial, Fraction]
UNIT = Fraction(1)


def is_call(term: Term, *functions: str) -> TypeGuard[Apply]:
    return isinstance(term, Apply) and term.function in functions


def is_truth(atom: Term) -> bool:
    return isinstance(atom, Case) or is_call(atom, "less", "not_equal")


def constant(value: Fraction | int) -> Polynomial:
    return {(): Fraction(value)} if value else {}


def single(atom: Term, power: Fraction = UNIT) -> Polynomial:
    return {((atom, power),): UNIT}


def value_of(polynomial: Polynomial) -> Fraction | None:
    return None if any(polynomial) else polynomial.get((), Fraction(0))


def _collected(monomials: Iterable[tuple[Monomial, Fraction]]) -> Polynomial:
    found: Polynomial = {}
    for monomial, coefficient in monomials:
        found[monomial] = found[monomial] + coefficient if monomial in found else coefficient
    return {monomial: coefficient for monomial, coefficient in found.items() if coefficient}


def plus(*polynomials: Polynomial) -> Polynomial:
    return _collected(item for polynomial in polynomials for item in polynomial.items())


def scaled(polynomial: Polynomial, scale: Fraction | int) -> Polynomial:
    return _collected((monomial, value * scale) for monomial, value in polynomial.items())


def minus(left: Polynomial, right: Polynomial) -> Polynomial:
    return plus(left, scaled(right, -1))


def _monomial(powers: Mapping[Term, Fraction]) -> Monomial:
    atoms = sorted((atom for atom in powers if powers[atom]), key=lambda atom: atom.serial)
    return tuple((atom, UNIT if is_truth(atom) else powers[atom]) for atom in atoms)


def _joined(left: Monomial, right: Monomial) -> Monomial:
    if not (left and right):
        return left or right
    powers = dict(left)
    for atom, power in right:
        powers[atom] = powers[atom] + power if atom in powers else power
    return _monomial(powers)


def times(left: Polynomial, right: Polynomial) -> Polynomial:
    return _collected((_joined(m, n), a * b) for m, a in left.items() for n, b in right.items())


def _order(monomial: Monomial) -> list[tuple[int, Fraction]]:
    return [(atom.serial, power) for atom, power in monomial]


def leading(polynomial: Polynomial) -> Fraction:
    return polynomial[min(polynomial, key=_order)]


def factored(polynomial: Polynomial) -> tuple[Fraction, Monomial, Polynomial]:
    """A number, a monomial and a polynomial with no common factor, whose product this is."""
    rows = [dict(monomial) for monomial in polynomial]
    atoms = {atom for row in rows for atom in row}
    common = {atom: min(row.get(atom, Fraction(0)) for row in rows) for atom in atoms}
    rest = {
        _monomial({atom: row.get(atom, 0) - common[atom] for atom in atoms}): coefficient
        for row, coefficient in zip(rows, polynomial.values(), strict=True)
    }
    return leading(rest), _monomial(common), scaled(rest, 1 / leading(rest))


def _raised(atom: Term, power: Fraction) -> Term:
    if is_call(atom, "exp"):
        return apply("exp", apply("multiply", atom.arguments[0], number(power)))
    return product_of([atom] * int(power))


def written(polynomial: Polynomial) -> Term:
    """One term for each polynomial."""
    return sum_of(
        [
            product_of([product_of([_raised(*part) for part in m]), number(polynomial[m])])
            for m in sorted(polynomial, key=_order)
        ]
    )
