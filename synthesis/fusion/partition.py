"""Cuts a graph into stages, and gives each its buffers in main memory."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import ClassVar

from tilewright.hardware.backend import backend_of
from tilewright.hardware.ir.kernel import Buffer
from tilewright.hardware.target import Target
from tilewright.program.analysis.dimensions import Dimensions
from tilewright.program.analysis.jumps import (
    compared_with_themselves,
    is_sum,
    jumps_of,
    moves_values,
    under_extremes,
)
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.graph import Graph, Node
from tilewright.program.ir.holding import in_float32
from tilewright.program.ir.index import Index
from tilewright.program.ir.integer_ranges import long_integers, machine_integers, wide_nodes
from tilewright.program.ir.operators import Contract, Gather, Map, Overwrite, Reduce, Reshape
from tilewright.program.ir.sizes import usual
from tilewright.program.ir.terms import Term, subterms
from tilewright.synthesis.errors import Infeasible
from tilewright.synthesis.fusion.axes import Axes, Store
from tilewright.synthesis.fusion.cuts import moved_from, products_inside
from tilewright.synthesis.fusion.inlining import Inliner, Obstacle
from tilewright.synthesis.fusion.masks import supports
from tilewright.synthesis.fusion.stage import Stage
from tilewright.synthesis.fusion.updates import (
    Overwrites,
    Scattering,
    scatter_stage,
    scatters_of,
    update_cuts,
)


@dataclass
class Partition:
    """A graph's stages in order, each with the buffers that its tensors are."""

    graph: Graph
    cuts: frozenset[Node]
    arguments: tuple[Buffer, ...]
    results: tuple[Buffer, ...]
    scratch: dict[Buffer, Node] = field(default_factory=dict)
    stages: list[tuple[Stage, dict[str, Buffer]]] = field(default_factory=list)
    splits: list[str | None] = field(default_factory=list)  # the axis split in each nest, if any
    scatters: dict[int, Scattering] = field(default_factory=dict)  # by the position of a stage

    def runs(self, position: int) -> int:
        """How often that stage runs, at the usual run-time sizes."""
        scatter = self.scatters.get(position)
        return usual(math.prod(scatter.rows.shape)) if scatter else 1

    @property
    def workspace_bytes(self) -> int:
        return sum(buffer.bytes for buffer in self.scratch)


@dataclass(frozen=True)
class Partitioner:
    """A back end's subclass gives its stages the form that its scheduler needs."""

    target: Target
    splits_padding: ClassVar[bool] = True  # into pieces without guards, wherever it can

    def __call__(
        self,
        graph: Graph,
        cuts: Collection[Node],
        merge: bool = True,
        like: Partition | None = None,
    ) -> Partition:
        """Keep these nodes in main memory, and any more that views force there. With `merge`,
        independent results of one shape share a stage. `like` is the same graph at other sizes,
        whose axes to split."""
        dimensions = Dimensions(graph.nodes)
        # A sum that is computed twice may be added in two orders, and then not equal its maximum.
        extreme = under_extremes(jumps_of(graph).steps)
        tied = frozenset(node for node in extreme if is_sum(node) and node.dtype.is_float)
        tied |= compared_with_themselves(graph) | _regrouped_picks(graph) | _byte_factors(graph)
        kept = (
            frozenset(update_cuts(graph, [*cuts, *tied]))
            - set(graph.inputs)
            - wide_nodes(graph.nodes)
        )
        while True:
            builder = _Builder(graph, kept, tied, dimensions, self, like)
            if not (more := builder.build(merge)):
                return builder.partition
            if more <= kept | set(graph.inputs):
                raise Infeasible("a view cannot be lowered")
            kept |= more - set(graph.inputs)

    def arranged(self, axes: Axes) -> Axes:
        return axes

    def axis_to_split(self, axes: Axes) -> str | None:
        """So that a loop nest fills the partitions of the work memory."""
        return None


def _regrouped_picks(graph: Graph) -> set[Node]:
    """Single elements that are picked and then reshaped. Storing them costs little, and a sum over
    their merged axes would hide from the prover which index picks which."""
    reshaped = (node.operands[0] for node in graph.nodes if isinstance(node.operator, Reshape))
    picked = (node for node in reshaped if isinstance(node.operator, Gather))
    return {node for node in picked if node.shape == node.operands[1].shape}


def _byte_factors(graph: Graph) -> set[Node]:
    """Values that are quantised for a product. A dot-product instruction reads them from memory."""
    products = (node for node in graph.nodes if isinstance(node.operator, Contract))
    factors = (moved_from(factor) for product in products for factor in product.operands)
    return {node for node in factors if node.dtype in (DType.U8, DType.I8)}


class _Builder:
    def __init__(
        self,
        graph: Graph,
        cuts: frozenset[Node],
        tied: frozenset[Node],
        dimensions: Dimensions,
        partitioner: Partitioner,
        like: Partition | None,
    ) -> None:
        self.partitioner, target = partitioner, partitioner.target
        memory, self.partitions = target.main_memory.name, target.work_memory.partitions
        self.splits = iter(like.splits) if like else None
        self.has_integers = backend_of(target).arithmetic.integers
        self.integers = machine_integers(graph.nodes) if self.has_integers else set()
        self.longs = long_integers(graph.nodes) if self.has_integers else set()
        self.in_float32 = in_float32(graph)
        self.graph, self.dimensions, self.memory, self.tied = graph, dimensions, memory, tied
        arguments = tuple(Buffer(f"in{n}", memory, *x.type) for n, x in enumerate(graph.inputs))
        results = tuple(Buffer(f"out{n}", memory, *x.type) for n, x in enumerate(graph.outputs))
        self.partition = Partition(graph, cuts, arguments, results)
        self.held = dict(zip(graph.inputs, arguments, strict=True))
        self.overwrites = Overwrites({results[at]: arguments[old] for at, old in graph.inplace})
        self.results: dict[Node, list[Buffer]] = {}
        for node, buffer in zip(graph.outputs, results, strict=True):
            self.results.setdefault(node, []).append(buffer)

    def build(self, merge: bool) -> set[Node]:
        """Fill in the partition, or return more nodes to cut at."""
        more: set[Node] = set()
        for group in self._groups(merge):
            try:
                base, scatters = scatters_of(group[0], self.held)
                self._scatter(group[0], base, scatters) if scatters else self._add(group)
            except Obstacle as obstacle:
                if not obstacle.nodes:
                    raise Infeasible("a view cannot be lowered") from None
                more.update(obstacle.nodes)
                cut = (node for node in group if node in self.partition.cuts)
                self.held |= {node: self._scratch(node, node.dtype) for node in cut}
        return more

    def _groups(self, merge: bool) -> list[list[Node]]:
        cuts, depth = self.partition.cuts, dict[Node, int]()
        groups: dict[tuple[int, object], list[Node]] = {}
        reads, products = dict[Node, set[Node]](), products_inside(self.graph, cuts)

        def joins(node: Node, cut: Node) -> bool:
            """Statistics of the same product, such as softmax's, need it only once."""
            alike = (
                all(isinstance(n.operator, Reduce) for n in (node, cut)) and cut not in self.tied
            )
            return (
                merge and alike and node.shape == cut.shape and bool(products[node] & products[cut])
            )

        for node in self.graph.nodes:
            reads[node] = set().union(*({o} if o in cuts else reads[o] for o in node.operands))
            depth[node] = max((depth[c] + (not joins(node, c)) for c in reads[node]), default=0)
            if node in cuts or node in self.results:
                last = node.operator == Overwrite() and node not in cuts
                alone = not merge or scatters_of(node, cuts - {node})[1]
                key = len(self.graph.nodes) if last else depth[node], node if alone else node.shape
                groups.setdefault(key, []).append(node)
        return [groups[key] for key in sorted(groups, key=lambda key: key[0])]

    def _scratch(self, node: Node, dtype: DType) -> Buffer:
        buffer = Buffer(f"scratch{len(self.partition.scratch)}", self.memory, dtype, node.shape)
        self.partition.scratch[buffer] = node
        return buffer

    def _nest(self, group: list[Node]) -> Inliner:
        return Inliner(self.held, self.dimensions, self.graph.storage, group, self.has_integers)

    def _scatter(self, node: Node, base: Node, scatters: list[Node]) -> None:
        table, *others = self.results.get(node) or [self._scratch(node, node.dtype)]
        old = self.overwrites.old.get(table)
        given = {self.held[operand] for scatter in scatters for operand in scatter.operands[1:]}
        if not given.isdisjoint([old, *self.overwrites.changed]):
            raise Obstacle(node.operands[1:])
        self._add([base], {table: node})
        self.overwrites.changed.update([old] if old else [])
        for scatter in scatters:
            stage, scattering = scatter_stage(scatter, table, self._nest([scatter]))
            self.partition.scatters[len(self.partition.stages)] = scattering
            self.partition.stages.append(stage)
        self.held[node] = table
        if others:
            self._add([node], dict.fromkeys(others, node))

    def _add(self, group: list[Node], into: Mapping[Buffer, Node] | None = None) -> None:
        """`into` has other buffers for the group's one node, each with what it is meant to hold."""
        nest, meant = self._nest(group), dict(into or {})
        pieces = {node: nest.pieces(node, self.partitioner.splits_padding) for node in group}
        stores: dict[tuple[tuple[str, ...], frozenset[Index]], list[Store]] = {}
        for node in group:
            terms = [piece.term for piece in pieces[node]]
            for buffer in into or self._destinations(node, terms, nest):
                meant.setdefault(buffer, node)
                for piece in pieces[node]:
                    term = nest.precision.stored(piece.term, buffer.dtype)
                    store = Store(nest.name(buffer), piece.index, term)
                    # Results that skip different blocks would together skip none.
                    guards = supports(list(subterms(term)), piece.axes).values()
                    key = piece.axes, frozenset(itertools.chain(*guards))
                    stores.setdefault(key, []).append(store)
        named = {name: buffer for buffer, name in nest.names.items()}
        needed = {
            key: self.overwrites.readers_first(busy, named)
            for key, some in stores.items()
            if (busy := [store for store in some if not self.overwrites.is_idle(store, named)])
        }
        for (loops, _), some in (needed if needed or into else stores).items():
            for store in self.overwrites.too_late(some, named):
                late = meant[named[store.tensor]]
                raise Obstacle(late.operands[1:] if late.operator == Overwrite() else ())
            stage, buffers = nest.stage(loops, tuple(some))
            if stage.windows or len(stage.interleaved) < len(some):
                self.partition.stages.append((stage, buffers))
            else:
                parts = self._regrouped(Axes(loops, (*some,), stage.types, nest.extents, nest.part))
                self.partition.stages += [nest.stage(p.loops, p.stores, False) for p in parts]

    def _regrouped(self, axes: Axes) -> list[Axes]:
        axes = self.partitioner.arranged(axes.merged())
        axis = next(self.splits, None) if self.splits else self.partitioner.axis_to_split(axes)
        self.partition.splits.append(axis)
        return axes.split(axis, self.partitions) if axis in axes.names else [axes]

    def _destinations(self, node: Node, terms: list[Term], nest: Inliner) -> list[Buffer]:
        """Its results, and a scratch buffer if later stages need it and no result will do."""

        def keeps(dtype: DType) -> bool:
            if node in self.in_float32:
                return dtype is DType.F32
            if isinstance(node.operator, Reduce) and moves_values(node) and node.dtype.is_float:
                # Rounded, it could lie below a value that it is the maximum of.
                return all(dtype.holds(nest.precision.exact(t) or DType.F32) for t in terms)
            if isinstance(node.operator, Reduce) and node.dtype.is_float:
                return dtype is DType.F32  # it is small, and many elements share its error
            return all(nest.precision.keeps(term, dtype) for term in terms)

        buffers = list(self.results.get(node, []))
        if node in self.partition.cuts:
            if not (buffers and keeps(node.dtype)):
                short = node.dtype is DType.I64 and node not in self.longs
                short &= node.operator != Map("to_i64")
                own = (
                    [node.dtype]
                    if node.dtype in self.partitioner.target.dtypes and not short
                    else []
                )
                own += [DType.I32] * (node in self.integers or node.operator == Map("to_i32"))
                dtype = next(filter(keeps, [*own, self.graph.storage, DType.F32]))
                buffers.append(self._scratch(node, dtype))
            self.held[node] = buffers[-1]
        return buffers
