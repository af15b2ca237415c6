"""Which nodes of a graph are never negative, or never positive, whatever its inputs."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from tilewright.program.builders.arithmetic import exact_value
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.functions import Fact, having
from tilewright.program.ir.graph import Node
from tilewright.program.ir.integer_ranges import WRAPS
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
    Pad,
    Reduce,
    Reshape,
    Scan,
    Scatter,
    View,
)

_NEVER_NEGATIVE, _KEEPING_SIGN = having(Fact.NONNEGATIVE), having(Fact.KEEPS_SIGN)
_OF_THE_PRODUCT = frozenset(["multiply", "divide", "ratio"])


def signs(nodes: Iterable[Node]) -> dict[Node, int]:
    """1 for never negative, -1 for never positive, and 0 if unknown. `nodes` has operands first."""
    found: dict[Node, int] = {}
    for node in nodes:
        found[node] = _sign(node, [found.get(operand, 0) for operand in node.operands])
    return found


def _sign(node: Node, operands: Sequence[int]) -> int:
    if node.dtype is DType.BOOL:
        return 1
    match node.operator:
        case Constant(value):
            return int(value != "nan") if isinstance(value, str) else -1 if value < 0 else 1
        case Iota():
            return 1
        case Input():
            return 0
        case _ if node.dtype in WRAPS.values() and node.dtype is not DType.I64:  # it may wrap
            return 0
        case Map(function):
            return _mapped(function, node, operands)
        case Contract():
            return math.prod(operands)
        case LinearScan():
            return operands[1] * (operands[0] > 0)
        case Gather() | Reduce() | Scan():
            return operands[0]
        case Scatter():
            return _shared(operands[:2])
        case View() | Reshape() | Pad() | Concatenate() | Cast():
            return _shared(operands)
    return 0


def _mapped(function: str, node: Node, operands: Sequence[int]) -> int:
    if function in _NEVER_NEGATIVE or (function == "multiply" and len(set(node.operands)) == 1):
        return 1
    if function in _OF_THE_PRODUCT:
        return math.prod(operands)
    if function in _KEEPING_SIGN:
        return operands[0]
    match function:
        case "negative":
            return -operands[0]
        case "add":
            return _shared(operands)
        case "subtract":
            return _shared([operands[0], -operands[1]])
        case "where":
            return _shared(operands[1:])
        case "maximum":
            return max(operands)
        case "minimum":
            return min(operands)
        case "log":
            total = node.operands[0]
            adds = total.operator == Map("add") and operands[0] > 0
            return int(adds and any((exact_value(o) or 0) >= 1 for o in total.operands))
        case "power":
            return int(operands[0] > 0)
    return 0


def _shared(operands: Sequence[int]) -> int:
    return operands[0] if len(set(operands)) == 1 else 0
