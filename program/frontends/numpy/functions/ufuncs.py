"""NumPy's elementwise functions, `math`, and the arithmetic of Python's operators."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from fractions import Fraction
from functools import partial

import numpy as np

from tilewright.program.builders import arithmetic
from tilewright.program.builders import formulas as f
from tilewright.program.builders.arithmetic import as_float, cast, elementwise, exact_value
from tilewright.program.builders.movement import constant
from tilewright.program.frontends.numpy.convert import as_integer, as_node, as_number, converted
from tilewright.program.frontends.numpy.functions.registry import Table
from tilewright.program.frontends.numpy.values import Real, Single, Value, expected, unsupported
from tilewright.program.ir.dtypes import DType, promote
from tilewright.program.ir.functions import FUNCTIONS, HELD, STANDARD
from tilewright.program.ir.graph import Node

TABLE = Table("numpy.")
_PI = constant("pi")


def _boolean(logical: str, numeric: str | None) -> Callable[[Node, Node], Node]:
    """A function that means something else, or exists only, for two truths."""

    def build(x: Node, y: Node) -> Node:
        if x.dtype is y.dtype is DType.BOOL:
            return elementwise(logical, x, y)
        if numeric is None:
            raise unsupported("a bitwise operation on numbers", "Apply it to comparisons only.")
        return elementwise(numeric, x, y)

    return build


def _invert(x: Node) -> Node:
    if x.dtype.is_float:
        raise unsupported("`~` on floats", "Apply it to a comparison.")
    return elementwise("logical_not", x) if x.dtype is DType.BOOL else f.subtract(-1, x)


def _like(result: Node, *operands: Node) -> Node:
    """A result that was computed in floats, as an integer again if the operands are."""
    dtype = promote(*(operand.dtype for operand in operands), DType.INT)
    if dtype.is_float or not result.dtype.is_float:
        return result
    return cast(result, dtype if dtype.is_stored else DType.I64)


def _floor_divide(x: Node, y: Node) -> Node:
    if x.dtype.is_float or y.dtype.is_float:
        return elementwise("floor_divide", x, y)
    # Half a unit keeps an exact multiple from rounding down to the quotient below.
    return _like(f.floor(f.divide(f.add(x, f.HALF) if (exact_value(y) or 0) > 0 else x, y)), x, y)


def _remainder(x: Node, y: Node) -> Node:
    if x.dtype.is_float or y.dtype.is_float:
        return elementwise("remainder", x, y)
    return f.subtract(x, f.multiply(_floor_divide(x, y), y))


def _power(x: Node, y: Node) -> Node:
    result = arithmetic.power(x, y)
    if result.dtype.is_float and not (x.dtype.is_float or y.dtype.is_float):
        return _like(f.floor(f.add(result, f.HALF)), x, y)  # a float power may fall just short
    return result


def _logaddexp(x: Node, y: Node) -> Node:
    # Equal infinities have no difference.
    gap = f.where(elementwise("equal", x, y), 0, f.absolute(f.subtract(x, y)))
    return f.add(elementwise("maximum", x, y), f.log1p(f.exp(f.negative(gap))))


def _hypot(x: Node, y: Node) -> Node:
    """Scaled by the longer side, so that the squares do not overflow."""
    longer, shorter = (pick(f.absolute(x), f.absolute(y)) for pick in (f.maximum, f.minimum))
    tie = elementwise("equal", shorter, longer)  # two zeros or infinities have no quotient
    ratio = f.divide(f.where(tie, 1, shorter), f.where(tie, 1, longer))
    return f.multiply(longer, elementwise("sqrt", f.add(1, elementwise("square", ratio))))


def _heaviside(x: Node, at_zero: Node) -> Node:
    step = f.where(elementwise("equal", x, 0), at_zero, as_float(elementwise("greater", x, 0)))
    return f.where(elementwise("isnan", x), x, step) if x.dtype.is_float else step


def _is_finite(x: Node) -> Node:
    special = elementwise("logical_or", elementwise("isnan", x), elementwise("isinf", x))
    return elementwise("logical_not", special)


def _ignoring_nan(function: str) -> Callable[[Node, Node], Node]:
    nan = partial(elementwise, "isnan")
    return lambda x, y: f.where(nan(x), y, f.where(nan(y), x, elementwise(function, x, y)))


_COMPOSED: dict[str, Callable[..., Node]] = {
    "add": _boolean("logical_or", "add"),
    "bitwise_and": _boolean("logical_and", None),
    "bitwise_or": _boolean("logical_or", None),
    "bitwise_xor": _boolean("not_equal", None),
    "logical_xor": lambda x, y: elementwise("not_equal", cast(x, DType.BOOL), cast(y, DType.BOOL)),
    "invert": _invert,
    "positive": lambda x: x,
    "power": _power,
    "float_power": lambda x, y: arithmetic.power(as_float(x), y),
    "reciprocal": lambda x: _like(elementwise("reciprocal", x), x),
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "ceil": f.ceil,
    "trunc": f.trunc,
    "rint": lambda x: elementwise("rint", as_float(x)),
    "fabs": lambda x: f.absolute(as_float(x)),
    "logaddexp": _logaddexp,
    "log2": lambda x: f.divide(f.log(x), f.log(2)),
    "log10": lambda x: f.divide(f.log(x), f.log(10)),
    "exp2": lambda x: f.exp(f.multiply(x, f.log(2))),
    "cbrt": lambda x: f.multiply(
        elementwise("sign", x), elementwise("power", f.absolute(x), Fraction(1, 3))
    ),
    "hypot": _hypot,
    "tan": f.tan,
    "cosh": f.cosh,
    "sinh": lambda x: f.multiply(f.tanh(x), f.cosh(x)),
    "arctanh": lambda x: f.multiply(f.subtract(f.log1p(x), f.log1p(f.negative(x))), f.HALF),
    "deg2rad": lambda x: f.multiply(x, f.divide(_PI, 180)),
    "rad2deg": lambda x: f.multiply(x, f.divide(180, _PI)),
    "heaviside": _heaviside,
    "isfinite": _is_finite,
    "isposinf": lambda x: elementwise(
        "logical_and", elementwise("isinf", x), elementwise("greater", x, 0)
    ),
    "isneginf": lambda x: elementwise(
        "logical_and", elementwise("isinf", x), elementwise("less", x, 0)
    ),
    "fmax": _ignoring_nan("maximum"),
    "fmin": _ignoring_nan("minimum"),
}
_ALIASES = {
    "abs": "absolute",
    "divide": "true_divide",
    "power": "pow",
    "float_power": "math.pow",
    "remainder": "mod",
    "invert": "bitwise_not bitwise_invert",
    "trunc": "fix",
    "arctanh": "atanh math.atanh",
    "deg2rad": "radians math.radians",
    "rad2deg": "degrees math.degrees",
    "erf": "tilewright.ops.erf scipy.special.erf",
}
_STANDARD_NAMES = {name: standard for standard, name in STANDARD.items()}
# On constants these follow the rounded value, as Python does: `0.3 // 0.1` is 2.
_STEPWISE = {"floor", "ceil", "trunc", "rint", "sign", "floor_divide", "remainder"}


def apply(name: str, *values: Value) -> Value:
    """The elementwise function that NumPy calls `name`. Of numbers, it is a number."""
    nodes = [as_node(value) for value in values]
    if any(
        node.dtype in (DType.I8, DType.U8) for node in nodes
    ):  # an array of integers is not weak
        nodes = [cast(n, DType.I64) if n.dtype is DType.INT and n.shape else n for n in nodes]
    if name != "power" and any(node.dtype.is_narrow_float for node in nodes):
        pairs = zip(values, nodes, strict=True)
        nodes = [elementwise(HELD, n) if isinstance(v, Single) else n for v, n in pairs]
    node = _COMPOSED[name](*nodes) if name in _COMPOSED else elementwise(name, *nodes)
    if not all(isinstance(value, int | Real) for value in values):
        return node
    if not node.dtype.is_float and (exact := exact_value(node)) is not None:
        return bool(exact) if node.dtype is DType.BOOL else int(exact)
    with np.errstate(all="ignore"):
        function = FUNCTIONS[name].numpy if name in FUNCTIONS else getattr(np, name)
        rounded = float(function(*(np.float64(value) for value in values)))
    if not node.dtype.is_float:
        return bool(rounded) if node.dtype is DType.BOOL else int(rounded)
    return Real(rounded, None if name in _STEPWISE else node)


def _define(name: str, arity: int) -> None:
    def function(*operands: Value, dtype: Value = None) -> Value:
        if len(operands) != arity:
            raise expected(f"{arity} operand{'s' * (arity > 1)} for `{name}`", len(operands))
        if dtype is None:
            return apply(name, *operands)
        return apply(name, *(converted(as_node(operand), dtype) for operand in operands))

    names = dict.fromkeys([name, _STANDARD_NAMES.get(name, name)])
    own = [n for n in names if hasattr(np, n)]
    own += [f"math.{n}" for n in names if hasattr(math, n) and n != "remainder"]  # that is IEEE's
    TABLE.define(" ".join([*own, _ALIASES.get(name, "")]))(function)


for _name, _function in FUNCTIONS.items():
    _define(_name, _function.arity)
for _name, _composed in _COMPOSED.items():
    _define(_name, len(inspect.signature(_composed).parameters))


@TABLE.define("where")
def _where(condition: Value, x: Value, y: Value, /) -> Node:
    return f.where(cast(as_node(condition), DType.BOOL), as_node(x), as_node(y))


@TABLE.define("clip")
def _clip(
    a: Value, a_min: Value = None, a_max: Value = None, *, min: Value = None, max: Value = None
) -> Value:
    for function, bounds in (("maximum", (a_min, min)), ("minimum", (a_max, max))):
        for bound in bounds:
            a = a if bound is None else apply(function, a, bound)
    return a if isinstance(a, int | Real) else as_node(a)


@TABLE.define("round around")
def _round(a: Value, decimals: Value = 0) -> Node:
    node, places = as_node(a), as_integer(decimals)
    if abs(places) > 30:
        raise expected("at most 30 decimals", places)
    if not node.dtype.is_float and places >= 0:
        return node
    scale = Fraction(10) ** places
    return _like(f.divide(elementwise("rint", f.multiply(node, scale)), scale), node)


@TABLE.define("nan_to_num")
def _nan_to_num(x: Value, *, nan: Value = 0, posinf: Value = None, neginf: Value = None) -> Node:
    node = as_node(x)
    if not node.dtype.is_float:
        return node
    high = Real(node.dtype.largest) if posinf is None else posinf
    low = Real(-node.dtype.largest) if neginf is None else neginf
    bound = f.where(elementwise("greater", node, 0), as_node(high), as_node(low))
    finite = f.where(elementwise("isinf", node), bound, node)
    return f.where(elementwise("isnan", node), as_node(nan), finite)


@TABLE.define("scipy.special.expit")
def _expit(x: Value, /) -> Node:
    return elementwise("reciprocal", f.add(1, f.exp(f.negative(as_node(x)))))


@TABLE.define("math.log")
def _math_log(x: Value, base: Value = None, /) -> Value:
    return apply("log", x) if base is None else apply("divide", apply("log", x), apply("log", base))


def _to_integer(function: Callable[[float], int]) -> Callable[[Value], int]:
    return lambda x: function(as_number(x))


for _rounding in (math.floor, math.ceil, math.trunc):
    TABLE.define(f"math.{_rounding.__name__}")(_to_integer(_rounding))
for _module in ("numpy", "math"):
    TABLE[f"{_module}.pi"] = Real(math.pi, _PI)
    TABLE[f"{_module}.e"] = Real(math.e, f.exp(1))
    TABLE[f"{_module}.inf"] = Real(math.inf)
    TABLE[f"{_module}.nan"] = Real(math.nan)
TABLE["math.tau"] = Real(math.tau, f.multiply(2, _PI))
