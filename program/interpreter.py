"""The reference interpreter: a graph's values, by NumPy."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewright.program.dtypes import Array, DType, compact
from tilewright.program.graph import Graph, Node
from tilewright.program.holding import in_float32
from tilewright.program.operators import Cast, Contract, Map, Reduce, Scan

_SINGLE_OR_LESS = (DType.F16, DType.BF16, DType.F32)


def interpret(
    graph: Graph,
    inputs: Sequence[Array],
    rounded: bool = False,
    working: type[np.floating[Any]] = np.float64,
) -> list[Array]:
    """The results in `working`, where only a cast that loses information rounds.

    With `rounded`, the results of a plain machine instead: each operator computes in float32 and
    stores its result in the program's storage dtype, unless it is held in float32. What the
    program has in float64 stays so."""
    working = np.float32 if rounded else working
    values = {node: _converted(a, working) for node, a in zip(graph.inputs, inputs, strict=True)}
    uses = Counter(operand for node in graph.nodes for operand in node.operands)
    uses.update(graph.outputs)
    unstored = in_float32(graph) if rounded else ()
    with np.errstate(all="ignore"):
        for node in graph.nodes[len(graph.inputs) :]:
            own = np.float64 if node.dtype is DType.F64 else working
            value = np.asarray(accurately(node, [values[o] for o in node.operands]), own)
            stores = rounded and node.dtype in _SINGLE_OR_LESS and _computes(node)
            stores &= node not in unstored
            values[node] = graph.storage.round(value) if stores else value
            for operand in node.operands:
                uses[operand] -= 1
                if not uses[operand]:
                    del values[operand]
    return [np.array(n.dtype.round(values[n]) if rounded else values[n]) for n in graph.outputs]


def evaluated(node: Node, operands: Sequence[Array]) -> Array:
    return operands[0] if _widens(node) else node.operator.evaluate(*operands)


def accurately(node: Node, operands: Sequence[Array]) -> Array:
    """NumPy adds along any axis but the last in order, so that the error grows with the length."""
    if isinstance(node.operator, Reduce) and node.operator.function == "add":
        return np.asarray(np.add.reduce(operands[0], node.operator.axes, np.float64))
    return evaluated(node, operands)


def _converted(array: Array, dtype: type[np.floating[Any]]) -> Array:
    """An array that is broadcast stays so."""
    array = np.asarray(array)
    return np.broadcast_to(np.asarray(compact(array), dtype), array.shape)


def _computes(node: Node) -> bool:
    if isinstance(node.operator, Reduce):
        return node.operator.function == "add"
    return isinstance(node.operator, Map | Contract | Scan)


def _widens(node: Node) -> bool:
    return isinstance(node.operator, Cast) and node.dtype.holds(node.operands[0].dtype)
