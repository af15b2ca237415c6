"""The stand-in for `nki.isa`: NKI's signatures, brought into the form of a target's templates.

Arguments that only give the compiler a hint, such as `name` and `dge_mode`, are ignored."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from types import SimpleNamespace
from typing import Any

from tilewright.hardware.accelerator.nki.layout import QUADRANT
from tilewright.hardware.accelerator.nki.names import broken, spelled, unsupported
from tilewright.hardware.accelerator.nki.recorder import active
from tilewright.hardware.accelerator.nki.tiles import Indirect, Tile
from tilewright.program.ir.dtypes import DType


def _enumeration(name: str, members: str) -> SimpleNamespace:
    values = {member: f"nisa.{name}.{member}" for member in members.split()}
    return SimpleNamespace(**values, unknown=None)


engine = _enumeration("engine", "tensor vector scalar gpsimd dma sync")
reduce_cmd = _COMMAND = _enumeration("reduce_cmd", "idle reset reduce reset_reduce load_reduce")
dge_mode = _enumeration("dge_mode", "swdge hwdge none")
oob_mode = _enumeration("oob_mode", "error skip")
dma_engine = _enumeration("dma_engine", "dma gpsimd_dma")
matmul_perf_mode = _enumeration("matmul_perf_mode", "none double_row")
tensor_engine, vector_engine, scalar_engine = engine.tensor, engine.vector, engine.scalar
gpsimd_engine, unknown_engine = engine.gpsimd, engine.unknown
nc_version = IntEnum("nc_version", {"gen2": 2, "gen3": 3, "gen4": 4})
_TRANSPOSED = {2: (1, 0), 3: (2, 1, 0), 4: (3, 1, 2, 0)}
_FRESH = 8  # instructions for which a broadcast may hold on to its bank


def get_nc_version() -> int:
    return nc_version.gen3 if active().target.name == "trn2" else nc_version.gen2


# fmt: off
def dma_copy(
    dst: Tile | Indirect, src: Tile | Indirect, priority: Any = None, oob_mode: Any = None,
    dge_mode: Any = None, engine: Any = None, name: Any = None,
) -> None:
    if isinstance(dst, Indirect) or isinstance(src, Indirect):
        return _indirect_copy({"dst": dst, "src": src})
    active().issue("nisa.dma_copy", dst=dst, src=src)


def _indirect_copy(operands: dict[str, Any]) -> None:
    name = "dst" if isinstance(operands["dst"], Indirect) else "src"
    moved = operands[name]
    if moved.per_partition:
        operands |= {name: moved.view[0], "vector_offset": moved.rows}
    else:
        operands |= {name: moved.view, "scalar_offset": moved.rows}
    active().issue("nisa.dma_copy", **operands, **{f"{name}_rows": moved.picked})


def dma_transpose(
    dst: Tile, src: Tile, axes: Sequence[int] | None = None, priority: Any = None,
    dge_mode: Any = None, oob_mode: Any = None, name: Any = None,
) -> None:
    if isinstance(src, Indirect):
        raise unsupported("nisa.dma_transpose with an indirect src")
    order = tuple(axes or _TRANSPOSED.get(src.ndim, ()))
    if order != _TRANSPOSED.get(src.ndim) or dst.shape != tuple(src.shape[a] for a in order):
        cause = f"nisa.dma_transpose cannot turn {src} into {dst}"
        raise broken(cause, "Exchange the first and the last of two to four axes.")
    if src.on_chip and src.ndim > 2:
        last = (src.ndim - 1,)
        return active().issue("nisa.dma_transpose", dst=dst, src=src, dst_last=last, src_last=last)
    partitions_last = src.permute((*order[1:], order[0]))
    active().issue("nisa.dma_transpose", dst=dst, src=partitions_last)


def nc_matmul(
    dst: Tile, stationary: Tile, moving: Tile, is_stationary_onezero: bool = False,
    is_moving_onezero: bool = False, is_transpose: bool = False, accumulate: bool | None = None,
    tile_position: Any = (), tile_size: Any = (), perf_mode: Any = None, name: Any = None,
) -> None:
    if perf_mode == matmul_perf_mode.double_row:
        raise unsupported("the double_row mode")
    if is_transpose and dst.dtype == stationary.dtype:
        return nc_transpose(dst, stationary, engine.tensor)
    box, sums = dst.box if dst.on_chip else None, dst.storage.sums
    begun = box is not None and (box in sums or any(map(box.meets, sums)))
    adds = begun if accumulate is None else bool(accumulate)
    active().issue("nisa.nc_matmul", dst=dst, stationary=stationary, moving=moving, accumulate=adds)
    if adds and not begun:
        cause = "nisa.nc_matmul may accumulate only onto the result of a matmul"
        raise broken(cause, "Give the first one accumulate=False, or leave `accumulate` out.")
    if box and box not in sums:
        dst.storage.sums = sums | {box}


def nc_transpose(dst: Tile, data: Tile, engine: Any = None, name: Any = None) -> None:
    active().issue("nisa.nc_transpose", dst=dst, data=data, engine=engine)


def tensor_copy(
    dst: Tile, src: Tile, engine: Any = None, name: Any = None, dtype: Any = None
) -> None:
    """The first releases took a `dtype`, but that of `dst` decides what is stored."""
    active().issue("nisa.tensor_copy", dst=dst, src=src, engine=engine)


def tensor_copy_predicated(
    dst: Tile, src: Tile | float, predicate: Tile, reverse_pred: bool = False, name: Any = None
) -> None:
    active().issue(
        "nisa.tensor_copy_predicated", dst=dst, src=src, predicate=predicate,
        reverse_pred=reverse_pred,
    )


def memset(dst: Tile, value: float, engine: Any = None, name: Any = None) -> None:
    active().issue("nisa.memset", dst=dst, value=_number(value), engine=engine)


def iota(
    dst: Tile, pattern: Sequence[Sequence[int]], offset: int = 0, channel_multiplier: int = 0,
    name: Any = None,
) -> None:
    active().issue(
        "nisa.iota", dst=dst, pattern=tuple(map(tuple, pattern)), offset=offset,
        channel_multiplier=channel_multiplier,
    )


def affine_select(
    dst: Tile, pattern: Sequence[Sequence[int]], channel_multiplier: int, on_true_tile: Tile,
    on_false_value: float, cmp_op: Any = "nl.equal", offset: int = 0, name: Any = None,
) -> None:
    active().issue(
        "nisa.affine_select", dst=dst, pattern=tuple(map(tuple, pattern)), offset=offset,
        channel_multiplier=channel_multiplier, on_true_tile=on_true_tile,
        on_false_value=_number(on_false_value), cmp_op=cmp_op,
    )


def activation(
    dst: Tile, op: Any, data: Tile, bias: Tile | float | None = None, scale: Tile | float = 1.0,
    reduce_op: Any = None, reduce_res: Tile | None = None, reduce_cmd: Any = _COMMAND.idle,
    name: Any = None,
) -> None:
    """The engine's running sum is a tile here, so adding to it costs one small instruction."""
    recorder, fresh = active(), reduce_cmd in (_COMMAND.reset, _COMMAND.reset_reduce)
    if reduce_cmd in (_COMMAND.reduce, _COMMAND.reset_reduce):
        total = reduce_res if fresh and reduce_res else _column(dst)
        activation_reduce(dst, op, data, reduce_op, total, bias, scale)
        if not fresh and (earlier := recorder.kept.get("running sum")):
            tensor_tensor(total, total, earlier, "nl.add")
        recorder.kept["running sum"] = total
    else:
        factor = None if scale == 1 else scale
        recorder.issue("nisa.activation", dst=dst, op=op, data=data, bias=bias, scale=factor)
        if fresh:
            recorder.kept.pop("running sum", None)
    if reduce_res and reduce_res is not (held := recorder.kept.get("running sum")):
        reduce_res[...] = held or 0


def activation_reduce(
    dst: Tile, op: Any, data: Tile, reduce_op: Any, reduce_res: Tile,
    bias: Tile | float | None = None, scale: Tile | float = 1.0, name: Any = None,
) -> None:
    active().issue(
        "nisa.activation_reduce", dst=dst, op=op, data=data, reduce_op=reduce_op,
        reduce_res=reduce_res, bias=bias, scale=None if scale == 1 else scale,
    )


def tensor_tensor(
    dst: Tile, data1: Tile, data2: Tile, op: Any, engine: Any = None, name: Any = None
) -> None:
    if active().kept and spelled(op) != "nl.power":
        data2 = _before_its_copy(data2, data1)
        data1 = _before_its_copy(data1, data2)
    active().issue("nisa.tensor_tensor", dst=dst, data1=data1, data2=data2, op=op, engine=engine)


def tensor_scalar(
    dst: Tile, data: Tile, op0: Any, operand0: Tile | float, reverse0: bool = False,
    op1: Any = None, operand1: Tile | float | None = None, reverse1: bool = False,
    engine: Any = None, name: Any = None,
) -> None:
    active().issue(
        "nisa.tensor_scalar", dst=dst, data=data, op0=op0, operand0=operand0, reverse0=reverse0,
        op1=op1, operand1=operand1, reverse1=reverse1, engine=engine,
    )


def scalar_tensor_tensor(
    dst: Tile, data: Tile, op0: Any, operand0: Tile | float, op1: Any, operand1: Tile,
    reverse0: bool = False, reverse1: bool = False, name: Any = None,
) -> None:
    active().issue(
        "nisa.scalar_tensor_tensor", dst=dst, data=data, op0=op0, operand0=operand0, op1=op1,
        operand1=operand1, reverse0=reverse0, reverse1=reverse1,
    )


def tensor_scalar_reduce(
    dst: Tile, data: Tile, op0: Any, operand0: Tile | float, reduce_op: Any,
    reduce_res: Tile | None = None, reverse0: bool = False, reduce_cmd: Any = _COMMAND.reset_reduce,
    reduce_init: Tile | float | None = None, reduce_res_negate: bool = False, name: Any = None,
) -> None:
    active().issue(
        "nisa.tensor_scalar_reduce", dst=dst, data=data, op0=op0, operand0=operand0,
        reduce_op=reduce_op, reduce_res=reduce_res, reverse0=reverse0, reduce_init=reduce_init,
        reduce_cmd=None if reduce_cmd == _COMMAND.reset_reduce else reduce_cmd,
        reduce_res_negate=reduce_res_negate,
    )


def tensor_reduce(
    dst: Tile, op: Any, data: Tile, axis: int | Sequence[int], negate: bool = False,
    keepdims: bool = False, name: Any = None,
) -> None:
    axes = tuple(axis) if isinstance(axis, Sequence) else (axis,)
    active().issue("nisa.tensor_reduce", dst=dst, op=op, data=data, axis=axes, negate=negate)


def tensor_partition_reduce(dst: Tile, op: Any, data: Tile, name: Any = None) -> None:
    active().issue("nisa.tensor_partition_reduce", dst=dst, op=op, data=data)


def tensor_tensor_scan(
    dst: Tile, data0: Tile, data1: Tile, initial: Tile | float, op0: Any, op1: Any,
    reverse0: bool = False, reverse1: bool = False, name: Any = None,
) -> None:
    active().issue(
        "nisa.tensor_tensor_scan", dst=dst, data0=data0, data1=data1, initial=initial, op0=op0,
        op1=op1, reverse0=reverse0, reverse1=reverse1,
    )


def bn_stats(dst: Tile, data: Tile, name: Any = None) -> None:
    active().issue("nisa.bn_stats", dst=dst, data=data)


def bn_aggr(dst: Tile, data: Tile, name: Any = None) -> None:
    active().issue("nisa.bn_aggr", dst=dst, data=data)


def reciprocal(dst: Tile, data: Tile, name: Any = None) -> None:
    active().issue("nisa.reciprocal", dst=dst, data=data)


def nc_stream_shuffle(dst: Tile, src: Tile, shuffle_mask: Sequence[int], name: Any = None) -> None:
    if len(shuffle_mask) != QUADRANT:
        raise broken(f"shuffle_mask has {len(shuffle_mask)} entries", f"Give it {QUADRANT}.")
    if any(shuffle_mask) or dst.shape[0] > QUADRANT:
        return active().issue("nisa.nc_stream_shuffle", dst=dst, src=src, shuffle_mask="any")
    active().issue("nisa.nc_stream_shuffle", dst=dst, src=src[0], shuffle_mask="zeros")


def max8(dst: Tile, src: Tile, name: Any = None) -> None:
    active().issue("nisa.max8", dst=dst, src=src)


def nc_find_index8(dst: Tile, data: Tile, vals: Tile, name: Any = None) -> None:
    active().issue("nisa.nc_find_index8", dst=dst, data=data, vals=vals)


def nc_match_replace8(
    dst: Tile, data: Tile, vals: Tile, imm: float, dst_idx: Tile | None = None, name: Any = None
) -> None:
    active().issue(
        "nisa.nc_match_replace8", dst=dst, data=data, vals=vals, imm=imm, dst_idx=dst_idx
    )


def range_select(
    dst: Tile, on_true_tile: Tile, comp_op0: Any, comp_op1: Any, bound0: Tile, bound1: Tile,
    reduce_cmd: Any = _COMMAND.reset_reduce, reduce_res: Tile | None = None,
    reduce_op: Any = "nl.maximum", range_start: int = 0, on_false_value: float = -DType.F32.largest,
    name: Any = None,
) -> None:
    if get_nc_version() < nc_version.gen3:
        raise unsupported(f"nisa.range_select on {active().target.name}")
    if reduce_res and (reduce_cmd, spelled(reduce_op)) != (_COMMAND.reset_reduce, "nl.maximum"):
        raise unsupported("nisa.range_select with any reduction but a fresh maximum")
    active().issue(
        "nisa.range_select", dst=dst, on_true_tile=on_true_tile, comp_op0=comp_op0,
        comp_op1=comp_op1, bound0=bound0, bound1=bound1, reduce_res=reduce_res or _column(dst),
        pattern=((1, dst.size // dst.shape[0]),), range_start=range_start,
        on_false_value=on_false_value,
    )


def core_barrier(data: Tile, cores: Any, engine: Any = None, name: Any = None) -> None:
    """One core has no other to wait for."""
    if cores != 0 and tuple(cores) != (0,):
        raise unsupported("a barrier between cores", "Launch the kernel on one.")
# fmt: on


def _number(value: float) -> float:
    return float(value) if isinstance(value, bool) else value


def _column(like: Tile) -> Tile:
    return active().allocate((like.shape[0], 1), "float32", "nl.sbuf")


def _before_its_copy(tile: Tile, other: Tile) -> Tile:
    """A fresh broadcast is read straight from the PSUM bank in which a matmul made it."""
    recorder = active()
    product = recorder.kept.pop(tile, None)
    if product is None or getattr(other, "buffer", None) != "nl.sbuf":
        return tile
    copy = tile.storage.last
    if copy != product.storage.last or len(recorder.issued) - copy > _FRESH:
        return tile
    recorder.needless.add(copy)
    return product
