"""Proves that what a kernel leaves in a result is the program's element, in ever more forms."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from tilewright.program.ir.index import Index
from tilewright.program.ir.terms import Case, Position, Term, substitute, subterms
from tilewright.verifier.algebra.laws import (
    are_same,
    regrouped,
    require_same,
    unclamped,
    with_digits_joined,
)
from tilewright.verifier.kernels.masks import extended, guarded
from tilewright.verifier.smt import text
from tilewright.verifier.smt.context import Context

_MOST_CASES = 32


def require_result(
    found: Term, wanted: Term, parameters: Mapping[str, Index], context: Context, claim: str
) -> None:
    """`parameters` are the extents of the variables over which the element ranges."""
    for sides in _forms(found, wanted, context):
        if are_same(*sides, context, claim):
            return
    guards = (g for term in subterms(found) if isinstance(term, Case) for g in term.guards)
    deciding = {name for guard in guards if len(guard.parts) == 1 for name in guard.free}
    for name, extent in parameters.items():
        if name in deciding and not extent.parts and extent.constant <= _MOST_CASES:
            for value in range(extent.constant):
                one, other = (
                    context.simplify(substitute(s, {name: Index.of(value)}))
                    for s in (found, wanted)
                )
                require_result(one, other, parameters, context, claim)
            return
    masked = _has_positions(found, wanted)
    if not (masked and _same_by_guards(guarded(found), guarded(wanted), context, claim)):
        require_same(*sides, context, claim)


def _has_positions(*terms: Term) -> bool:
    return any(isinstance(term, Position) for term in subterms(*terms))


def _same_by_guards(found: Term, wanted: Term, context: Context, claim: str) -> bool:
    """Masks that are nested differently agree if they do on both sides of each guard."""
    cases = (term for term in subterms(found, wanted) if isinstance(term, Case))
    free = found.free | wanted.free
    guards = list(dict.fromkeys(g for term in cases for g in term.guards if g.free <= free))

    def agree(rest: list[Index], context: Context) -> bool:
        one, other = (context.simplify(guarded(context.simplify(side))) for side in (found, wanted))
        if one is other or not rest:
            return are_same(one, other, context, claim)
        halves = map(text.nonnegative, (rest[0], -rest[0] - 1))
        possible = (h for h in halves if not context.proves(text.negation(h), "a guard is decided"))
        return all(agree(rest[1:], context.assuming(half)) for half in possible)

    return 0 < len(guards) <= _MOST_CASES and agree(guards, context)


def _forms(found: Term, wanted: Term, context: Context) -> Iterator[tuple[Term, Term]]:
    yield found, wanted
    if found is not (found := unclamped(found)):
        yield found, wanted
    if _has_positions(found, wanted):
        wanted = context.simplify(guarded(wanted))
        found = context.simplify(extended(guarded(found), wanted, context))
        yield found, wanted
    yield with_digits_joined(found), with_digits_joined(wanted)
    if (joined := regrouped(found, context)) is not found:  # an iteration is peeled off its loop
        yield joined, regrouped(wanted, context)
