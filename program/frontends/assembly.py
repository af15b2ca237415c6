"""Makes a model of what a front end has read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import MappingProxyType

import numpy as np

from tilewright.program.ir.dtypes import Array, compact
from tilewright.program.ir.graph import Graph, Node, Program, input_node, walk
from tilewright.program.ir.model import Model, Origin, Port, identifiers
from tilewright.program.ir.ranges import require_given

Ports = Sequence[tuple[Port, Node]]


def ported(name: str, node: Node) -> tuple[Port, Node]:
    return Port(name, node.dtype.numpy_name), node


def assembled(
    name: str,
    inputs: Ports,
    outputs: Ports,
    weights: Mapping[Node, Array],
    origins: Mapping[Node, Origin],
) -> Model:
    """The model with only the weights that its outputs need, numbered in order of first use."""
    results = tuple(node for _, node in outputs)
    used = [node for node in walk(results) if node in weights]
    given = (*(node for _, node in inputs), *used)
    positions = {node: position for position, node in enumerate(given)}

    def renumbered(node: Node, operands: tuple[Node, ...]) -> Node:
        if node in positions:
            return input_node(positions[node], node.dtype, node.shape)
        return Node(node.operator, operands)

    graph, new = (draft := Graph(given, results)).rebuilt(renumbered)
    require_given(graph.dims, [node.shape for node in graph.inputs])
    wishes = [*(port.name for port, _ in inputs), *(f"weight{n}" for n in range(len(used)))]
    # Only what is made to store an output has no node of its own in the file.
    late = {n: Origin(port.name, "output") for port, node in outputs for n in walk([node], origins)}
    sources = {**late, **origins}
    return Model(
        Program(name, tuple(identifiers(wishes, "input")), graph, len(results) > 1),
        tuple(port for port, _ in inputs),
        tuple(port for port, _ in outputs),
        MappingProxyType({positions[node]: _stored(weights[node], node) for node in used}),
        MappingProxyType({new[node]: sources[node] for node in draft.nodes[len(given) :]}),
    )


def _stored(array: Array, node: Node) -> Array:
    return np.broadcast_to(compact(array).astype(node.dtype.numpy, copy=False), array.shape)
