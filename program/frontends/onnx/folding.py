"""Elementwise operators on known arrays, exactly and in their own dtypes: shape arithmetic."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from tilewright.program.frontends.onnx.call import Call
from tilewright.program.frontends.onnx.values import Known, affordable, is_float
from tilewright.program.ir.dtypes import Array, compact


def _divide(x: Array, y: Array) -> Array:
    return np.asarray(x / y if is_float(x.dtype) else (x - np.fmod(x, y)) // y)


_KEEP_DTYPE: dict[str, Callable[..., Array]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": _divide,
    "Pow": lambda x, y: np.power(x, y.astype(np.float64) if (y < 0).any() else y),
    "Neg": np.negative,
    "Abs": np.abs,
    "Sqrt": np.sqrt,
    "Reciprocal": np.reciprocal,
    "Exp": np.exp,
    "Log": np.log,
    "Sin": np.sin,
    "Cos": np.cos,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Max": lambda *arrays: reduce(np.maximum, arrays),
    "Min": lambda *arrays: reduce(np.minimum, arrays),
}
_OWN_DTYPE: dict[str, Callable[..., Array]] = {
    "Equal": np.equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Not": np.logical_not,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Xor": np.logical_xor,
    "Where": np.where,
}


def folded(call: Call, operands: list[Known]) -> Known | None:
    """The result, if the operator is one of these. A broadcast operand is never written out."""
    function = _KEEP_DTYPE.get(call.op_type) or _OWN_DTYPE.get(call.op_type)
    if call.op_type == "Mod":
        function = np.fmod if call.attribute("fmod", 0) else np.mod
    if function is None:
        return None
    arrays = [compact(operand.array) for operand in operands]
    if not affordable(math.prod(np.broadcast_shapes(*(a.shape for a in arrays))), operands):
        return None
    with np.errstate(all="ignore"):
        array = np.asarray(function(*arrays))
        array = array if call.op_type in _OWN_DTYPE else array.astype(arrays[0].dtype, copy=False)
    shape = np.broadcast_shapes(*(operand.shape for operand in operands))
    learned = is_float(array.dtype) and any(operand.learned for operand in operands)
    return Known(array if array.shape == shape else np.broadcast_to(array, shape), learned)
