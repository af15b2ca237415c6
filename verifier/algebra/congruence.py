"""Proves two terms equal over the reals.

Both are brought to sums and products of shared atoms. Z3 checks the arithmetic inside every atom
and between the two sides. Trusted here are only these laws: sums are linear, nested reductions over
independent ranges commute, bound variables can be renamed, and some functions are symmetric."""

from __future__ import annotations

from functools import cache, partial

from tilewright.program.ir.terms import (
    NOUGHT,
    ONE,
    Apply,
    Number,
    Read,
    Reduction,
    Term,
    apply,
    number,
    subterms,
    unused,
)
from tilewright.verifier.algebra.binders import Binder, namings, nested
from tilewright.verifier.algebra.polynomial import (
    Polynomial,
    constant,
    plus,
    product_of,
    repeated,
    single,
    sum_of,
    times,
    written,
)
from tilewright.verifier.smt import text
from tilewright.verifier.smt.context import Context
from tilewright.verifier.verdicts import Unproved

_SYMMETRIC = ("maximum", "minimum", "equal", "not_equal")
_LARGEST_PRODUCT = 64  # monomials or factors; a larger product's operands stay unexpanded


def require_equal(left: Term, right: Term, context: Context, claim: str) -> None:
    normaliser = _Normaliser()
    sides = normaliser.over_atoms(left), normaliser.over_atoms(right)
    if normaliser.expand(sides[0]) == normaliser.expand(sides[1]):  # or Z3 would search in vain
        definitions = text.Definitions()
        goal = text.all_of([definitions.equal(*pair) for pair in (*normaliser.lemmas, sides)])
        if context.proof.shows(
            claim, text.counterexample(context.assumptions, goal, definitions.lines)
        ):
            return
    raise Unproved(f"could not prove that {claim}")


def are_alike(left: Term, right: Term) -> bool:
    """Whether `require_equal` would have anything to ask Z3. This proves nothing."""
    normaliser = _Normaliser()
    return normaliser.canonical(left) is normaliser.canonical(right)


class _Normaliser:
    def __init__(self) -> None:
        self.expand = cache(self._expand)
        self.lemmas: dict[tuple[Term, Term], None] = {}
        self._known: dict[Term, Term] = {}

    def _expand(self, term: Term) -> Polynomial:
        match term:
            case Number(value):
                return constant(value)
            case Apply("add", (left, right)):
                return plus(self.expand(left), self.expand(right))
            case Apply("multiply", (left, right)):
                return times(self.expand(left), self.expand(right), plain=True)
        return single(term, 1)

    def canonical(self, term: Term) -> Term:
        return self._ordered(self.over_atoms(term))

    def _ordered(self, arithmetic: Term) -> Term:
        ordered = written(self.expand(arithmetic), plain=True)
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
            case Reduction("add"):
                return self._sum(term)
            case Reduction():
                binders, body = self._opened(term, term.free)
                return self._closed(term.function, binders, body)
        return term.rebuilt(tuple(map(self.canonical, term.children)), term.indices)

    def _product(self, *factors: Term) -> Term:
        left, right = map(self.expand, factors)
        degree = sum(max((sum(n for _, n in m) for m in p), default=0) for p in (left, right))
        if (
            min(len(left), len(right)) > 1 and len(left) * len(right) > _LARGEST_PRODUCT
        ) or degree > _LARGEST_PRODUCT:
            factors = tuple(Apply("itself", (self._ordered(factor),)) for factor in factors)
        return apply("multiply", *factors)

    def _sum(self, term: Reduction) -> Term:
        term = term.renamed(unused("%open", term.free))
        binder = Binder(term.variable, term.start, term.stop)
        parts = []
        for monomial, coefficient in self.expand(self.canonical(term.body)).items():
            outside = [atom for atom in repeated(monomial) if binder.variable not in atom.free]
            inside = [atom for atom in repeated(monomial) if binder.variable in atom.free]
            parts.append(
                product_of([*outside, self._flattened(binder, inside), number(coefficient)])
            )
        return sum_of(parts)

    def _flattened(self, binder: Binder, monomial: list[Term]) -> Term:
        """The sum of a monomial, merged with the sums among its factors."""
        count = binder.stop - binder.start
        if not monomial and not count.parts:
            return number(max(count.constant, 0))
        binders, factors = [binder], []
        taken = count.free.union(binder.start.free, [binder.variable], *(a.free for a in monomial))
        for atom in monomial:
            inner: list[Binder] = []
            if isinstance(atom, Reduction) and atom.function == "add":
                inner, atom = self._opened(atom, taken, frozenset([binder.variable]))
            binders += inner
            taken |= {opened.variable for opened in inner}
            factors.append(atom)
        return self._closed("add", binders, product_of(factors) if factors else ONE)

    def _opened(
        self, term: Reduction, taken: frozenset[str], bound: frozenset[str] = frozenset()
    ) -> tuple[list[Binder], Term]:
        """The binders of directly nested reductions of one kind, as far as their ranges are
        independent of each other and of `bound`, under new names; and what is inside them."""
        binders: list[Binder] = []
        body: Term = term
        while isinstance(body, Reduction) and body.function == term.function:
            if not bound.isdisjoint(body.start.free | body.stop.free):
                break
            renamed = body.renamed(unused("%open", taken | bound))
            binders.append(Binder(renamed.variable, renamed.start, renamed.stop))
            body, bound = renamed.body, bound | {renamed.variable}
        return binders, body

    def _closed(self, function: str, binders: list[Binder], body: Term) -> Term:
        """Nested reductions, in a canonical order and with canonical names."""
        body = self.canonical(body)
        named = namings(binders, body, partial(_use, body))
        candidates = [nested(function, new, self.canonical(inner)) for new, inner in named]
        self._known.update((candidate, min(candidates, key=_serial)) for candidate in candidates)
        return self._known[candidates[0]]


def _serial(term: Term) -> int:
    return term.serial


def _use(body: Term, binder: Binder) -> str:
    places = [
        (read.tensor, axis, digit.factor(binder.variable))
        for read in subterms(body)
        if isinstance(read, Read)
        for axis, digit in enumerate(read.index)
        if binder.variable in digit.free
    ]
    return str((str(binder.start), str(binder.stop), sorted(places)))
