"""Arithmetic, comparisons and activations."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from tilewright.program.builders import formulas as f
from tilewright.program.builders import nn
from tilewright.program.builders.arithmetic import elementwise, power
from tilewright.program.frontends.aten.rules.registry import (
    Declined,
    converted,
    real,
    rounded,
    rule,
)
from tilewright.program.ir.dtypes import DType, promote
from tilewright.program.ir.functions import STANDARD
from tilewright.program.ir.graph import Node
from tilewright.program.ir.operators import TensorType

_ARITHMETIC: dict[str, Callable[..., Node]] = {
    "mul.Tensor mul.Scalar": f.multiply,
    "maximum clamp_min clamp_min.Tensor": f.maximum,
    "minimum clamp_max clamp_max.Tensor": f.minimum,
    "neg": f.negative,
    "abs": f.absolute,
    "relu": nn.relu,
    "hardtanh": lambda x, low=-1, high=1: f.clip(x, low, high),
}
_OF_FLOATS: dict[str, Callable[..., Node]] = {
    "div.Tensor div.Scalar": f.divide,
    "pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar": power,
    "rsqrt": lambda x: f.divide(1, f.sqrt(x)),
    "sigmoid": nn.sigmoid,
    "silu": lambda x: f.divide(x, f.add(1, f.exp(f.negative(x)))),
    "mish": nn.mish,
    "log_sigmoid_forward": lambda x: f.negative(nn.softplus(f.negative(x))),
    "ceil": f.ceil,
    **{name: partial(elementwise, ours) for name, ours in STANDARD.items()},
}
_COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
_LOGIC = {
    "logical_not": "logical_not",
    "logical_and": "logical_and",
    "logical_or": "logical_or",
    "logical_xor": "not_equal",
}


def _promoted(function: Callable[..., Node], *operands: Any, out: TensorType) -> Node:
    if out.dtype is DType.BOOL:
        raise Declined("arithmetic on truths is not supported")
    return function(*(converted(operand, out.dtype) for operand in operands))


def _of_floats(function: Callable[..., Node], *operands: Any, out: TensorType) -> Node:
    if not out.dtype.is_float:
        raise Declined("it is supported only for floats")
    return _promoted(function, *operands, out=out)


def _compared(function: str, x: Node, y: Any) -> Node:
    if not isinstance(y, Node):
        dtype = DType.F32 if isinstance(y, float) and not x.dtype.is_float else x.dtype
        dtype = DType.I64 if dtype is DType.BOOL and not isinstance(y, bool) else dtype
        return elementwise(function, converted(x, dtype), rounded(y, dtype))
    if x.dtype is not y.dtype and bool(x.shape) != bool(y.shape):
        raise Declined("it compares a tensor with a scalar tensor of another dtype")
    return elementwise(function, *(converted(o, promote(x.dtype, y.dtype)) for o in (x, y)))


def _logical(function: str, *operands: Any) -> Node:
    return elementwise(function, *(converted(operand, DType.BOOL) for operand in operands))


def _bitwise(function: str, *operands: Any, out: TensorType) -> Node:
    if out.dtype is not DType.BOOL:
        raise Declined("it is supported only for truths")
    return _logical(function, *operands)


for names, formula in _ARITHMETIC.items():
    rule(names)(partial(_promoted, formula))
for names, formula in _OF_FLOATS.items():
    rule(names)(partial(_of_floats, formula))
for name, ours in _COMPARISONS.items():
    rule(f"{name}.Tensor {name}.Scalar")(partial(_compared, ours))
for name, ours in _LOGIC.items():
    rule(name)(partial(_logical, ours))
    bitwise = name.replace("logical", "bitwise")
    rule(bitwise if name == "logical_not" else f"{bitwise}.Tensor")(partial(_bitwise, ours))
for name in ("isnan", "isinf"):
    rule(name)(partial(elementwise, name))


@rule("add.Tensor add.Scalar")
def _add(x: Any, y: Any, alpha: float = 1, *, out: TensorType) -> Node:
    return _promoted(lambda a, b, c: f.add(a, f.multiply(b, c)), x, y, alpha, out=out)


@rule("sub.Tensor sub.Scalar")
def _subtract(x: Any, y: Any, alpha: float = 1, *, out: TensorType) -> Node:
    return _promoted(lambda a, b, c: f.subtract(a, f.multiply(b, c)), x, y, alpha, out=out)


@rule("rsub.Tensor rsub.Scalar")
def _subtract_from(x: Any, y: Any, alpha: float = 1, *, out: TensorType) -> Node:
    return _subtract(y, x, alpha, out=out)


@rule("clamp clamp.Tensor")
def _clamp(x: Node, min: Any = None, max: Any = None, *, out: TensorType) -> Node:
    x = x if min is None else _promoted(f.maximum, x, min, out=out)
    return x if max is None else _promoted(f.minimum, x, max, out=out)


@rule("where.self")
def _where(condition: Node, x: Any, y: Any, *, out: TensorType) -> Node:
    branches = (
        converted(value, out.dtype) if isinstance(value, Node) else rounded(value, out.dtype)
        for value in (x, y)
    )
    return f.where(condition, *branches)


@rule("masked_fill.Scalar masked_fill.Tensor")
def _masked_fill(x: Node, mask: Node, value: Any, *, out: TensorType) -> Node:
    return _where(mask, value, x, out=out)


@rule("gelu")
def _gelu(x: Node, approximate: str = "none") -> Node:
    return nn.tanh_gelu(x) if approximate == "tanh" else nn.gelu(x)


@rule("leaky_relu")
def _leaky_relu(x: Node, slope: float = 0.01) -> Node:
    return nn.leaky_relu(x, real(slope))


@rule("softplus")
def _softplus(x: Node, beta: float = 1, threshold: float = 20) -> Node:
    scaled = f.multiply(x, real(beta))
    return f.where(f.less(real(threshold), scaled), x, f.divide(nn.softplus(scaled), real(beta)))


@rule("elu")
def _elu(x: Node, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Node:
    below = f.expm1(f.multiply(f.minimum(x, 0), real(input_scale)))
    return f.multiply(f.add(f.maximum(x, 0), f.multiply(below, real(alpha))), real(scale))
