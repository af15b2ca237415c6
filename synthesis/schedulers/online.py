"""Tells whether a sum can be rescaled when an extreme that it depends on moves."""

from __future__ import annotations

from tilewright.program.ir.terms import NOUGHT, ONE, Apply, Reduction, Term, is_literal, subterms


def growth(term: Term, extreme: Term) -> Term | None:
    """The slope of the term's logarithm against the extreme, if that is a constant."""
    match term:
        case _ if extreme not in subterms(term):
            return NOUGHT
        case Reduction("add", body=body):
            return growth(body, extreme)
        case Apply("multiply", (left, right)):
            one, other = growth(left, extreme), growth(right, extreme)
            return one + other if one and other else None
        case Apply("exp", (exponent,)):
            return _slope(exponent, extreme)
    return None


def _slope(term: Term, extreme: Term) -> Term | None:
    match term:
        case _ if term is extreme or extreme not in subterms(term):
            return ONE if term is extreme else NOUGHT
        case Apply("add", (left, right)):
            one, other = _slope(left, extreme), _slope(right, extreme)
            return one + other if one and other else None
        case Apply("multiply", (left, right)) if is_literal(right):
            return slope * right if (slope := _slope(left, extreme)) else None
    return None
