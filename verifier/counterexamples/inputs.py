"""Inputs on which two programs are likely to differ: the cheapest guesses first, and Z3's models
for small versions of them. Nothing here is trusted."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from functools import reduce

import numpy as np

from tilewright.program.analysis.dimensions import Dimensions
from tilewright.program.ir.dtypes import Array
from tilewright.program.ir.elements import Elements
from tilewright.program.ir.graph import Graph, Node
from tilewright.program.ir.index import Index
from tilewright.program.ir.integer_ranges import RANGES
from tilewright.program.ir.operators import Concatenate, Constant, Pad, View
from tilewright.program.ir.terms import Link, Read, Reduction, Term, apply, substitute
from tilewright.verifier.floats.hard_inputs import Kind, ordinary, trials
from tilewright.verifier.logic.formulas import equal
from tilewright.verifier.logic.laws import LAWS
from tilewright.verifier.prover.axioms import instances_about, visible
from tilewright.verifier.smt import text as smt
from tilewright.verifier.smt.solver import Solver

_MOST_CONSTANTS = 12
_HEIGHTS = (64.0, -64.0, 0.0)
_MOST_TERMS = 3000
_PATIENCE = 1.0


class CandidateInputs:
    """`graph` holds the results of both programs."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.random = graph, np.random.default_rng(1)
        self.floats = [node for node in graph.inputs if node.dtype.is_float]

    def _draw(self, change: Callable[[Array], Array], chosen: list[Node]) -> list[Array]:
        arrays = {node: ordinary(node, self.graph, self.random) for node in self.graph.inputs}
        with np.errstate(all="ignore"):
            return [np.asarray(change(a) if node in chosen else a) for node, a in arrays.items()]

    def _groups(self) -> list[list[Node]]:
        """All arguments together, and each alone."""
        inputs = self.graph.inputs
        return [self.floats, *([node] for node in inputs if [node] != self.floats)]

    def usual(self) -> Iterator[list[Array]]:
        yield self._draw(lambda a: a, [])
        yield self._draw(lambda a: np.abs(a) + 0.25, self.floats)

    def unusual(self) -> Iterator[list[Array]]:
        sources = [self._large_integers(), self._hard(), self._from_constants(), self._spikes()]
        for batch in itertools.zip_longest(*sources):
            yield from (inputs for inputs in batch if inputs is not None)

    def _large_integers(self) -> Iterator[list[Array]]:
        """Ever larger, since the smallest that overflow are the easiest to read and to confirm."""
        whole = [n for n in self.graph.inputs if n.dtype.record.kind == "int"]
        for bits in (7, 12, 17, 24, 31, 52) if whole else ():
            for signs in ((-1, 1), (1, 1), (-1, -1)):
                inputs = self._draw(lambda a: a, [])
                for node in whole:
                    low, high = RANGES[node.dtype]
                    sizes = self.random.integers(2 ** (bits - 1), 2**bits, node.shape)
                    values = np.clip(sizes * self.random.choice(signs, node.shape), low, high)
                    inputs[self.graph.inputs.index(node)] = np.asarray(values)
                yield inputs
        for end in (0, 1) if whole else ():
            drawn = zip(self.graph.inputs, self._draw(lambda a: a, []), strict=True)
            yield [np.full(n.shape, RANGES[n.dtype][end]) if n in whole else a for n, a in drawn]

    def _hard(self) -> Iterator[list[Array]]:
        changes: list[Callable[[Array], Array]] = [
            np.round,  # ties and zeros
            lambda a: a * 30,
            np.zeros_like,
            lambda a: -np.abs(a) - 0.25,
            lambda a: a * 10.0 ** self.random.uniform(-12, 12, a.shape),
            lambda a: np.abs(a) * 1e30,
            lambda a: np.abs(a) * -1e30,
            lambda a: a * 1e-30,
        ]
        for change, chosen in itertools.product(changes, self._groups()):
            yield self._draw(change, chosen)
        yield from (trial.inputs for trial in trials(self.graph) if trial.kind is Kind.NUMBERS)

    def _from_constants(self) -> Iterator[list[Array]]:
        operators = (node.operator for node in self.graph.nodes)
        exact = {o.value for o in operators if isinstance(o, Constant)}
        sizes = {float(abs(v)) for v in exact if not isinstance(v, str) and 0 < abs(v) < 1e38}
        for size in sorted(sizes, key=lambda size: -abs(np.log(size or 1)))[:_MOST_CONSTANTS]:
            for value, chosen in itertools.product((size, -size), self._groups()):
                for change in self._around(value):
                    yield self._draw(change, chosen)

    def _around(self, value: float) -> list[Callable[[Array], Array]]:
        return [
            lambda a: np.where(a > 0, value, a),
            lambda a: value * (2 + np.abs(a)),
            lambda a: value * (1 + a / 1024),
            lambda a: np.full_like(a, value),
        ]

    def _spikes(self) -> Iterator[list[Array]]:
        """One slab stands out, at an end of an axis or where a program cuts one."""
        for at, node, height in itertools.product(self._edges(), self.floats, _HEIGHTS):
            for axis, extent in enumerate(node.shape):
                if -extent <= at < extent:
                    inputs = self._draw(lambda a: a, [])
                    np.moveaxis(inputs[self.graph.inputs.index(node)], axis, 0)[at] = height
                    yield inputs

    def _edges(self) -> list[int]:
        edges = [0]
        for node in self.graph.nodes:
            if isinstance(view := node.operator, View):
                for start, row in zip(view.starts, view.steps, strict=True):
                    reach = sum(step * (n - 1) for step, n in zip(row, view.shape, strict=True))
                    edges += [start, start + reach + 1]
            elif isinstance(view, Concatenate | Pad):
                edges += [extent for operand in node.operands for extent in operand.shape]
        return list(dict.fromkeys(edge + step for step in (-1, 0, 1) for edge in edges))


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
            text, known = smt.Definitions(), dict[Term, Term]()
            try:
                same = equal(*(_unrolled(elements.of(node, at), known) for node in pair))
            except _TooLarge:
                continue
            terms, goal = visible([same]), text.condition(same)
            reads = [term for term in terms if isinstance(term, Read)]
            names = list(map(text.name, reads))
            facts = [text.condition(LAWS[law](*given)) for law, given in instances_about(terms)]
            # Multiples of 1/64 survive the rounding to a dtype, which an exact test would not.
            coarse = [smt.Condition(f"(is_int (* 64.0 {name}))") for name in names]
            for assumptions in (facts + coarse, facts):
                query = smt.counterexample(assumptions, goal, text)
                if names and (values := solver.model(query, names, _PATIENCE)):
                    arrays = [np.zeros(node.shape) for node in left.inputs]
                    for read, value in zip(reads, values, strict=True):
                        arrays[int(read.tensor)][tuple(i.constant for i in read.index)] = value
                    yield arrays


def _unrolled(term: Term, known: dict[Term, Term]) -> Term:
    if term not in known:
        if isinstance(term, Reduction):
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
