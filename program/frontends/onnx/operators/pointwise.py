"""Arithmetic, comparisons, activations and casts."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
import onnx

from tilewright.program.builders import formulas as f
from tilewright.program.builders import nn
from tilewright.program.builders.arithmetic import cast, elementwise, filled, power
from tilewright.program.builders.movement import constant
from tilewright.program.frontends.onnx.call import Call, reads
from tilewright.program.frontends.onnx.operators.quantized import to_float8
from tilewright.program.frontends.onnx.values import (
    Declined,
    Dense,
    Known,
    NumpyType,
    Tensor,
    carrier,
    is_float,
    numpy_type,
)
from tilewright.program.ir.dtypes import EXTENSIONS, DType, compact
from tilewright.program.ir.functions import STANDARD
from tilewright.program.ir.graph import Node

# `Expm1` and `Log1p` are host operators.
_STANDARD = {name.capitalize(): STANDARD[name] for name in STANDARD.keys() - {"expm1", "log1p"}}
_FUNCTIONS = {
    **{name: ours for name, ours in sorted(_STANDARD.items()) if onnx.defs.has(name)},
    "Abs": "abs",
    "Sign": "sign",
    "IsNaN": "isnan",
    "Not": "logical_not",
    "And": "logical_and",
    "Or": "logical_or",
    "Xor": "not_equal",
    "Where": "where",
}
_COMPARISONS = {
    "Equal": "equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
}
_OVERFLOWING = {"Add": "add", "Sub": "subtract", "Mul": "multiply", "Neg": "negative"}
_VARIADIC = {"Max": "maximum", "Min": "minimum", "Sum": "add", "Mean": "add"}


def _nearest_even(x: Node) -> Node:
    below = f.floor(x)
    part, odd = f.subtract(x, below), f.subtract(below, f.multiply(2, f.floor(f.divide(below, 2))))
    up = f.where(elementwise("equal", part, f.HALF), odd, f.less(f.HALF, part))
    return f.where(elementwise("isinf", x), x, f.add(below, up))


FORMULAS: dict[str, Callable[[Node], Node]] = {
    "Relu": nn.relu,
    "Sigmoid": nn.sigmoid,
    "Softplus": nn.softplus,
    "Softsign": lambda x: f.divide(x, f.add(1, f.absolute(x))),
    "Mish": nn.mish,
    "HardSwish": lambda x: f.multiply(x, f.clip(f.add(f.divide(x, 6), f.HALF), 0, 1)),
    "Ceil": f.ceil,
    "Round": _nearest_even,
    "Tan": f.tan,
    "Cosh": f.cosh,
}


def _tensors(call: Call) -> list[Node]:
    return [call.tensor(position) for position in range(len(call.inputs))]


def _wrapped(x: Node, dtype: NumpyType) -> Node:
    """The graph carries integers of 16 bits in 32, where they would not overflow."""
    if dtype.kind not in "iu" or dtype.itemsize != 2:
        return x
    span, x = 2**16, cast(x, DType.I64)
    turns = cast(f.floor(f.divide(f.subtract(x, int(np.iinfo(dtype).min)), span)), DType.I64)
    return f.subtract(x, f.multiply(turns, span))


@reads(*_FUNCTIONS)
def _function(call: Call) -> Node:
    return elementwise(_FUNCTIONS[call.op_type], *_tensors(call))


@reads(*FORMULAS)
def _formula(call: Call) -> Node:
    return FORMULAS[call.op_type](call.tensor())


@reads(*_COMPARISONS)
def _comparison(call: Call) -> Node:
    return elementwise(_COMPARISONS[call.op_type], call.exact(0), call.exact(1))


@reads(*_OVERFLOWING)
def _arithmetic(call: Call) -> Node:
    operands = _tensors(call)
    if call.op_type == "Mul" and not call.weights.scales.isdisjoint(operands):
        operands = [call.weight(0), call.weight(1)]  # the other is a scale too
    operands = [cast(x, DType.I32) if x.dtype in (DType.I8, DType.U8) else x for x in operands]
    return _wrapped(elementwise(_OVERFLOWING[call.op_type], *operands), call.dtype())


@reads(*_VARIADIC)
def _variadic(call: Call) -> Node:
    result = functools.reduce(
        functools.partial(elementwise, _VARIADIC[call.op_type]), _tensors(call)
    )
    return f.divide(result, len(call.inputs)) if call.op_type == "Mean" else result


@reads("Div")
def _div(call: Call) -> Node:
    """An integer quotient is cut towards zero by the cast to the result's dtype."""
    return f.divide(call.tensor(0), call.tensor(1))


@reads("Mod")
def _mod(call: Call) -> Node:
    if is_float(call.dtype()):
        raise Declined("no primitive gives the exact remainder of floats")
    x, y = call.tensor(0), call.tensor(1)
    quotient = f.divide(x, y) if call.attribute("fmod", 0) else f.floor(f.divide(x, y))
    return f.subtract(x, f.multiply(cast(quotient, DType.I64), y))


@reads("Pow")
def _pow(call: Call) -> Node:
    return power(call.tensor(0), call.tensor(1))


@reads("IsInf")
def _is_inf(call: Call) -> Node:
    x, signs = call.tensor(), (call.attribute(f"detect_{s}", 1) for s in ("negative", "positive"))
    ends = [end for end, wanted in zip((f.LOWEST, constant("inf")), signs, strict=True) if wanted]
    if len(ends) == 2:
        return elementwise("isinf", x)
    return elementwise("equal", x, ends[0]) if ends else filled(0, DType.BOOL, x.shape)


@reads("Clip")
def _clip(call: Call) -> Node:
    x = call.tensor()
    for position, name, bound in ((1, "min", f.maximum), (2, "max", f.minimum)):
        if call.has(position):
            x = bound(x, call.tensor(position))
        elif name in call.attributes:
            x = bound(x, call.number(name, 0))
    return x


@reads("LeakyRelu", "PRelu")
def _leaky(call: Call) -> Node:
    x = call.tensor()
    slope = call.tensor(1) if call.op_type == "PRelu" else call.number("alpha", 0.01)
    return nn.leaky_relu(x, slope)


@reads("Elu", "Selu", "Celu")
def _exponential_unit(call: Call) -> Node:
    x, scaled = call.tensor(), call.op_type == "Selu"
    alpha = call.number("alpha", 1.67326319 if scaled else 1)
    left = f.divide(f.minimum(x, 0), alpha if call.op_type == "Celu" else 1)
    result = f.add(f.maximum(x, 0), f.multiply(alpha, f.expm1(left)))
    return f.multiply(result, call.number("gamma", 1.05070102)) if scaled else result


@reads("HardSigmoid")
def _hard_sigmoid(call: Call) -> Node:
    line = f.add(f.multiply(call.tensor(), call.number("alpha", 0.2)), call.number("beta", 0.5))
    return f.clip(line, 0, 1)


@reads("Gelu")
def _gelu(call: Call) -> Node:
    exact = call.choice("approximate", "none", "tanh") == "none"
    return (nn.gelu if exact else nn.tanh_gelu)(call.tensor())


@reads("Dropout")
def _dropout(call: Call) -> list[Dense]:
    call.consulted |= {"ratio", "seed", "is_test"}
    if call.has(2) and call.known(2).any() and (not call.has(1) or call.known(1).any()):
        raise Declined("in training mode its result is random")
    mask = np.ones((), bool if call.opset >= 10 else call.dtype())
    return [call.value(0), Known(np.broadcast_to(mask, call.shape()))]


@reads("Cast", "CastLike")
def _cast(call: Call) -> Dense:
    call.consulted.add("round_mode")  # it concerns only a dtype without a fraction
    value, saturates = call.value(0), call.attribute("saturate", 1)
    dtype = numpy_type(call.attribute("to")) if call.op_type == "Cast" else call.dtype(1)
    sized = isinstance(value, Known) and value.has_sizes
    if dtype == value.dtype or (sized and dtype == np.int32):  # a size stays one
        return value
    if (
        isinstance(value, Known)
        and not sized
        and dtype.kind in "biuf"
        and dtype.name not in EXTENSIONS
        and value.dtype.kind in "biuf"
    ):
        with np.errstate(all="ignore"):
            array = np.broadcast_to(compact(value.array).astype(dtype), value.shape)
        return Known(array, value.learned)
    x, target = call.weights.node(value), carrier(dtype)
    if target.is_float and not target.has_arithmetic:
        return Tensor(to_float8(x, target, saturates), dtype)
    if target.is_packed and x.dtype.is_float:
        raise Declined("no primitive casts floats to four bits")
    if dtype.kind in "iu" and not np.can_cast(value.dtype, dtype):
        x = _wrapped(x, dtype)
    return Tensor(cast(x, target), dtype)
