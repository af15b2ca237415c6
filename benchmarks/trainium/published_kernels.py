"""Kernels whose times on Trainium have been published, written as kernel IR."""

from __future__ import annotations

from tilewright.hardware.ir.kernel import Access, Body, Buffer, Call, Kernel, Loop, Operand
from tilewright.hardware.isa.semantics import FALSE
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.index import Index
from tilewright.program.ir.terms import NOUGHT, ONE

F32 = DType.F32
P, F, K, M, N = (Index.of(f"{axis}.0") for axis in "pfkmn")
PARTITIONS, BANK, STATES = 128, 512, 16


def vector_sum(rounds: int, width: int) -> Kernel:
    """Rounds of load, load, add, store on float32 [128, width] tiles."""
    i = Index.of("i")
    a, b, out = (
        Buffer(name, "hbm", F32, (rounds, PARTITIONS, width)) for name in ("a", "b", "out")
    )
    x, y, z = (_tile(name, width) for name in "xyz")
    body = (
        *(x, _copy("load", width, _whole(x), _at(a, i, P, F))),
        *(y, _copy("load", width, _whole(y), _at(b, i, P, F))),
        *(z, _binary("add", width, _whole(z), _whole(x), _whole(y))),
        _copy("store", width, _at(out, i, P, F), _whole(z)),
    )
    return Kernel((a, b), (out,), (_loop("i", rounds, *body),))


def tiled_matmul(dtype: DType, rows: int = 4096, depth: int = 8192, columns: int = 8192) -> Kernel:
    """Both tiles are loaded afresh for every 128 x 128 x 512 matmul."""
    m, n, k = map(Index.of, "mnk")
    lhs, rhs, out = _matrices(dtype, rows, depth, columns)
    left, right = _tile("left", PARTITIONS, dtype), _tile("right", BANK, dtype)
    total, result = _tile("total", BANK, memory="psum"), _tile("result", BANK, dtype)
    step = (
        *(
            left,
            _copy(
                "load", PARTITIONS, _whole(left), _at(lhs, k * PARTITIONS + P, m * PARTITIONS + F)
            ),
        ),
        *(right, _copy("load", BANK, _whole(right), _at(rhs, k * PARTITIONS + P, n * BANK + F))),
        _matmul(total, _at(left, K, M), _at(right, K, N), k - 1),
    )
    tile = (
        *(total, _loop("k", depth // PARTITIONS, *step)),
        *(result, _copy("tensor_copy", BANK, _whole(result), _whole(total))),
        _copy("store", BANK, _at(out, m * PARTITIONS + P, n * BANK + F), _whole(result)),
    )
    nest = _loop("m", rows // PARTITIONS, _loop("n", columns // BANK, *tile))
    return Kernel((lhs, rhs), (out,), (nest,))


def blocked_matmul(
    dtype: DType, block_m: int = 2048, rows: int = 4096, depth: int = 8192, columns: int = 8192
) -> Kernel:
    """Blocks of N 1024 and K 1024. Each PSUM result is added to a tile that stays for all of K."""
    block, deep = 1024, 8
    n, k, s, j = map(Index.of, "nksj")
    lhs, rhs, out = _matrices(dtype, rows, depth, columns)
    sums = [_tile(f"sum{i}", block, dtype) for i in range(rows // PARTITIONS)]
    left = Buffer("left", "sbuf", dtype, (PARTITIONS, deep, block_m))
    right = Buffer("right", "sbuf", dtype, (PARTITIONS, deep, block))
    total, row = _tile("total", BANK, memory="psum"), k * block + s * PARTITIONS + P

    def product(i: int) -> Body:
        stationary = _at(left, K, s, M + i * PARTITIONS % block_m)
        step = _matmul(total, stationary, _at(right, K, s, j * BANK + N), s - 1)
        kept = _at(sums[i], P, j * BANK + F)
        return total, _loop("s", deep, step), _binary("add", BANK, kept, kept, _whole(total))

    def with_lhs_block(start: int) -> Loop:
        load = _copy("load", block_m, _at(left, P, s, F), _at(lhs, row, F + start))
        tiles = range(start // PARTITIONS, (start + block_m) // PARTITIONS)
        products = (_loop("m", 1, *product(i)) for i in tiles)
        return _loop("b", 1, left, _loop("s", deep, load), _loop("j", block // BANK, *products))

    load = _copy("load", block, _at(right, P, s, F), _at(rhs, row, n * block + F))
    step = right, _loop("s", deep, load), *map(with_lhs_block, range(0, rows, block_m))
    stores = (
        _copy("store", block, _at(out, P + i * PARTITIONS, n * block + F), _whole(tile))
        for i, tile in enumerate(sums)
    )
    body = *sums, *(_fill(tile) for tile in sums), _loop("k", depth // block, *step), *stores
    return Kernel((lhs, rhs), (out,), (_loop("n", columns // block, *body),))


def selective_scan(length: int, channels: int = 4096, reload: bool = False) -> Kernel:
    """Mamba's scan in float32, with 16 states, 512 steps at a time. With `reload`, its inputs are
    loaded and multiplied again for every state."""
    c, s, t = map(Index.of, "cst")
    deltas, us, out = (Buffer(n, "hbm", F32, (channels, length)) for n in ("deltas", "us", "out"))
    rates = Buffer("rates", "hbm", F32, (channels, STATES))
    bs, cs = (Buffer(name, "hbm", F32, (STATES, length)) for name in ("bs", "cs"))
    delta, u, driven, total = (_tile(name, length) for name in ("delta", "u", "driven", "total"))
    decay, fed, state, seen = (_tile(name, BANK) for name in ("decay", "fed", "state", "seen"))
    rate, carry, ones = (
        _tile("rate", 1),
        _tile("carry", 1),
        Buffer("ones", "sbuf", F32, (1, PARTITIONS)),
    )
    rows, steps = c * PARTITIONS + P, t * BANK + F

    def times_row(result: Buffer, factor: Access, source: Buffer) -> Body:
        row = Buffer(f"{source.name}_row", "sbuf", F32, (1, BANK))
        spread = _tile(f"{source.name}_spread", BANK, memory="psum")
        return (
            *(row, _copy("load", BANK, _whole(row), _at(source, s + P, steps), partitions=1)),
            *(spread, _matmul(spread, _at(ones, K, M), _at(row, K, N), FALSE, depth=1)),
            *(result, _binary("multiply", BANK, _whole(result), factor, _whole(spread))),
        )

    exp = {"dst": _whole(decay), "data": _at(delta, P, steps), "scale": _at(rate, P, 0)}
    initial = _at(carry, P, 0) if length > BANK else NOUGHT
    scan = {"dst": _whole(state), "data0": _whole(decay), "data1": _whole(fed), "initial": initial}
    recurrence = {"op0": "multiply", "op1": "add"}, {"reverse0": FALSE, "reverse1": FALSE}
    carried = _copy("tensor_copy", 1, _whole(carry), _at(state, P, F + (BANK - 1)))
    chunk = (
        *(decay, Call("activation", _extents(p=PARTITIONS, f=BANK), exp, {"op": "exp"}, {})),
        *times_row(fed, _at(driven, P, steps), bs),
        *(
            state,
            Call("tensor_tensor_recurrence", _extents(p=PARTITIONS, f=BANK), scan, *recurrence),
        ),
        *[carried] * (length > BANK),
        *times_row(seen, _whole(state), cs),
        _binary("add", BANK, _at(total, P, steps), _at(total, P, steps), _whole(seen)),
    )
    one_state = (
        *(rate, _copy("load", 1, _whole(rate), _at(rates, rows, s + F))),
        *((carry, _fill(carry)) if length > BANK else ()),
        _loop("t", length // BANK, *chunk),
    )
    inputs = (
        *(delta, _copy("load", length, _whole(delta), _at(deltas, rows, F))),
        *(u, _copy("load", length, _whole(u), _at(us, rows, F))),
        *(driven, _binary("multiply", length, _whole(driven), _whole(delta), _whole(u))),
    )
    states = (
        (_loop("s", STATES, *inputs, *one_state),)
        if reload
        else (*inputs, _loop("s", STATES, *one_state))
    )
    group = (
        *(total, _fill(total), *states),
        _copy("store", length, _at(out, rows, F), _whole(total)),
    )
    body = ones, _fill(ones, ONE), _loop("c", channels // PARTITIONS, *group)
    return Kernel((deltas, us, rates, bs, cs), (out,), body)


def _matrices(dtype: DType, rows: int, depth: int, columns: int) -> list[Buffer]:
    shapes = {"lhs": (depth, rows), "rhs": (depth, columns), "out": (rows, columns)}
    return [Buffer(name, "hbm", dtype, shape) for name, shape in shapes.items()]


def _tile(name: str, width: int, dtype: DType = F32, memory: str = "sbuf") -> Buffer:
    return Buffer(name, memory, dtype, (PARTITIONS, width))


def _at(buffer: Buffer, *index: Index | int) -> Access:
    return Access(buffer, tuple(map(Index.of, index)))


def _whole(tile: Buffer) -> Access:
    return _at(tile, P, F)


def _loop(counter: str, trips: int, *body: Buffer | Call | Loop) -> Loop:
    return Loop(counter, Index.of(trips), body)


def _extents(**sizes: int) -> dict[str, tuple[Index, ...]]:
    return {axis: (Index.of(size),) for axis, size in sizes.items()}


def _copy(
    instruction: str, width: int, dst: Access, src: Access, partitions: int = PARTITIONS
) -> Call:
    return Call(instruction, _extents(p=partitions, f=width), {"dst": dst, "src": src}, {}, {})


def _fill(tile: Buffer, value: Operand = NOUGHT) -> Call:
    extents = _extents(p=tile.shape[0], f=tile.row)
    return Call("memset", extents, {"dst": _whole(tile), "value": value}, {}, {})


def _binary(op: str, width: int, dst: Access, data1: Access, data2: Access) -> Call:
    operands = {"dst": dst, "data1": data1, "data2": data2}
    return Call("tensor_tensor", _extents(p=PARTITIONS, f=width), operands, {"op": op}, {})


def _matmul(
    total: Buffer, left: Access, right: Access, keep: Index, depth: int = PARTITIONS
) -> Call:
    operands = {"dst": _at(total, M, N), "stationary": left, "moving": right}
    return Call(
        "nc_matmul", _extents(m=PARTITIONS, n=BANK, k=depth), operands, {}, {"accumulate": keep}
    )
