"""Finds the steps at which a kernel would hold fewer digits than the program does.

A kernel has float32 and, on a processor, integers. Float32 rounds an integer above 2^24. That is
harmless while the error stays relative, as in a product, and not once a difference or a jump can
bring the lost digits back."""

from __future__ import annotations

import math
from collections.abc import Iterator
from fractions import Fraction

from tilewright.hardware.backend import backend_of
from tilewright.hardware.target import Target
from tilewright.program.analysis.jumps import COMPARISONS, MODULAR, function_of
from tilewright.program.builders.arithmetic import exact_value
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.functions import DIVISIONS, Fact, having
from tilewright.program.ir.graph import Graph, Node
from tilewright.program.ir.integer_ranges import (
    IN_FLOAT32,
    RANGES,
    constant_nodes,
    integer_ranges,
    machine_integers,
    terms_summed,
)
from tilewright.program.ir.operators import Cast, Gather, Scatter
from tilewright.synthesis.legalize.integers import computed_in_float64, needs_floats

_FLOAT64 = "has no float64 tensors"
_INT64 = "would do this in floats, and an integer here can leave the range of i32"
_SUM = "has no int32 sums, and this one can pass 2^24, above which float32 is not exact"
_ROUNDS = "would do this in float32, and an integer here can pass 2^24, above which it is not exact"

_NEED_EVERY_DIGIT = MODULAR | having(Fact.PERIODIC) | {"floor", "rint"}
_KEEP_SIZES = frozenset(["negative", "abs", "maximum", "minimum", "where"])


def narrowings(graph: Graph, target: Target) -> dict[Node, str]:
    """Each such step, with the cause as what follows the target's name in a sentence."""
    found: dict[Node, str] = {}
    for node, cause in _Digits(graph, target).lost():
        found.setdefault(node, cause)
    return found


class _Digits:
    def __init__(self, graph: Graph, target: Target) -> None:
        self.graph, self.arithmetic = graph, backend_of(target).arithmetic
        self.constants = constant_nodes(graph.nodes)
        self.ranges = integer_ranges(graph.nodes, wrapping=True)
        self.machine = machine_integers(graph.nodes) if self.arithmetic.integers else set()
        wide = self.machine and self.arithmetic.doubles
        self.doubles = computed_in_float64(graph) if wide else set()
        # Large integers, and the floats with no dtype that are made from them, which NumPy holds
        # in float64. Each has the size below which no integer was rounded for it.
        self.intact: dict[Node, float] = {}

    def lost(self) -> Iterator[tuple[Node, str]]:
        for node in self.graph.nodes:
            if cause := self._cause(node):
                yield node, cause
            if self._is_large(node):
                self.intact[node] = self._intact_below(node)
        for node in self.graph.outputs:
            if node in self.intact and node not in self.machine:
                yield node, _ROUNDS

    def _is_large(self, node: Node) -> bool:
        if node in self.ranges:
            return not IN_FLOAT32.holds(self.ranges[node])
        return node.dtype is DType.REAL and bool(self._large_operands(node))

    def _large_operands(self, node: Node) -> list[Node]:
        """Among floats, a Python integer is one more float."""
        among_floats = any(operand.dtype.is_float for operand in node.operands)
        values = node.operands[: -1 if isinstance(node.operator, Gather | Scatter) else None]
        large = (operand for operand in values if operand in self.intact)
        return [operand for operand in large if not (among_floats and operand in self.constants)]

    def _cause(self, node: Node) -> str | None:
        if any(tensor.dtype is DType.F64 for tensor in (node, *node.operands)):
            return _FLOAT64
        if node in self.constants:
            return None
        if self.machine.isdisjoint([node, *node.operands]):
            return self._in_float32(node)
        large = self._large_operands(node)
        in_floats = any(operand.dtype.is_float for operand in node.operands)
        if (in_floats or needs_floats(node)) and any(map(self._leaves_i32, large)):
            return _INT64
        if any(tensor.dtype.is_float for tensor in (node, *node.operands)):
            return self._in_float32(node)
        return None if all(o in self.machine or o in self.constants for o in large) else _ROUNDS

    def _leaves_i32(self, node: Node) -> bool:
        is_wide = node.dtype in (DType.I64, DType.INT)
        return is_wide and not RANGES[DType.I32].holds(self.ranges[node])

    def _in_float32(self, node: Node) -> str | None:
        large = self._large_operands(node)
        if node in self.doubles and all(o in self.doubles or o in self.machine for o in large):
            return None
        if node in self.ranges:
            if terms_summed(node) and self._is_large(node):
                return _ROUNDS if self.arithmetic.integers else _SUM
            if not RANGES[node.dtype].holds(self.ranges[node]):
                return f"does not wrap {node.dtype} around, and this step can overflow"
        return _ROUNDS if large and self._needs_lost_digits(node, large) else None

    def _needs_lost_digits(self, node: Node, large: list[Node]) -> bool:
        function = function_of(node)
        if node.dtype.is_float and node.dtype.is_stored:
            return function in ("add", "subtract") and any(o in self.ranges for o in large)
        if function in ("add", "subtract"):
            return not self._margin(node) and not self._adds_like_signs(node)
        if function in COMPARISONS:
            return not self._margin(node)
        if isinstance(node.operator, Cast):
            return node.dtype is not DType.BOOL and not node.dtype.holds(large[0].dtype)
        return function in _NEED_EVERY_DIGIT or terms_summed(node) > 0

    def _margin(self, node: Node) -> float:
        """If one operand is too small to cancel the other where that is rounded, what is left of
        the other's intact sizes. Otherwise 0."""
        small, large = sorted(node.operands, key=self._size)
        intact = self.intact.get(large, 0)
        if large in self.constants and small not in self.intact:
            intact = IN_FLOAT32.high
        return intact - self._size(small) if self._size(small) < intact / 2 else 0

    def _adds_like_signs(self, node: Node) -> bool:
        signless = (o in self.ranges and self.ranges[o].low >= 0 for o in node.operands)
        return function_of(node) == "add" and all(signless)

    def _size(self, node: Node) -> float | Fraction:
        if (value := exact_value(node)) is not None:
            return abs(value)
        if node in self.ranges and RANGES[node.dtype].holds(self.ranges[node]):
            return max(map(abs, self.ranges[node]))
        return math.inf

    def _intact_below(self, node: Node) -> float:
        function, large = function_of(node), self._large_operands(node)
        if not large or node in self.machine:
            return IN_FLOAT32.high
        least = min(self.intact[operand] for operand in large)
        if function in ("add", "subtract"):
            return least if self._adds_like_signs(node) else self._margin(node)
        if function is None or function in _KEEP_SIZES or node in self.ranges:
            return least
        *first, last = map(exact_value, node.operands)
        if function == "multiply" and (scale := first[0] or last):
            return least * abs(scale)
        return least / abs(last) if function in DIVISIONS and last else 0
