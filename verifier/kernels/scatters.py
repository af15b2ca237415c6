"""A scatter in a kernel: a loop whose every iteration writes the row that its index names."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial

from tilewright.hardware.ir.kernel import Access, Buffer, Compute, Picked
from tilewright.program.ir.elements import Elements
from tilewright.program.ir.graph import Node
from tilewright.program.ir.index import Index, unflatten
from tilewright.program.ir.operators import At, Overwrite, Scatter
from tilewright.program.ir.operators.lookups import rows_of
from tilewright.program.ir.terms import Read, Term, replace_reads
from tilewright.verifier.verdicts import Unproved


def peeled(node: Node, count: int) -> tuple[Node, list[Node]]:
    """What lies under the node's last scatters, and those in their order."""
    node, scatters = node.operands[1] if node.operator == Overwrite() else node, list[Node]()
    for _ in range(count):
        if not isinstance(node.operator, Scatter):
            raise Unproved("the kernel scatters where the program does not")
        node, scatters = node.operands[0], [node, *scatters]
    return node, scatters


def picked_by(scatter: Scatter, table: Node) -> Picked:
    return Picked(math.prod(table.shape[scatter.picked.stop :]), rows_of(scatter, table.type))


@dataclass(frozen=True)
class Row:
    """One iteration's row of the table, as a buffer of its own. `counter` counts the indices."""

    table: Buffer
    scatter: Scatter
    node: Node
    counter: Index

    @cached_property
    def buffer(self) -> Buffer:
        picked, shape = range(len(self.table.shape))[self.scatter.picked], self.table.shape
        own = tuple(1 if axis in picked else n for axis, n in enumerate(shape))
        return replace(self.table, name=row_name(self.table), shape=own)

    def before(self, at: At) -> Term:
        return Read(f"{self.buffer.name} before", at)

    def number(self, elements: Elements) -> Term:
        """Which row the program writes."""
        picks = self.node.operands[2]
        return elements.of(picks, unflatten(self.counter, picks.shape))

    def after(self, elements: Elements, at: At) -> Term:
        _, values, picks = self.node.operands
        which, picked = unflatten(self.counter, picks.shape), self.scatter.picked
        value = elements.of(values, (*at[: picked.start], *which, *at[picked.stop :]))
        return self.before(at) + value if self.scatter.function == "add" else value

    def access(self, access: Access) -> Access:
        own = self.table, picked_by(self.scatter, self.node), len(self.table.shape)
        if (access.buffer, access.picked, len(access.index)) != own:
            raise Unproved(f"a write to {access.buffer.name} has other rows than the program's")
        return Access(self.buffer, access.index)

    def compute(self, compute: Compute) -> Compute:
        value = replace_reads(compute.value, {self.table.name: partial(Read, self.buffer.name)})
        sources = tuple(self.buffer if b == self.table else b for b in compute.sources)
        return Compute(compute.extents, self.access(compute.result), value, sources)


def row_name(table: Buffer) -> str:
    return f"{table.name} row"
