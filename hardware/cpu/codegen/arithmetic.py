"""How constants, functions and conversions are spelt in each kind of arithmetic."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from tilewright.hardware.cpu.target import CpuTarget
from tilewright.hardware.ir.arithmetic import INTEGERS, Kind, exact_integer
from tilewright.program.interpreter.terms import constant_value
from tilewright.program.ir.terms import Term

_PREFIXES = {Kind.WHOLE: "f32", Kind.F32: "f32", Kind.I32: "i32", Kind.I64: "i64", Kind.F64: "f64"}


def is_single(kind: Kind) -> bool:
    return _PREFIXES[kind] == "f32"


def vector_type(kind: Kind) -> str:
    return {Kind.F64: "tw_doubles", Kind.I64: "tw_longs"}.get(kind, "tw_vector")


@lru_cache(maxsize=4096)
def literal(term: Term, kind: Kind) -> str:
    """The nearest value to a constant. An integer wraps around, and infinity is its last."""
    value = constant_value(term)
    if kind in INTEGERS:
        half = 2**31 if kind is Kind.I32 else 2**63
        whole = half - (value > 0) if not math.isfinite(value) else exact_integer(term)
        if kind is Kind.I32:
            return f"tw_integer({(whole + half) % (2 * half) - half})"
        return str(whole) if abs(whole) < half else f"(int64_t){whole % (2 * half)}u"
    with np.errstate(over="ignore"):
        near = value if kind is Kind.F64 else np.float32(value)
    if math.isnan(near):
        return '__builtin_nanf("")'
    if math.isinf(near):
        return "-" * (value < 0) + "__builtin_inff()"
    return str(near) + "f" * is_single(kind)


def splat(term: Term, kind: Kind) -> str:
    return f"{moving('splat', kind)}({literal(term, kind)})"


def moving(function: str, kind: Kind) -> str:
    """The name of a function that only moves lanes. Those of floats serve int32 too."""
    return own_name(function, Kind.F32 if kind is Kind.I32 else kind)


def declared(kind: Kind) -> str:
    return f"const {vector_type(kind)} "


def call(function: str, kind: Kind, target: CpuTarget, *arguments: str) -> str:
    name = target.functions[function].print if is_single(kind) else own_name(function, kind)
    return f"{name}({', '.join(arguments)})"


def own_name(function: str, kind: Kind) -> str:
    return f"tw_{function}" if is_single(kind) else f"tw_{_PREFIXES[kind]}_{function}"


def converted(vector: str, found: Kind, wanted: Kind) -> str:
    old, new = _PREFIXES[found], _PREFIXES[wanted]
    return vector if old == new else f"tw_{new}_from_{old}({vector})"
