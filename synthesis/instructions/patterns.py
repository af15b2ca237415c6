"""The ways to see the top of a term as a small expression over a few operands."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from tilewright.program.ir.terms import Apply, Link, Read, Reduction, Term, subterms
from tilewright.verifier.kernels.precision import ROUNDED_TO

MOST_OPERANDS = 3
_MOST_OPERATIONS = 16
_MOST_FRONTIERS = 150


class Pattern(NamedTuple):
    """`shape` is an expression over `variable(n)`, which stands for `operands[n]`."""

    shape: Term
    operands: tuple[Term, ...]


def variable(number: int) -> Term:
    return Read(f"v{number}", ())


@lru_cache(maxsize=4096)
def is_literal(term: Term) -> bool:
    """Whether it can be printed as a number."""
    return term.is_constant and not any(isinstance(part, Reduction) for part in subterms(term))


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
                operands = tuple(
                    leaf for leaf in frontier if leaf in chosen or leaf not in literals
                )
                if operands:
                    yield Pattern(
                        _shape(term, {o: variable(n) for n, o in enumerate(operands)}), operands
                    )


def _shape(term: Term, known: dict[Term, Term]) -> Term:
    if term not in known:
        if isinstance(term, Apply) and not is_literal(term):
            known[term] = Apply(
                term.function, tuple(_shape(part, known) for part in term.arguments)
            )
        else:
            known[term] = term
    return known[term]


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
