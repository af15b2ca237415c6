"""Which nodes of a graph are machine integers or float64, and how large its integers can be."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from fractions import Fraction
from typing import NamedTuple

from tilewright.program.ir.dtypes import STORAGE_DTYPES, DType
from tilewright.program.ir.graph import Node
from tilewright.program.ir.operators import (
    Cast,
    Concatenate,
    Constant,
    Contract,
    Gather,
    Input,
    Iota,
    LinearScan,
    Map,
    Overwrite,
    Pad,
    Reduce,
    Reshape,
    Scan,
    Scatter,
    View,
)
from tilewright.program.ir.sizes import highest


class Range(NamedTuple):
    """Both ends are included."""

    low: int
    high: int

    def holds(self, other: Range) -> bool:
        return self.low <= other.low and other.high <= self.high


RANGES = {d: Range(d.integers[0], d.integers[-1]) for d in DType if not d.is_float}
IN_FLOAT32 = Range(-(2**24), 2**24)  # it holds every integer of these
WRAPS = {f"to_{dtype}": dtype for dtype in STORAGE_DTYPES if dtype.record.kind == "int"}
_MODULAR = {"add", "subtract", "multiply", "negative", "square", *WRAPS}


def constant_nodes(nodes: Iterable[Node], varying: tuple[type, ...] = (Input, Iota)) -> set[Node]:
    """Here and below, `nodes` has operands first."""
    found: set[Node] = set()
    for node in nodes:
        if not isinstance(node.operator, varying) and found.issuperset(node.operands):
            found.add(node)
    return found


def machine_integers(nodes: Sequence[Node]) -> set[Node]:
    """Those that a processor computes as integers. Positions, and counts of truths, are not."""
    found, constants = set[Node](), constant_nodes(nodes)
    for node in (n for n in nodes if n not in constants and n.dtype in WRAPS.values()):
        given = isinstance(node.operator, Input) or any(o.dtype.is_float for o in node.operands)
        given |= isinstance(node.operator, Gather | Scatter)
        converts = isinstance(node.operator, Map) and node.operator.function in WRAPS
        if node.dtype is not DType.I64 or given or converts or not found.isdisjoint(node.operands):
            found.add(node)
    return found


def long_integers(nodes: Sequence[Node]) -> set[Node]:
    """The machine integers that int32 may be too short for, and what is made from them."""
    found, ranges = set[Node](), integer_ranges(nodes, wrapping=True)
    machine = machine_integers(nodes)
    for node in (node for node in nodes if node in machine and node.dtype is DType.I64):
        fits = RANGES[DType.I32].holds(ranges[node]) and found.isdisjoint(node.operands)
        if not fits or meets_large_number(node, ranges, machine):
            found.add(node)
    return found


def meets_large_number(node: Node, ranges: Mapping[Node, Range], machine: Set[Node]) -> bool:
    """Whether it needs all the digits of a constant or a position that int32 may not hold."""
    others = (ranges[o] for o in node.operands if o in ranges and o not in machine)
    exact = isinstance(node.operator, Map) and not is_modular(node)
    return exact and not all(map(RANGES[DType.I32].holds, others))


def wide_nodes(nodes: Iterable[Node]) -> set[Node]:
    """Those in float64, which no buffer holds."""
    found: set[Node] = set()
    for node in nodes:
        follows = node.dtype.is_float and not found.isdisjoint(node.operands)
        if node.operator == Map("in_f64") or (follows and node.operator != Map("in_f32")):
            found.add(node)
    return found


def terms_summed(node: Node) -> int:
    """The most that one element adds up, or 0 if the node is no sum."""
    match node.operator:
        case Contract():
            return highest(node.multiply_adds // node.type.size)
        case Reduce("add"):
            return highest(node.operands[0].type.size // node.type.size)
        case Scan("add", axis):
            return highest(node.shape[axis])
    return 0


def is_modular(node: Node) -> bool:
    """Whether the low bits of its operands decide those of its value."""
    if node.dtype.is_float or node.dtype is DType.BOOL:
        return False
    if isinstance(node.operator, Map):
        return node.operator.function in _MODULAR
    return isinstance(node.operator, View | Reshape | Cast) or terms_summed(node) > 0


def integer_ranges(nodes: Iterable[Node], wrapping: bool = False) -> dict[Node, Range]:
    """Bounds from the dtypes alone on each node that is no float, as if nothing overflowed. With
    `wrapping`, they take an operand that may have overflowed to be any value of its dtype."""
    found: dict[Node, Range] = {}
    for node in (node for node in nodes if not node.dtype.is_float):
        operands = [
            RANGES[o.dtype] if wrapping and not RANGES[o.dtype].holds(found[o]) else found[o]
            for o in node.operands
            if o in found
        ]
        whole = len(operands) == len(node.operands) and node.dtype is not DType.BOOL
        found[node] = (whole and _range(node, operands)) or RANGES[node.dtype]
    return found


def term_range(node: Node, operands: Sequence[Range]) -> Range:
    """Of one term of a sum."""
    return _hull(math.prod(ends) for ends in itertools.product(*operands))


def _hull(values: Iterable[int]) -> Range:
    listed = list(values)
    return Range(min(listed), max(listed))


def _range(node: Node, operands: Sequence[Range]) -> Range | None:
    if count := terms_summed(node):  # with every partial sum
        term = term_range(node, operands)
        return _hull([0, count * term.low, count * term.high])
    match node.operator:
        case Constant(Fraction() as value):
            return Range(int(value), int(value))
        case Iota(extent):
            return Range(0, highest(extent) - 1)
        case Cast():
            return operands[0] if RANGES[node.dtype].holds(operands[0]) else None
        case Map(function):
            return _mapped(function, operands)
        case LinearScan():
            return Range(-(2**64), 2**64)
        case Gather():
            return operands[0]
        case Scatter(function="replace") | Overwrite():
            return _hull(itertools.chain(*operands[:2]))
        case View() | Reshape() | Pad() | Concatenate() | Reduce() | Scan():
            return _hull(itertools.chain(*operands))
    return None


def _mapped(function: str, operands: Sequence[Range]) -> Range | None:
    if function in WRAPS:
        return (
            operands[0] if RANGES[WRAPS[function]].holds(operands[0]) else RANGES[WRAPS[function]]
        )
    if function == "where":
        return _hull(itertools.chain(*operands[1:]))
    if function not in EXTREME_AT_CORNERS:
        return None
    points = ([*ends, *[0] * (ends.low < 0 < ends.high)] for ends in operands)
    return _hull(EXTREME_AT_CORNERS[function](*at) for at in itertools.product(*points))


# Each is least and greatest where its operands are at an end of their ranges, or at 0.
EXTREME_AT_CORNERS: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "square": lambda x: x * x,
    "abs": abs,
    "maximum": max,
    "minimum": min,
    "sign": lambda x: (x > 0) - (x < 0),
    "floor": int,
    "rint": int,
}
