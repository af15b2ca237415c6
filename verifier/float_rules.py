"""Four rules that a proof over the reals leaves out, decided from the graph for all inputs."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Sequence
from enum import Enum, StrEnum, auto
from fractions import Fraction

from tilewright.program.arithmetic import exact_value
from tilewright.program.divisors import is_safe_divisor
from tilewright.program.dtypes import DType
from tilewright.program.exactness import is_power_of_two
from tilewright.program.functions import HELD, MARKED_AS
from tilewright.program.graph import Graph, Node, walk
from tilewright.program.holding import overflows_early
from tilewright.program.integers import constant_nodes
from tilewright.program.jumps import COMPARISONS, function_of, is_sum, jumps_of, rounds_nothing
from tilewright.program.operators import Cast, Concatenate, Gather, Pad, Reshape, View
from tilewright.verifier.magnitudes import Bound, Magnitudes


class Rule(StrEnum):
    BOUND = "no worse a bound"
    OVERFLOW = "no new overflow"
    JUMP = "exact before a jump"
    GUARD = "guards stay"

    @property
    def broken(self) -> str:
        return f'it breaks the float rule "{self}": {_BREACHES[self]}'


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
    if Magnitudes([before, after], leaves).compare(before, after) is not Bound.KEPT:
        return Rule.BOUND
    return Rule.GUARD if _changes_guards([before], [after], leaves) else None


def broken_by_program(left: Graph, right: Graph) -> Rule | None:
    """The first that `right` is known to break. Two whole programs can differ in more ways than
    the rules can follow, and those are left to the gate."""
    sizes = Magnitudes([*left.outputs, *right.outputs])
    pairs = zip(left.outputs, right.outputs, strict=True)
    if any(sizes.compare(*pair) is Bound.WORSE for pair in pairs):
        return Rule.BOUND
    if _rounds_in(left, DType.F64) and not _rounds_in(right, DType.F64):
        return Rule.BOUND
    if _narrow_values(right, sizes) - _values(walk(left.outputs), sizes):
        return Rule.OVERFLOW
    if _exact_steps(left) != _exact_steps(right):
        return Rule.JUMP
    return Rule.GUARD if _changes_guards(left.outputs, right.outputs, left.inputs) else None


def new_values(before: Node, after: Node, leaves: Collection[Node]) -> set[Node]:
    """What a step computes on its way that the source does not, in a dtype that may not hold it."""
    return {node for node in _on_the_way(before, after, leaves) if _may_overflow(node)}


def _on_the_way(before: Node, after: Node, leaves: Collection[Node]) -> set[Node]:
    if isinstance(before.operator, View):  # it only computes a part of what was computed
        return set()
    result = after
    while result not in leaves and rounds_nothing(result) and len(result.operands) == 1:
        result = result.operands[0]
    return set(walk([after], stop=leaves)).difference(walk([before]), [result])


def _rounds_in(graph: Graph, dtype: DType) -> bool:
    computed = (node for node in graph.nodes if node.operands and not rounds_nothing(node))
    return any(node.dtype is dtype and not isinstance(node.operator, Cast) for node in computed)


def _may_overflow(node: Node) -> bool:
    computes = node.operands and not rounds_nothing(node) and function_of(node) != HELD
    return bool(computes) and overflows_early(node.dtype)


def _values(nodes: Iterable[Node], sizes: Magnitudes) -> set[Hashable]:
    """What tells their ranges apart: their products, and whether those are summed."""
    return {(sizes.expanded[node], any(map(is_sum, walk([node])))) for node in nodes}


def _narrow_values(graph: Graph, sizes: Magnitudes) -> set[Hashable]:
    bounded = ("tanh", "erf", "sin", "cos", "sqrt", "log")
    inner = (n for n in walk(graph.outputs) if n not in graph.outputs and _may_overflow(n))
    return _values((node for node in inner if function_of(node) not in bounded), sizes)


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


class _State(Enum):
    """Of every element of a tensor."""

    NAN = auto()
    TRUE = auto()
    FALSE = auto()
    NUMBER = auto()
    EITHER = auto()  # a NaN in some places, or for some values


def _changes_guards(before: Sequence[Node], after: Sequence[Node], leaves: Iterable[Node]) -> bool:
    """Whether a leaf that is NaN throughout makes a result NaN on one side and not on the other."""
    stops = set(leaves)
    nodes = walk([*before, *after], stop=stops)
    if not any(function_of(node) in COMPARISONS | {"isnan"} for node in nodes if node not in stops):
        return False
    for leaf in (leaf for leaf in stops if leaf.dtype.is_float):
        states: dict[Node, _State] = {}
        for node in nodes:
            given = node in stops or not node.operands
            own = _State.NAN if node is leaf else _State.NUMBER
            states[node] = own if given else _state(node, [states[o] for o in node.operands])
        for pair in zip(before, after, strict=True):
            found = {states[side] for side in pair}
            if _State.NAN in found and not found <= {_State.NAN, _State.EITHER}:
                return True
    return False


def _state(node: Node, operands: Sequence[_State]) -> _State:
    function, truths = function_of(node), {True: _State.TRUE, False: _State.FALSE}
    if function == "where":
        test, *options = operands
        chosen = {_State.TRUE: options[:1], _State.FALSE: options[1:]}.get(test, options)
        return _one_of(chosen)
    if isinstance(node.operator, View | Reshape | Pad | Concatenate | Gather):
        return _one_of(operands[: 1 if isinstance(node.operator, Gather) else None])
    if function == "logical_not" and operands[0] in truths.values():
        return truths[operands[0] is _State.FALSE]
    if node.dtype is DType.BOOL:
        holds = function in ("not_equal", "isnan") or isinstance(node.operator, Cast)
        tests = holds or function in COMPARISONS
        return truths[holds] if tests and _State.NAN in operands else _State.NUMBER
    return next((s for s in (_State.NAN, _State.EITHER) if s in operands), _State.NUMBER)


def _one_of(states: Sequence[_State]) -> _State:
    if len(set(states)) == 1:
        return states[0]
    return _State.EITHER if {_State.NAN, _State.EITHER} & set(states) else _State.NUMBER
