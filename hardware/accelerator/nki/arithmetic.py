"""The functions of `nki.language` that compute a new tile, each as the instructions it takes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tilewright.hardware.accelerator.nki import isa
from tilewright.hardware.accelerator.nki.language import (
    float32,
    in_sbuf,
    ndarray,
    ones,
    psum,
    tile_size,
    transposed_in_psum,
)
from tilewright.hardware.accelerator.nki.names import Operator, broken
from tilewright.hardware.accelerator.nki.recorder import active
from tilewright.hardware.accelerator.nki.tiles import Tile

_BINARY = """add subtract multiply maximum minimum power equal not_equal less less_equal greater
    greater_equal logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor"""
_UNARY = """copy square abs sign relu sigmoid silu tanh exp erf gelu gelu_apprx_tanh log sqrt rsqrt
    reciprocal sin softplus mish arctan gelu_apprx_sigmoid silu_dx gelu_dx
    gelu_apprx_sigmoid_dx erf_dx"""


def broadcast_to(x: Tile, shape: Sequence[int], dtype: Any = None) -> Tile:
    """Along free axes it is a view. Across partitions it is a matmul with a row of ones."""
    if len(shape) != x.ndim or any(n not in (1, m) for n, m in zip(x.shape, shape, strict=True)):
        cause = f"{x} cannot be broadcast to {list(shape)}"
        raise broken(cause, "Keep the number of axes, and stretch only those of size 1.")
    if x.on_chip and x.shape[0] != shape[0]:
        x = _across_partitions(in_sbuf(x), shape[0], dtype or x.dtype)
    for axis, size in enumerate(shape):
        x = x if x.shape[axis] == size else x.broadcast(axis, size)
    return x if dtype in (None, x.dtype) else _unary("nl.copy", x, dtype)


def _across_partitions(x: Tile, partitions: int, dtype: Any) -> Tile:
    kept, bank = active().kept, tile_size.psum_fmax
    if x.dtype not in kept:
        kept[x.dtype] = ones((1, tile_size.pmax), x.dtype)
    result = ndarray((partitions, *x.shape[1:]), dtype)
    row, rows = x.reshape((1, -1)), result.reshape((partitions, -1))
    for start in range(0, x.size, bank):
        part = slice(start, min(start + bank, x.size))
        product = ndarray((partitions, part.stop - start), float32, psum)
        isa.nc_matmul(product, kept[x.dtype][:, :partitions], row[:, part])
        isa.tensor_copy(rows[:, part], product)
    if x.size <= bank and dtype == x.dtype:
        kept[result] = product
    return result


def _unary(op: Any, x: Tile, dtype: Any = None) -> Tile:
    result = ndarray(x.shape, dtype or x.dtype)
    if str(op) == "nl.copy":
        isa.tensor_copy(result, x)
    elif str(op) == "nl.reciprocal":
        isa.reciprocal(result, x)
    else:
        isa.activation(result, op, x)
    return result


def _binary(op: Any, x: Any, y: Any, dtype: Any = None) -> Tile:
    tiles = [tile for tile in (x, y) if isinstance(tile, Tile)]
    if not tiles:
        raise broken(f"{op} is given no tile", "Use Python's own arithmetic on numbers.")
    shape = tuple(map(max, zip(*(tile.shape for tile in tiles), strict=False)))
    result = ndarray(shape, dtype or widest(tiles))
    for data, other, reverse in ((x, y, False), (y, x, True)):
        if getattr(data, "shape", None) == shape and _is_scalar(other, shape):
            isa.tensor_scalar(result, data, op, other, reverse)
            return result
    x, y = broadcast_to(x, shape), broadcast_to(y, shape)
    isa.tensor_tensor(result, x, in_sbuf(y) if x.buffer == psum else y, op)
    return result


def widest(tiles: Sequence[Tile]) -> str:
    return max((tile.dtype for tile in tiles), key=lambda name: ("float" in name, "32" in name))


def scaled(x: Tile, factor: float, dtype: Any = None) -> Tile:
    return _binary("nl.multiply", x, factor, dtype)


def _is_scalar(value: object, shape: tuple[int, ...]) -> bool:
    """Whether it is a number, or has one float32 for each partition."""
    if not isinstance(value, Tile):
        return True
    return value.dtype == float32 and value.size == value.shape[0] == shape[0]


def _divide(op: Any, x: Any, y: Any, dtype: Any = None) -> Tile:
    inverse = _unary("nl.reciprocal", y, float32) if isinstance(y, Tile) else 1 / y
    return _binary("nl.multiply", x, inverse, dtype or (x if isinstance(x, Tile) else y).dtype)


def _reduce(op: Any, x: Tile, axis: Any, dtype: Any = None, keepdims: bool = False) -> Tile:
    axes = [range(x.ndim)[one] for one in (axis if isinstance(axis, Sequence) else [axis])]
    shape = [1 if a in axes else n for a, n in enumerate(x.shape) if keepdims or a not in axes]
    result = ndarray((x.shape[0], *(shape[1:] or [1])), dtype or x.dtype)
    isa.tensor_reduce(result, op, x, axes)
    return result


def mean(x: Tile, axis: Any, dtype: Any = None, keepdims: bool = False) -> Tile:
    sums = _reduce("nl.add", x, axis, float32, keepdims)
    return scaled(sums, sums.size / x.size, dtype or x.dtype)


def negative(x: Tile, dtype: Any = None) -> Tile:
    return scaled(x, -1, dtype)


def softmax(x: Tile, axis: Any = -1, dtype: Any = None) -> Tile:
    shifted = _binary("nl.subtract", x, _reduce("nl.maximum", x, axis, float32, True), float32)
    powers = _unary("nl.exp", shifted)
    return _divide(None, powers, _reduce("nl.add", powers, axis, keepdims=True), dtype or x.dtype)


def where(condition: Tile, x: Tile | float, y: Tile | float, dtype: Any = None) -> Tile:
    stored = next((tile.dtype for tile in (x, y) if isinstance(tile, Tile)), float32)
    result = ndarray(condition.shape, dtype or stored)
    result[...] = y
    if isinstance(x, Tile) and x.dtype != result.dtype:
        x = _unary("nl.copy", x, result.dtype)
    isa.tensor_copy_predicated(result, x, condition)
    return result


def transpose(x: Tile, dtype: Any = None) -> Tile:
    return _unary("nl.copy", transposed_in_psum(in_sbuf(x)), dtype or x.dtype)


def matmul(x: Tile, y: Tile, transpose_x: bool = False) -> Tile:
    stationary = in_sbuf(x) if transpose_x else transpose(x)
    result = ndarray((math.prod(stationary.shape[1:]), *y.shape[1:]), float32, psum)
    isa.nc_matmul(result, stationary, in_sbuf(y))
    return result


FUNCTIONS: dict[str, object] = {
    **{name: Operator(name, _binary) for name in _BINARY.split()},
    **{name: Operator(name, _unary) for name in _UNARY.split()},
    **{name: Operator(name, _reduce) for name in ("sum", "max", "min")},
    "divide": Operator("divide", _divide),
    **{f.__name__: f for f in (broadcast_to, mean, negative, softmax, where, transpose, matmul)},
}
