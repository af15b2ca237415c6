"""Finds the work whose last bit can decide a jump: a rounding, a cast to an integer, a comparison,
or the edge of a function's domain."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tilewright.program.analysis.signs import signs
from tilewright.program.builders.arithmetic import exact_value, is_power_of_two
from tilewright.program.builders.movement import repeated_scalar
from tilewright.program.interpreter.graph import evaluated
from tilewright.program.ir.dtypes import Array, DType
from tilewright.program.ir.functions import HELD, MARKED_AS, Fact, having
from tilewright.program.ir.graph import Graph, Node
from tilewright.program.ir.integer_ranges import constant_nodes, terms_summed
from tilewright.program.ir.operators import (
    Cast,
    Concatenate,
    Constant,
    Gather,
    Map,
    Overwrite,
    Pad,
    Reduce,
    Reshape,
    Scan,
    Scatter,
    View,
)

_EQUALITIES = frozenset(["equal", "not_equal"])
COMPARISONS = _EQUALITIES | {"less", "less_equal", "greater", "greater_equal"}
_TESTS = COMPARISONS | {"isinf", "logical_not", "logical_and", "logical_or"}
MODULAR = frozenset(["remainder", "floor_divide", "residue", "quotient"])
_ROUNDINGS, _SELECTING = having(Fact.JUMPS), having(Fact.EXACT)
_WITH_AN_EDGE = having(Fact.UNDEFINED_BELOW_ZERO)
TRANSCENDENTAL = having(Fact.TRANSCENDENTAL)
IRRATIONAL = TRANSCENDENTAL | {"sqrt"}
_SAMPLES = 12


class Jumps(NamedTuple):
    steps: set[Node]  # the jumps, and the elementwise work and moves that lead to them
    operands: set[Node]  # what the jumps are given, also through steps that round nothing
    divisions: set[Node]  # more that must be real, though what is done with them is free


@lru_cache(maxsize=16)
def jumps_of(graph: Graph) -> Jumps:
    """An equality is not followed back past a transcendental function, whose last bit no two
    libraries share."""
    found = [*_jumps(graph), *_edges(graph)]
    given = [operand for node in found for operand in _followed(node)]
    ordered = [o for node in found if function_of(node) not in _EQUALITIES for o in _followed(node)]
    steps = _leading_to(given, lambda node: function_of(node) not in TRANSCENDENTAL)
    steps.update(found, _leading_to(ordered, lambda node: True))
    tests = [node for node in graph.nodes if _tests_the_sign_of_a_sum(node)]
    divisions = {*_behind_sums(graph, [*found, *tests]), *_means_that_centre(graph)}
    return Jumps(steps, _leading_to(given, rounds_nothing), divisions)


def _behind_sums(graph: Graph, jumps: Sequence[Node]) -> Iterator[Node]:
    """A sum of whole quotients is exact in any order. Only arithmetic can lead to such a quotient,
    and from it to the jump."""
    irrational, reached = set[Node](), set(jumps)
    for node in graph.nodes if jumps else ():
        if function_of(node) in IRRATIONAL or not irrational.isdisjoint(node.operands):
            irrational.update(
                [node] * (node.dtype.is_float and function_of(node) not in _ROUNDINGS)
            )
    for node in reversed(graph.nodes):
        if node in reached and function_of(node) not in IRRATIONAL:
            reached.update(operand for operand in node.operands if operand.dtype.is_float)
            if _divides(node) and node not in irrational:
                yield node


def _means_that_centre(graph: Graph) -> Iterator[Node]:
    """A constant row less its mean must be 0, or normalising it gives noise of size 1."""
    for node in graph.nodes:
        for mean in map(_behind_views, node.operands if function_of(node) == "subtract" else ()):
            if _divides(mean) and exact_value(mean.operands[1]):
                total = _behind_views(mean.operands[0])
                yield from [mean] * isinstance(total.operator, Reduce)


def _divides(node: Node) -> bool:
    return function_of(node) == "divide" and not is_power_of_two(node.operands[1])


def under_extremes(steps: Iterable[Node]) -> set[Node]:
    """What the maxima and minima among these steps are taken from. An argmax compares the two, so
    both must see the same bits."""
    extremes = (n for n in steps if isinstance(n.operator, Reduce | Scan) and moves_values(n))
    return _leading_to((node.operands[0] for node in extremes), lambda node: True)


def compared_with_themselves(graph: Graph) -> set[Node]:
    """Tensors whose elements are compared with each other, as in a sort. Both sides must see the
    same bits."""
    tests = (node for node in graph.nodes if function_of(node) in COMPARISONS)
    sides = ([*map(_behind_marks, t.operands)] for t in tests if len({*t.operands}) > 1)
    return {one for one, other in sides if one is other and one.dtype.is_float}


def _behind_marks(node: Node) -> Node:
    node = _behind_views(node)
    return _behind_marks(node.operands[0]) if function_of(node) in MARKED_AS else node


def function_of(node: Node) -> str | None:
    return node.operator.function if isinstance(node.operator, Map) else None


def is_sum(node: Node) -> bool:
    return terms_summed(node) > 0


def moves_values(node: Node) -> bool:
    """Whether each of its elements is one of an operand's."""
    extreme = isinstance(node.operator, Reduce | Scan) and node.operator.function in _SELECTING
    replaces = isinstance(node.operator, Scatter) and node.operator.function == "replace"
    moving = View | Reshape | Pad | Concatenate | Gather | Overwrite
    return extreme or replaces or isinstance(node.operator, moving)


def rounds_nothing(node: Node) -> bool:
    if isinstance(node.operator, Cast) and node.dtype.is_float:
        return node.dtype.holds(node.operands[0].dtype) and node.operands[0].dtype.is_stored
    return moves_values(node) or function_of(node) in _SELECTING or not node.dtype.is_float


def _followed(node: Node) -> Sequence[Node]:
    """The operands whose values flow into its own."""
    if isinstance(node.operator, Gather | Scatter):
        return node.operands[:-1]
    if isinstance(node.operator, Overwrite):
        return node.operands[1:]
    if isinstance(node.operator, Map | Cast) or moves_values(node):
        return node.operands[function_of(node) == "where" :]
    return ()


def _leading_to(roots: Iterable[Node], passes: Callable[[Node], bool]) -> set[Node]:
    """The roots, and what flows into them through nodes that pass."""
    found, stack = set[Node](), list(roots)
    while stack:
        if (node := stack.pop()) not in found:
            found.add(node)
            stack += _followed(node) if node.dtype is not DType.BOOL and passes(node) else ()
    return found


def _jumps(graph: Graph) -> Iterator[Node]:
    users: dict[Node, list[Node]] = {}
    for node in graph.nodes:
        for operand in node.operands:
            users.setdefault(operand, []).append(node)
    constants = constant_nodes(graph.nodes)
    for node in (node for node in graph.nodes if node not in constants):
        function, floats = function_of(node), any(o.dtype.is_float for o in node.operands)
        coarse = not (node.dtype.is_float and node.dtype.has_arithmetic)
        truncates = isinstance(node.operator, Cast) and coarse
        if floats and (truncates or function in _ROUNDINGS):
            yield node
        elif function in _TESTS and floats and not _tests_the_sign_of_a_sum(node):
            joins = (_is_continuous(user, node, constants) for user in users.get(node, ()))
            if node in graph.outputs or not all(joins):
                yield node


def _tests_the_sign_of_a_sum(test: Node) -> bool:
    """With or without a bias. Rounding keeps its sign, and its own order of adding is free."""
    others = [operand for operand in test.operands if exact_value(operand) != 0]
    if function_of(test) not in COMPARISONS or len(others) != 1:
        return False
    adds = function_of(others[0]) in ("add", "subtract")
    parts = [_behind_views(part) for part in (others[0].operands if adds else others)]
    return any(map(is_sum, parts)) and all(is_sum(part) or _is_given(part) for part in parts)


def _behind_views(node: Node) -> Node:
    while isinstance(node.operator, View | Reshape) or function_of(node) == HELD:
        node = node.operands[0]
    return node


def _is_given(node: Node) -> bool:
    return not node.operands and not isinstance(node.operator, Constant)


def _is_continuous(choice: Node, test: Node, constants: set[Node]) -> bool:
    """Whether it chooses between values that meet where the test changes, as a ReLU does."""
    if function_of(choice) != "where" or function_of(test) not in COMPARISONS:
        return False
    if test in choice.operands[1:]:
        return False
    moving, fixed = sorted(test.operands, key=lambda operand: operand in constants)
    random, values = np.random.default_rng(0), dict[Node, Array]()

    def value(node: Node) -> Array:
        if node not in values:
            if isinstance(node.operator, Map | Constant | Cast):
                values[node] = evaluated(node, [value(operand) for operand in node.operands])
            elif (scalar := repeated_scalar(node)) and scalar is not node:
                values[node] = value(scalar)
            else:
                values[node] = random.standard_normal(_SAMPLES) * np.logspace(-2, 4, _SAMPLES)
        return values[node]

    with np.errstate(all="ignore"):
        boundary = value(fixed)
        if moving in values:
            return False
        values[moving] = boundary
        one, other = map(value, choice.operands[1:])
        return bool(
            np.isclose(one, other, 1e-9, 0, equal_nan=True).all() and np.isfinite(one).any()
        )


def _edges(graph: Graph) -> Iterator[Node]:
    """Differences whose sign decides whether a function is defined, as in `sqrt(1 - x / top)`."""
    edged = [node for node in graph.nodes if function_of(node) in _WITH_AN_EDGE]
    known: Mapping[Node, int] = signs(graph.nodes) if edged else {}
    stack, seen = [node.operands[0] for node in edged], set[Node]()
    while stack:
        if (node := stack.pop()) in seen or known[node] > 0 or not node.dtype.is_float:
            continue
        seen.add(node)
        function = function_of(node)
        if function == "subtract" or (
            function == "add" and any(known[o] < 0 for o in node.operands)
        ):
            yield node
        elif function not in TRANSCENDENTAL:
            stack += _followed(node)
