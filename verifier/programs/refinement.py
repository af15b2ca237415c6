"""Proves that one term may replace another: wherever the first is defined, so is the second, and
it has the same value."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tilewright.program.ir.terms import NOUGHT, Apply, Reduction, Term, apply
from tilewright.verifier.algebra.case_split import cases
from tilewright.verifier.algebra.congruence import require_equal
from tilewright.verifier.algebra.definedness import DomainConditions, Signs
from tilewright.verifier.algebra.infinities import real_parts
from tilewright.verifier.algebra.reasoning import Reasoner
from tilewright.verifier.algebra.reductions import LEAST_EFFORT, Effort, digits
from tilewright.verifier.smt.context import Context
from tilewright.verifier.verdicts import Unproved

_REACHES = (4, 16)  # how many terms of a sum the later attempts may write out
_LONGEST_STRIDE = 8
_MOST_CHOICES = 4


def require_refinement(source: Term, rewritten: Term, context: Context, claim: str) -> None:
    """Congruence is tried first, since it is fast and trusts less."""
    values, *flags = zip(real_parts(source), real_parts(rewritten), strict=True)
    for left, right in (values, *(pair for pair in flags if pair != (NOUGHT, NOUGHT))):
        try:
            require_equal(left, right, context, claim)
        except Unproved:
            _require_by_laws(left, right, values[0], context, claim)
    require_defined(source, rewritten, context)


def require_defined(source: Term, rewritten: Term, context: Context) -> None:
    needs, claim = DomainConditions(), "the rewritten element is defined wherever the original is"
    sides = real_parts(source)[0], real_parts(rewritten)[0]
    if set(needs(sides[1])) <= set(needs(sides[0])):
        return
    reasoner = Reasoner(context.proof)
    for (left, right), inside in cases(sides, context):
        given = [*needs(left), *Signs().of_sums(left, right)]
        for need in needs(right):
            if need not in needs(left) and not reasoner.true(need, inside, given, claim):
                raise Unproved(f"could not prove that {claim}")


def _require_by_laws(left: Term, right: Term, source: Term, context: Context, claim: str) -> None:
    needs = DomainConditions()
    if needs(source) and Reasoner(context.proof).contradictory(needs(source), context):
        raise Unproved("the original is defined for no input")
    for (one, other, whole), inside in cases((left, right, source), context):
        given = [*needs(whole), *Signs().of_sums(one, other)]
        goals = [_Goal(Reasoner(context.proof, e), inside, claim) for e in _efforts(one, other)]
        if not (
            any(goal.directly(one, other, given) for goal in goals)
            or goals[0].by_choices(one, other, given, _MOST_CHOICES)
        ):
            raise Unproved(f"could not prove that {claim}")


def _efforts(*terms: Term) -> list[Effort]:
    steps = ((tensor, axis, abs(n)) for tensor, axis, at in digits(*terms) for _, n in at.parts)
    strides = {(tensor, axis): n for tensor, axis, n in steps if 1 < n <= _LONGEST_STRIDE}
    return [LEAST_EFFORT, *(Effort(reach, strides) for reach in _REACHES)]


@dataclass(frozen=True)
class _Goal:
    reasoner: Reasoner
    context: Context
    claim: str

    def directly(self, left: Term, right: Term, given: Sequence[Term]) -> bool:
        return self.reasoner.equal(left, right, self.context, given, self.claim)

    def by_choices(self, left: Term, right: Term, given: Sequence[Term], depth: int) -> bool:
        """Take each side of a `where`, `maximum` or `minimum` in turn, so that laws apply to it."""
        choice = next(_choices((left, right), set()), None)
        if choice is None or not depth:
            return False
        test, then, otherwise = _as_where(choice)
        failed = apply("equal", test, NOUGHT)
        sides = [
            (holds, value)
            for holds, opposite, value in ((test, failed, then), (failed, test, otherwise))
            if not self.reasoner.true(opposite, self.context, given, "a choice goes one way")
        ]
        for holds, value in sides:
            known: dict[Term, Term] = {choice: value}
            narrowed = _replaced(left, known), _replaced(right, known), [*given, holds]
            if not (self.directly(*narrowed) or self.by_choices(*narrowed, depth + 1 - len(sides))):
                return False
        return True


def _choices(terms: Sequence[Term], seen: set[Term]) -> Iterator[Apply]:
    """Those outside of reductions, the innermost first."""
    for term in terms:
        if term not in seen and not isinstance(term, Reduction):
            seen.add(term)
            yield from _choices(term.children, seen)
            if isinstance(term, Apply) and term.function in ("where", "maximum", "minimum"):
                yield term


def _as_where(choice: Apply) -> tuple[Term, ...]:
    if choice.function == "where":
        return choice.arguments
    x, y = choice.arguments
    return apply("less", x, y), *((y, x) if choice.function == "maximum" else (x, y))


def _replaced(term: Term, known: dict[Term, Term]) -> Term:
    if term not in known and not isinstance(term, Reduction):
        children = tuple(_replaced(child, known) for child in term.children)
        known[term] = term.rebuilt(children, term.indices)
    return known.get(term, term)
