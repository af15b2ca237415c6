"""Asks Z3 for inputs on which small versions of two programs differ. Nothing here is trusted."""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce

import numpy as np

from tilewright.program.dimensions import Dimensions
from tilewright.program.dtypes import Array
from tilewright.program.elements import Elements
from tilewright.program.graph import Graph
from tilewright.program.index import Index
from tilewright.program.terms import Fold, Link, Read, Term, apply, substitute
from tilewright.verifier import smt
from tilewright.verifier.facts import Interpreted
from tilewright.verifier.solver import Solver

_MOST_TERMS = 3000
_PATIENCE = 1.0


class _TooLarge(Exception):
    pass


def modelled_inputs(left: Graph, right: Graph, solver: Solver) -> Iterator[list[Array]]:
    """Each model twice at the full sizes: repeated, and surrounded by zeros."""
    pairs = list(zip(left.outputs, right.outputs, strict=True))
    dimensions = Dimensions([*left.nodes, *right.nodes], alike=pairs)
    for size in (1, 2):
        sizes = dict.fromkeys(dimensions.free, size)
        one, other = (dimensions.resized(graph, sizes)[0] for graph in (left, right))
        for small in _models(one, other, solver):
            for mode in ("wrap", "constant"):
                yield [
                    _grown(a, node.shape, mode) for a, node in zip(small, left.inputs, strict=True)
                ]


def _grown(array: Array, shape: tuple[int, ...], mode: str) -> Array:
    widths = [(0, full - n) for full, n in zip(shape, array.shape, strict=True)]
    if not shape:
        return array
    return np.pad(array, widths, "wrap") if mode == "wrap" else np.pad(array, widths)


def _models(left: Graph, right: Graph, solver: Solver) -> Iterator[list[Array]]:
    elements = Elements({node: str(n) for n, node in enumerate(left.inputs)})
    for pair in zip(left.outputs, right.outputs, strict=True):
        last = tuple(Index.of(extent - 1) for extent in pair[0].shape)
        for at in dict.fromkeys([last, tuple(i * 0 for i in last)]):
            text, known = Interpreted(), dict[Term, Term]()
            try:
                goal = text.equal(*(_unrolled(elements.of(node, at), known) for node in pair))
            except _TooLarge:
                continue
            reads = [term for term in text.terms if isinstance(term, Read)]
            names, facts = list(map(text.name, reads)), text.facts()
            # Multiples of 1/64 survive the rounding to a dtype, which an exact test would not.
            coarse = [smt.Condition(f"(is_int (* 64.0 {name}))") for name in names]
            for assumptions in (facts + coarse, facts):
                query = smt.counterexample(assumptions, goal, text.lines)
                if names and (values := solver.model(query, names, _PATIENCE)):
                    arrays = [np.zeros(node.shape) for node in left.inputs]
                    for read, value in zip(reads, values, strict=True):
                        arrays[int(read.tensor)][tuple(i.constant for i in read.index)] = value
                    yield arrays


def _unrolled(term: Term, known: dict[Term, Term]) -> Term:
    if term not in known:
        if isinstance(term, Fold):
            steps = range(term.start.constant, term.stop.constant)
            if len(known) + len(steps) > _MOST_TERMS:
                raise _TooLarge
            bodies = (substitute(term.body, {term.variable: Index.of(step)}) for step in steps)
            known[term] = _combined(term.function, [_unrolled(body, known) for body in bodies])
        else:
            children = tuple(_unrolled(child, known) for child in term.children)
            known[term] = term.rebuilt(children, term.indices)
    return known[term]


def _combined(function: str, parts: list[Term]) -> Term:
    if links := [part for part in parts if isinstance(part, Link)]:
        return reduce(lambda state, link: link.starting(state).once, links, links[0].initial)
    while len(parts) > 1:
        parts = [*parts[2:], apply(function, *parts[:2])]
    return parts[0]
