"""Masks that compare positions, as guards; and reductions that leave out what a mask makes vanish.

Trusted here: `exp(-inf) = 0`, adding `-inf` or multiplying by 0 absorbs the other operand, and a
reduction may be extended over elements that are its identity. Z3 decides the guards."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Collection
from fractions import Fraction
from functools import cache

from tilewright.program.ir.index import ZERO, Index
from tilewright.program.ir.terms import (
    IDENTITIES,
    NOUGHT,
    ONE,
    Apply,
    Case,
    Number,
    Reduction,
    Term,
    case,
    number,
    substitute,
    subterms,
)
from tilewright.verifier.algebra.case_split import as_index
from tilewright.verifier.algebra.laws import bottom_up, hazards, infinite_sign
from tilewright.verifier.kernels.precision import ROUNDED_TO
from tilewright.verifier.smt import text
from tilewright.verifier.smt.context import Context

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
            if absorbs and wanted and not any(hazards(other)):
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


def extended(term: Term, like: Term, context: Context) -> Term:
    """The term, with each reduction whose ends vary taken over the whole range of a reduction in
    `like`, if all that this adds is the reduction's identity."""
    models = [
        model
        for model in subterms(like)
        if isinstance(model, Reduction) and model.start == ZERO and not model.stop.parts
    ]

    @cache
    def visit(term: Term, context: Context) -> Term:
        if not isinstance(term, Reduction):
            return term.rebuilt(tuple(visit(c, context) for c in term.children), term.indices)
        term, inside = context.entering(term)
        part = Reduction(
            term.function, term.variable, term.start, term.stop, visit(term.body, inside)
        )
        varies = part.start.parts or part.stop.parts
        found = (_like(part, model, context) for model in models if varies)
        return next(filter(None, found), part)

    return visit(term, context)


def _edges(part: Reduction) -> set[tuple[int, Index]]:
    """The guards along the reduction's variable, each as its factor and the rest."""
    cases = (t for t in subterms(part.body) if isinstance(t, Case) and part.variable in t.free)
    factors = ((guard.factor(part.variable), guard) for one in cases for guard in one.guards)
    return {(f, guard - Index.of(part.variable) * f) for f, guard in factors if abs(f) == 1}


def _like(part: Reduction, model: Reduction, context: Context) -> Term | None:
    """A kernel counts from where its tiles begin. The guards show where that is in the model."""
    at, claim, edges = (
        Index.of(part.variable),
        "a reduction leaves out only masked elements",
        _edges(model),
    )
    pairs = itertools.product(_edges(part), edges)
    shifts = {(own - other) * factor for (factor, own), (same, other) in pairs if factor == same}
    for shift in sorted(shifts, key=str) if part.function == model.function else ():
        start, stop = part.start + shift, part.stop + shift
        whole = context.assuming(text.within(at, model.stop))
        if context.proves(text.all_of(map(text.nonnegative, [start, model.stop - stop])), claim):
            body = whole.simplify(substitute(part.body, {part.variable: at - shift}))
            found = Reduction(part.function, part.variable, ZERO, model.stop, body)
            skipped = whole.assuming(text.negation(text.within(at - start, stop - start)))
            if (
                _edges(found) <= edges
                and vanished(skipped.simplify(body)) is IDENTITIES[part.function]
            ):
                return found
    return None
