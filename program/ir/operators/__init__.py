"""The closed set of operators. Each has a shape rule, and says what one element of it is."""

from tilewright.program.ir.operators.base import At, Operand, Operator, Shape, TensorType
from tilewright.program.ir.operators.elementwise import Cast, Constant, Input, Iota, Map
from tilewright.program.ir.operators.lookups import Gather, Overwrite, Scatter
from tilewright.program.ir.operators.movement import (
    Concatenate,
    Pad,
    Reshape,
    View,
)
from tilewright.program.ir.operators.reductions import (
    REDUCTIONS,
    Contract,
    LinearScan,
    Reduce,
    Scan,
)

__all__ = [
    "REDUCTIONS",
    "At",
    "Cast",
    "Concatenate",
    "Constant",
    "Contract",
    "Gather",
    "Input",
    "Iota",
    "LinearScan",
    "Map",
    "Operand",
    "Operator",
    "Overwrite",
    "Pad",
    "Reduce",
    "Reshape",
    "Scan",
    "Scatter",
    "Shape",
    "TensorType",
    "View",
]
