"""The stand-in for `nki.language`: constants, allocation, loops, loads and stores."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from tilewright.hardware.accelerator.nki import isa
from tilewright.hardware.accelerator.nki.recorder import active
from tilewright.hardware.accelerator.nki.tiles import Tile

float32, uint8 = "float32", "uint8"
sbuf, psum = "nl.sbuf", "nl.psum"
hbm = shared_hbm = private_hbm = "nl.shared_hbm"
NkiTensor = Tile


class _TileSize:
    """The sizes that all NeuronCores share are known before a kernel runs."""

    pmax = gemm_stationary_fmax = 128
    gemm_moving_fmax = psum_fmax = psum_bank_fmax = bn_stats_fmax = 512
    psum_bank_fmax_bytes, psum_num_banks = 2048, 8

    @property
    def total_available_sbuf_size(self) -> int:
        return active().target.work_memory.bytes

    sbuf_fmax_bytes = total_available_sbuf_size


tile_size = _TileSize()


def affine_range(start: int, stop: int | None = None, step: int = 1) -> range:
    return range(0, start, step) if stop is None else range(start, stop, step)


sequential_range = static_range = affine_range


def ds(start: int, size: int) -> slice:
    return slice(start, start + size)


def no_reorder() -> AbstractContextManager[None]:
    return nullcontext()


def program_id(axis: int = 0) -> int:
    return active().launch.program[axis] if program_ndim() else 0


def num_programs(axes: int | Sequence[int] | None = None) -> int:
    sizes = active().launch.sizes
    chosen = range(len(sizes)) if axes is None else [axes] if isinstance(axes, int) else axes
    return math.prod(sizes[axis] for axis in chosen) if sizes else 1


def program_ndim() -> int:
    return len(active().launch.sizes)


def ndarray(
    shape: Sequence[int], dtype: Any, buffer: str = sbuf, name: str = "", address: Any = None
) -> Tile:
    recorder = active()
    tile = recorder.allocate(shape, dtype, buffer)
    return tile if tile.on_chip else recorder.launch.shared(tile)


def shared_constant(constant: Any, dtype: Any = None) -> Tile:
    """An array, or the name of a file that `np.save` wrote."""
    values = np.load(constant) if isinstance(constant, str) else np.asarray(constant)
    tile = active().allocate(values.shape, dtype or values.dtype, hbm)
    active().constants[tile] = values
    return tile


def full(
    shape: Sequence[int], fill_value: float, dtype: Any, buffer: str = sbuf, name: str = ""
) -> Tile:
    tile = ndarray(shape, dtype, buffer)
    isa.memset(tile, fill_value)
    return tile


def zeros(shape: Sequence[int], dtype: Any, buffer: str = sbuf, name: str = "") -> Tile:
    return full(shape, 0, dtype, buffer)


def ones(shape: Sequence[int], dtype: Any, buffer: str = sbuf, name: str = "") -> Tile:
    return full(shape, 1, dtype, buffer)


def zeros_like(x: Tile, dtype: Any = None, buffer: str | None = None, name: str = "") -> Tile:
    return zeros(x.shape, dtype or x.dtype, buffer or x.buffer)


def empty_like(x: Tile, dtype: Any = None, buffer: str | None = None, name: str = "") -> Tile:
    return ndarray(x.shape, dtype or x.dtype, buffer or x.buffer)


def load(src: Tile, dtype: Any = None) -> Tile:
    tile = ndarray((*src.shape, 1, 1)[: max(src.ndim, 2)], dtype or src.dtype)
    isa.dma_copy(tile, src)
    return tile


def load_transpose2d(src: Tile, dtype: Any = None) -> Tile:
    tile = ndarray(src.shape[::-1], dtype or src.dtype)
    if active().has("nisa.dma_transpose"):
        isa.dma_transpose(tile, src)
        return tile
    step = active().target.work_memory.partitions
    for start in range(0, src.shape[0], step):
        rows = slice(start, min(start + step, src.shape[0]))
        isa.tensor_copy(tile[:, rows], transposed_in_psum(load(src[rows])))
    return tile


def transposed_in_psum(x: Tile) -> Tile:
    """In float32, on a chip that keeps no other dtype."""
    shape = x.size // x.shape[0], x.shape[0]
    result = ndarray(shape, x.dtype, psum)
    if not active().allows("nisa.nc_transpose", dst=result, data=x):
        result = ndarray(shape, float32, psum)
    isa.nc_transpose(result, x)
    return result


def store(dst: Tile, value: Tile) -> None:
    isa.dma_copy(dst, in_sbuf(value))


def in_sbuf(x: Tile) -> Tile:
    if x.buffer != psum:
        return x
    tile = ndarray(x.shape, x.dtype)
    isa.tensor_copy(tile, x)
    return tile


def expand_dims(x: Tile, axis: int) -> Tile:
    return x.expand_dim(axis)


def shared_identity_matrix(n: int, dtype: Any = uint8, dst: Tile | None = None) -> Tile:
    gaps, tile = ndarray((n, n), float32), dst or ndarray((n, n), dtype)
    isa.iota(gaps, [[1, n]], channel_multiplier=-1)
    isa.tensor_scalar(tile, gaps, "nl.equal", 0)
    return tile
