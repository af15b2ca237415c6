"""Puts together what a kernel computes in pieces: blocks, adjacent ranges and rescaled sums."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from tilewright.program.ir.index import Index, least, options_of
from tilewright.program.ir.operators import REDUCTIONS
from tilewright.program.ir.terms import NOUGHT, Apply, Case, Link, Reduction, Term, apply, subterms
from tilewright.verifier.prover.binders import Binder, Nest, apart_from, is_digit, joined
from tilewright.verifier.prover.folding import folded
from tilewright.verifier.prover.forms import Forms
from tilewright.verifier.prover.matching import Matcher
from tilewright.verifier.prover.polynomial import combined, is_call, operands
from tilewright.verifier.prover.rewriter import Scope
from tilewright.verifier.smt import text

_MOST_OPERANDS = 12  # among which a pair to join is sought


class Joiner:
    """Its methods are rules for a `Rewriter`."""

    def __init__(self, forms: Forms, same: Matcher) -> None:
        self._forms, self._record, self._same = forms, forms.record, same

    def blocks(self, term: Term, scope: Scope) -> Term:
        """A reduction over blocks, of reductions over each block, as one reduction."""
        if not (
            isinstance(term, Reduction)
            and isinstance(term.body, Reduction)
            and term.function == term.body.function
        ):
            return term
        nest = Nest.of(term, dependent=True)
        *inner, top = nest.binders
        for high, low in (
            pair for other in reversed(inner) for pair in ((top, other), (other, top))
        ):
            if whole := self._joined(nest, high, low, scope):
                return self.blocks(self._record.single(whole.term), scope)
        return term

    def _joined(self, nest: Nest, high: Binder, low: Binder, scope: Scope) -> Nest | None:
        others, counter = nest.without(high, low).binders, Index.of(high.variable)
        names = {binder.variable for binder in nest.binders}
        if (
            names & high.free
            or names & low.free - {high.variable}
            or any({high.variable, low.variable} & o.free for o in others)
        ):
            return None
        for step in _steps(nest.body, high, low):
            if step < 1 or not is_digit(nest, high, low, step):
                continue
            if (
                low.length == step
                and not low.start.parts
                and (high.length or nest.function == "add")
            ):
                return joined(nest, high, low, step, None, self._record)
            start, stop = low.start + counter * step, low.stop + counter * step
            end = least(stop.substitute({high.variable: high.stop - 1}))
            following = least(start.substitute({high.variable: counter + 1}), end)
            inside = scope.assuming(text.within(counter - high.start, high.stop - high.start))
            filled = text.nonnegative(stop - start - int(nest.function != "add"))
            if inside.proves(filled, text.equal(stop, following)):
                return joined(nest, high, low, step, end, self._record)
        return None

    def tidied(self, term: Term, scope: Scope) -> Term:
        term = folded(self.blocks(term, scope), self._record)
        match term:
            case Apply("multiply", factors):
                for factor, other in itertools.permutations(factors):
                    if is_call(factor, "exp") and (
                        scaled := self._record.trying(self._times_exp, other, factor)
                    ):
                        self._record.law("symmetry", "multiply", *factors)
                        return scaled
            case Apply(function) if function in REDUCTIONS:
                return self._adjacent(term, function, scope)
            case Reduction(body=Link(initial=Reduction(body=Link()) as first)):
                return self._record.trying(self._extended, first, term, scope) or term
            case Case((guard,), then, otherwise):
                for kept, other, side in ((then, otherwise, -guard - 1), (otherwise, then, guard)):
                    if kept.tensors == other.tensors and self._record.trying(
                        self._same.there, kept, other, scope.where(side)
                    ):
                        return kept
        return term

    def _times_exp(self, term: Term, factor: Apply) -> Term | None:
        """The product, with the exponential moved into those in the term's sums."""
        record, product = self._record, Apply("multiply", (term, factor))
        match term:
            case Apply("exp", (own,)):
                record.law("exp_of_sum", own, factor.arguments[0])
                return apply("exp", self._cancelled(own + factor.arguments[0]))
            case Apply("multiply", factors):
                for one, rest in itertools.permutations(factors):
                    if scaled := record.trying(self._times_exp, one, factor):
                        record.identity(
                            product, Apply("multiply", (Apply("multiply", (one, factor)), rest))
                        )
                        return Apply("multiply", (scaled, rest))
            case Apply("add" | "where") | Case():
                test, options = term.children[:-2], term.children[-2:]
                found = (o if o is NOUGHT else self._times_exp(o, factor) for o in options)
                new = list(filter(None, found))
                if is_call(term, "add"):
                    record.identity(
                        product, apply("add", *(Apply("multiply", (o, factor)) for o in options))
                    )
                record.law("product", term, factor)
                return term.rebuilt((*test, *new), term.indices) if len(new) == 2 else None
            case Reduction("add") if any(is_call(part, "exp") for part in subterms(term)):
                whole = self._forms.scaled_inside(product, term, factor)
                moved = record.beneath(
                    whole, lambda body, _: self._times_exp(body.children[0], factor) or body
                )
                return None if moved is whole else moved
        return None

    def _cancelled(self, exponent: Term) -> Term:
        """Without the level of its own block, if that cancels, so that the blocks can join."""

        def shorter() -> Term | None:
            new = self._forms.canonical(exponent)
            return new if _extremes(new) < _extremes(exponent) - 1 else None

        return (_extremes(exponent) > 2 and self._record.trying(shorter)) or exponent

    def _adjacent(self, term: Term, function: str, scope: Scope) -> Term:
        """With each reduction among the operands extended by another that continues it."""
        parts = operands(term, function)
        pairs = itertools.permutations(enumerate(parts), 2) if len(parts) <= _MOST_OPERANDS else ()
        for (one, first), (other, second) in pairs:
            if (
                isinstance(first, Reduction)
                and first.function == function
                and first.tensors == second.tensors
                and (whole := self._record.trying(self._extended, first, second, scope))
            ):
                rest = [part for place, part in enumerate(parts) if place not in (one, other)]
                return self._adjacent(combined(function, [*rest, whole]), function, scope)
        return term

    def _extended(self, first: Reduction, second: Term, scope: Scope) -> Term | None:
        """One reduction, if `second` is the next element of `first`, or reduces its next ones."""
        runs = [second] if isinstance(second, Reduction) else []
        counts = [run.stop - run.start for run in runs if run.function == first.function]
        for count, seam in itertools.product([*counts, Index.of(1)], options_of(first.stop)):
            first = apart_from(first, count.free)
            whole = first.over(first.start, least(seam + count), first.body)
            with self._record.apart() as notes:
                halves = self._record.by("split", whole, seam)
                if seam == first.start + 1:
                    self._record.law("single", first)
                tail = halves if isinstance(first.body, Link) else halves.children[1]
                ends = map(text.nonnegative, (seam - first.start - 1, count - 1))
                if not self._same(tail, second, scope):
                    continue
            if scope.proves(
                text.equal(first.stop, seam), *(() if first.function == "add" else ends)
            ):
                self._record.add(notes)
                return whole
        return None


def _steps(body: Term, high: Binder, low: Binder) -> Iterator[int]:
    """Guesses at how far a block's variable moves from one block to the next."""
    for term in subterms(body):
        for index in term.indices:
            if index.factor(low.variable) and index.factor(high.variable):
                yield index.factor(high.variable) // index.factor(low.variable)
                return
    if low.variable not in body.free:
        yield from (n.constant for n in options_of(low.stop - low.start) if not n.parts)
    elif low.length:
        yield low.length


def _extremes(term: Term) -> int:
    """How many of its addends are extremes, or multiples of one."""
    if is_call(term, "add") or is_call(term, "multiply"):
        return sum(map(_extremes, term.children))
    return getattr(term, "function", "") in ("maximum", "minimum")
