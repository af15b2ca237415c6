"""The bound variables of nested reductions, and how a canonical naming of them is found."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tilewright.program.ir.index import Index
from tilewright.program.ir.terms import Reduction, Term, substitute, subterms, unused

BOUND = "%"  # begins the name of every bound variable of a canonical term
_MOST_NAMINGS = 24


class Binder(NamedTuple):
    variable: str
    start: Index
    stop: Index

    @property
    def length(self) -> int:
        """0 unless it is known and positive."""
        count = self.stop - self.start
        return 0 if count.parts else max(count.constant, 0)


def nested(function: str, binders: list[Binder], body: Term) -> Term:
    for binder in binders:
        body = Reduction(function, *binder, body)
    return body


def namings(
    binders: list[Binder], body: Term, use: Callable[[Binder], Any]
) -> Iterator[tuple[list[Binder], Term]]:
    """The binders sorted by their `use`, in every order that leaves open, and named after how many
    reductions are inside them; each time with the body under those names."""
    taken = {term.variable for term in subterms(body) if isinstance(term, Reduction)} | body.free
    taken = taken.union(*(binder.start.free | binder.stop.free for binder in binders))
    names = []
    for _ in binders:
        names.append(unused(BOUND, taken))
        taken.add(names[-1])
    key = {binder: use(binder) for binder in binders}.__getitem__
    ties = [list(tie) for _, tie in itertools.groupby(sorted(binders, key=key), key)]
    orders = (itertools.islice(itertools.permutations(tie), _MOST_NAMINGS) for tie in ties)
    for arrangement in itertools.islice(itertools.product(*orders), _MOST_NAMINGS):
        pairs = list(zip(itertools.chain(*arrangement), names, strict=True))
        inner = substitute(body, {binder.variable: Index.of(name) for binder, name in pairs})
        yield [binder._replace(variable=name) for binder, name in pairs], inner
