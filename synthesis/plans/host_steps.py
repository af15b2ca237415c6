"""Turns a plan's step on the host into a function that stores its results in given arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tilewright.program.errors import InputError
from tilewright.program.ir.dtypes import Array, DType
from tilewright.program.ir.graph import Graph, Node
from tilewright.program.ir.operators import Cast, Gather, Reshape, View
from tilewright.synthesis.plans.host import run_on_host
from tilewright.synthesis.plans.plan import OnHost

_KEEP_INSIDE = "Keep every index, such as a token's number, inside the table that it selects from."
HostStep = Callable[[Sequence[Array], Sequence[Array]], None]
Hosting = Callable[[OnHost], HostStep]
_Getter = Callable[[Sequence[Array]], Array]


def host_step(step: OnHost) -> HostStep:
    """A result may share its memory with an operand."""
    work = _direct(step.graph) or partial(_evaluated, step.graph)

    def run(given: Sequence[Array], results: Sequence[Array]) -> None:
        try:
            work(given, results)
        except IndexError as error:
            raise InputError("bad_array", f"{step.label}: {error}", _KEEP_INSIDE) from None

    return run


def _evaluated(graph: Graph, given: Sequence[Array], results: Sequence[Array]) -> None:
    values = [np.asarray(value) for value in run_on_host(graph, given)]
    with np.errstate(all="ignore"):
        for result, value in zip(results, values, strict=True):
            result[...] = value.reshape(result.shape)


def _direct(graph: Graph) -> HostStep | None:
    """Lookups, and casts of token masks, are in most models and need no interpreter."""
    node, *others = graph.outputs
    if not others and isinstance(node.operator, Gather) and node.operands == graph.inputs:
        return partial(_look_up, node.operator.axis)
    widens = isinstance(node.operator, Cast) and node.dtype is DType.F32
    if others or not (get := _moved(node.operands[0] if widens else node, graph)):
        return None
    return lambda given, results: np.copyto(results[0], get(given), "unsafe")


def _look_up(axis: int, given: Sequence[Array], results: Sequence[Array]) -> None:
    """To check the picks itself, NumPy would go through a temporary."""
    (table, picks), (result,) = given, results
    inside = -table.shape[axis] <= picks.min() and picks.max() < table.shape[axis]
    if inside and not any(np.may_share_memory(result, operand) for operand in given):
        table.take(picks, axis, result, "wrap")
    else:
        result[...] = table.take(picks, axis)


def _moved(node: Node, graph: Graph) -> _Getter | None:
    """For a node that only rearranges the elements of inputs."""
    if node in graph.inputs:
        position = graph.inputs.index(node)
        return lambda given: given[position]
    if not isinstance(node.operator, View | Reshape | Gather):
        return None
    getters = [get for operand in node.operands if (get := _moved(operand, graph))]
    if len(getters) < len(node.operands):
        return None
    return lambda given: np.asarray(node.operator.evaluate(*(get(given) for get in getters)))
