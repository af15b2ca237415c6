"""Turns known arrays into nodes: constants, functions of position, or inputs that are weights."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np

from tilewright.program.builders.arithmetic import cast, elementwise, filled
from tilewright.program.builders.formulas import number
from tilewright.program.builders.movement import broadcast, constant, iota, reshape, stack
from tilewright.program.frontends.onnx.values import (
    FREELY_FOLDED,
    Declined,
    Dense,
    Known,
    Tensor,
    affine,
    carrier,
)
from tilewright.program.interpreter.graph import interpret
from tilewright.program.ir.dtypes import Array, DType, compact
from tilewright.program.ir.graph import Graph, Node, input_node, walk
from tilewright.program.ir.operators import Input, Map, View

_FOLDED_MULTIPLY_ADDS = 2**28
_EMPTY = "a tensor with no elements is not supported"


def scalar(array: Array, exact: bool = False) -> Node:
    dtype = carrier(array.dtype)
    if dtype.is_float:
        return number(float(array.flat[0]), exact or dtype is not DType.F32)
    return filled(int(array.flat[0]), dtype if dtype is DType.BOOL else DType.INT)


class Weights:
    """The arrays that have become inputs, numbered after the model's own."""

    def __init__(self, first_position: int) -> None:
        self.arrays: dict[Node, Array] = {}
        self.scales: set[Node] = set()  # of quantised activations
        self._first = first_position
        self._nodes: dict[Hashable, Node] = {}

    def node(self, value: Dense, learned: bool = False) -> Node:
        """With `learned`, the value plays the part of a weight, and stays one even if uniform."""
        if isinstance(value, Tensor):
            return value.node
        small = compact(value.array)
        if not value.array.size:
            raise Declined(_EMPTY)
        if value.has_sizes:
            return broadcast(
                reshape(stack([*map(constant, small.flat)], 0), small.shape), value.shape
            )
        if learned or (value.learned and value.array.size > 1):
            return broadcast(self.input(small if small.size > 1 else value.array), value.shape)
        return broadcast(_spelled_out(small) or self.input(small), value.shape)

    def input(self, array: Array) -> Node:
        if not array.size:
            raise Declined(_EMPTY)
        key = array.__array_interface__["data"][0], array.shape, array.strides, array.dtype
        if key not in self._nodes:
            dtype = carrier(array.dtype)
            node = input_node(self._first + len(self.arrays), dtype, array.shape)
            # Holding the array keeps its address from being used again.
            self._nodes[key], self.arrays[node] = node, array
        return self._nodes[key]

    def folded(self, tensor: Tensor, operands: Sequence[Known] = ()) -> Dense:
        """The tensor's value, if no input of the model affects it and it is cheap to find."""
        nodes = walk([tensor.node])
        leaves = [node for node in nodes if isinstance(node.operator, Input)]
        room = max(FREELY_FOLDED, sum(compact(operand.array).size for operand in operands))
        made = [n for n in nodes if not isinstance(n.operator, Input | View)] + [tensor.node]
        if (
            any(leaf not in self.arrays for leaf in leaves)
            or any(node.dims for node in nodes)
            or any(node.type.size > room for node in made)
            or any(node.type.size > _FOLDED_MULTIPLY_ADDS for node in nodes)
            or sum(node.multiply_adds for node in nodes) > _FOLDED_MULTIPLY_ADDS
        ):
            return tensor
        graph = Graph(tuple(leaves), (tensor.node,))
        (array,) = interpret(
            graph, [self.arrays[leaf] for leaf in leaves], rounded=breaks_ties(graph)
        )
        with np.errstate(all="ignore"):
            return Known(array.astype(tensor.dtype), any(o.learned for o in operands))

    def stored(self, value: Dense) -> Node:
        """The value as a node of its stored dtype."""
        return cast(self.node(value), carrier(value.dtype))


def breaks_ties(graph: Graph) -> bool:
    """Whether it rounds to integers, so that float64 could give others than its own dtypes do."""
    return any(node.operator == Map("rint") for node in graph.nodes)


def _spelled_out(array: Array) -> Node | None:
    """A node with these values that needs no memory, if they are of a plain kind."""
    first = array.flat[0]
    if array.size == 1 or (array.flat[-1] == first and (array == first).all()):
        return scalar(array)
    long = [axis for axis, n in enumerate(array.shape) if n > 1]
    if len(long) == 1 and array.dtype.kind == "i" and (line := affine(array)):
        start, steps = line
        steady = elementwise("multiply", iota(array.shape, long[0]), steps[long[0]])
        return elementwise("add", steady, start)
    return _triangle(array, *long) if len(long) == 2 else None


def _triangle(array: Array, rows: int, columns: int) -> Node | None:
    """A causal mask: one value up to a diagonal, and another beyond it."""
    matrix = array.squeeze()
    below, above = matrix[-1:, :1], matrix[:1, -1:]
    inside = matrix == below
    diagonal = int(inside[0].sum()) - 1 if inside[0, 0] else -int((~inside[:, 0]).sum())
    lower = np.tri(matrix.shape[0], matrix.shape[1], diagonal, dtype=bool)
    if not np.array_equal(matrix, np.where(lower, below, above)):
        return None
    limit = elementwise("add", iota(array.shape, rows), diagonal)
    keep = elementwise("less_equal", iota(array.shape, columns), limit)
    return elementwise("where", keep, scalar(below, exact=True), scalar(above, exact=True))
