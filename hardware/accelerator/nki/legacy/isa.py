"""The stand-in for `neuronxcc.nki.isa`, whose instructions return their results."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from tilewright.hardware.accelerator.nki import arithmetic, isa
from tilewright.hardware.accelerator.nki.language import (
    float32,
    full,
    ndarray,
    psum,
    transposed_in_psum,
)
from tilewright.hardware.accelerator.nki.layout import QUADRANT
from tilewright.hardware.accelerator.nki.legacy import masks
from tilewright.hardware.accelerator.nki.legacy.indices import Grid, Mask
from tilewright.hardware.accelerator.nki.legacy.masks import masked, reduced_axes
from tilewright.hardware.accelerator.nki.names import unsupported
from tilewright.hardware.accelerator.nki.recorder import active
from tilewright.hardware.accelerator.nki.tiles import Tile

_SCALARS = "operand0", "operand1", "scale"  # the older compiler converts these to float32


def _returning(
    instruction: Callable[..., None],
    *like: str,
    shape: Callable[[Tile], Sequence[int]] = lambda tile: tile.shape,
) -> Callable[..., Tile]:
    """The instruction without `dst`. Its result has the widest dtype of the operands `like`."""

    def call(dtype: Any = None, **arguments: Any) -> Tile:
        tiles = [arguments[name] for name in like if isinstance(arguments.get(name), Tile)]
        if not tiles:
            raise TypeError(f"{instruction.__name__} needs a tile as {like[0]}")
        result = ndarray(shape(tiles[0]), dtype or arithmetic.widest(tiles))
        for name in _SCALARS:
            if name not in like and isinstance(arguments.get(name), Tile):
                arguments[name] = _in_float32(arguments[name])
        instruction(result, **arguments)
        return result

    signature = inspect.signature(instruction)
    parameters = list(signature.parameters.values())[1:]
    vars(call)["__signature__"] = signature.replace(parameters=parameters)
    return call


def _in_float32(value: Tile) -> Tile:
    if value.dtype == float32:
        return value
    wide = ndarray(value.shape, float32)
    isa.tensor_copy(wide, value)
    return wide


def nc_matmul(
    stationary: Tile,
    moving: Tile,
    is_stationary_onezero: bool = False,
    is_moving_onezero: bool = False,
    is_transpose: bool = False,
    tile_position: Any = (),
    tile_size: Any = (),
) -> Tile:
    if is_transpose:
        return transposed_in_psum(stationary)
    result = ndarray((stationary.size // stationary.shape[0], *moving.shape[1:]), float32, psum)
    isa.nc_matmul(result, stationary, moving)
    return result


def nc_transpose(data: Tile, dtype: Any = None, engine: Any = None) -> Tile:
    shape = data.size // data.shape[0], data.shape[0]
    if engine == isa.engine.tensor or (engine is None and max(shape) > QUADRANT):
        return transposed_in_psum(data)
    result = ndarray(shape, dtype or data.dtype)
    isa.nc_transpose(result, data, isa.engine.vector)
    return result


def dma_transpose(src: Tile, axes: Sequence[int] | None = None, dtype: Any = None) -> Tile:
    shape = (src.shape[-1], *src.shape[1:-1], src.shape[0])
    result = ndarray(shape, dtype or src.dtype)
    isa.dma_transpose(result, src, axes)
    return result


def dma_copy(dst: Tile, src: Tile, oob_mode: Any = None, dge_mode: Any = None) -> None:
    isa.dma_copy(dst, src)


def memset(shape: Sequence[int], value: float, dtype: Any, engine: Any = None) -> Tile:
    result = ndarray(shape, dtype)
    isa.memset(result, value, engine)
    return result


def iota(expr: Grid, dtype: Any) -> Tile:
    result = ndarray((*expr.shape, 1)[: max(len(expr.shape), 2)], dtype)
    isa.iota(result, **_affine(expr, result.shape))
    return result


def affine_select(pred: Mask, on_true_tile: Tile, on_false_value: float, dtype: Any = None) -> Tile:
    if len(pred.grids) != 1:
        raise unsupported("nisa.affine_select with == or &", "Give it one inequality.")
    result = ndarray(on_true_tile.shape, dtype or on_true_tile.dtype)
    values: dict[str, Any] = {"on_true_tile": on_true_tile, "on_false_value": on_false_value}
    affine = _affine(pred.grids[0], result.shape) | values
    isa.affine_select(result, cmp_op="nl.greater_equal", **affine)
    return result


def _affine(grid: Grid, shape: tuple[int, ...]) -> dict[str, Any]:
    across, *steps = (*grid.steps, *[0] * len(shape))
    pattern = list(zip(steps, shape[1:], strict=False))
    return {"pattern": pattern, "offset": grid.start, "channel_multiplier": across}


def tensor_reduce(
    op: Any, data: Tile, axis: Any, dtype: Any = None, negate: bool = False, keepdims: bool = False
) -> Tile:
    """Any free axes can be reduced, since a view can put them last."""
    axes = reduced_axes(axis, data.ndim)
    kept = [other for other in range(data.ndim) if other not in axes]
    shape = [1 if a in axes else n for a, n in enumerate(data.shape) if keepdims or a in kept]
    result = ndarray((data.shape[0], *(shape[1:] or [1])), dtype or data.dtype)
    if 0 not in axes:
        data, axes = data.permute(kept + axes), list(range(len(kept), data.ndim))
    isa.tensor_reduce(result, op, data, axes, negate)
    return result


def _activation(dst: Tile, op: Any, data: Tile, bias: Any = None, **more: Any) -> None:
    """On a chip that takes no constant bias, the compiler makes a tile of it."""
    constant = bias is not None and not isinstance(bias, Tile)
    if constant and not active().allows("nisa.activation", dst=dst, op=op, data=data, bias=bias):
        bias = full((data.shape[0], 1), bias, float32)
    isa.activation(dst, op, data, bias, **more)


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "activation": _returning(_activation, "data"),
    "activation_reduce": _returning(isa.activation_reduce, "data"),
    "reciprocal": _returning(isa.reciprocal, "data"),
    "scalar_tensor_tensor": _returning(isa.scalar_tensor_tensor, "data", "operand1"),
    "tensor_copy": _returning(isa.tensor_copy, "src"),
    "tensor_scalar": _returning(isa.tensor_scalar, "data"),
    "tensor_scalar_reduce": _returning(isa.tensor_scalar_reduce, "data"),
    "tensor_tensor": _returning(isa.tensor_tensor, "data1", "data2"),
    "tensor_tensor_scan": _returning(isa.tensor_tensor_scan, "data0", "data1"),
    "tensor_copy_predicated": isa.tensor_copy_predicated,
    "dma_copy": dma_copy,
}
_ROW = _returning(isa.tensor_partition_reduce, "data", shape=lambda t: (1, *t.shape[1:]))
_STATISTICS = _returning(isa.bn_stats, "data", shape=lambda tile: (tile.shape[0], 6))
_MOMENTS = _returning(isa.bn_aggr, "data", shape=lambda tile: (tile.shape[0], 2))
ISA: dict[str, object] = {
    **{name: masked(function) for name, function in _ELEMENTWISE.items()},
    **{f.__name__: masked(f, masks.unmasked) for f in (memset, iota, affine_select, dma_transpose)},
    "nc_matmul": masked(nc_matmul, masks.contracted),
    "nc_transpose": masked(nc_transpose, masks.transposed),
    "tensor_reduce": masked(tensor_reduce, masks.reduced),
    "tensor_partition_reduce": masked(_ROW, masks.unmasked),
    "bn_stats": masked(_STATISTICS, masks.by_partition),
    "bn_aggr": masked(_MOMENTS, masks.by_partition),
    "get_nc_version": isa.get_nc_version,
}
