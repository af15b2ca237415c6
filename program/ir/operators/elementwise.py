"""Operators that make each element on its own: sources, maps and casts."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction

from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.functions import CONVERTING, FUNCTIONS, ROUNDINGS
from tilewright.program.ir.operators.base import (
    At,
    Operand,
    Operator,
    TensorType,
    require,
    require_arithmetic,
    require_count,
)
from tilewright.program.ir.terms import NOUGHT, Read, Symbol, Term, apply, number, position


@dataclass(frozen=True)
class Input(Operator):
    position: int
    type: TensorType

    def infer(self, *operands: TensorType) -> TensorType:
        require_count(operands, 0)
        return self.type

    def element(self, index: At, *operands: Operand) -> Term:
        return Read(f"in{self.position}", index)


@dataclass(frozen=True)
class Constant(Operator):
    """An exact scalar: a fraction, or the name of one of `SYMBOLS`."""

    value: Fraction | str
    dtype: DType

    def infer(self, *operands: TensorType) -> TensorType:
        require_count(operands, 0)
        return TensorType(self.dtype, ())

    def element(self, index: At, *operands: Operand) -> Term:
        return Symbol(self.value) if isinstance(self.value, str) else number(self.value)


@dataclass(frozen=True)
class Iota(Operator):
    """0, 1, ..., extent - 1."""

    extent: int

    def infer(self, *operands: TensorType) -> TensorType:
        require_count(operands, 0)
        return TensorType(DType.INT, (self.extent,))

    def element(self, index: At, *operands: Operand) -> Term:
        return position(index[0])


@dataclass(frozen=True)
class Map(Operator):
    """One of `FUNCTIONS`, over operands of one shape."""

    function: str

    def infer(self, *operands: TensorType) -> TensorType:
        function = FUNCTIONS[self.function]
        require_count(operands, function.arity)
        cause = f"cannot apply {self.function} to {' and '.join(map(str, operands))}"
        require(len({o.shape for o in operands}) == 1, cause, "Broadcast them to one shape.")
        values = operands[1:] if self.function == "where" else operands
        if self.function != "where" and self.function not in CONVERTING:
            require_arithmetic(*values)
        return TensorType(function.dtype(*(o.dtype for o in values)), operands[0].shape)

    def element(self, index: At, *operands: Operand) -> Term:
        return FUNCTIONS[self.function](*(operand(index) for operand in operands))


@dataclass(frozen=True)
class Cast(Operator):
    dtype: DType

    def infer(self, *operands: TensorType) -> TensorType:
        require_count(operands, 1)
        return TensorType(self.dtype, operands[0].shape)

    def element(self, index: At, *operands: Operand) -> Term:
        value = operands[0](index)
        # Any step may round to float32, so a proof over the reals does not count that.
        if self.dtype.holds(operands[0].type.dtype) or self.dtype is DType.F32:
            return value
        if self.dtype is DType.BOOL:
            return apply("not_equal", value, NOUGHT)
        return ROUNDINGS[self.dtype](value)
