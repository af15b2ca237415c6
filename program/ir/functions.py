"""The elementwise functions. Each is one record, from which the front ends, the interpreter, the
gradients, the float rules and the verifier take what they know of it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Flag, auto
from typing import Any, Literal

import numpy as np

from tilewright.program.ir import derivatives
from tilewright.program.ir.dtypes import STORAGE_DTYPES, STORAGE_FLOATS, Array, DType, promote
from tilewright.program.ir.erf import erf
from tilewright.program.ir.terms import INFINITY, NOUGHT, ONE, Term, apply, inverse

Result = Literal["same", "float", "bool"]


class Fact(Flag):
    """What analyses may assume of a function. Proofs trust these."""

    NONE = 0
    EXACT = auto()  # it rounds nothing
    JUMPS = auto()  # it is not continuous, as `floor` is not
    TRANSCENDENTAL = auto()  # no two libraries share its last bit
    INCREASING = auto()  # strictly, wherever it is defined
    PERIODIC = auto()  # and its slope is at most 1
    ODD = auto()
    EVEN = auto()
    NONNEGATIVE = auto()
    KEEPS_SIGN = auto()  # its result never has the opposite sign to its operand
    NO_OVERFLOW = auto()
    NO_UNDERFLOW = auto()  # a result of 0 is exact
    UNDEFINED_AT_ZERO = auto()
    UNDEFINED_BELOW_ZERO = auto()


@dataclass(frozen=True)
class Function:
    """`numpy` takes and returns floats; a truth is 0 or 1.

    `gradient(g, y, *operands)` is each operand's part of the cotangent `g` of the result `y`.
    A function that is constant between its steps has none. One without a `definition` is a
    primitive of the term language, which a target must spell."""

    name: str
    arity: int
    numpy: Callable[..., Array]
    result: Result = "same"
    definition: Callable[..., Term] | None = None
    gradient: Callable[..., list[Term]] | None = None
    facts: Fact = Fact.NONE
    bound: float | None = None  # its magnitude stays below this
    expansion: Callable[..., Term] | None = None  # as a `definition`, but only proofs use it
    standard_name: str = ""  # in ATen, `math` and mpmath, and in ONNX with a capital

    def __call__(self, *arguments: Term) -> Term:
        return self.definition(*arguments) if self.definition else apply(self.name, *arguments)

    def dtype(self, *operands: DType) -> DType:
        if self.result == "bool":
            return DType.BOOL
        return promote(*operands, *([DType.REAL] if self.result == "float" else []))


def having(facts: Fact) -> frozenset[str]:
    """The names of the functions that have all of these facts."""
    return frozenset(name for name, function in FUNCTIONS.items() if facts in function.facts)


def _ufunc(name: str, result: Result, *more: Any, **fields: Any) -> Function:
    """The function that NumPy has under this name, with the remaining fields of its record."""
    numpy = getattr(np, name)
    return Function(
        name, numpy.nin, _truth(numpy) if result == "bool" else numpy, result, *more, **fields
    )


def _real(name: str, gradient: Callable[..., Term], facts: Fact, **fields: Any) -> Function:
    """A function of one float. By default `name` is also its NumPy name and its standard one."""
    fields = {"numpy": getattr(np, name, None), "standard_name": name, "facts": facts} | fields
    return Function(name, 1, result="float", gradient=lambda *a: [gradient(*a)], **fields)


def _truth(test: Callable[..., Array]) -> Callable[..., Array]:
    return lambda *arrays: np.asarray(test(*arrays)).astype(np.result_type(*arrays))


def _rounding(dtype: DType) -> Function:
    return Function(f"to_{dtype}", 1, lambda x: dtype.round(np.asarray(x)))


def _wrapping(dtype: DType) -> Function:
    def wrapped(x: Array) -> Array:
        return dtype.round(np.asarray(x).astype(np.int64)).astype(np.result_type(x))

    return Function(f"wrap_{dtype}", 1, wrapped)


def _mark(dtype: DType) -> Function:
    numpy = _rounding(dtype).numpy
    return Function(f"in_{dtype}", 1, numpy, "float", None, derivatives.passed_on, Fact.KEEPS_SIGN)


def _floor_divide(a: Term, b: Term) -> Term:
    return apply("floor", a / b)


def _nonzero(x: Term) -> Term:
    return apply("not_equal", x, NOUGHT)


def _abs(x: Term) -> Term:
    return apply("maximum", x, -x)


def _sign(x: Term) -> Term:
    return apply("less", NOUGHT, x) - apply("less", x, NOUGHT)


def _tanh(x: Term) -> Term:
    return ONE - inverse(apply("exp", x * 2) + 1) * 2


def _log1p(x: Term) -> Term:
    """`log(1 + x)`, plus what rounding `1 + x` lost. Over the reals that is 0.

    The clamps keep it 0 at infinity. They also part the steps, so that no instruction is chosen
    for two that cancel."""
    total = apply("maximum", x + 1, -ONE)
    return apply("log", total) + (apply("minimum", x, ONE) - apply("minimum", total - 1, ONE))


def _expm1(x: Term) -> Term:
    """A form that does not cancel near zero."""
    return apply("tanh", x / 2) * (apply("exp", x) + 1)


_GROWTH = Fact.TRANSCENDENTAL | Fact.INCREASING
_THROUGH_ORIGIN = _GROWTH | Fact.KEEPS_SIGN
_SIGMOID = _THROUGH_ORIGIN | Fact.ODD | Fact.NO_OVERFLOW
_WAVE = Fact.TRANSCENDENTAL | Fact.PERIODIC | Fact.NO_OVERFLOW
_COMPRESSING = Fact.INCREASING | Fact.NO_OVERFLOW | Fact.NO_UNDERFLOW | Fact.UNDEFINED_BELOW_ZERO
_STEP = Fact.JUMPS | Fact.EXACT | Fact.KEEPS_SIGN
_RECORDS = [
    _ufunc("add", "same", gradient=lambda g, y, a, b: [g, g], facts=Fact.NO_UNDERFLOW),
    _ufunc("multiply", "same", gradient=lambda g, y, a, b: [g * b, g * a]),
    _ufunc(
        "maximum",
        "same",
        gradient=lambda g, y, a, b: derivatives.to_larger(g, a, b),
        facts=Fact.EXACT,
    ),
    _ufunc(
        "minimum",
        "same",
        gradient=lambda g, y, a, b: derivatives.to_larger(g, b, a),
        facts=Fact.EXACT,
    ),
    _ufunc(
        "power",
        "float",
        gradient=derivatives.of_power,
        facts=Fact.TRANSCENDENTAL | Fact.UNDEFINED_BELOW_ZERO,
    ),
    _real("reciprocal", lambda g, y, x: -(g * y * y), Fact.KEEPS_SIGN | Fact.UNDEFINED_AT_ZERO),
    _real("exp", lambda g, y, x: g * y, _GROWTH | Fact.NONNEGATIVE),
    _real("log", lambda g, y, x: g / x, _GROWTH | _COMPRESSING | Fact.UNDEFINED_AT_ZERO),
    _real("sqrt", lambda g, y, x: g / 2 / y, _COMPRESSING | Fact.NONNEGATIVE),
    _real("tanh", lambda g, y, x: g * (ONE - y * y), _SIGMOID, bound=1, expansion=_tanh),
    _real("erf", derivatives.of_erf, _SIGMOID, numpy=erf, bound=1),
    _real("sin", derivatives.of_sin, _WAVE | Fact.ODD),
    _real("cos", lambda g, y, x: -(g * apply("sin", x)), _WAVE | Fact.EVEN),
    _ufunc("floor", "same", facts=_STEP, standard_name="floor"),
    _ufunc("rint", "same", facts=_STEP),
    *(_ufunc(name, "bool") for name in ("less", "less_equal", "equal", "not_equal", "isnan")),
    Function(
        "where",
        3,
        np.where,
        gradient=lambda g, y, c, a, b: [
            NOUGHT,
            derivatives.only(c, g),
            apply("where", c, NOUGHT, g),
        ],
        facts=Fact.EXACT,
    ),
    _ufunc("negative", "same", lambda x: -x, lambda g, y, x: [-g], Fact.EXACT),
    _ufunc("subtract", "same", lambda a, b: a - b, lambda g, y, a, b: [g, -g], Fact.NO_UNDERFLOW),
    _ufunc("divide", "float", lambda a, b: a / b, lambda g, y, a, b: [g / b, -(g * y / b)]),
    # Each is one node, so that no rewrite takes its definition apart.
    _real(
        "log1p", lambda g, y, x: g / (x + 1), _THROUGH_ORIGIN | Fact.NO_OVERFLOW, definition=_log1p
    ),
    _real("expm1", lambda g, y, x: g * apply("exp", x), _THROUGH_ORIGIN, definition=_expm1),
    _ufunc("floor_divide", "float", _floor_divide, facts=Fact.JUMPS),
    _ufunc(
        "remainder",
        "float",
        lambda a, b: a - _floor_divide(a, b) * b,
        lambda g, y, a, b: [g, -(g * _floor_divide(a, b))],
        Fact.JUMPS,
    ),
    _ufunc("square", "same", lambda x: x * x, lambda g, y, x: [g * 2 * x], Fact.NONNEGATIVE),
    _ufunc("abs", "same", _abs, lambda g, y, x: [g * _sign(x)], Fact.EXACT | Fact.NONNEGATIVE),
    _ufunc("sign", "same", _sign, facts=_STEP),
    _ufunc("isinf", "bool", lambda x: apply("equal", _abs(x), INFINITY)),
    _ufunc("greater", "bool", lambda x, y: apply("less", y, x)),
    _ufunc("greater_equal", "bool", lambda x, y: apply("less_equal", y, x)),
    _ufunc("logical_not", "bool", lambda x: apply("equal", x, NOUGHT)),
    _ufunc("logical_and", "bool", lambda x, y: _nonzero(x) * _nonzero(y)),
    _ufunc("logical_or", "bool", lambda x, y: apply("maximum", _nonzero(x), _nonzero(y))),
]
# What is left of an integer that overflows its dtype, for comparing two programs.
WRAPPINGS = {dtype: _wrapping(dtype) for dtype in STORAGE_DTYPES if dtype.record.kind == "int"}
_RECORDS += WRAPPINGS.values()
# A cast that loses information. Proofs know nothing about these but that they are functions.
ROUNDINGS = {dtype: _rounding(dtype) for dtype in STORAGE_DTYPES}
# Nor about these, which fix the arithmetic where the last bit counts. A mark is a rounding that a
# kernel must make, even to the dtype that it could keep its values in anyway.
MARKS = {dtype: _mark(dtype) for dtype in sorted(STORAGE_FLOATS, key=lambda d: -d.bytes)}
MARKED_AS = {function.name: dtype for dtype, function in MARKS.items()}
ROUNDED_TO = {function.name: dtype for dtype, function in ROUNDINGS.items()} | MARKED_AS
CONVERTING = frozenset([*ROUNDED_TO, *(f.name for f in WRAPPINGS.values()), "in_f64"])
# Each of these is computed in one step, and not by its definition.
IN_ONE_STEP = {"divide": "ratio", "remainder": "residue", "floor_divide": "quotient"}
DIVISIONS = frozenset(["divide", "ratio"])
# The value itself, which must not be stored in less than float32.
HELD = "held_in_f32"
_MACHINE = [
    *MARKS.values(),
    Function("in_f64", 1, np.asarray, "float", gradient=derivatives.passed_on),
    *(
        replace(f, name=IN_ONE_STEP[f.name], definition=None)
        for f in _RECORDS
        if f.name in IN_ONE_STEP
    ),
    Function(HELD, 1, np.asarray, "float", lambda x: x, derivatives.passed_on, Fact.KEEPS_SIGN),
]
FUNCTIONS = {function.name: function for function in [*_RECORDS, *ROUNDINGS.values(), *_MACHINE]}
STANDARD = {f.standard_name: f.name for f in _RECORDS if f.standard_name}
EXPANSIONS = {f.name: f.expansion for f in _RECORDS if f.expansion}
SYMBOLS = {"pi": math.pi, "inf": math.inf, "nan": math.nan}
