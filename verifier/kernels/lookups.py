"""Gathers as a kernel reads them, and such reads as a proof sees them.

To a proof, a lookup is an unknown function of its table's rows and of its pick. So a kernel's is
the program's only if both agree. That the pick is in range is checked when the kernel runs."""

from tilewright.program.interpreter.graph import widens
from tilewright.program.ir.elements import Elements
from tilewright.program.ir.graph import Node
from tilewright.program.ir.index import ZERO, Index, flatten, unflatten
from tilewright.program.ir.operators import At, Gather, Reshape, View
from tilewright.program.ir.operators.lookups import rows_of
from tilewright.program.ir.sizes import exact_quotient, lowest
from tilewright.program.ir.terms import Apply, Lookup, Read, Term, bottom_up, subterms
from tilewright.verifier.verdicts import Unproved

LOOKUP = "lookup"
ROWS = " rows"  # ends the name of a table, read by the start, the stride and the number of its rows
_ROW = "picked row"


class NoTable(Unproved):
    """The node must be in memory for rows to be picked from it."""

    def __init__(self, node: Node) -> None:
        super().__init__("a gather's table is not in memory")
        self.node = node


class KernelElements(Elements):
    def opened(self, node: Node, index: At) -> Term:
        if isinstance(node.operator, Gather) and (node, index) not in self.known:
            self.known[node, index] = self._lookup(node.operator, *node.operands, index=index)
        return super().opened(node, index)

    def _lookup(self, gather: Gather, table: Node, picks: Node, *, index: At) -> Term:
        stored, at = table, gather.source(index, Index.of(_ROW), table.shape)
        while stored not in self.leaves:
            if isinstance(stored.operator, View):
                at = stored.operator.source(at)
            elif isinstance(stored.operator, Reshape):
                at = unflatten(flatten(at, stored.shape), stored.operands[0].shape)
            elif not widens(stored):
                raise NoTable(stored)
            stored = stored.operands[0]
        address = flatten(at, stored.shape)
        stride, start = address.factor(_ROW), address.substitute({_ROW: ZERO})
        even = lowest(stride) > 0 and start + Index.of(_ROW) * stride == address
        if not (even and exact_quotient(stored.type.size, stride)):
            raise NoTable(table)
        first = self.of(stored, (ZERO,) * len(stored.shape))
        assert isinstance(first, Read)
        pick = self.of(picks, index[gather.axis : gather.axis + len(picks.shape)])
        rows = Index.of(rows_of(gather, table.type))
        return Lookup(Read(first.tensor, (start,)), pick, Index.of(stride), rows)


def for_proof(term: Term) -> Term:
    def opaque(term: Term) -> Term:
        if not isinstance(term, Lookup):
            return term
        rows = Read(term.start.tensor + ROWS, (*term.start.index, term.stride, term.rows))
        return Apply(LOOKUP, (rows, term.pick))

    return bottom_up(term, opaque) if any(isinstance(t, Lookup) for t in subterms(term)) else term


def table_of(term: Term) -> str | None:
    """The tensor in which the term looks up, in either form."""
    match term:
        case Lookup(Read(tensor)) | Apply("lookup", (Read(tensor), _)):
            return tensor.removesuffix(ROWS)
    return None
