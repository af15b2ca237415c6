"""The immutable, hash-consed graph of a tensor program."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Any

from tilewright.program.ir.dtypes import STORAGE_FLOATS, DType, promote
from tilewright.program.ir.interning import Interned
from tilewright.program.ir.operators import (
    Constant,
    Contract,
    Input,
    Iota,
    Operator,
    Overwrite,
    Shape,
    TensorType,
    View,
)
from tilewright.program.ir.ranges import Sizes, dims_in, resolved
from tilewright.program.ir.sizes import Dim, Size, guessing, lowest, needs_number
from tilewright.program.ir.work import charge

_NODE, _OPERAND, _VISIT = 12, 1, 2  # units of work

_MOST_POSITIONS = 2**22  # that an interpreter is asked to write out for the value of a size


class _Charged(Interned):
    """A node costs the same whether or not it exists already, which depends on other programs."""

    def __call__(cls, *fields: Any) -> Any:
        charge(_NODE + sum(_OPERAND + len(operand.shape) for operand in fields[1]))
        return super().__call__(*fields)


@dataclass(frozen=True, eq=False)
class Node(metaclass=_Charged):
    """`Node(operator, operands)`. Building one checks its shape rule."""

    operator: Operator
    operands: tuple[Node, ...] = field(repr=False)
    type: TensorType = field(init=False)

    def __post_init__(self) -> None:
        with guessing(False):
            inferred = self.operator.infer(*(operand.type for operand in self.operands))
        object.__setattr__(self, "type", inferred)
        for extent in inferred.shape:
            if type(extent) is Size and lowest(extent) < 1:
                raise needs_number(extent, f"{inferred} must have elements")

    @cached_property
    def dims(self) -> tuple[Dim, ...]:
        """The run-time sizes of its own operator and shape."""
        return dims_in((self.operator, self.shape))

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def multiply_adds(self) -> int:
        """The work of a contraction; other operators have none."""
        if not isinstance(self.operator, Contract):
            return 0
        return math.prod(self.operator.extents(*(o.type for o in self.operands)).values())


def walk(roots: Iterable[Node], stop: Collection[Node] = ()) -> list[Node]:
    """Every node under the roots once, operands first. It does not look inside `stop`."""
    done: dict[Node, None] = {}
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, ready = stack.pop()
        if ready or node in stop:
            done[node] = None
        elif node not in done:
            stack.append((node, True))
            stack.extend((operand, False) for operand in reversed(node.operands))
    charge(_VISIT * len(done))
    return list(done)


@dataclass(frozen=True)
class Graph:
    """`inputs[n]` is the `Input` of position n, used or not. Outputs have stored dtypes."""

    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        return tuple(walk([*self.inputs, *self.outputs]))

    @cached_property
    def storage(self) -> DType:
        """The program's widest float dtype up to `f32`. No computed value may be stored in less."""
        floats = {node.dtype for node in self.nodes}.intersection(STORAGE_FLOATS)
        return promote(*floats) if floats else DType.F32

    @cached_property
    def key(self) -> str:
        """A digest of the structure: names and formatting do not count."""
        numbers = {node: number for number, node in enumerate(self.nodes)}
        lines = [f"{node.operator!r} {[numbers[o] for o in node.operands]}" for node in self.nodes]
        lines.append(str([numbers[output] for output in self.outputs]))
        return hashlib.sha256("\n".join(lines).encode()).hexdigest()

    @cached_property
    def dims(self) -> tuple[Dim, ...]:
        return tuple(sorted({dim for node in self.nodes for dim in node.dims}))

    @cached_property
    def inplace(self) -> tuple[tuple[int, int], ...]:
        """The position of each result that takes an input's memory, and that of the input."""
        taking = (pair for pair in enumerate(self.outputs) if pair[1].operator == Overwrite())
        return tuple((at, self.inputs.index(node.operands[0])) for at, node in taking)

    def at(self, sizes: Sizes) -> tuple[Graph, dict[Node, Node]]:
        """With these values for its run-time sizes, and each node's counterpart in that."""

        def made(node: Node, operands: tuple[Node, ...]) -> Node:
            value = resolved(size_value(node), sizes)
            if type(value) is int and value > _MOST_POSITIONS:
                number = Node(Constant(Fraction(value), DType.INT), ())
                shape = resolved(node.shape, sizes)
                return Node(View(shape, (), ()), (number,)) if shape else number
            return Node(resolved(node.operator, sizes) if node.dims else node.operator, operands)

        return self.rebuilt(made)

    def rebuilt(
        self, make: Callable[[Node, tuple[Node, ...]], Node]
    ) -> tuple[Graph, dict[Node, Node]]:
        """The graph of `make(node, its new operands)`, and each node's counterpart in it."""
        new: dict[Node, Node] = {}
        for node in self.nodes:
            new[node] = make(node, tuple(new[operand] for operand in node.operands))
        return Graph(tuple(new[n] for n in self.inputs), tuple(new[n] for n in self.outputs)), new

    def replaced(self, old: Node, new: Node) -> Graph:
        return self.rebuilt(lambda node, os: new if node is old else Node(node.operator, os))[0]


def size_value(node: Node) -> int | None:
    """The run-time size that every element of the node is, as the last of so many positions."""
    match node.operator, node.operands:
        case View(_, (Size() as size,), (steps,)), (Node(Iota()),) if not any(steps):
            return size
    return None


def input_node(position: int, dtype: DType, shape: Shape) -> Node:
    return Node(Input(position, TensorType(dtype, shape)), ())


@dataclass(frozen=True)
class Program:
    """A graph with the names that its author gave it. `updates` has each argument that the
    function assigns to and returns, with the position of that result."""

    name: str
    arguments: tuple[str, ...]
    graph: Graph
    returns_tuple: bool = False
    updates: tuple[tuple[str, int], ...] = field(default=(), compare=False)
