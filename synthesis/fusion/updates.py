"""What scatters and updates in place ask of a graph's stages."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tilewright.hardware.ir.kernel import Access, Buffer, Picked
from tilewright.program.ir.graph import Graph, Node
from tilewright.program.ir.index import ZERO, Index, flatten
from tilewright.program.ir.operators import Overwrite, Scatter
from tilewright.program.ir.terms import Lookup, Read, Reduction, Term, subterms
from tilewright.synthesis.fusion.axes import Store
from tilewright.synthesis.fusion.inlining import Inliner
from tilewright.synthesis.fusion.stage import Stage
from tilewright.verifier.kernels.scatters import picked_by


class Scattering(NamedTuple):
    """A stage copies the first slice of `values` to the first row of `table`. It is run for each
    element of `rows`, on the next slice and on the row which that element names."""

    table: Buffer
    values: Buffer
    rows: Buffer
    picked: Picked
    adds: bool


def update_cuts(graph: Graph, cuts: Collection[Node]) -> set[Node]:
    """The cuts, with the tensors that must be in memory. A scatter that only leads to another, or
    to an argument's memory, is done there and needs none of its own."""
    uses = Counter(operand for node in graph.nodes for operand in node.operands)
    uses.update(graph.outputs)
    found = set(cuts)
    for node in graph.nodes:
        if isinstance(node.operator, Scatter):
            found |= {node, *node.operands[1:]}
        elif node.operator == Overwrite() and uses[node] > 1:
            found.add(node)
        if (under := _under(node)) and isinstance(under.operator, Scatter) and uses[under] == 1:
            found.remove(under)
    return found


def _under(node: Node) -> Node | None:
    if isinstance(node.operator, Scatter | Overwrite):
        return node.operands[node.operator == Overwrite()]
    return None


def scatters_of(node: Node, held: Collection[Node]) -> tuple[Node, list[Node]]:
    """What its buffer holds at first, and the scatters that are then done in it."""
    base, scatters = node.operands[1] if node.operator == Overwrite() else node, list[Node]()
    while isinstance(base.operator, Scatter) and base not in held:
        base, scatters = base.operands[0], [base, *scatters]
    return (base, scatters) if scatters else (node, [])


def scatter_stage(
    node: Node, table: Buffer, nest: Inliner
) -> tuple[tuple[Stage, dict[str, Buffer]], Scattering]:
    scatter = node.operator
    assert isinstance(scatter, Scatter)
    values, rows = (nest.held[operand] for operand in node.operands[1:])
    picked, shape = scatter.picked, node.shape
    loops = {a: name for a, name in nest.loops.items() if not picked.start <= a < picked.stop}
    at = tuple(Index.of(loops.get(axis, ZERO)) for axis in range(len(shape)))
    first = *at[: picked.start], *[ZERO] * len(rows.shape), *at[picked.stop :]
    term: Term = Read(nest.name(values), (flatten(first, values.shape),))
    if adds := scatter.function == "add":
        term = Read(nest.name(table), at) + term
    store = Store(nest.name(table), at, term)
    stage = nest.stage(tuple(loops.values()), (store,), windows=False)
    return stage, Scattering(table, values, rows, picked_by(scatter, node), adds)


class Overwrites:
    """Follows which arguments the stores so far have changed. `old` has each one, by its result."""

    def __init__(self, old: Mapping[Buffer, Buffer]) -> None:
        self.old, self.changed = old, set[Buffer]()

    def is_idle(self, store: Store, buffers: Mapping[str, Buffer]) -> bool:
        """Whether it would copy elements onto themselves."""
        term, result = store.term, buffers[store.tensor]
        if not (isinstance(term, Read) and buffers[term.tensor] == self.old.get(result)):
            return False
        return Access(result, term.index).address == Access(result, store.at).address

    def too_late(self, stores: Sequence[Store], buffers: Mapping[str, Buffer]) -> Iterator[Store]:
        """Those of a stage that may read an element after it is overwritten."""
        own = [self.old.get(buffers[store.tensor]) for store in stores]
        for store, argument in zip(stores, own, strict=True):
            address = Access(buffers[store.tensor], store.at).address
            for read, is_once in _reads(store.term):
                source = buffers[read.tensor]
                in_step = is_once and Access(source, read.index).address == address
                gone = source in self.changed and source != argument
                if gone or (source in own and not in_step):
                    yield store
            self.changed.update([argument] if argument else [])

    def readers_first(self, stores: Iterable[Store], buffers: Mapping[str, Buffer]) -> list[Store]:
        def needs(store: Store) -> int:
            return sum(buffers[name] in self.old.values() for name in store.term.tensors)

        return sorted(stores, key=needs, reverse=True)


def _reads(term: Term) -> Iterator[tuple[Read, bool]]:
    """Each with whether it takes one element, once, for each of the result."""
    parts = list(subterms(term))
    ranging = set(subterms(*(part for part in parts if isinstance(part, Reduction))))
    ranging |= {part.start for part in parts if isinstance(part, Lookup)}
    return ((part, part not in ranging) for part in parts if isinstance(part, Read))
