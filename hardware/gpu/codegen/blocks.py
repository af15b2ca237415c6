"""A Triton expression with its axes and dtype, and how to convert it."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tilewright.hardware.gpu.codegen.functions import SPELLINGS
from tilewright.hardware.gpu.launches import Axis
from tilewright.hardware.gpu.target import DTYPES
from tilewright.hardware.ir.arithmetic import Kind, exact_integer
from tilewright.program.interpreter.terms import constant_value
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.index import Index
from tilewright.program.ir.terms import Term

Axes = tuple[Axis, ...]
_COMPUTED_IN = {Kind.I32: DType.I32, Kind.I64: DType.I64, Kind.F64: DType.F64}


def computed_in(kind: Kind) -> DType:
    return _COMPUTED_IN.get(kind, DType.F32)


def spelt(dtype: DType) -> str:
    return f"tl.{DTYPES.get(dtype, 'float64')}"


class Value(NamedTuple):
    """`zeroed` has variables, each with the extent beyond which the value is 0."""

    text: str
    axes: Axes
    dtype: DType
    infix: bool = False
    zeroed: frozenset[tuple[str, Index]] = frozenset()

    @property
    def operand(self) -> str:
        return f"({self.text})" if self.infix else self.text

    def to(self, dtype: DType) -> Value:
        if dtype is self.dtype:
            return self
        if dtype is DType.BOOL:
            return Value(f"{self.to(_widened(self.dtype)).operand} != 0", self.axes, dtype, True)
        if DType.F32 not in (dtype, self.dtype) and (
            dtype.is_narrow_float or self.dtype.is_narrow_float
        ):
            return self.to(DType.F32).to(dtype)
        text = f"{self.operand}.to({spelt(dtype)})"
        if f"to_{dtype}" in SPELLINGS:
            text = SPELLINGS[f"to_{dtype}"].text.format(self.text)
        return Value(text, self.axes, dtype, False, self.zeroed)

    def among(self, axes: Axes) -> Value:
        """With these axes in this order. Those that it lacks have length 1."""
        if not self.axes or self.axes == axes:
            return self
        order = tuple(self.axes.index(axis) for axis in axes if axis in self.axes)
        text = self.operand
        if order != tuple(sorted(order)):
            text = f"{text}.T" if len(order) == 2 else f"tl.permute({self.text}, {order})"
        if len(order) < len(axes):
            text += f"[{', '.join(':' if axis in self.axes else 'None' for axis in axes)}]"
        return self._replace(text=text, axes=axes, infix=False)


def _widened(dtype: DType) -> DType:
    return DType.F32 if dtype.is_narrow_float else dtype


def literal(term: Term, dtype: DType, typed: bool = False) -> Value:
    """The nearest value to a constant. An integer wraps around, and infinity is its last. Unless it
    is `typed`, it may be a Python number, which takes the dtype of what it meets."""
    value = constant_value(term)
    if dtype is DType.BOOL:
        text, plain = str(int(value != 0)), False
    elif not dtype.is_float:
        first, count = dtype.integers.start, 2**dtype.bits
        whole = exact_integer(term) if math.isfinite(value) else first - (value > 0)
        text, plain = str((whole - first) % count + first), dtype is DType.I32
    else:
        with np.errstate(over="ignore"):
            near = value if dtype is DType.F64 else np.float32(value)
        ordinary = not (0 < (size := abs(float(near))) < 1e-37 or 1e38 < size < math.inf)
        text = str(near).replace("inf", "INF").replace("nan", "(INF - INF)")
        plain = ordinary and dtype is DType.F32
        if dtype.is_narrow_float:
            return literal(term, DType.F32, typed=True).to(dtype)
    if plain and not typed:
        return Value(text, (), dtype)
    return Value(f"tl.full((), {text}, {spelt(dtype)})", (), dtype)
