"""Quantization as a step on the host, which a saved plan may hold: round, move, saturate.

The `onnx` package's evaluator wraps around beyond int32, and adds a convolution's zero point before
it rounds."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from tilewright.program.frontends.onnx.values import NumpyType, numpy_type
from tilewright.program.ir.dtypes import Array


def quantized_type(operands: Sequence[Array], attributes: Mapping[str, Any]) -> NumpyType:
    """Of the result of a `QuantizeLinear`."""
    declared = attributes.get("output_dtype") or onnx.TensorProto.UINT8
    return operands[2].dtype if operands[2:] else numpy_type(declared)


def quantize_linear(operands: Sequence[Array], attributes: Mapping[str, Any]) -> Array:
    """For a result of integers."""
    x, *parameters = operands
    axis, block = attributes.get("axis", 1), attributes.get("block_size", 0)
    scale, *zero = (_spread(each, x.shape, axis, block) for each in parameters)
    if precision := attributes.get("precision"):
        x, scale = (each.astype(numpy_type(precision)) for each in (x, scale))
    dtype = quantized_type(operands, attributes)
    return _saturated(x / scale, zero[0] if zero else np.zeros((), dtype))


def quantized_convolution(
    operands: Sequence[Array], convolve: Callable[[Sequence[Array]], Array]
) -> Array:
    """`convolve` is `Conv`. Float64 holds its sums exactly."""
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, *bias = operands
    x, w, *bias = (each.astype(np.float64) for each in (x, w, *bias))
    sums = convolve([x - x_zero, w - _spread(w_zero, w.shape, 0), *bias])
    factors = _spread(x_scale * w_scale / scale, sums.shape, 1)
    return _saturated(sums.astype(np.float32) * factors, zero)


def _spread(parameter: Array, shape: tuple[int, ...], axis: int, block: int = 0) -> Array:
    """One value for the tensor, for each position along the axis, or for each block of those."""
    if parameter.size == 1:
        return parameter.reshape(())
    if block:
        return parameter.take(np.arange(shape[axis]) // block, axis)
    return parameter.reshape(shape[axis], *[1] * len(shape[axis:][1:]))


def _saturated(quotient: Array, zero: Array) -> Array:
    """A NaN gives the lowest value, as in ONNX Runtime."""
    import ml_dtypes  # slow to load. It also knows the integers of 2 and 4 bits

    ends = ml_dtypes.iinfo(zero.dtype)  # type: ignore[no-untyped-call]
    shifted = np.rint(quotient.astype(np.float32, copy=False)) + zero.astype(np.float32)
    return np.asarray(np.fmin(np.fmax(shifted, ends.min), ends.max)).astype(zero.dtype)
