"""Masks that compare positions as guards, and what vanishes under them."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Collection
from fractions import Fraction

from tilewright.program.ir.functions import ROUNDED_TO, Fact, having
from tilewright.program.ir.index import Index
from tilewright.program.ir.terms import (
    IDENTITIES,
    INFINITY,
    NOUGHT,
    ONE,
    Apply,
    Case,
    Number,
    Reduction,
    Symbol,
    Term,
    bottom_up,
    case,
    number,
    subterms,
)
from tilewright.verifier.prover.folding import as_index

_NOT_NUMBERS = frozenset([INFINITY, Symbol("nan")])
_PARTIAL = having(Fact.UNDEFINED_AT_ZERO) | having(Fact.UNDEFINED_BELOW_ZERO)
_EXACT: dict[str, Callable[[Fraction, Fraction], Fraction | bool]] = {
    "add": operator.add,
    "multiply": operator.mul,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": operator.eq,
    "not_equal": operator.ne,
}
_INFINITIES = {-1: IDENTITIES["maximum"], 1: IDENTITIES["minimum"]}


def guarded(term: Term, absorbing: Collection[str] | None = None) -> Term:
    """The term with each choice by position as a `Case`, whose `otherwise` is the masked value.
    If axes are given, only a mask along one of them absorbs what it is combined with."""
    return bottom_up(term, lambda part: _oriented(_absorbed(_as_case(part), absorbing)))


def _as_case(term: Term) -> Term:
    match term:
        case Apply("where", (Case(guards, Number(one), Number(other)), then, otherwise)):
            return _choice(guards, then if one else otherwise, then if other else otherwise)
        case Apply(function, (truth,)) if function in ROUNDED_TO and truth in (NOUGHT, ONE):
            return truth
        case Apply(function, (left, right)) if function in _EXACT:
            return _compared(function, left, right) or _combined(function, left, right) or term
    return term


def _choice(guards: tuple[Index, ...], then: Term, otherwise: Term) -> Term:
    """An inner choice may have been turned round before the outer one was known."""
    match then:
        case Case((guard,), inner, chosen) if inner is otherwise:
            return case([*guards, -guard - 1], chosen, otherwise)
    return case(guards, then, otherwise)


def _compared(function: str, left: Term, right: Term) -> Term | None:
    if function in ("add", "multiply") or (gap := as_index(right - left)) is None:
        return None
    guards = {"less": [gap - 1], "less_equal": [gap]}.get(function, [gap, -gap])
    return case(guards, NOUGHT, ONE) if function == "not_equal" else case(guards, ONE, NOUGHT)


def _combined(function: str, left: Term, right: Term) -> Term | None:
    """Arithmetic with a mask of constants, taken into its branches."""

    def exactly(one: Fraction, other: Fraction) -> Term:
        return number(Fraction(_EXACT[function](one, other)))

    match left, right:
        case Case(guards, Number(a), Number(b)), Number(c):
            return case(guards, exactly(a, c), exactly(b, c))
        case Number(c), Case(guards, Number(a), Number(b)):
            return case(guards, exactly(c, a), exactly(c, b))
    return None


def _absorbed(term: Term, axes: Collection[str] | None) -> Term:
    """A product with a mask of 1 and 0, or a sum with one of 0 and an infinity, as a choice."""
    if not (isinstance(term, Apply) and term.function in ("add", "multiply")):
        return term
    for mask, other in itertools.permutations(term.arguments):
        if isinstance(mask, Case) and mask.then is IDENTITIES[term.function]:
            adds = term.function == "add"
            absorbs = infinite_sign(mask.otherwise) if adds else mask.otherwise is NOUGHT
            wanted = axes is None or not (other.tensors and mask.free.isdisjoint(axes))
            if absorbs and wanted and _is_total(other):
                return case(mask.guards, other, mask.otherwise)
    return term


def _oriented(term: Term) -> Term:
    def masking(branch: Term) -> tuple[bool, bool, bool]:
        return branch.is_constant, bool(infinite_sign(branch)), branch is NOUGHT

    match term:
        case Case((guard,), then, otherwise) if masking(then) > masking(otherwise):
            return _oriented(case([-guard - 1], otherwise, then))
        case Case(guards, Case(more, then, inner), otherwise) if inner is otherwise:
            return case([*guards, *more], then, otherwise)
    return term


def vanished(term: Term) -> Term:
    """The term, with all that an infinity or a 0 absorbs taken out."""

    def step(term: Term) -> Term:
        match term:
            case Apply("exp", (exponent,)) if exponent is _INFINITIES[-1]:
                return NOUGHT
            case Apply("add", operands) if signs := {infinite_sign(x) for x in operands} - {0}:
                return _INFINITIES[signs.pop()] if len(signs) == 1 else term
            case Apply("multiply", operands) if NOUGHT in operands:
                return term if any(map(infinite_sign, operands)) else NOUGHT
            case Apply(function, (operand,)) if function in ROUNDED_TO:
                kept = operand is NOUGHT or (
                    ROUNDED_TO[function].is_float and infinite_sign(operand)
                )
                return operand if kept else term
            case Reduction(function, body=body) if body is IDENTITIES[function]:
                return body
        return _INFINITIES.get(infinite_sign(term), term)

    return bottom_up(term, step)


def _not_numbers(term: Term) -> frozenset[Term]:
    """The symbols in the term to which the arithmetic of the reals does not apply."""
    return _NOT_NUMBERS.intersection(subterms(term))


def infinite_sign(term: Term) -> int:
    """1 or -1 if the term is certainly that infinity, else 0."""
    match term:
        case Apply("add" | "multiply" as function, (left, right)):
            infinite, other = (right, left) if _not_numbers(right) else (left, right)
            if _not_numbers(other) or not _not_numbers(infinite):
                return 0
            return infinite_sign(infinite) * (1 if function == "add" else _sign(other))
    return int(term is INFINITY)


def _sign(term: Term) -> int:
    """1 or -1 if the term is a constant that certainly has that sign, else 0."""
    match term:
        case Number(value):
            return (value > 0) - (value < 0)
        case Symbol("pi"):
            return 1
        case Apply("multiply", (left, right)):
            return _sign(left) * _sign(right)
        case Apply("reciprocal", (argument,)):
            return _sign(argument)
        case Apply("sqrt", (argument,)):
            return max(_sign(argument), 0)
    return 0


def _is_total(term: Term) -> bool:
    """Whether it is a number whatever its inputs are."""
    calls = (part for part in subterms(term) if isinstance(part, Apply))
    partial = (call for call in calls if call.function in _PARTIAL and _sign(call.arguments[0]) < 1)
    return not (_not_numbers(term) or any(partial))
