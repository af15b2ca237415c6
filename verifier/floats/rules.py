"""Four rules that a proof over the reals leaves out, decided from the graph for all inputs."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from enum import StrEnum
from fractions import Fraction
from typing import NamedTuple

from tilewright.program.analysis.divisors import is_safe_divisor
from tilewright.program.analysis.jumps import function_of, is_sum, jumps_of, rounds_nothing
from tilewright.program.builders.arithmetic import exact_value, is_power_of_two
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.functions import HELD, MARKED_AS, Fact, having
from tilewright.program.ir.graph import Graph, Node, walk
from tilewright.program.ir.holding import in_float32, overflows_early
from tilewright.program.ir.integer_ranges import constant_nodes
from tilewright.program.ir.operators import Cast, View
from tilewright.verifier.floats.guards import changes_guards
from tilewright.verifier.floats.magnitudes import Bound, Magnitudes


class Rule(StrEnum):
    BOUND = "no worse a bound"
    OVERFLOW = "no new overflow"
    JUMP = "exact before a jump"
    GUARD = "guards stay"

    @property
    def broken(self) -> str:
        return f'it breaks the float rule "{self}": {_BREACHES[self]}'


_BOUNDED = having(Fact.NO_OVERFLOW)
_DIVIDING = ("divide", "reciprocal")
_BREACHES = {
    Rule.BOUND: "it rounds terms that may cancel, where the source keeps their digits",
    Rule.OVERFLOW: "a value that the source does not compute could overflow",
    Rule.JUMP: "the work before a rounding or a comparison is done in another way",
    Rule.GUARD: "one side clears a NaN that the other keeps",
}


def broken_by_step(before: Node, after: Node, leaves: Collection[Node]) -> Rule | None:
    """A step is allowed only if it is known to keep the rules, once its `new_values` are held."""
    old, new = (set(walk([side], stop=leaves)).difference(leaves) for side in (before, after))
    changed = set() if isinstance(before.operator, View) else set(map(function_of, old ^ new))
    if not changed.isdisjoint([*MARKED_AS, "in_f64"]):
        return Rule.JUMP
    if HELD in map(function_of, old - new if changed else ()):
        return Rule.OVERFLOW
    divisions = (
        node for node in _on_the_way(before, after, leaves) if function_of(node) in _DIVIDING
    )
    if not all(is_safe_divisor(node.operands[-1]) for node in divisions):
        return Rule.OVERFLOW
    if Magnitudes([before, after], leaves, cautious=True).compare(before, after) is not Bound.KEPT:
        return Rule.BOUND
    return Rule.GUARD if changes_guards([before], [after], leaves) else None


def broken_by_program(left: Graph, right: Graph) -> Rule | None:
    """The first that `right` is known to break. Two whole programs can differ in more ways than
    the rules can follow, and those are left to the gate."""
    sizes = Magnitudes([*left.outputs, *right.outputs])
    pairs = zip(left.outputs, right.outputs, strict=True)
    if any(sizes.compare(*pair) is Bound.WORSE for pair in pairs):
        return Rule.BOUND
    if _rounds_in(left, DType.F64) and not _rounds_in(right, DType.F64):
        return Rule.BOUND
    old, new = _stored_values(left, sizes), _stored_values(right, sizes)
    inner = (value for node, value in new.items() if node not in right.outputs and _rounds(node))
    for value in inner:
        alike = [other for other in old.values() if other.kind == value.kind]
        if alike and all(other.dtype.epsilon < value.dtype.epsilon for other in alike):
            return Rule.BOUND
        fits = any(o.dtype is value.dtype and o.scale >= value.scale for o in alike)
        if overflows_early(value.dtype) and value.scale and not fits:
            return Rule.OVERFLOW
    if _exact_steps(left) != _exact_steps(right):
        return Rule.JUMP
    return Rule.GUARD if changes_guards(left.outputs, right.outputs, left.inputs) else None


def new_values(before: Node, after: Node, leaves: Collection[Node]) -> set[Node]:
    """What a step computes on its way that the source does not, in a dtype that may not hold it."""
    return {
        node
        for node in _on_the_way(before, after, leaves)
        if _rounds(node) and overflows_early(node.dtype)
    }


def _on_the_way(before: Node, after: Node, leaves: Collection[Node]) -> set[Node]:
    if isinstance(before.operator, View):  # it only computes a part of what was computed
        return set()
    result = after
    while result not in leaves and rounds_nothing(result) and len(result.operands) == 1:
        result = result.operands[0]
    return set(walk([after], stop=leaves)).difference(walk([before]), [result])


def _rounds(node: Node) -> bool:
    return bool(node.operands) and not rounds_nothing(node) and function_of(node) != HELD


def _rounds_in(graph: Graph, dtype: DType) -> bool:
    computed = (node for node in graph.nodes if not isinstance(node.operator, Cast))
    return any(node.dtype is dtype and _rounds(node) for node in computed)


class _Value(NamedTuple):
    kind: Hashable  # its products, and whether those are summed
    scale: float  # their largest constant factor; 0 for a function that cannot overflow
    dtype: DType


def _stored_values(graph: Graph, sizes: Magnitudes) -> dict[Node, _Value]:
    scales, summed, held = dict[Node, float](), set[Node](), in_float32(graph)
    nodes = walk(graph.outputs)
    for node in nodes:
        scales[node] = _scale(node, [scales[operand] for operand in node.operands])
        summed.update([node] * (is_sum(node) or not summed.isdisjoint(node.operands)))
    return {
        node: _Value(
            (sizes.expanded[node], node in summed),
            scales[node] * (function_of(node) not in _BOUNDED),
            DType.F32 if node in held else node.dtype,
        )
        for node in nodes
        if node.dtype.is_float and node.dtype.is_stored
    }


def _scale(node: Node, operands: Sequence[float]) -> float:
    function = function_of(node)
    if (value := exact_value(node)) is not None:
        return float(abs(value))
    if function in ("multiply", "square") or node.multiply_adds:
        return operands[0] * operands[-1]
    if function == "divide":
        return operands[0] / (operands[1] or 1)
    adds = function in ("add", "subtract", HELD) or is_sum(node) or rounds_nothing(node)
    return max(operands, default=1) if adds else 1


def _exact_steps(graph: Graph) -> set[Hashable]:
    """The arithmetic before jumps that rounds, wherever in its tensors and whatever its sign."""
    steps, constants = jumps_of(graph).steps, constant_nodes(graph.nodes)
    keys: dict[Node, Hashable] = {}
    rounding = set[Hashable]()
    for node in graph.nodes:
        function = {"subtract": "add", "square": "multiply"}.get(f := function_of(node) or "", f)
        kept = [keys[o] for o in node.operands if not (function != "add" and is_power_of_two(o))]
        if node in constants:
            keys[node] = abs(exact_value(node) or Fraction(0))
        elif function not in ("add", "multiply", "divide") or not node.dtype.is_float:
            moves = len(node.operands) == 1 and rounds_nothing(node)
            keys[node] = (
                keys[node.operands[0]] if moves else node if not node.operands else function
            )
        elif len(kept) < len(node.operands):
            keys[node] = kept[0]
        else:
            keys[node] = hash((function, *(kept if function == "divide" else [frozenset(kept)])))
            rounding.update([keys[node]] * (node in steps))
    return rounding
