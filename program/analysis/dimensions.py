"""Finds which axes of a graph are the same dimension, and which dimensions could have any size."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from tilewright.program.builders.movement import coordinates
from tilewright.program.ir.graph import Graph, Node, walk
from tilewright.program.ir.index import Index
from tilewright.program.ir.operators import (
    At,
    Gather,
    Input,
    Iota,
    Operator,
    Overwrite,
    Reshape,
    Shape,
    TensorType,
    View,
)
from tilewright.program.ir.terms import Read, Reduction, Term, subterms

Axis = tuple[Node, int]
_Local = tuple[int, int]  # an operand's position, or -1 for the result, and an axis


class Dimensions:
    """Dimensions are numbered in the order in which the graph first uses them."""

    def __init__(
        self,
        roots: Sequence[Node],
        leaves: Collection[Node] = (),
        alike: Iterable[tuple[Node, Node]] = (),
    ) -> None:
        """Each pair in `alike` is known to have one shape."""
        nodes = walk(roots, stop=leaves)
        self._parent: dict[Axis, Axis] = {}
        fixed = [axis for node in nodes if node not in leaves for axis in self._link(node)]
        for one, other in alike:
            for axis in range(len(one.shape)):
                self._parent[self._root((one, axis))] = self._root((other, axis))
        self._numbers: dict[Axis, int] = {}
        self.sizes: dict[int, int] = {}
        for node in nodes:
            for axis, extent in enumerate(node.shape):
                self._numbers.setdefault(self._root((node, axis)), len(self._numbers))
                self.sizes[self.of(node, axis)] = extent
        pinned = {self.of(*axis) for axis in fixed}
        self.free = [number for number, n in self.sizes.items() if number not in pinned and n != 1]

    def of(self, node: Node, axis: int) -> int:
        return self._numbers[self._root((node, axis))]

    def _root(self, axis: Axis) -> Axis:
        root = axis
        while (parent := self._parent.get(root, root)) != root:
            root = parent
        while axis != root:
            self._parent[axis], axis = root, self._parent[axis]
        return root

    def _link(self, node: Node) -> list[Axis]:
        """Join the axes that run together, and return those whose size matters."""
        owners = *node.operands, node
        pairs, fixed = _ties(node.operator, tuple(owner.type for owner in owners))
        for (one, first), (other, second) in pairs:
            self._parent[self._root((owners[one], first))] = self._root((owners[other], second))
        return [(owners[owner], axis) for owner, axis in fixed]

    def resized(self, graph: Graph, sizes: Mapping[int, int]) -> tuple[Graph, dict[Node, Node]]:
        """The graph with other sizes for some free dimensions, and each node's counterpart."""

        def resize(node: Node, operands: tuple[Node, ...]) -> Node:
            shape = tuple(sizes.get(self.of(node, axis), n) for axis, n in enumerate(node.shape))
            return Node(_resized(node.operator, shape), operands)

        return graph.rebuilt(resize)


def _resized(operator: Operator, shape: Shape) -> Operator:
    match operator:
        case Input(position, type):
            return Input(position, type._replace(shape=shape))
        case View() | Reshape():
            return replace(operator, shape=shape)
    return Iota(*shape) if isinstance(operator, Iota) else operator


@dataclass(frozen=True)
class _Probe:
    """An operand that only records where it is read."""

    position: int
    type: TensorType
    reads: list[tuple[_Local, Index]]
    variables: dict[str, _Local]

    def __call__(self, index: At) -> Term:
        self.reads.extend(((self.position, axis), digit) for axis, digit in enumerate(index))
        return Read(str(self.position), index)

    def extent(self, axis: int) -> Index:
        return Index.of(self.type.shape[axis])

    def binder(self, axis: int, taken: frozenset[str]) -> str:
        self.variables[name := f"k{len(self.variables)}"] = self.position, axis
        return name


@lru_cache(maxsize=4096)
def _ties(
    operator: Operator, types: tuple[TensorType, ...]
) -> tuple[list[tuple[_Local, _Local]], list[_Local]]:
    """An axis that is read whole and in order is tied to the one that drives it."""
    rank = len(types[-1].shape)
    variables = {f"i{axis}": (-1, axis) for axis in range(rank)}
    reads: list[tuple[_Local, Index]] = []
    probes = [_Probe(at, operand, reads, variables) for at, operand in enumerate(types[:-1])]
    reductions = (
        t
        for t in subterms(operator.element(coordinates(rank), *probes))
        if isinstance(t, Reduction)
    )
    scans = ((reduction.variable, (reduction.stop - 1).variable) for reduction in reductions)
    pairs = [(variables[binder], variables[along]) for binder, along in scans if along]
    fixed: list[_Local] = []
    if isinstance(operator, Overwrite):
        pairs += [((0, axis), (-1, axis)) for axis in range(rank)]
    if isinstance(operator, Gather):  # a table may have any number of rows
        picked = range(len(types[0].shape))[operator.picked]
        reads = [read for read in reads if read[0][0] or read[0][1] not in picked]
    for (owner, axis), digit in reads:
        driver = variables.get(digit.variable or "")
        if driver and types[driver[0]].shape[driver[1]] == types[owner].shape[axis]:
            pairs.append(((owner, axis), driver))
        else:
            fixed += [(owner, axis), *(variables[name] for name in digit.free & variables.keys())]
    return pairs, fixed
