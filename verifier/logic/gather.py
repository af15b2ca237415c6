"""Spells out elements for proofs, with each gather moved down to the reads that it picks from."""

from __future__ import annotations

from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.elements import Elements
from tilewright.program.ir.graph import Node
from tilewright.program.ir.index import ZERO, Index
from tilewright.program.ir.operators import At, Cast, Gather, Input
from tilewright.program.ir.operators.lookups import rows_of, where_picked
from tilewright.program.ir.terms import NOUGHT, ONE, Apply, Reduction, Term, apply, unused
from tilewright.verifier.logic.meaning import REQUIRING


class ProofElements(Elements):
    """A gather is undefined at an index out of range, and a leaf is a value of its dtype."""

    def of(self, node: Node, index: At) -> Term:
        term = super().of(node, index)
        if node not in self.leaves or node.dtype.is_float:
            return term
        return (
            apply("not_equal", term, NOUGHT) if node.dtype is DType.BOOL else apply("floor", term)
        )

    def opened(self, node: Node, index: At) -> Term:
        if isinstance(node.operator, Cast) and node.dtype.is_float:
            (wide,) = node.operands
            widened = isinstance(wide.operator, Cast) and wide not in self.leaves
            source = wide.operands[0] if widened and wide.dtype.holds(node.dtype) else wide
            if isinstance(source.operator, Input) and source.dtype is node.dtype:  # and back again
                return self.of(source, index)
        if not isinstance(node.operator, Gather):
            return super().opened(node, index)
        (table, picks), gather = node.operands, node.operator
        pick = self.of(picks, index[gather.axis : gather.axis + len(picks.shape)])
        extent = Index.of(rows_of(gather, table.type))
        extent = self.extent(table, gather.picked.start) if gather.span == 1 else extent
        row = unused("g", frozenset().union(*(digit.free for digit in index)))
        value = self.of(table, gather.source(index, Index.of(row), table.shape))
        lookup = _Lookup(row, pick, extent)
        return Apply(REQUIRING, (lookup.selected(ONE), lookup(value)))


class _Lookup:
    """Exactly one row is picked, so picking commutes with every function and reduction."""

    def __init__(self, row: str, pick: Term, extent: Index) -> None:
        self.row, self.pick, self.extent = row, pick, extent
        self._known: dict[Term, Term] = {}

    def selected(self, value: Term) -> Term:
        picked = where_picked(self.pick, Index.of(self.row), self.extent, value)
        return Reduction("add", self.row, ZERO, self.extent, picked)

    def __call__(self, term: Term) -> Term:
        if self.row not in term.free:
            return term
        if term not in self._known:
            self._known[term] = self._moved(term)
        return self._known[term]

    def _moved(self, term: Term) -> Term:
        if any(self.row in index.free for index in term.indices):
            return self.selected(term)
        if isinstance(term, Reduction):
            term = term.renamed(unused("k", term.free | self.pick.free))
        return term.rebuilt(tuple(map(self, term.children)), term.indices)
