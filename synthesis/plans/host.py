"""What NumPy computes for a plan: its prepared weights, and its steps on the host."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache

import numpy as np

from tilewright.program.interpreter.graph import interpret
from tilewright.program.ir.dtypes import Array
from tilewright.program.ir.graph import Graph, Node, walk
from tilewright.program.ir.model import Model
from tilewright.program.ir.operators import Constant, Gather, Input, Reshape, View
from tilewright.synthesis.plans.quotients import with_integer_quotients

_Moving = View | Reshape | Gather


def evaluate(result: Node, given: Mapping[Node, Array]) -> Array:
    """The node's value in its own dtype. It may be a view of what is given."""
    graph, exact = _graph_of(result)
    values = {node: given[node] for node in graph.inputs}
    if not exact:
        return _stored(interpret(graph, [*values.values()])[0], result)
    for node in graph.nodes[len(graph.inputs) :]:
        values[node] = _stored(_exactly(node, [values[o] for o in node.operands]), node)
    return values[graph.outputs[0]]


@lru_cache(maxsize=1024)
def _graph_of(result: Node) -> tuple[Graph, bool]:
    """And whether it needs no floats. A step on the host asks again in every call of its plan."""
    nodes = walk([result])
    inputs = tuple(node for node in nodes if isinstance(node.operator, Input))
    graph = Graph(inputs, (result,))
    whole = with_integer_quotients(graph)
    return (whole, True) if all(map(_needs_no_floats, whole.nodes)) else (graph, False)


def _needs_no_floats(node: Node) -> bool:
    """The interpreter's float64 would round a large integer, and double the size of a table."""
    integers = not any(tensor.dtype.is_float for tensor in (node, *node.operands))
    return integers or isinstance(node.operator, Input | _Moving)


def _exactly(node: Node, operands: Sequence[Array]) -> Array:
    if isinstance(node.operator, Constant) and isinstance(node.operator.value, Fraction):
        return np.asarray(int(node.operator.value))
    if not isinstance(node.operator, _Moving):
        operands = [operand.astype(np.int64, copy=False) for operand in operands]
    return node.operator.evaluate(*operands)


def _stored(value: Array, node: Node) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(value).astype(node.dtype.numpy, copy=False)


def run_on_host(graph: Graph, arrays: Sequence[Array]) -> list[Array]:
    given = dict(zip(graph.inputs, arrays, strict=True))
    return [evaluate(node, given) for node in graph.outputs]


class PreparedWeights(Mapping[int, Array]):
    """By tensor. Each is computed once, when it is first needed: a report needs none."""

    def __init__(self, model: Model, nodes: Mapping[int, Node]) -> None:
        inputs = model.program.graph.inputs
        self._given = {inputs[position]: array for position, array in model.weights.items()}
        self._model, self._nodes, self._known = model, nodes, dict[int, Array]()

    def of(self, weights: Mapping[int, Array]) -> PreparedWeights:
        """The same tensors, for other values of the model's weights."""
        return PreparedWeights(replace(self._model, weights=weights), self._nodes)

    def __getitem__(self, tensor: int) -> Array:
        if tensor not in self._known:
            self._known[tensor] = evaluate(self._nodes[tensor], self._given)
        return self._known[tensor]

    def __contains__(self, tensor: object) -> bool:
        return tensor in self._nodes

    def __iter__(self) -> Iterator[int]:
        return iter(self._nodes)

    def __len__(self) -> int:
        return len(self._nodes)
