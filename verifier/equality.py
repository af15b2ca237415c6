"""Proves two terms equal over the reals.

Both are brought to sums and products of shared atoms. Z3 checks the arithmetic inside every atom
and between the two sides. Trusted here are only these laws: sums are linear, nested folds over
independent ranges commute, bound variables can be renamed, and some functions are symmetric."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from tilewright.program.index import Index
from tilewright.program.terms import (
    NOUGHT,
    ONE,
    Apply,
    Fold,
    Read,
    Term,
    apply,
    number,
    substitute,
    subterms,
    unused,
)
from tilewright.verifier import smt
from tilewright.verifier.context import Context
from tilewright.verifier.polynomials import Expander, Monomial, product_of, sum_of, written_out
from tilewright.verifier.verdicts import Unproved

_SYMMETRIC = ("maximum", "minimum", "equal", "not_equal")
_LARGEST_PRODUCT = 64  # monomials or factors; a larger product's operands stay unexpanded
_MOST_NAMINGS = 24


def require_equal(left: Term, right: Term, context: Context, claim: str) -> None:
    normaliser = _Normaliser()
    sides = normaliser.over_atoms(left), normaliser.over_atoms(right)
    if normaliser.expand(sides[0]) == normaliser.expand(sides[1]):  # or Z3 would search in vain
        definitions = smt.Definitions()
        goal = smt.all_of([definitions.equal(*pair) for pair in (*normaliser.lemmas, sides)])
        if context.proof.shows(
            claim, smt.counterexample(context.assumptions, goal, definitions.lines)
        ):
            return
    raise Unproved(f"could not prove that {claim}")


def are_alike(left: Term, right: Term) -> bool:
    """Whether `require_equal` would have anything to ask Z3. This proves nothing."""
    normaliser = _Normaliser()
    return normaliser.canonical(left) is normaliser.canonical(right)


class _Binder(NamedTuple):
    variable: str
    start: Index
    stop: Index


class _Normaliser:
    def __init__(self) -> None:
        self.expand = Expander()
        self.lemmas: dict[tuple[Term, Term], None] = {}
        self._known: dict[Term, Term] = {}

    def canonical(self, term: Term) -> Term:
        return self._ordered(self.over_atoms(term))

    def _ordered(self, arithmetic: Term) -> Term:
        ordered = written_out(self.expand(arithmetic))
        if ordered is not arithmetic:
            self.lemmas[arithmetic, ordered] = None
        return ordered

    def over_atoms(self, term: Term) -> Term:
        """The term's own sums and products, of canonical atoms."""
        if term not in self._known:
            self._known[term] = self._normalise(term)
        return self._known[term]

    def _normalise(self, term: Term) -> Term:
        match term:
            case Apply("add", arguments):
                return apply("add", *map(self.over_atoms, arguments))
            case Apply("multiply", arguments):
                return self._product(*map(self.over_atoms, arguments))
            case Apply("where", (Apply("not_equal", (test, zero)), then, otherwise)) if (
                zero is NOUGHT
            ):
                return self.over_atoms(apply("where", test, then, otherwise))
            case Apply(function, arguments) if function in _SYMMETRIC:
                return apply(function, *sorted(map(self.canonical, arguments), key=_serial))
            case Fold("add"):
                return self._sum(term)
            case Fold():
                binders, body = self._opened(term, term.free)
                return self._closed(term.function, binders, body)
        return term.rebuilt(tuple(map(self.canonical, term.children)), term.indices)

    def _product(self, *factors: Term) -> Term:
        left, right = map(self.expand, factors)
        degree = max(map(len, left), default=0) + max(map(len, right), default=0)
        if (
            min(len(left), len(right)) > 1 and len(left) * len(right) > _LARGEST_PRODUCT
        ) or degree > _LARGEST_PRODUCT:
            factors = tuple(Apply("itself", (self._ordered(factor),)) for factor in factors)
        return apply("multiply", *factors)

    def _sum(self, term: Fold) -> Term:
        term = term.renamed(unused("%open", term.free))
        binder = _Binder(term.variable, term.start, term.stop)
        parts = []
        for monomial, coefficient in self.expand(self.canonical(term.body)).items():
            outside = [atom for atom in monomial if binder.variable not in atom.free]
            inside = tuple(atom for atom in monomial if binder.variable in atom.free)
            parts.append(
                product_of([*outside, self._flattened(binder, inside), number(coefficient)])
            )
        return sum_of(parts)

    def _flattened(self, binder: _Binder, monomial: Monomial) -> Term:
        """The sum of a monomial, merged with the sums among its factors."""
        count = binder.stop - binder.start
        if not monomial and not count.parts:
            return number(max(count.constant, 0))
        binders, factors = [binder], []
        taken = count.free.union(binder.start.free, [binder.variable], *(a.free for a in monomial))
        for atom in monomial:
            inner: list[_Binder] = []
            if isinstance(atom, Fold) and atom.function == "add":
                inner, atom = self._opened(atom, taken, frozenset([binder.variable]))
            binders += inner
            taken |= {opened.variable for opened in inner}
            factors.append(atom)
        return self._closed("add", binders, product_of(factors) if factors else ONE)

    def _opened(
        self, term: Fold, taken: frozenset[str], bound: frozenset[str] = frozenset()
    ) -> tuple[list[_Binder], Term]:
        """The binders of directly nested folds of one kind, as far as their ranges are independent
        of each other and of `bound`, under new names; and what is inside them."""
        binders: list[_Binder] = []
        body: Term = term
        while isinstance(body, Fold) and body.function == term.function:
            if not bound.isdisjoint(body.start.free | body.stop.free):
                break
            renamed = body.renamed(unused("%open", taken | bound))
            binders.append(_Binder(renamed.variable, renamed.start, renamed.stop))
            body, bound = renamed.body, bound | {renamed.variable}
        return binders, body

    def _closed(self, function: str, binders: list[_Binder], body: Term) -> Term:
        """Nested folds in a canonical order, named after how many folds are inside them."""
        body = self.canonical(body)
        taken = {term.variable for term in subterms(body) if isinstance(term, Fold)} | body.free
        taken = taken.union(*(binder.start.free | binder.stop.free for binder in binders))
        names = []
        for _ in binders:
            names.append(unused("%", taken))
            taken.add(names[-1])
        candidates = []
        for order in itertools.islice(_orders(binders, body), _MOST_NAMINGS):
            renaming = {b.variable: Index.of(name) for b, name in zip(order, names, strict=True)}
            term = self.canonical(substitute(body, renaming))
            for binder, name in zip(order, names, strict=True):
                term = Fold(function, name, binder.start, binder.stop, term)
            candidates.append(term)
        self._known.update((candidate, min(candidates, key=_serial)) for candidate in candidates)
        return self._known[candidates[0]]


def _serial(term: Term) -> int:
    return term.serial


def _orders(binders: list[_Binder], body: Term) -> Iterator[list[_Binder]]:
    """The binders sorted by how they are used, in every order that leaves open."""
    reads = [term for term in subterms(body) if isinstance(term, Read)]

    def use(binder: _Binder) -> object:
        places = [
            (read.tensor, axis, digit.factor(binder.variable))
            for read in reads
            for axis, digit in enumerate(read.index)
            if binder.variable in digit.free
        ]
        return str(binder.start), str(binder.stop), sorted(places)

    uses = {binder: str(use(binder)) for binder in binders}
    ties = [list(tie) for _, tie in itertools.groupby(sorted(uses, key=uses.__getitem__), uses.get)]
    for arrangement in itertools.product(
        *(itertools.islice(itertools.permutations(t), _MOST_NAMINGS) for t in ties)
    ):
        yield [binder for tie in arrangement for binder in tie]
