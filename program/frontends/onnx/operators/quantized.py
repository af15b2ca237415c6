"""Quantised operators. Scales and zero points are weights, so that equal layers share a kernel."""

from __future__ import annotations

import math

import numpy as np

from tilewright.program.builders import formulas as f
from tilewright.program.builders import nn
from tilewright.program.builders.arithmetic import cast, elementwise, reduce
from tilewright.program.builders.contractions import Factor, contract, matmul
from tilewright.program.builders.movement import (
    Run,
    axis_of,
    broadcast,
    expand,
    padded,
    reshape,
    select,
    with_extent,
)
from tilewright.program.frontends.onnx.call import Call, reads
from tilewright.program.frontends.onnx.operators.windows import convolution
from tilewright.program.frontends.onnx.values import (
    Declined,
    Known,
    NumpyType,
    Tensor,
    Value,
    carrier,
    is_float,
    numpy_type,
)
from tilewright.program.ir.dtypes import Array, DType
from tilewright.program.ir.graph import Node
from tilewright.program.ir.operators import Shape

_UINT8, _INT32 = np.dtype(np.uint8), np.dtype(np.int32)


def _scale(call: Call, position: int) -> Node:
    return cast(call.weight(position), DType.F32)


def _zero(call: Call, position: int) -> Node | None:
    """None where it is left out, or is 0 throughout."""
    if not call.has(position):
        return None
    value = call.value(position)
    return None if isinstance(value, Known) and not value.array.any() else call.weight(position)


def _spread(parameter: Node, shape: Shape, axis: int, block: int = 0) -> Node:
    """One value for the tensor, for each position along the axis, or for each block of those."""
    if parameter.type.size == 1:
        return reshape(parameter, ())
    axis = axis_of(axis, len(shape))
    if not block:
        return f.along(parameter, axis, len(shape))
    count = parameter.shape[axis]
    repeated = broadcast(expand(parameter, [axis + 1]), with_extent(shape, axis, count, block))
    whole = reshape(repeated, with_extent(shape, axis, count * block))
    return select(whole, axis, Run(0, shape[axis]))


def _saturated(quotient: Node, zero: Node | None, dtype: NumpyType) -> Tensor:
    """Rounded, moved and clipped. A NaN gives the lowest value, as in ONNX Runtime."""
    ends = (
        carrier(dtype).integers
        if dtype.itemsize == 1
        else range(np.iinfo(dtype).min, np.iinfo(dtype).max + 1)
    )
    whole = elementwise("rint", quotient)
    moved = f.add(whole, cast(zero, DType.F32)) if zero else whole
    clipped = f.where(f.less(ends[0], moved), f.minimum(moved, ends[-1]), ends[0])
    return Tensor(cast(clipped, carrier(dtype)), dtype)


def to_float8(x: Node, dtype: DType, saturates: bool) -> Node:
    most = int(dtype.largest)
    return cast(f.clip(cast(x, DType.F32), -most, most) if saturates else x, dtype)


@reads("QuantizeLinear")
def _quantize(call: Call) -> Tensor:
    declared = call.attribute("output_dtype", 0)
    dtype = call.dtype(2) if call.has(2) else numpy_type(declared) if declared else _UINT8
    along = call.shape(), call.attribute("axis", 1), call.attribute("block_size", 0)
    precise = carrier(numpy_type(code)) if (code := call.attribute("precision", 0)) else DType.F32
    x, scale = (cast(cast(n, DType.F32), precise) for n in (call.tensor(), call.weight(1)))
    quotient, zero = cast(f.divide(x, _spread(scale, *along)), DType.F32), _zero(call, 2)
    zero, saturates = zero and _spread(zero, *along), call.attribute("saturate", 1)
    if not is_float(dtype):
        return _saturated(quotient, zero, dtype)
    moved = f.add(quotient, cast(zero, DType.F32)) if zero else quotient
    return Tensor(to_float8(moved, carrier(dtype), saturates), dtype)


@reads("DequantizeLinear")
def _dequantize(call: Call) -> Tensor:
    declared = call.attribute("output_dtype", 0)
    along = call.shape(), call.attribute("axis", 1), call.attribute("block_size", 0)
    x = cast(call.weight(0), DType.F32)
    if zero := _zero(call, 2):
        x = f.subtract(x, _spread(cast(zero, DType.F32), *along))
    scaled = f.multiply(x, _spread(_scale(call, 1), *along))
    return Tensor(scaled, numpy_type(declared) if declared else call.dtype(1))


@reads("DynamicQuantizeLinear")
def _quantize_dynamically(call: Call) -> list[Node | Value]:
    x, axes = call.weights.stored(call.value(0)), range(len(call.shape()))
    low, high = f.minimum(reduce("minimum", x, axes), 0), f.maximum(reduce("maximum", x, axes), 0)
    scale = f.where(f.less(low, high), f.divide(f.subtract(high, low), 255), 1)
    zero = _saturated(f.negative(f.divide(low, scale)), None, _UINT8)
    call.weights.scales.add(scale)
    return [_saturated(f.divide(x, scale), zero.node, _UINT8), scale, zero]


def _centred(x: Node, zero: Node | None, axis: int) -> Node:
    wide = cast(x, DType.I32)
    return f.subtract(wide, _per(cast(zero, DType.I32), x, axis)) if zero else wide


def _per(parameter: Node, x: Node, axis: int) -> Node:
    """A vector has a value for each position along that axis of `x`. Others broadcast as given."""
    return _spread(parameter, x.shape, axis) if len(parameter.shape) == 1 else parameter


def _integer_product(a: Node, a_zero: Node | None, b: Node, b_zero: Node | None) -> Node:
    """The zero points are taken out after the sum, so that the product is of bytes."""
    if min(len(a.shape), len(b.shape)) < 2:
        return matmul(_centred(a, a_zero, -2), _centred(b, b_zero, -1))
    left, right = cast(a, DType.I32), cast(b, DType.I32)
    total = matmul(left, right)
    if a_zero:
        columns = nn.kept("add", right, [len(b.shape) - 2])
        total = f.subtract(total, f.multiply(_per(cast(a_zero, DType.I32), a, -2), columns))
    if b_zero:
        rows = nn.kept("add", _centred(a, a_zero, -2), [len(a.shape) - 1])
        total = f.subtract(total, f.multiply(rows, _per(cast(b_zero, DType.I32), b, -1)))
    return total


@reads("MatMulInteger")
def _matmul_integer(call: Call) -> Node:
    return _integer_product(call.weight(0), _zero(call, 2), call.weight(1), _zero(call, 3))


@reads("QLinearMatMul")
def _quantized_matmul(call: Call) -> Tensor:
    a, b = call.weight(0), call.weight(3)
    total = _integer_product(a, _zero(call, 2), b, _zero(call, 5))
    scales = f.multiply(_per(_scale(call, 1), a, -2), _per(_scale(call, 4), b, -1))
    return _requantized(call, total, scales)


def _requantized(call: Call, total: Node, scales: Node) -> Tensor:
    factor, zero = f.divide(scales, _per(_scale(call, 6), total, -2)), _zero(call, 7)
    quotient = f.multiply(cast(total, DType.F32), factor)
    return _saturated(quotient, zero and _per(zero, total, -2), call.dtype(7))


def _integer_convolution(call: Call, x_zero: int, filter_: int, filter_zero: int) -> Node:
    x = _centred(call.weight(0), _zero(call, x_zero), 1)
    centred = _centred(call.weight(filter_), _zero(call, filter_zero), 0)
    return convolution(call, x, Tensor(centred, _INT32))


@reads("ConvInteger")
def _conv_integer(call: Call) -> Node:
    return _integer_convolution(call, 2, 1, 3)


@reads("QLinearConv")
def _quantized_convolution(call: Call) -> Tensor:
    total = _integer_convolution(call, 2, 3, 5)
    if call.has(8):
        total = f.add(total, f.along(call.weight(8), 1, len(total.shape)))
    scales = f.multiply(_per(_scale(call, 1), total, 1), _per(_scale(call, 4), total, 1))
    return _requantized(call, total, scales)


@reads("com.microsoft.MatMulNBits")
def _matmul_n_bits(call: Call) -> Node:
    """It asks for no less than its `accuracy_level`, so activations are never quantised."""
    call.consulted.add("accuracy_level")
    if call.has(4):
        raise Declined("its input `g_idx` is not supported")
    depth, columns, block = (call.attribute(name) for name in ("K", "N", "block_size"))
    bits, x, count = call.choice("bits", 4, 2, 8), call.tensor(), -(-depth // block)

    def per_block(values: Array, *inner: int) -> Node:
        """With the columns last, as a product reads them."""
        rows = values.reshape(columns, -1)[:, : count * math.prod(inner)]
        stored = np.moveaxis(rows.reshape(columns, count, *inner), 0, -1)
        return cast(call.weights.node(Known(stored, learned=True)), x.dtype)

    zero: Node | int = 1 << (bits - 1)
    if call.has(3):
        given = call.known(3)
        zero = per_block(given if is_float(given.dtype) else _unpacked(given, bits), 1)
    centred = f.subtract(per_block(_unpacked(call.known(1), bits), block), zero)
    weight = f.multiply(centred, per_block(call.known(2), 1))
    rows = tuple(range(3, 2 + len(x.shape)))
    whole = padded(x, [*[(0, 0)] * len(rows), (0, count * block - depth)])
    blocks = Factor(reshape(whole, (*x.shape[:-1], count, block)), (*rows, 0, 1))
    result = contract(blocks, Factor(weight, (0, 1, 2)), (*rows, 2))
    return f.add(result, call.weight(5)) if call.has(5) else result


def _unpacked(packed: Array, bits: int) -> Array:
    """The first value of a byte is in its low bits."""
    values = packed.reshape(-1, 1) >> np.arange(0, 8, bits, dtype=np.uint8) & (2**bits - 1)
    return np.asarray(values.view(DType.U4.numpy) if bits < 8 else values)
