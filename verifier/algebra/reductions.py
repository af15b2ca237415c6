"""The normal form of sums and maxima: linearity, and changes of the bound variables.

A sum whose range runs backwards is the negated sum, so that any sum is a difference of two that
start at 0. A maximum covers `start` to `stop - 1` in either direction, and so is never empty."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, Protocol

from tilewright.program.ir.index import ZERO, Index
from tilewright.program.ir.terms import (
    LINEAR,
    NOUGHT,
    ONE,
    Link,
    Read,
    Reduction,
    Term,
    apply,
    number,
    position,
    substitute,
    subterms,
    unused,
)
from tilewright.verifier.algebra.binders import BOUND, Binder, namings, nested
from tilewright.verifier.algebra.polynomial import (
    UNIT,
    Monomial,
    Polynomial,
    is_call,
    leading,
    plus,
    product_of,
    scaled,
    single,
    sum_of,
    written,
)

_MOST_BINDERS = 6


class Forms(Protocol):
    known: dict[Term, Polynomial]

    def __call__(self, term: Term) -> Polynomial: ...
    def term(self, polynomial: Polynomial) -> Term: ...
    def product(self, factors: Iterable[Polynomial]) -> Polynomial: ...
    def argument(self, polynomial: Polynomial) -> Term: ...


class Effort(NamedTuple):
    """A sum that ends within `reach` of where an earlier one did is that sum and single terms.
    A sum along an axis that has one of `strides` is split into sums with that stride."""

    reach: int
    strides: Mapping[tuple[str, int], int]


LEAST_EFFORT = Effort(0, {})


class Reductions:
    def __init__(self, forms: Forms, effort: Effort) -> None:
        self.forms, (self.reach, self.strides) = forms, effort
        self._ends: list[Index] = []

    def __call__(self, term: Reduction) -> Polynomial:
        if term.function == "minimum":
            negated = Reduction("maximum", term.variable, term.start, term.stop, -term.body)
            return scaled(self.forms(negated), -1)
        term = term.renamed(unused("%open", term.free))
        binder = Binder(term.variable, term.start, term.stop)
        if isinstance(term.body, Link):
            return self._linear(binder, term.body)
        body = self.forms(term.body)
        if term.function == "maximum":
            return self._maximum(binder, body)
        parts = []
        for monomial, coefficient in body.items():
            outside = tuple(part for part in monomial if binder.variable not in part[0].free)
            inside = tuple(part for part in monomial if binder.variable in part[0].free)
            parts.append(self.forms.product([{outside: coefficient}, self._sum(binder, inside)]))
        return plus(*parts)

    def _linear(self, binder: Binder, link: Link) -> Polynomial:
        """The initial state and each drive, times all the decays that come after it."""
        variable, start, stop = binder
        if link.drive is NOUGHT and link.initial is ONE:
            return self._product(binder, self.forms(link.decay))

        def decays(first: Index) -> Term:
            return Reduction(LINEAR, variable, first, stop, Link(link.decay, NOUGHT, ONE))

        at = Index.of(name := unused("%open", link.free | start.free | stop.free | {variable}))
        driven = substitute(link.drive, {variable: at}) * decays(at + 1)
        return self.forms(
            link.initial * decays(start) + Reduction("add", name, start, stop, driven)
        )

    def _product(self, binder: Binder, factor: Polynomial) -> Polynomial:
        """A product of exponentials is the exponential of a sum. Any other is an atom."""
        if list(factor.values()) == [1] and all(is_call(a, "exp") for m in factor for a, _ in m):
            exponents = [atom.children[0] * number(n) for m in factor for atom, n in m]
            return self.forms(apply("exp", Reduction("add", *binder, sum_of(exponents))))
        link = Link(self.forms.term(factor), NOUGHT, ONE)
        return self._closed(LINEAR, *_aligned([binder], link))

    def _maximum(self, binder: Binder, body: Polynomial) -> Polynomial:
        inside = {m: c for m, c in body.items() if any(binder.variable in a.free for a, _ in m)}
        outside = {m: c for m, c in body.items() if m not in inside}
        if not inside:
            return outside
        scale = abs(leading(inside))
        varying = self.forms.term(scaled(inside, 1 / scale))
        binders = [binder]
        varying = _opened("maximum", varying, binders, varying.free)
        binders, varying = _aligned(*_merged("maximum", binders, varying))
        return plus(outside, scaled(self._closed("maximum", binders, varying), scale))

    def _sum(self, binder: Binder, monomial: Monomial) -> Polynomial:
        if not monomial:
            return self.forms(position(binder.stop - binder.start))
        if (swapped := _triangle_swapped(binder, monomial)) is not None:
            return self.forms(swapped)
        binders, factors = [binder], []
        taken = frozenset().union(*(atom.free for atom, _ in monomial))
        for atom, power in monomial:
            if isinstance(atom, Reduction):
                factors += [_opened("add", atom, binders, taken) for _ in range(int(power))]
            else:
                factors.append(self.forms.term(single(atom, power)))
        binders, body = _aligned(*_merged("add", binders, product_of(factors)))
        return self._interleaved(binders, body)

    def _interleaved(self, binders: list[Binder], body: Term) -> Polynomial:
        for binder, (tensor, axis, digit) in itertools.product(binders, digits(body)):
            stride = self.strides.get((tensor, axis))
            if stride and binder.length and abs(digit.factor(binder.variable)) == 1:
                others, parts = [other for other in binders if other != binder], []
                for first in range(min(stride, binder.length)):
                    old = binder.start + first + Index.of(binder.variable) * stride
                    count = Index.of(len(range(first, binder.length, stride)))
                    new = [*others, Binder(binder.variable, ZERO, count)]
                    aligned = _aligned(new, substitute(body, {binder.variable: old}))
                    parts.append(self._interleaved(*aligned))
                return plus(*parts)
        return self._from_zero(binders, body)

    def _from_zero(self, binders: list[Binder], body: Term) -> Polynomial:
        for at, (variable, start, stop) in enumerate(binders):
            others = [*binders[:at], *binders[at + 1 :]]
            if stop == start:
                return {}
            if start != ZERO:
                upper, lower = (
                    self._from_zero([*others, Binder(variable, ZERO, end)], body)
                    for end in (stop, start)
                )
                return plus(upper, scaled(lower, -1))
            if gap := self._gap(stop):
                steps = range(-gap, 0) if gap > 0 else range(-gap)
                terms = (
                    nested("add", others, substitute(body, {variable: stop + n})) for n in steps
                )
                near = self._from_zero([*others, Binder(variable, ZERO, stop - gap)], body)
                return plus(near, scaled(plus(*map(self.forms, terms)), 1 if gap > 0 else -1))
        return self._closed("add", binders, body)

    def _gap(self, end: Index) -> int:
        """How far an end is past the one that stands for it."""
        for known in [Index(end.parts), *self._ends]:
            if known.parts == end.parts and abs(end.constant - known.constant) <= self.reach:
                return end.constant - known.constant
        self._ends.append(end)
        return 0

    def _closed(self, function: str, binders: list[Binder], body: Term) -> Polynomial:
        """Nested reductions, in a canonical order and with canonical names."""
        body = self.forms.term(self.forms(body))
        named = namings(binders, body, lambda binder: _uses(binder.variable, body))
        candidates = [
            nested(function, new, self.forms.term(self.forms(inner))) for new, inner in named
        ]
        atom = min(candidates, key=lambda term: term.serial)
        self.forms.known.setdefault(atom, {((atom, UNIT),): UNIT})
        return self.forms(self.forms.argument(single(atom)))


def _triangle_swapped(binder: Binder, monomial: Monomial) -> Term | None:
    """A sum over `j < i` in the other order, if that is the canonical one."""
    i = binder.variable
    for atom, power in monomial:
        if isinstance(atom, Reduction) and (atom.function, atom.stop.variable, power) == (
            "add",
            i,
            UNIT,
        ):
            others = written({tuple(part for part in monomial if part[0] is not atom): UNIT})
            j = unused("%open", others.free | atom.free | binder.start.free | binder.stop.free)
            body = others * atom.renamed(j).body
            if _uses(j, body) > _uses(i, body):
                upper, lower = (
                    Reduction("add", j, ZERO, end, Reduction("add", i, Index.of(j) + 1, end, body))
                    for end in (binder.stop, binder.start)
                )
                return upper - lower
    return None


def _opened(function: str, term: Term, binders: list[Binder], taken: frozenset[str]) -> Term:
    """What is inside directly nested reductions. Their binders join `binders` under new names, as
    far as all the ranges are independent."""
    while (
        isinstance(term, Reduction) and term.function == function and len(binders) < _MOST_BINDERS
    ):
        bound = {binder.variable for binder in binders}
        if not bound.isdisjoint(term.start.free | term.stop.free):
            break
        ends = (binder.start.free | binder.stop.free for binder in binders)
        renamed = term.renamed(unused("%open", taken.union(bound, term.free, *ends)))
        binders.append(Binder(renamed.variable, renamed.start, renamed.stop))
        term = renamed.body
    return term


def _merged(function: str, binders: list[Binder], body: Term) -> tuple[list[Binder], Term]:
    """Two binders that only occur as the digits of one number become that number."""
    for high, low in itertools.permutations(binders, 2):
        if not (low.length and (high.length or function == "add")):
            continue
        digit = Index.of(low.variable) - Index.of(high.variable) * low.length
        joined = substitute(body, {low.variable: digit})
        if high.variable not in joined.free:
            ends = (end * low.length + low.start for end in (high.start, high.stop))
            others = [binder for binder in binders if binder not in (high, low)]
            return _merged(function, [*others, Binder(low.variable, *ends)], joined)
    return binders, body


def _aligned(binders: list[Binder], body: Term) -> tuple[list[Binder], Term]:
    """Shift and reverse each binder, so that one of the reads has it as a plain index."""
    outer = body.free - {binder.variable for binder in binders}
    aligned = []
    for binder in binders:
        options = sorted(_alignments(binder, body, outer), key=lambda option: option[0])
        if options:
            _, binder, old = options[0]
            body = substitute(body, {binder.variable: old})
        aligned.append(binder)
    return aligned, body


def _alignments(
    binder: Binder, body: Term, outer: frozenset[str]
) -> Iterator[tuple[tuple[int, bool, str, int, int], Binder, Index]]:
    """Each with its rank, the new binder, and the old variable in terms of the new."""
    variable, start, stop = binder
    for tensor, axis, digit in digits(body):
        if step := digit.factor(variable):
            known = {a: n for a, n in digit.parts if Index.of(a).free <= outer}
            shift = Index.linear(known, digit.constant).split(abs(step))[0]
            moving = any(name.startswith(BOUND) for name in shift.free)
            if window := moving and bool(
                binder.length
            ):  # a fixed range can join the outer reduction
                shift = -start if step > 0 else stop - 1
            if step > 0:
                new, old = Binder(variable, start + shift, stop + shift), Index.of(variable) - shift
            else:
                new = Binder(variable, shift - stop + 1, shift - start + 1)
                old = shift - Index.of(variable)
            yield (len(new.start.parts), window, tensor, axis, new.start.constant), new, old


def digits(*terms: Term) -> list[tuple[str, int, Index]]:
    """The tensor, axis and index of everything that is read."""
    reads = (term for term in subterms(*terms) if isinstance(term, Read))
    return [(read.tensor, axis, digit) for read in reads for axis, digit in enumerate(read.index)]


def _uses(variable: str, body: Term) -> list[tuple[str, int]]:
    return sorted({(tensor, axis) for tensor, axis, at in digits(body) if variable in at.free})
