"""A segment: a part of an ATen graph as a model, whose weights are given when it runs."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from tilewright.program.builders.movement import permute
from tilewright.program.builders.updates import overwriting
from tilewright.program.frontends.aten.tensors import Layout
from tilewright.program.frontends.aten.translation import Translator, op_name, type_of
from tilewright.program.ir.graph import Graph, Node, Program, input_node, walk
from tilewright.program.ir.model import Model, Origin, Port, identifiers
from tilewright.program.ir.operators import Contract, Map, Reduce, Scan
from tilewright.synthesis.plans.slicing import Slices, sliced


@dataclass(frozen=True, eq=False)
class Segment:
    members: Sequence[torch.fx.Node]
    model: Model
    reads: dict[torch.fx.Node, Layout]  # the model's inputs, and then its weights
    writes: dict[torch.fx.Node, Layout]
    updates: Collection[torch.fx.Node] = ()  # the writes that lie in inputs

    @cached_property
    def slices(self) -> Slices:
        return sliced(self.model)

    @property
    def computes(self) -> bool:
        """Whether it has any work for a kernel."""
        graph = self.model.program.graph
        varying = set(graph.inputs[: len(self.model.inputs)])
        for node in graph.nodes:
            if not varying.isdisjoint(node.operands):
                varying.add(node)
        working = (n for n in varying if isinstance(n.operator, Map | Reduce | Contract | Scan))
        return bool(graph.inplace) or any(node.dtype.is_float for node in working)


class Draft:
    """The translation of `nodes`: the segment's `members`, and the free nodes that they read."""

    def __init__(
        self,
        nodes: Sequence[torch.fx.Node],
        members: Sequence[torch.fx.Node],
        translator: Translator,
        weights: Collection[torch.fx.Node],
    ) -> None:
        self._members, self._values, self._weights = members, translator.values, weights
        self._made: dict[torch.fx.Node, Any] = {}
        self._inputs: dict[torch.fx.Node, Node] = {}
        self._origins: dict[Node, Origin] = {}
        for node in nodes:
            for operand in translator.operands(node):
                if operand not in self._made:
                    self._made[operand] = self._input(operand)
            self._made[node] = translator.translated(node, self._made)
            for new in walk(filter(None, tree_leaves(self._made[node])), stop=self._origins):
                self._origins.setdefault(new, Origin(node.name, op_name(node)))

    @property
    def reads(self) -> list[torch.fx.Node]:
        """Not those of which only the shape counts."""
        results = filter(None, tree_leaves([self._made[member] for member in self._members]))
        used = set(walk(results))
        return [read for read, node in self._inputs.items() if node in used]

    def segment(
        self, wanted: Collection[torch.fx.Node], updates: Mapping[torch.fx.Node, torch.fx.Node]
    ) -> Segment:
        """`updates` has the inputs that may be overwritten, by their new values."""
        writes = {node: Layout.of(self._values[node]) for node in self._members if node in wanted}
        results = tuple(_stored(self._made[node], layout) for node, layout in writes.items())
        reads = sorted(self.reads, key=self._weights.__contains__)
        count = sum(read not in self._weights for read in reads)
        graph, new = _renumbered([self._inputs[read] for read in reads], results)
        origins = {new[node]: origin for node, origin in self._origins.items() if node in new}
        updated = {write: read for write, read in updates.items() if read in reads}
        graph, moved = overwriting(
            graph, {[*writes].index(w): reads.index(r) for w, r in updated.items()}
        )
        origins = {moved[node]: origin for node, origin in origins.items() if node in moved}
        names = identifiers((read.name for read in reads), "input")
        model = Model(
            Program("segment", tuple(names), graph, len(results) > 1),
            _ports(reads[:count], graph.inputs[:count]),
            _ports(list(writes), graph.outputs),
            {at: _zeros(graph.inputs[at]) for at in range(count, len(reads))},
            origins,
            unrounded=frozenset(["multiply", "divide"]),
        )
        layouts = {read: Layout.of(self._values[read]) for read in reads}
        return Segment(self._members, model, layouts, writes, {*updated})

    def _input(self, read: torch.fx.Node) -> Node:
        """A tensor is read in the order in which it is stored, so a transposed one is no copy."""
        dtype, shape = type_of(self._values[read])
        order = Layout.of(self._values[read]).order or range(len(shape))
        stored = tuple(shape[axis] for axis in order)
        self._inputs[read] = input_node(len(self._inputs), dtype, stored)
        return permute(self._inputs[read], [order.index(axis) for axis in range(len(shape))])


def _stored(node: Node, layout: Layout) -> Node:
    return permute(node, layout.order) if layout.order else node


def _renumbered(
    inputs: Sequence[Node], results: tuple[Node, ...]
) -> tuple[Graph, dict[Node, Node]]:
    numbered = {node: input_node(at, *node.type) for at, node in enumerate(inputs)}
    draft = Graph(tuple(inputs), results)
    return draft.rebuilt(lambda node, operands: numbered.get(node) or Node(node.operator, operands))


def _ports(theirs: Sequence[torch.fx.Node], ours: Sequence[Node]) -> tuple[Port, ...]:
    return tuple(Port(a.name, b.dtype.numpy_name) for a, b in zip(theirs, ours, strict=True))


def _zeros(weight: Node) -> Any:
    """No plan depends on the values of weights."""
    return np.broadcast_to(np.zeros((), weight.dtype.numpy), weight.shape)
