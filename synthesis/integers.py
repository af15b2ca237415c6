"""Spells out, for a processor, the conversions and wrap-arounds that NumPy leaves unsaid.

They are functions that proofs know nothing about, so no rewrite or schedule moves work past one.
"""

from __future__ import annotations

from tilewright.hardware.target import Target
from tilewright.program.arithmetic import cast, filled
from tilewright.program.dtypes import DType, promote
from tilewright.program.graph import Graph, Node
from tilewright.program.integers import (
    EXTREME_AT_CORNERS,
    RANGES,
    WRAPS,
    constant_nodes,
    integer_ranges,
    machine_integers,
)
from tilewright.program.operators import Cast, LinearScan, Map, View

_COMPARISONS = "less less_equal greater greater_equal equal not_equal"
_IN_INTEGERS = frozenset([*EXTREME_AT_CORNERS, *WRAPS, "where", *_COMPARISONS.split()])
_IN_FLOAT64 = _IN_INTEGERS - {"sign", *WRAPS} | {"divide", "reciprocal", "ratio"}


def with_explicit_arithmetic(graph: Graph, target: Target) -> Graph:
    if not target.processor:
        return graph
    speller = _Speller(graph)
    spelt = graph.rebuilt(speller.node)[0]
    pairs = zip(graph.outputs, spelt.outputs, strict=True)
    results = (_map("in_f32", new) if old in speller.wide else new for old, new in pairs)
    return Graph(spelt.inputs, tuple(results))


def computed_in_float64(graph: Graph, target: Target) -> set[Node]:
    """The steps that a kernel does in float64, and the jumps that they lead to."""
    if not target.processor:
        return set()
    graph.rebuilt((speller := _Speller(graph)).node)
    return speller.wide | {node for node in speller.deciding if not node.dtype.is_float}


def _map(function: str, *operands: Node) -> Node:
    return Node(Map(function), operands)


def _machine(node: Node, dtype: DType) -> Node:
    """A truth, position or constant as a machine integer."""
    return _map("to_i8" if dtype is DType.I8 else "to_i32", cast(node, dtype))


def _deciding(graph: Graph) -> set[Node]:
    """The elementwise steps before a rounding to an integer. Their last bit can decide it."""
    found: set[Node] = set()
    for node in reversed(graph.nodes):
        casts = isinstance(node.operator, Cast) and node.dtype in (DType.I8, DType.I32)
        if casts or node.operator == Map("rint"):
            found.add(node)
        if node in found:
            found.update(o for o in node.operands if isinstance(o.operator, Map | View | Cast))
    return found


class _Speller:
    """Its sets are of the given graph's nodes."""

    def __init__(self, graph: Graph) -> None:
        self.constants, self.integers = constant_nodes(graph.nodes), machine_integers(graph.nodes)
        self.ranges = integer_ranges(graph.nodes, wrapping=True)
        self.deciding, self.wide = _deciding(graph), set[Node]()

    def node(self, node: Node, operands: tuple[Node, ...]) -> Node:
        if node in self.constants or not operands:
            return node
        if isinstance(node.operator, Cast):
            return self._cast(node, operands[0])
        if isinstance(node.operator, View):
            self.wide.update([node] * (node.operands[0] in self.wide))
            return Node(node.operator, operands)
        first = node.operator == Map("where")
        values = list(zip(node.operands, operands, strict=True))[first:]
        in_floats = any(old.dtype.is_float for old, _ in values) or _needs_floats(node)
        if in_floats:
            made = self._in_floats(node, operands[:first], values)
        else:
            made = Node(node.operator, (*operands[:first], *self._in_integers(node, values)))
        if node not in self.integers:
            return made
        if node.dtype is not DType.I64 and not RANGES[node.dtype].holds(self.ranges[node]):
            made = made if in_floats else _map(f"to_{node.dtype}", made)
        return _map("to_i32", made) if in_floats or node.operator == Map("sign") else made

    def _cast(self, node: Node, new: Node) -> Node:
        (old,) = node.operands
        if node.dtype.is_float and (old in self.integers or old in self.wide):
            if node.dtype is DType.REAL and node in self.deciding:
                self.wide.add(node)
            new = _map("in_f64" if node in self.wide else "in_f32", new)
        elif node in self.integers and old not in self.integers and node.dtype.holds(old.dtype):
            return _machine(new, node.dtype)
        return new if new.dtype is node.dtype else Node(node.operator, (new,))

    def _in_integers(self, node: Node, values: list[tuple[Node, Node]]) -> list[Node]:
        """Truths and positions are converted where they meet or make a machine integer. A
        constant is exact in whatever it meets."""
        ready = {old for old, _ in values if old in self.integers}
        if ready:
            ready |= {old for old, _ in values if old in self.constants}
        elif node not in self.integers:
            return [new for _, new in values]
        dtype = promote(*(old.dtype for old, _ in values))
        return [new if old in ready else _machine(new, dtype) for old, new in values]

    def _in_floats(
        self, node: Node, chooser: tuple[Node, ...], values: list[tuple[Node, Node]]
    ) -> Node:
        function = node.operator.function if isinstance(node.operator, Map) else None
        deciding = node in self.deciding
        wide = deciding and function in _IN_FLOAT64 and self._promotes([old for old, _ in values])
        self.wide.update([node] * (wide and node.dtype.is_float))

        def converted(old: Node, new: Node) -> Node:
            if old in self.constants:  # it is otherwise as exact as the arithmetic that it meets
                return _map("in_f32", new) if wide and old.dtype is DType.F32 else new
            if deciding or old in self.integers or old in self.wide:
                return _map("in_f64" if wide else "in_f32", new)
            return new

        operands = [converted(*value) for value in values]
        if deciding and function in ("divide", "reciprocal"):
            one = [filled(1, DType.INT, node.shape)] * (function == "reciprocal")
            return _map("ratio", *one, *operands)
        made = Node(node.operator, (*chooser, *operands))
        return made if made.dtype is node.dtype else Node(Cast(node.dtype), (made,))

    def _promotes(self, operands: list[Node]) -> bool:
        """Whether NumPy would compute with them in float64."""
        arrays = [o for o in operands if o.dtype.is_stored or o not in self.constants]
        narrow = (DType.BOOL, DType.I8, DType.F16, DType.BF16, DType.F32)
        if any(o in self.wide or o.dtype not in narrow for o in arrays):
            return True
        return not any(o.dtype.is_float for o in arrays)


def _needs_floats(node: Node) -> bool:
    if isinstance(node.operator, Map):
        return node.operator.function not in _IN_INTEGERS
    return isinstance(node.operator, LinearScan)
