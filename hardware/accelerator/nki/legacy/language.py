"""The stand-in for `neuronxcc.nki.language`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes  # noqa: F401  (it gives NumPy the names of the narrow floats)
import numpy as np

from tilewright.hardware.accelerator.nki import arithmetic, language
from tilewright.hardware.accelerator.nki.legacy import masks
from tilewright.hardware.accelerator.nki.legacy.blocks import Blocks, PartitionSize
from tilewright.hardware.accelerator.nki.legacy.indices import arange, mgrid
from tilewright.hardware.accelerator.nki.legacy.isa import tensor_reduce
from tilewright.hardware.accelerator.nki.legacy.masks import crop_of, masked
from tilewright.hardware.accelerator.nki.legacy.tensors import LoopReduction, Tensor, operation
from tilewright.hardware.accelerator.nki.names import DTYPE_NAMES, Operator, dtype_name
from tilewright.hardware.accelerator.nki.recorder import active
from tilewright.hardware.accelerator.nki.tiles import Tile

_UNCHANGED = "sbuf psum hbm shared_hbm private_hbm tile_size ds num_programs program_ndim"


def full(
    shape: Sequence[int], fill_value: Any, dtype: Any, buffer: str | None = None, **hints: Any
) -> Tensor | Blocks:
    memory = buffer or language.sbuf
    marked = (axis for axis, size in enumerate(shape) if isinstance(size, PartitionSize))
    rank, sizes = 0 if memory == language.hbm else next(marked, 0), tuple(map(int, shape))
    own = sizes if memory == language.hbm else (*sizes[rank:], 1)[: max(len(sizes) - rank, 2)]

    def make() -> Tensor:
        tensor = Tensor(language.ndarray(own, dtype, memory))
        if fill_value is not None:
            tensor.assign(fill_value)
        return tensor

    return Blocks(sizes, np.dtype(dtype_name(dtype)), rank, make) if rank else make()


def ndarray(shape: Sequence[int], dtype: Any, **more: Any) -> Tensor | Blocks:
    return full(shape, None, dtype, **more)


def zeros(shape: Sequence[int], dtype: Any, **more: Any) -> Tensor | Blocks:
    return full(shape, 0, dtype, **more)


def ones(shape: Sequence[int], dtype: Any, **more: Any) -> Tensor | Blocks:
    return full(shape, 1, dtype, **more)


def zeros_like(a: Tensor, dtype: Any = None, **more: Any) -> Tensor | Blocks:
    return zeros(a.shape, dtype or a.dtype, **more)


def empty_like(a: Tensor, dtype: Any = None, **more: Any) -> Tensor | Blocks:
    return ndarray(a.shape, dtype or a.dtype, **more)


def shared_constant(constant: Any, dtype: Any = None) -> Tensor:
    return Tensor(language.shared_constant(constant, dtype))


def shared_identity_matrix(n: int, dtype: Any = np.uint8) -> Tensor:
    return shared_constant(np.identity(n), dtype)


def static_cast(input_data: Any, dtype: Any) -> Any:
    return np.asarray(input_data).astype(dtype)


def affine_range(*bounds: int, **hints: Any) -> range:
    return range(*bounds)


def program_id(axis: int) -> int:
    if not active().launch.sizes:
        active().warn("no grid is given, so the time is that of its first program alone")
    return language.program_id(axis)


def loop_reduce(
    x: Tensor, op: Any, loop_indices: Any, dtype: Any = None, mask: Any = None, name: Any = None
) -> LoopReduction:
    return LoopReduction(x, op, tuple(np.ravel(loop_indices).tolist()), crop_of(mask))


def copy(src: Tile, dtype: Any = None) -> Tile:
    result = language.ndarray(src.shape, dtype or src.dtype)
    result[...] = src
    return result


def matmul(x: Tile, y: Tile, transpose_x: bool = False) -> Tile:
    dtype = arithmetic.widest([x, y])
    x, y = (tile if tile.dtype == dtype else copy(tile, dtype) for tile in (x, y))
    return arithmetic.matmul(x, y, transpose_x)


def mean(x: Tile, axis: Any, dtype: Any = None, keepdims: bool = False) -> Tile:
    sums = tensor_reduce("nl.add", x, axis, language.float32, keepdims=keepdims)
    return arithmetic.scaled(sums, sums.size / x.size, dtype or x.dtype)


def _reduction(name: str) -> Callable[..., Any]:
    def reduce(x: Tile, axis: Any, dtype: Any = None, keepdims: bool = False) -> Tile:
        return tensor_reduce(f"nl.{name}", x, axis, dtype, keepdims=keepdims)

    return masked(reduce, masks.reduced)


def _operator(name: str, function: Callable[..., Any]) -> Operator:
    return Operator(name, lambda _, *positional, **named: function(*positional, **named))


def language_names() -> dict[str, object]:
    operators = (name for name, f in arithmetic.FUNCTIONS.items() if isinstance(f, Operator))
    functions = {name: masked(operation(name)) for name in operators}
    functions |= {name: _reduction(name) for name in ("sum", "max", "min")} | {"copy": masked(copy)}
    own = full, ndarray, zeros, ones, zeros_like, empty_like, arange, static_cast, loop_reduce
    elementwise = language.load, language.store, arithmetic.negative, arithmetic.where
    swapping = language.load_transpose2d, arithmetic.transpose
    return {
        **{name: getattr(language, name) for name in _UNCHANGED.split()},
        **{name: np.dtype(name) if name in np.sctypeDict else name for name in DTYPE_NAMES},
        **{name: _operator(name, function) for name, function in functions.items()},
        **{f.__name__: f for f in (*own, shared_constant, shared_identity_matrix, program_id)},
        **{f.__name__: masked(f) for f in elementwise},
        **{f.__name__: masked(f, masks.transposed) for f in swapping},
        **dict.fromkeys(["affine_range", "sequential_range", "static_range"], affine_range),
        "mean": masked(mean, masks.reduced),
        "softmax": masked(arithmetic.softmax, masks.by_partition),
        "matmul": masked(matmul, masks.unmasked),
        "broadcast_to": Tensor.broadcast_to,
        "expand_dims": Tensor.expand_dims,
        "par_dim": PartitionSize,
        "mgrid": mgrid,
        "bool_": np.dtype(bool),
    }
