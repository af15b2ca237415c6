"""Tells whether an instruction adds what the program adds.

Over the reals `(p - c) + y` is `(p + y) - c`, and `(p + 1) * s` is `p * s + s`. In floats the
second of each loses what the first keeps, so such a match is not used."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping
from functools import lru_cache, partial

from tilewright.program.ir.terms import Apply, Number, Term, replace_reads, subterms


def keeps_sums(meaning: Term, operands: Mapping[str, Term], shape: Term) -> bool:
    """Whether each sum of two inputs in the meaning is, with these operands, one of the shape's.
    Signs and the grouping of products do not count."""
    readers = {name: partial(_whole, term) for name, term in operands.items()}
    joins = (t for t in subterms(meaning) if _is(t, "add") and _joins_inputs(t))
    made = (replace_reads(term, readers) for term in joins)
    own = {_signed(term)[1] for term in subterms(shape) if _is(term, "add")}
    return all(_signed(term)[1] in own for term in made if _is(term, "add"))


def _whole(operand: Term, at: object) -> Term:
    return operand


def _is(term: Term, function: str) -> bool:
    return isinstance(term, Apply) and term.function == function


def _joins_inputs(term: Term) -> bool:
    left, right = (child.tensors for child in term.children)
    return bool(left and right and left != right)


def _factors(term: Term) -> list[Term]:
    return [f for c in term.children for f in _factors(c)] if _is(term, "multiply") else [term]


@lru_cache(maxsize=4096)
def _signed(term: Term) -> tuple[bool, Hashable]:
    """Whether it is negated, and what is the same for it and its negation."""
    if isinstance(term, Number):
        return term.value < 0, abs(term.value)
    if not isinstance(term, Apply):
        return False, term
    if term.function == "multiply":
        parts = [_signed(factor) for factor in _factors(term)]
        keys = Counter(key for _, key in parts if key != 1)
        key = next(iter(keys)) if keys.total() == 1 else frozenset(keys.items())
        return sum(negated for negated, _ in parts) % 2 == 1, key
    if term.function != "add":
        return False, (term.function, frozenset(map(_signed, term.children)))
    first, second = sorted(map(_signed, term.children), key=lambda part: hash(part[1]))
    return first[0], ("add", first[1], second[1], first[0] == second[0])
