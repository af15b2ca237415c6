"""The laws that a proof by induction needs beyond those of `require_equal`.

Trusted here: reductions over adjacent ranges join, as does a linear scan with the one that it
starts from; `exp(a) * exp(b) = exp(a + b)` for finite `a` and `b`; and `exp(-inf) = 0`. Z3 checks
that the ranges are adjacent and that their bodies agree."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import cache

from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.functions import Fact, having
from tilewright.program.ir.index import Index, least, options_of
from tilewright.program.ir.operators import REDUCTIONS
from tilewright.program.ir.terms import (
    INFINITY,
    NOUGHT,
    Apply,
    Case,
    Link,
    Number,
    Reduction,
    Symbol,
    Term,
    apply,
    number,
    substitute,
    subterms,
    unused,
)
from tilewright.verifier.algebra.congruence import require_equal
from tilewright.verifier.algebra.polynomial import is_call
from tilewright.verifier.smt import text
from tilewright.verifier.smt.context import Context
from tilewright.verifier.verdicts import Unproved

_NOT_NUMBERS = frozenset([INFINITY, Symbol("nan")])
_LARGEST = Fraction(DType.F32.largest)
FINITE_IDENTITIES = {"maximum": number(-_LARGEST), "minimum": number(_LARGEST)}
# Each is defined if its first argument is above 0.
_PARTIAL = having(Fact.UNDEFINED_AT_ZERO) | having(Fact.UNDEFINED_BELOW_ZERO)


def not_numbers(term: Term) -> frozenset[Term]:
    """The symbols in the term to which the arithmetic of the reals does not apply."""
    return _NOT_NUMBERS.intersection(subterms(term))


def require_same(found: Term, wanted: Term, context: Context, claim: str) -> None:
    """`found` equals `wanted`, and not by cancelling something like `inf` or `log(x)`, which may
    be no number and which `wanted` has no counterpart of."""
    shared = set(hazards(wanted))
    for name, tensors in hazards(found):
        if not any(name == other and tensors <= more for other, more in shared):
            raise Unproved(f"could not prove that {claim}: only the kernel computes this {name}")
    require_equal(found, wanted, context, claim)


def hazards(term: Term) -> Iterator[tuple[str, frozenset[str]]]:
    for part in subterms(term):
        if part in _NOT_NUMBERS:
            yield str(part), part.tensors
        elif isinstance(part, Apply) and part.function in _PARTIAL and _sign(part.arguments[0]) < 1:
            yield part.function, part.tensors


def are_same(found: Term, wanted: Term, context: Context, claim: str) -> bool:
    try:
        require_same(found, wanted, context, claim)
    except Unproved:
        return False
    return True


def regrouped(term: Term, context: Context) -> Term:
    return with_reductions_joined(bottom_up(without_infinities(term), _absorbing), context)


def without_infinities(term: Term) -> Term:
    def step(term: Term) -> Term:
        match term:
            case Apply("exp", (exponent,)) if infinite_sign(exponent) < 0:
                return NOUGHT
        return term

    return bottom_up(term, step)


def bottom_up(term: Term, step: Callable[[Term], Term]) -> Term:
    @cache
    def visit(term: Term) -> Term:
        return step(term.rebuilt(tuple(map(visit, term.children)), term.indices))

    return visit(term)


def infinite_sign(term: Term) -> int:
    """1 or -1 if the term is certainly that infinity, else 0."""
    match term:
        case Apply("add" | "multiply" as function, (left, right)):
            infinite, other = (right, left) if not_numbers(right) else (left, right)
            if not_numbers(other) or not not_numbers(infinite):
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


def _infinities(term: Term) -> frozenset[int]:
    """The signs of the infinities that the term could be."""
    if not not_numbers(term):
        return frozenset()
    match term:
        case _ if sign := infinite_sign(term):
            return frozenset([sign])
        case Apply("maximum" | "minimum" as function, operands):
            below = frozenset([-1 if function == "maximum" else 1])
            one, other = map(_infinities, operands)
            return (one | other) - below | (one & other)
        case Apply("multiply", (left, right)) if _sign(right):
            return frozenset(sign * _sign(right) for sign in _infinities(left))
        case Apply("where", (_, *options)):
            signs = frozenset().union(*map(_infinities, options))
        case Apply("add") | Case() | Reduction("maximum" | "minimum"):
            signs = frozenset().union(*map(_infinities, term.children))
        case _:
            return frozenset([-1, 1])
    return signs


def unclamped(term: Term) -> Term:
    """Inside an exponent, an extreme that starts from the last finite float32 is the plain one.
    They differ only where that is infinite, and there `exp` gives no number, or 0 for both."""

    def plain(term: Term) -> Term:
        match term:
            case Apply(function, (start, Reduction(own) as whole)) if own == function:
                return whole if start is FINITE_IDENTITIES.get(function) else term
        return term

    def step(term: Term) -> Term:
        return bottom_up(term, plain) if is_call(term, "exp") else term

    return bottom_up(term, step)


def with_digits_joined(term: Term) -> Term:
    """Nested reductions over the two digits of one number, as one reduction."""

    def step(term: Term) -> Term:
        chain: list[Reduction] = []
        body = term
        while isinstance(body, Reduction) and _is_plain(body, chain):
            chain, body = [*chain, body], body.body
        for high, low in itertools.permutations(chain, 2):
            lower = Index.of(low.variable) - Index.of(high.variable) * low.stop.constant
            joined = substitute(body, {low.variable: lower})
            if low.variable in body.free and high.variable not in joined.free:
                for part in (part for part in reversed(chain) if part is not high):
                    stop = part.stop * (high.stop.constant if part is low else 1)
                    joined = Reduction(part.function, part.variable, part.start, stop, joined)
                return step(joined)
        return term

    return bottom_up(term, step)


def _is_plain(part: Reduction, around: list[Reduction]) -> bool:
    alike = all(o.function == part.function and o.variable != part.variable for o in around)
    fixed = part.start == Index() and not part.stop.parts and part.stop.constant > 0
    return alike and fixed and part.function in REDUCTIONS


def _absorbing(term: Term) -> Term:
    """A product with an exponential, which is moved into the exponentials of the other factor."""
    if isinstance(term, Apply) and term.function == "multiply":
        for factor, other in itertools.permutations(term.arguments):
            match factor:
                case Apply("exp", (exponent,)) if not _infinities(exponent):
                    if scaled := _times_exp(other, exponent):
                        return scaled
    return term


def _times_exp(term: Term, exponent: Term) -> Term | None:
    match term:
        case Apply("exp", (own,)):
            return apply("exp", own + exponent)
        case Apply("add", (left, right)):
            one, other = _times_exp(left, exponent), _times_exp(right, exponent)
            return one + other if one and other else None
        case Apply("multiply", factors):
            for factor, rest in itertools.permutations(factors):
                if scaled := _times_exp(factor, exponent):
                    return scaled * rest
        case Reduction("add"):
            term = term.renamed(unused("k", term.body.free | exponent.free))
            if body := _times_exp(term.body, exponent):
                return term.rebuilt((body,), term.indices)
    return None


def with_reductions_joined(term: Term, context: Context) -> Term:
    """The term, with each reduction extended by the operands that continue it."""
    known = context.variables  # of the assumptions

    @cache
    def visit(term: Term) -> Term:
        if isinstance(term, Reduction) and term.variable in known:
            term = term.renamed(unused("k", known | term.body.free))  # out of their reach
        term = term.rebuilt(tuple(map(visit, term.children)), term.indices)
        if isinstance(term, Apply) and term.function in REDUCTIONS:
            return _join_operands(term, context)
        match term:
            case Reduction(
                body=Link(initial=Reduction(body=Link(initial=initial)) as first) as link
            ):
                if term.variable not in initial.free:  # a scan that goes on from another's end
                    second = term.rebuilt((link.starting(initial),), term.indices)
                    return _extended(first, second, context) or term
        return term

    return visit(term)


def _join_operands(term: Apply, context: Context) -> Term:
    """Operands are joined before the whole is, so at most one pair is left to join."""
    for whole, other in itertools.permutations(term.arguments):
        for first, around in _places(whole, term.function):
            for second, beside in _places(other, term.function):
                is_reduction = isinstance(first, Reduction) and first.function == term.function
                if is_reduction and (joined := _extended(first, second, context)):
                    for operand in (*around, *beside):
                        joined = apply(term.function, operand, joined)
                    return joined
    return term


def _places(term: Term, function: str) -> Iterator[tuple[Term, tuple[Term, ...]]]:
    """The term, and each of its operands if it applies `function`; with what that leaves out."""
    yield term, ()
    if isinstance(term, Apply) and term.function == function:
        yield from ((one, (other,)) for one, other in itertools.permutations(term.arguments))


def _extended(first: Term, second: Term, context: Context) -> Term | None:
    """One reduction, if `second` is the next element of `first`, or reduces its next elements."""
    assert isinstance(first, Reduction)
    if first.tensors != second.tensors:
        return None
    step = Index.of(unused("step", context.variables | first.free | second.free))
    readings = [(second, Index(), Index.of(1))]
    if isinstance(second, Reduction) and second.function == first.function:
        body = substitute(second.body, {second.variable: second.start + step})
        readings.insert(0, (body, step, second.stop - second.start))
    for (body, offset, count), seam in itertools.product(readings, options_of(first.stop)):
        ends = [text.equal(first.stop, seam), *map(text.nonnegative, (seam - first.start, count))]
        following = substitute(first.body, {first.variable: seam + offset})
        seamless = f"a reduction ends at {seam}, where the next tile begins"
        continues = are_same(body, following, context, "the next tile continues a reduction")
        if continues and context.proves(text.all_of(ends), seamless):
            return first.rebuilt(first.children, (first.start, least(seam + count)))
    return None
