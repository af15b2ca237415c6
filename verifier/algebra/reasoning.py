"""Puts claims about normal forms to Z3, with the instances of general facts that they need."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from tilewright.program.ir.index import ZERO, Index
from tilewright.program.ir.terms import NOUGHT, Apply, Case, Reduction, Term, substitute
from tilewright.verifier.algebra.axioms import Interpreted
from tilewright.verifier.algebra.binders import BOUND
from tilewright.verifier.algebra.definedness import EVERY
from tilewright.verifier.algebra.fingerprints import Fingerprints
from tilewright.verifier.algebra.normal_form import NormalForms
from tilewright.verifier.algebra.polynomial import Polynomial, minus, plus
from tilewright.verifier.algebra.reductions import LEAST_EFFORT, Effort, digits
from tilewright.verifier.smt import text
from tilewright.verifier.smt.context import Context
from tilewright.verifier.smt.solver import Proof

_PATIENCE, _GUESS_PATIENCE = 2.0, 0.3  # seconds for one query
_DEEPEST_GUESS = 2
_WITNESS_ROUNDS = 3
_MOST_INSTANCES = 120
_MOST_POINTS = 8  # at which one general fact is used


class Reasoner:
    """Each claim is proved from the context and from `given`, which are tests that are true."""

    def __init__(self, proof: Proof, effort: Effort = LEAST_EFFORT) -> None:
        self._proof = proof
        self.forms = NormalForms(self._representative, proof.solver.check_time, effort)
        self._fingerprint = Fingerprints()
        self._lookalikes: dict[tuple[str, frozenset[str]], list[Polynomial]] = {}
        self._representatives: dict[Term, Polynomial] = {}
        self._guessing = 0
        self._fresh = (Index.of(f"!{n}") for n in itertools.count())

    def equal(
        self, left: Term, right: Term, context: Context, given: Sequence[Term], claim: str
    ) -> bool:
        sides = self.forms(left), self.forms(right)
        query = _Query(self.forms, self._fresh)
        goal = query.text.equal(*map(self.forms.term, sides)).text
        if difference := minus(*sides):
            for vanishing in self._vanishing_sums(difference, context, given):
                query.known.append(query.text.equal(self.forms.term(vanishing), NOUGHT).text)
            query.support(given)
        return self._shows(query.finished(context, goal, bool(difference)), claim)

    def true(self, test: Term, context: Context, given: Sequence[Term], claim: str) -> bool:
        test = substitute(test, {name: next(self._fresh) for name in _general(test)})
        query = _Query(self.forms, self._fresh)
        goal = query.formula(test)
        query.support(given)
        return self._shows(query.finished(context, goal, True), claim)

    def contradictory(self, given: Sequence[Term], context: Context) -> bool:
        query = _Query(self.forms, self._fresh)
        query.support(given)
        assertions = query.finished(context, "false", True)
        return self._proof.solver.unsatisfiable(assertions, _GUESS_PATIENCE)

    def _shows(self, assertions: str, claim: str) -> bool:
        return self._proof.shows(
            claim, assertions, _GUESS_PATIENCE if self._guessing else _PATIENCE
        )

    def _vanishing_sums(
        self, difference: Polynomial, context: Context, given: Sequence[Term]
    ) -> Iterator[Polynomial]:
        """The parts of a polynomial that are sums over one range, of terms that cancel."""
        groups: dict[Index, list[tuple[Polynomial, Term]]] = {}
        at = next(self._fresh)
        for monomial, coefficient in difference.items():
            sums = [
                a
                for a, n in monomial
                if isinstance(a, Reduction) and a.function == "add" and n == 1
            ]
            for atom in sums[-1:]:
                rest = {tuple(part for part in monomial if part[0] is not atom): coefficient}
                summand = self.forms.term(rest) * substitute(atom.body, {atom.variable: at})
                groups.setdefault(atom.stop, []).append(({monomial: coefficient}, summand))
        for stop, members in groups.items():
            forwards, backwards = text.within(at, stop), text.within(at - stop, -stop)
            inside = context.assuming(text.any_of([forwards, backwards]))
            summand = self.forms.term(plus(*(self.forms(term) for _, term in members)))
            if self.equal(summand, NOUGHT, inside, given, f"the terms of sums up to {stop} cancel"):
                yield plus(*(part for part, _ in members))

    def _representative(self, polynomial: Polynomial) -> Polynomial:
        """The first polynomial that was met among those that Z3 finds equal to this one."""
        term = self.forms.term(polynomial)
        if term not in self._representatives and self._guessing < _DEEPEST_GUESS:
            self._representatives[term] = polynomial
            earlier = self._lookalikes.setdefault((self._fingerprint(term), term.free), [])
            found = next((one for one in earlier[:3] if self._same(term, one)), None)
            if found is None:
                earlier.append(polynomial)
            else:
                self._representatives[term] = found
        return self._representatives.get(term, polynomial)

    def _same(self, term: Term, other: Polynomial) -> bool:
        self._guessing += 1
        try:
            claim = "two subterms are equal at every index"
            return self.equal(term, self.forms.term(other), Context(self._proof), (), claim)
        finally:
            self._guessing -= 1


class _Query:
    def __init__(self, forms: NormalForms, fresh: Iterator[Index]) -> None:
        self.forms, self.fresh = forms, fresh
        self.text = Interpreted()
        self.known: list[str] = []

    def finished(self, context: Context, goal: str, with_facts: bool) -> str:
        facts = self.text.facts() if with_facts else []
        facts += map(self.text.condition, dict.fromkeys(self.known))
        assumptions = [*context.assumptions, *facts]
        return text.counterexample(assumptions, self.text.condition(goal), self.text.lines)

    def _value(self, term: Term) -> str:
        return self.text.name(self.forms.term(self.forms(term)))

    def _holds(self, *guards: Index) -> str:
        self.text.variables.update(*(guard.free for guard in guards))
        return text.all_of(map(text.nonnegative, guards)).text

    def formula(self, test: Term) -> str:
        match test:
            case Case(guards, then, otherwise):
                return (
                    f"(ite {self._holds(*guards)} {self.formula(then)} {self.formula(otherwise)})"
                )
            case Apply("where", arguments):
                return f"(ite {' '.join(map(self.formula, arguments))})"
        return f"(not (= {self._value(test)} 0.0))"

    def support(self, given: Sequence[Term]) -> None:
        """Add what is given, at the points that the query reads, and what its maxima are."""
        points = self._points()
        for test in given:
            options = [_matches(name, test, points) or [ZERO] for name in _general(test)]
            for choice in itertools.islice(itertools.product(*options), _MOST_POINTS):
                instance = substitute(test, dict(zip(_general(test), choice, strict=True)))
                self.known.append(self.formula(instance))
        self._maxima()

    def _points(self) -> list[tuple[str, int, Index]]:
        found = dict.fromkeys(digits(*self.text.terms))
        return [read for read in found if not any(n.startswith(BOUND) for n in read[2].free)]

    def _maxima(self) -> None:
        """A maximum is its body at a witness, and is not below its body anywhere else."""
        used: dict[Reduction, set[Index]] = {}
        for _ in range(_WITNESS_ROUNDS):
            maxima = [
                t for t in self.text.terms if isinstance(t, Reduction) and t.function == "maximum"
            ]
            for term in maxima[:_MOST_INSTANCES]:
                if term not in used:
                    used[term] = {witness := next(self.fresh)}
                    inside, value = self._instance(term, witness)
                    attained = f"(and {inside} (= {self.text.name(term)} {value}))"
                    self.known.append(f"(=> {self._holds(term.stop - term.start - 1)} {attained})")
            points = self._points() if used else []
            for term, done in used.items():
                for at in _matches(term.variable, term.body, points)[:_MOST_POINTS]:
                    if at not in done and sum(map(len, used.values())) < _MOST_INSTANCES:
                        done.add(at)
                        inside, value = self._instance(term, at)
                        self.known.append(f"(=> {inside} (>= {self.text.name(term)} {value}))")

    def _instance(self, term: Reduction, at: Index) -> tuple[str, str]:
        inside = self._holds(at - term.start, term.stop - at - 1)
        return inside, self._value(substitute(term.body, {term.variable: at}))


def _general(test: Term) -> list[str]:
    return sorted(name for name in test.free if name.startswith(EVERY))


def _matches(variable: str, term: Term, points: Sequence[tuple[str, int, Index]]) -> list[Index]:
    """The values of a variable at which the term reads one of these points."""
    found = []
    for tensor, axis, digit in digits(term):
        step = digit.factor(variable)
        rest = digit - Index.of(variable) * step
        if step and rest.free <= term.free - {variable, *_general(term)}:
            gaps = (at - rest for *place, at in points if place == [tensor, axis])
            found += [(gap if step > 0 else -gap) // abs(step) for gap in gaps]
    return list(dict.fromkeys(found))
