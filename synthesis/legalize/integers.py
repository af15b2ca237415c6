"""Spells out, for a processor, the conversions and wrap-arounds that NumPy leaves unsaid.

They are functions that proofs know nothing about, so no rewrite or schedule moves work past one.
"""

from __future__ import annotations

from tilewright.program.analysis.exactness import float64_steps
from tilewright.program.analysis.jumps import COMPARISONS, jumps_of
from tilewright.program.builders.arithmetic import cast
from tilewright.program.ir.dtypes import DType, promote
from tilewright.program.ir.graph import Graph, Node
from tilewright.program.ir.integer_ranges import (
    EXTREME_AT_CORNERS,
    RANGES,
    WRAPS,
    constant_nodes,
    integer_ranges,
    long_integers,
    machine_integers,
    meets_large_number,
)
from tilewright.program.ir.operators import (
    Cast,
    Contract,
    Gather,
    LinearScan,
    Map,
    Overwrite,
    Reduce,
    Scan,
    Scatter,
    View,
)

_IN_INTEGERS = COMPARISONS.union(EXTREME_AT_CORNERS, WRAPS, ["where"])


def with_machine_integers(graph: Graph) -> Graph:
    speller = _Speller(graph := _with_converted_counts(graph).rebuilt(_with_stored_table)[0])
    spelt = graph.rebuilt(speller.node)[0]
    pairs = zip(graph.outputs, spelt.outputs, strict=True)
    results = (_map("in_f32", new) if old in speller.wide else new for old, new in pairs)
    return Graph(spelt.inputs, tuple(results))


def _with_converted_counts(graph: Graph) -> Graph:
    """A reduction of truths or positions may be held in float32. So it becomes a machine integer
    on its way to an integer result."""
    ready, made = constant_nodes(graph.nodes) | machine_integers(graph.nodes), dict[Node, Node]()
    for node in graph.nodes:
        if node in ready or node.dtype.is_float or node.dtype is DType.BOOL:
            made[node] = node
        elif isinstance(node.operator, Reduce | Scan | Contract):
            made[node] = _machine(node, DType.I64, long=True)
        else:
            made[node] = Node(node.operator, tuple(made[operand] for operand in node.operands))
    return Graph(graph.inputs, tuple(cast(made[node], node.dtype) for node in graph.outputs))


def computed_in_float64(graph: Graph) -> set[Node]:
    """The steps that a processor does in float64, and the jumps that they lead to."""
    steps = jumps_of(graph).steps
    return float64_steps(graph, steps) | {node for node in steps if not node.dtype.is_float}


def _with_stored_table(node: Node, operands: tuple[Node, ...]) -> Node:
    """Positions and counts have no dtype, but a table lies in memory."""
    if isinstance(node.operator, Gather) and node.dtype is DType.INT:
        operands = cast(operands[0], DType.I64), operands[1]
    return Node(node.operator, operands)


def _map(function: str, *operands: Node) -> Node:
    return Node(Map(function), operands)


def _machine(node: Node, dtype: DType, long: bool = False) -> Node:
    """A truth, position or constant as a machine integer, or any integer as a `long` one."""
    held = dtype if long or dtype.bits < 32 else DType.I32
    return _map(f"to_{held}", cast(node, dtype))


class _Speller:
    """Its sets are of the given graph's nodes."""

    def __init__(self, graph: Graph) -> None:
        self.constants, self.integers = constant_nodes(graph.nodes), machine_integers(graph.nodes)
        self.longs = long_integers(graph.nodes)
        self.ranges = integer_ranges(graph.nodes, wrapping=True)
        self.doubles = float64_steps(graph, jumps_of(graph).steps)
        self.wide = {node for node in self.doubles if node.dtype.is_float}
        views = (node for node in graph.nodes if isinstance(node.operator, View))
        self.wide.update([view for view in views if view.operands[0] in self.wide])

    def node(self, node: Node, operands: tuple[Node, ...]) -> Node:
        if node in self.constants or not operands:
            return node
        if isinstance(node.operator, Cast):
            return self._cast(node, operands[0])
        if isinstance(node.operator, View | Overwrite):
            return Node(node.operator, operands)
        if isinstance(node.operator, Gather | Scatter):
            return self._indirect(node, operands)
        first = node.operator == Map("where")
        values = list(zip(node.operands, operands, strict=True))[first:]
        in_floats = any(old.dtype.is_float for old, _ in values) or needs_floats(node)
        if in_floats:
            made = self._in_floats(node, operands[:first], values)
        else:
            made = Node(node.operator, (*operands[:first], *self._in_integers(node, values)))
        if node not in self.integers:
            return made
        if not (in_floats or RANGES[node.dtype].holds(self.ranges[node])):
            made = _map(f"to_{node.dtype}", made)
        converts = in_floats or node.operator == Map("sign")
        return _map("to_i64" if node in self.longs else "to_i32", made) if converts else made

    def _indirect(self, node: Node, operands: tuple[Node, ...]) -> Node:
        *values, (old, picks) = zip(node.operands, operands, strict=True)
        stored = old in self.integers and old.dtype.bits >= 32
        if isinstance(node.operator, Scatter) and not stored:
            picks = _machine(picks, DType.I64, not RANGES[DType.I32].holds(self.ranges[old]))
        tables = self._in_integers(node, values) if node in self.integers else operands[:-1]
        if node in self.integers:  # a constant too is stored, and must say as what
            long, fixed = node in self.longs, [old in self.constants for old, _ in values]
            pairs = zip(tables, fixed, strict=True)
            tables = [_machine(t, node.dtype, long) if same else t for t, same in pairs]
        return Node(node.operator, (*tables, picks))

    def _cast(self, node: Node, new: Node) -> Node:
        (old,) = node.operands
        if node.dtype.is_float and (old in self.integers or old in self.wide):
            new = _map("in_f64" if node in self.wide else "in_f32", new)
        elif node in self.integers and old not in self.integers and node.dtype.holds(old.dtype):
            return _machine(new, node.dtype, node in self.longs)
        elif node in self.longs and old in self.integers and old not in self.longs:
            return _machine(new, node.dtype, long=True)
        return new if new.dtype is node.dtype else Node(node.operator, (new,))

    def _in_integers(self, node: Node, values: list[tuple[Node, Node]]) -> list[Node]:
        """Truths and positions are converted where they meet or make a machine integer. A
        constant is exact in whatever it meets."""
        long = node in self.longs or any(old in self.longs for old, _ in values)
        if any(old in self.integers for old, _ in values):
            long |= meets_large_number(node, self.ranges, self.integers)
        ready = {old for old, _ in values if old in (self.longs if long else self.integers)}
        if ready:
            ready |= {old for old, _ in values if old in self.constants}
        elif not long and node not in self.integers:
            return [new for _, new in values]
        dtype = DType.I64 if long else promote(*(old.dtype for old, _ in values))
        return [new if old in ready else _machine(new, dtype, long) for old, new in values]

    def _in_floats(
        self, node: Node, chooser: tuple[Node, ...], values: list[tuple[Node, Node]]
    ) -> Node:
        wide = node in self.doubles

        def converted(old: Node, new: Node) -> Node:
            if old in self.constants:  # it is otherwise as exact as the arithmetic that it meets
                return _map("in_f32", new) if wide and old.dtype is DType.F32 else new
            if wide or old in self.integers or old in self.wide:
                return _map("in_f64" if wide else "in_f32", new)
            return new

        made = Node(node.operator, (*chooser, *(converted(*value) for value in values)))
        return made if made.dtype is node.dtype else Node(Cast(node.dtype), (made,))


def needs_floats(node: Node) -> bool:
    if isinstance(node.operator, Map):
        return node.operator.function not in _IN_INTEGERS
    return isinstance(node.operator, LinearScan)
