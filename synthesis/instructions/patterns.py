"""Patterns: the top of a term, seen as a small expression over a few operands."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from functools import lru_cache, partial
from typing import NamedTuple

from tilewright.program.ir.functions import ROUNDED_TO
from tilewright.program.ir.terms import (
    Apply,
    Link,
    Number,
    Read,
    Term,
    is_literal,
    replace_reads,
    subterms,
)

MOST_OPERANDS = 3
_MOST_OPERATIONS = 16
_MOST_FRONTIERS = 150


class Pattern(NamedTuple):
    """`shape` is an expression over `variable(n)`, which stands for `operands[n]`."""

    shape: Term
    operands: tuple[Term, ...]


def variable(number: int) -> Term:
    return Read(f"v{number}", ())


@lru_cache(maxsize=256)
def patterns(term: Term) -> list[Pattern]:
    return list(_patterns(term))


def _patterns(term: Term) -> Iterator[Pattern]:
    """First the term as its own operand. A literal is either an operand or part of the shape."""
    if isinstance(term, Link):  # it is no value, so only its operands can be any
        operands = tuple(dict.fromkeys([term.decay, term.drive]))
        yield Pattern(Link(variable(0), variable(len(operands) - 1), term.initial), operands)
        return
    for frontier in _frontiers(term):
        literals = [leaf for leaf in frontier if is_literal(leaf)]
        room = MOST_OPERANDS - (len(frontier) - len(literals))
        for count in range(min(room, len(literals)) + 1):
            for chosen in itertools.combinations(literals, count):
                operands = tuple(t for t in frontier if t in chosen or t not in literals)
                if operands:
                    variables = {operand: variable(n) for n, operand in enumerate(operands)}
                    yield Pattern(_shape(term, variables), operands)


def _shape(term: Term, known: dict[Term, Term]) -> Term:
    if term not in known and isinstance(term, Apply) and not is_literal(term):
        known[term] = Apply(term.function, tuple(_shape(part, known) for part in term.arguments))
    return known.get(term, term)


def _frontiers(root: Term) -> Iterator[tuple[Term, ...]]:
    """What is left as operands when ever more operations are taken in. One over fewer axes than
    the root is cheaper on its own, and is never taken in."""

    def opens(term: Term) -> bool:
        plain = isinstance(term, Apply) and term.function not in ROUNDED_TO
        return plain and term.free == root.free and not is_literal(term)

    queue: list[tuple[frozenset[Term], tuple[Term, ...]]] = [(frozenset(), (root,))]
    seen = set()
    for inside, frontier in itertools.islice(queue, _MOST_FRONTIERS):
        yield frontier
        for leaf in filter(opens, frontier if len(inside) < _MOST_OPERATIONS else ()):
            more = inside | {leaf}
            parts = (part for old in frontier for part in (leaf.children if old is leaf else [old]))
            wider = tuple(part for part in dict.fromkeys(parts) if part not in more)
            if more not in seen and sum(not is_literal(part) for part in wider) <= MOST_OPERANDS:
                seen.add(more)
                queue.append((more, wider))


def keeps_sums(meaning: Term, operands: Mapping[str, Term], shape: Term) -> bool:
    """Whether each sum of two inputs in the meaning is, with these operands, one of the shape's.
    Signs and the grouping of products do not count.

    Over the reals `(p - c) + y` is `(p + y) - c`, and `(p + 1) * s` is `p * s + s`. In floats the
    second of each loses what the first keeps, so such a match is not used."""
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
