"""Writes into a graph that the work before a jump is done step by step, as NumPy does it.

Each such step is put under a mark, each division becomes one step, and each Python number is
rounded. Proofs know nothing about marks but that they are functions, so no rewrite or schedule
moves work past one."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from dataclasses import replace
from fractions import Fraction

from tilewright.program.analysis.jumps import (
    COMPARISONS,
    IRRATIONAL,
    function_of,
    is_sum,
    jumps_of,
    rounds_nothing,
    under_extremes,
)
from tilewright.program.builders.arithmetic import (
    elementwise,
    exact_value,
    filled,
    float_constant,
    is_power_of_two,
)
from tilewright.program.builders.movement import broadcast, constant, repeated_scalar
from tilewright.program.interpreter.graph import interpret
from tilewright.program.ir.dtypes import STORAGE_DTYPES, DType, promote
from tilewright.program.ir.functions import HELD, IN_ONE_STEP, MARKED_AS, MARKS
from tilewright.program.ir.graph import Graph, Node, size_value
from tilewright.program.ir.holding import inner_products
from tilewright.program.ir.integer_ranges import constant_nodes, machine_integers
from tilewright.program.ir.model import Model, Origin
from tilewright.program.ir.operators import Cast, Input, Iota, LinearScan, Map, View

_ARITHMETIC = (
    "add subtract multiply negative square abs maximum minimum floor rint where reciprocal"
)
_IN_FLOAT64 = COMPARISONS.union(_ARITHMETIC.split(), IN_ONE_STEP, IN_ONE_STEP.values())
_NARROW = [dtype for dtype in STORAGE_DTYPES if dtype.is_float or dtype.bits <= 8]
_WHOLE_FROM = 3 << 22  # float32 has no fractions near this, so adding it rounds


def with_exact_steps(graph: Graph, float64: bool = True) -> Graph:
    """Doing it twice changes nothing. With `float64`, what NumPy computes in that is left without
    marks, for a machine that can do the same."""
    return graph.rebuilt(_Marker(graph, float64).node)[0]


def exact_model(model: Model) -> Model:
    """Before it is cut into regions, since a jump may lie in another than the work before it."""
    inner = inner_products(model)

    def held(node: Node, operands: tuple[Node, ...]) -> Node:
        made = Node(node.operator, operands)
        return Node(Map(HELD), (made,)) if node in inner else made

    model = _rebuilt(model, held) if inner else model
    return _rebuilt(model, _Marker(model.program.graph, True, model.unrounded).node)


def _rebuilt(model: Model, make: Callable[[Node, tuple[Node, ...]], Node]) -> Model:
    """A mark has the origin of what it marks."""
    graph, new = model.program.graph.rebuilt(make)
    origins: dict[Node, Origin] = {}
    for old, origin in model.origins.items():
        if node := new.get(old):
            wraps = function_of(node) in (*MARKED_AS, HELD)
            origins |= dict.fromkeys([node, *node.operands[:wraps]], origin)
    return replace(model, program=replace(model.program, graph=graph), origins=origins)


def float64_steps(graph: Graph, steps: Collection[Node]) -> set[Node]:
    """Those of the steps that NumPy computes in float64, since integers meet floats in them."""
    constants, integers = constant_nodes(graph.nodes), machine_integers(graph.nodes)
    found, numbers = set[Node](), _python_numbers(graph)

    def is_wide(node: Node) -> bool:
        return node in found and node.dtype.is_float

    for node in (node for node in graph.nodes if node in steps and node not in constants):
        function = function_of(node)
        values = node.operands[function == "where" :]
        if isinstance(node.operator, Cast):
            wide = node.dtype is DType.REAL and (values[0] in integers or is_wide(values[0]))
        elif isinstance(node.operator, View):
            wide = is_wide(values[0])
        else:
            arrays = [o for o in values if o.dtype.is_stored or o not in numbers]
            floats = any(o.dtype.is_float for o in (node, *values))
            promotes = any(is_wide(o) or o.dtype not in _NARROW for o in arrays)
            promotes |= not any(o.dtype.is_float for o in arrays)
            wide = function in _IN_FLOAT64 and floats and promotes
        found.update([node] * wide)
    return found


def _python_numbers(graph: Graph) -> set[Node]:
    """Constants, run-time sizes, and what is computed from them alone."""
    found: set[Node] = set()
    for node in graph.nodes:
        varies = isinstance(node.operator, Input | Iota) or not found.issuperset(node.operands)
        found.update([node] * bool(not varies or size_value(node)))
    return found


def marked(node: Node, dtype: DType = DType.F32) -> Node:
    return Node(Map(MARKS[dtype].name), (node,))


def exact_step(function: str, *operands: Node | Fraction | int) -> Node:
    """One operation in float32, which no rewrite or instruction joins with another."""
    return marked(elementwise(function, *operands))


def nearest_whole(node: Node) -> Node:
    """Of a value below 2^22, on any machine that can add."""
    return exact_step("subtract", exact_step("add", node, _WHOLE_FROM), _WHOLE_FROM)


class _Marker:
    """Its sets are of the given graph's nodes. A number is not rounded to a half-width dtype for
    the functions in `unrounded`."""

    def __init__(self, graph: Graph, float64: bool, unrounded: Collection[str] = ()) -> None:
        steps, self.operands, divisions = jumps_of(graph)
        self.steps = steps | divisions
        self.constants, self.unrounded = constant_nodes(graph.nodes), unrounded
        reals = {node for node in self.steps if node.dtype is DType.REAL}
        self.wide = float64_steps(graph, self.steps) | reals if float64 else set()
        self.compared = under_extremes(steps)
        self.done = {node.operands[0] for node in graph.nodes if function_of(node) in MARKED_AS}
        self.inexact, self.singles = _inexact(graph), _singles(graph)

    def node(self, node: Node, operands: tuple[Node, ...]) -> Node:
        if node not in self.steps or node in self.constants or node in self.done or not operands:
            return node if operands == node.operands else Node(node.operator, operands)
        if any(tensor.dtype is DType.F64 for tensor in (node, *operands)):  # the host has those
            return Node(node.operator, operands)
        made = self._step(node, operands) if function_of(node) else Node(node.operator, operands)
        if node in self.wide:  # an extreme is a float32, and must equal what it was taken from
            return marked(made) if node in self.compared else made
        if rounds_nothing(node) or function_of(node) in MARKED_AS or not node.dtype.has_arithmetic:
            return made
        to_the_bit = (
            node in self.operands or node not in self.inexact
        ) and node not in self.singles
        return marked(made, node.dtype if node.dtype.is_narrow_float and to_the_bit else DType.F32)

    def _step(self, node: Node, operands: tuple[Node, ...]) -> Node:
        function = str(function_of(node))
        if exact := _exact_at_powers(function, operands):
            return exact
        if node not in self.wide and function not in MARKED_AS:
            operands = tuple(self._rounded(operand, node, function) for operand in operands)
        if function == "reciprocal":
            return Node(Map("ratio"), (filled(1, DType.INT, node.shape), *operands))
        if function == "divide" and is_power_of_two(operands[1]):
            return Node(node.operator, operands)
        return Node(Map(IN_ONE_STEP.get(function, function)), operands)

    def _rounded(self, operand: Node, user: Node, function: str) -> Node:
        """A Python number takes the dtype of the arrays that it meets."""
        scalar = repeated_scalar(operand)
        if not scalar or operand.dtype.is_stored or scalar not in self.constants:
            return operand
        if function_of(scalar) in MARKED_AS or _base(operand):
            return operand
        dtype = promote(*(o.dtype for o in user.operands[function == "where" :]))
        if not dtype.is_float:
            return operand
        if user in self.singles:
            return broadcast(marked(scalar), operand.shape)
        to_the_bit = rounds_nothing(user) or user not in self.inexact
        dtype = dtype if dtype.is_narrow_float and to_the_bit else DType.F32
        (value,) = interpret(Graph((), (scalar,)), [])
        near = float(dtype.round(value))
        if near == value or math.isnan(near):
            return operand
        if dtype.is_narrow_float and function in self.unrounded:
            return broadcast(marked(scalar), operand.shape)
        return broadcast(float_constant(near), operand.shape)


def _inexact(graph: Graph) -> set[Node]:
    """What follows from a sum or a transcendental function. No two libraries share its last bits,
    and it may be part of a formula that NumPy computes in float32 and rounds once. So a half-width
    one is rounded only where a jump reads it."""
    found: set[Node] = set()
    for node in (node for node in graph.nodes if node.dtype.is_narrow_float):
        function = function_of(node)
        own = function in IRRATIONAL or is_sum(node)
        if (
            own
            or isinstance(node.operator, LinearScan)
            or (function not in ("floor", "rint") and not found.isdisjoint(node.operands))
        ):
            found.add(node)
    return found


def _singles(graph: Graph) -> set[Node]:
    """The half-width steps that NumPy does in float32, as they follow an `np.float32` number."""
    found: set[Node] = set()
    for node in graph.nodes:
        follows = isinstance(node.operator, Map | View) and not found.isdisjoint(node.operands)
        if follows or (function_of(node) == HELD and not node.dtype.is_stored):
            found.add(node)
    return found


def _base(node: Node) -> Fraction | None:
    """Of which the node is the logarithm, if that is a constant."""
    scalar = repeated_scalar(node)
    return exact_value(scalar.operands[0]) if scalar and function_of(scalar) == "log" else None


def _unmarked(node: Node) -> Node:
    return node.operands[0] if function_of(node) in MARKED_AS else node


def _exact_at_powers(function: str, operands: tuple[Node, ...]) -> Node | None:
    """Readers write `log2`, `log10` and `exp2` with `log` and `exp`. NumPy's own are exact at
    whole powers, which is where jumps are."""
    inner = _unmarked(operands[0])
    if (
        function == "divide"
        and function_of(inner) == "log"
        and (base := _base(operands[1]))
        and base > 1
    ):
        near = exact_step("multiply", operands[0], Fraction(1 / math.log(base)))
        power = exact_step("power", constant(base), whole := nearest_whole(near))
        return elementwise("where", elementwise("equal", power, inner.operands[0]), whole, near)
    if (
        function == "exp"
        and function_of(inner) == "multiply"
        and (base := _base(inner.operands[1]))
    ):
        return elementwise("power", constant(base), inner.operands[0])
    return None
