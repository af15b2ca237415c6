"""What NumPy computes for a plan: its prepared weights, and its steps on the host."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cache, lru_cache, partial

import numpy as np

from tilewright.hardware.executable import KEEP_INSIDE
from tilewright.program.errors import InputError
from tilewright.program.interpreter.graph import interpret
from tilewright.program.interpreter.operators import applied
from tilewright.program.ir.dtypes import Array, DType
from tilewright.program.ir.graph import Graph, Node, walk
from tilewright.program.ir.model import Model
from tilewright.program.ir.operators import Cast, Constant, Gather, Input, Overwrite, Reshape, View
from tilewright.synthesis.plans.plan import OnHost
from tilewright.synthesis.plans.quotients import with_integer_quotients

_Moving = View | Reshape | Gather | Overwrite
_MOST_KEPT = 8192  # elements of a constant, such as positions, that is computed only once

HostStep = Callable[[Sequence[Array], Sequence[Array]], None]
Hosting = Callable[[OnHost], HostStep]
_Getter = Callable[[Sequence[Array]], Array]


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
    return applied(node.operator, *operands)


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


def host_step(step: OnHost) -> HostStep:
    """A result may share its memory with an operand."""
    work = _direct(step.graph) or partial(_evaluated, step.graph)

    def run(given: Sequence[Array], results: Sequence[Array]) -> None:
        try:
            work(given, results)
        except IndexError as error:
            raise InputError("bad_array", f"{step.label}: {error}", KEEP_INSIDE) from None

    return run


def _evaluated(graph: Graph, given: Sequence[Array], results: Sequence[Array]) -> None:
    values = [np.asarray(value) for value in run_on_host(graph, given)]
    with np.errstate(all="ignore"):
        for result, value in zip(results, values, strict=True):
            result[...] = value.reshape(result.shape)


def _direct(graph: Graph) -> HostStep | None:
    """Lookups, and casts of token masks and of places, are common and need no interpreter."""
    node, *others = graph.outputs
    match node.operator:
        case Gather(axis, 0, 1) if not others and node.operands == graph.inputs:
            return partial(_look_up, axis)
    casts = isinstance(node.operator, Cast) and node.dtype in (DType.F32, DType.I64)
    if others or not (get := _moved(node.operands[0] if casts else node, graph)):
        return None

    def copy(given: Sequence[Array], results: Sequence[Array]) -> None:
        value = get(given)  # NumPy would overwrite a vector as it widens it in place
        overlaps = casts and np.may_share_memory(value, results[0])
        with np.errstate(all="ignore"):
            np.copyto(results[0], value.copy() if overlaps else value, "unsafe")

    return copy


def _look_up(axis: int, given: Sequence[Array], results: Sequence[Array]) -> None:
    """To check the picks itself, NumPy would go through a temporary."""
    (table, picks), (result,) = given, results
    inside = -table.shape[axis] <= picks.min() and picks.max() < table.shape[axis]
    if inside and not any(np.may_share_memory(result, operand) for operand in given):
        table.take(picks, axis, result, "wrap")
    else:
        result[...] = table.take(picks, axis)


def _moved(node: Node, graph: Graph) -> _Getter | None:
    """For a node that only rearranges the elements of inputs and of small constants."""
    if node in graph.inputs:
        position = graph.inputs.index(node)
        return lambda given: given[position]
    if node.type.size <= _MOST_KEPT and not _graph_of(node)[0].inputs:
        constant = cache(partial(evaluate, node, {}))
        return lambda _: constant()
    if not isinstance(node.operator, _Moving):
        return None
    getters = [get for operand in node.operands if (get := _moved(operand, graph))]
    if len(getters) < len(node.operands):
        return None
    return lambda given: np.asarray(applied(node.operator, *(get(given) for get in getters)))
