"""Follows a NaN through two equal expressions, to see whether one clears it and the other not."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from enum import Enum, auto

from tilewright.program.analysis.jumps import COMPARISONS, function_of
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.graph import Node, walk
from tilewright.program.ir.operators import (
    Cast,
    Concatenate,
    Gather,
    Input,
    Map,
    Pad,
    Reshape,
    View,
)


class _State(Enum):
    """Of the elements of a tensor."""

    NAN = auto()
    PARTLY = auto()  # NaN at some positions and not at others
    UNKNOWN = auto()
    NUMBER = auto()
    FIXED = auto()  # numbers that depend on no data, such as a mask of positions
    TRUE = auto()
    FALSE = auto()


_WITH_NAN = (_State.NAN, _State.UNKNOWN, _State.PARTLY)
_TRUTHS = {True: _State.TRUE, False: _State.FALSE}


def changes_guards(before: Sequence[Node], after: Sequence[Node], leaves: Iterable[Node]) -> bool:
    """Whether a leaf that is NaN throughout surely makes a result NaN on only one side."""
    stops = set(leaves)
    nodes = walk([*before, *after], stop=stops)
    if not any(function_of(node) in COMPARISONS | {"isnan"} for node in nodes if node not in stops):
        return False
    for leaf in (leaf for leaf in stops if leaf.dtype.is_float):
        states: dict[Node, _State] = {}
        for node in nodes:
            if node in stops or isinstance(node.operator, Input):
                states[node] = _State.NAN if node is leaf else _State.NUMBER
            else:
                states[node] = _state(node, [states[operand] for operand in node.operands])
        for pair in zip(before, after, strict=True):
            found = {states[side] if states[side] in _WITH_NAN else _State.NUMBER for side in pair}
            if len(found) > 1 and _State.UNKNOWN not in found:
                return True
    return False


def _state(node: Node, operands: Sequence[_State]) -> _State:
    if all(operand is _State.FIXED for operand in operands):
        return _State.FIXED
    if function_of(node) == "where":
        test, *options = operands
        chosen = {_State.TRUE: options[:1], _State.FALSE: options[1:]}.get(test, options)
        return _one_of(chosen, by_position=test is _State.FIXED)
    if isinstance(node.operator, Pad | Concatenate):
        return _one_of(operands, by_position=True)
    if node.dtype is DType.BOOL and isinstance(node.operator, Map | Cast):
        return _truth(node, operands)
    keeps_all = isinstance(node.operator, Map | Cast | Reshape) or (
        isinstance(node.operator, View) and node.type.size == node.operands[0].type.size
    )
    moves = isinstance(node.operator, View | Reshape | Gather)
    found = operands[0] if moves else next((s for s in _WITH_NAN if s in operands), _State.NUMBER)
    is_one = len({o for o, s in zip(node.operands, operands, strict=True) if s is found}) == 1
    if found is _State.PARTLY and not (keeps_all and is_one):
        return _State.UNKNOWN
    return _State.NUMBER if found is _State.FIXED else found


def _truth(node: Node, operands: Sequence[_State]) -> _State:
    function = function_of(node)
    if function == "logical_not" and operands[0] in _TRUTHS.values():
        return _TRUTHS[operands[0] is _State.FALSE]
    holds = function in ("not_equal", "isnan") or isinstance(node.operator, Cast)
    tests = holds or function in COMPARISONS
    return _TRUTHS[holds] if tests and _State.NAN in operands else _State.NUMBER


def _one_of(states: Sequence[_State], by_position: bool) -> _State:
    kinds = {state if state in _WITH_NAN else _State.NUMBER for state in states}
    if len(kinds) == 1 and _State.PARTLY not in kinds:
        return kinds.pop()
    apart = by_position and kinds == {_State.NAN, _State.NUMBER}
    return _State.PARTLY if apart else _State.UNKNOWN
