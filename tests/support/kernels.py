"""Short ways to write programs and kernel IR by hand, and to hold kernels against NumPy."""

import re
from pathlib import Path

import numpy as np
from support.pipeline import scheduler_of

from tilewright.hardware.backend import backend_of
from tilewright.hardware.ir.interpreter import execute
from tilewright.hardware.ir.kernel import Access, Buffer, Call, Kernel, Loop
from tilewright.hardware.isa.semantics import FALSE
from tilewright.program.frontends.numpy import read_source
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.index import Index, least
from tilewright.program.ir.ranges import sizes_of
from tilewright.program.ir.terms import IDENTITIES, number
from tilewright.synthesis.fusion.search import FusionSearch
from tilewright.synthesis.rewrites.explore import Variant

EXAMPLES = Path(__file__).parents[2] / "examples"
P, F, K, M, N = (Index.of(f"{axis}.0") for axis in "pfkmn")


def source_of(arguments, result):
    """From 'x: f32[3, 4]' and 'x + 1'."""
    annotated = re.sub(r": *(\w+\[[\d, ]*\])", r': "\1"', arguments)
    ops = "from tilewright import ops\n" * ("ops." in result)
    return f"import numpy as np\n{ops}def f({annotated}):\n    return {result}\n"


def graph_of(arguments, result):
    return read_source(source_of(arguments, result)).graph


def example(name, **dims):
    """Its source at these sizes."""
    overrides = "".join(f"{dim} = {size}\n" for dim, size in dims.items())
    return (EXAMPLES / f"{name}.py").read_text().replace("\ndef ", f"\n{overrides}def ", 1)


def quickly_lowered(graph, target, solver):
    """The whole graph fused and tiled, without a search."""
    search = FusionSearch(Variant(graph), scheduler := scheduler_of(graph, target, solver))
    search.start()
    (fusion,) = search.fusions
    schedules = [scheduler.initial(stage) for stage, _ in fusion.partition.stages]
    return scheduler.assemble(fusion.partition, schedules)


def random_inputs(graph, seed=0):
    random = np.random.default_rng(seed)
    return [
        node.dtype.round(
            np.asarray(random.standard_normal(node.shape), np.float32)
            * (1 if node.dtype.is_float else 3)
        )
        for node in graph.inputs
    ]


def outputs_of(kernel, target, inputs):
    """By the kernel IR's interpreter, or for a GPU by the Triton that is printed."""
    if not (backend := backend_of(target)).has_device:
        return execute(kernel, target, inputs).outputs
    device, pairs = backend.device(), zip(inputs, kernel.arguments, strict=True)
    tensors = [device.uploaded(np.asarray(a).astype(buffer.dtype.numpy)) for a, buffer in pairs]
    shapes = [buffer.shape for buffer in kernel.arguments]
    sizes = sizes_of(shapes, [tuple(tensor.shape) for tensor in tensors], [""] * len(shapes))
    results = device.function("kernel", kernel)(tensors, sizes)
    return [device.downloaded(tensor).astype(np.float64) for tensor in results]


def assert_matches_numpy(source, kernel, target):
    program, scope = read_source(source), {}
    exec(source, scope)
    inputs = random_inputs(program.graph)
    dtypes = [np.float64 if n.dtype.is_float else n.dtype.numpy for n in program.graph.inputs]
    wanted = scope[program.name](*map(np.asarray, inputs, dtypes))
    results = zip(
        outputs_of(kernel, target, inputs),
        wanted if program.returns_tuple else [wanted],
        strict=True,
    )
    narrow = any(node.dtype.bytes == 2 for node in program.graph.outputs) or "astype" in source
    for found, expected in results:
        expected = np.asarray(expected, np.float64)
        assert found.shape == expected.shape
        typical = np.sqrt(np.mean(np.square(expected[np.isfinite(expected)]))) + 1e-2
        tolerance = 0.06 if narrow else 1e-4
        np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance * typical)


def buffer(name, memory, *shape, dtype=DType.F32):
    return Buffer(name, memory, dtype, shape)


def at(place, *index):
    return Access(place, tuple(map(Index.of, index)))


def call(instruction, extents, options=None, flags=None, **operands):
    sizes = {axis: () if n is None else (Index.of(n),) for axis, n in extents.items()}
    return Call(instruction, sizes, operands, options or {}, flags or {})


def loop(counter, trips, *body):
    return Loop(counter, Index.of(trips), body)


def transposed_product(depth=300, trips=None, shift=0, accumulate=None, tail=True, dtype=DType.F32):
    """`a.T @ b` for f32[depth, 64] and f32[depth, 96]. The arguments put faults into it."""
    k = Index.of("k")
    a, b, out = (
        buffer("a", "hbm", depth, 64),
        buffer("b", "hbm", depth, 96),
        buffer("out", "hbm", 64, 96),
    )
    left, right = (
        buffer("left", "sbuf", 128, 64, dtype=dtype),
        buffer("right", "sbuf", 128, 96, dtype=dtype),
    )
    total, result = buffer("total", "psum", 64, 96), buffer("result", "sbuf", 64, 96)
    rows = least(Index.of(128), -k * 128 + depth) if tail else 128
    flags = {"accumulate": k - 1 if accumulate is None else accumulate}
    tiles = {"dst": at(total, M, N), "stationary": at(left, K, M), "moving": at(right, K, N)}
    body = (
        total,
        loop(
            "k",
            trips or -(-depth // 128),
            left,
            call(
                "load",
                {"p": rows, "f": 64},
                dst=at(left, P, F),
                src=at(a, k * (128 - shift) + P, F),
            ),
            right,
            call("load", {"p": rows, "f": 96}, dst=at(right, P, F), src=at(b, k * 128 + P, F)),
            call("nc_matmul", {"m": 64, "n": 96, "k": rows}, flags=flags, **tiles),
        ),
        result,
        call("tensor_copy", {"p": 64, "f": 96}, dst=at(result, P, F), src=at(total, P, F)),
        call("store", {"p": 64, "f": 96}, dst=at(out, P, F), src=at(result, P, F)),
    )
    return Kernel((a, b), (out,), body)


def vector_sum(rounds, width):
    """Two vectors added in `rounds` of load, load, add, store on [128, width] tiles."""
    i, tile = Index.of("i"), {"p": 128, "f": width}
    a, b, out = (buffer(name, "hbm", rounds, 128, width) for name in ("a", "b", "out"))
    x, y, z = (buffer(name, "sbuf", 128, width) for name in "xyz")
    body = loop(
        "i",
        rounds,
        *(x, call("load", tile, dst=at(x, P, F), src=at(a, i, P, F))),
        *(y, call("load", tile, dst=at(y, P, F), src=at(b, i, P, F))),
        z,
        call(
            "tensor_tensor",
            tile,
            {"op": "add"},
            dst=at(z, P, F),
            data1=at(x, P, F),
            data2=at(y, P, F),
        ),
        call("store", tile, dst=at(out, i, P, F), src=at(z, P, F)),
    )
    return Kernel((a, b), (out,), (body,))


def binary(op, extents, dst, left, right):
    return call("tensor_tensor", extents, {"op": op}, dst=dst, data1=left, data2=right)


def copied(extents, dst, src):
    return call("tensor_copy", extents, dst=dst, src=src)


def column(name, rows, fill=None, dtype=DType.F32):
    """A buffer of one number for each row, that number, and the statements that set it up."""
    place = buffer(name, "sbuf", rows, 1, dtype=dtype)
    filling = call("memset", {"p": rows, "f": None}, dst=at(place, P, 0), value=fill)
    return at(place, P, 0), (place,) if fill is None else (place, filling)


def tiled(length, width, iteration, nesting="flat"):
    """`iteration(start, count)` for each tile of an axis: in one loop, in blocks of two tiles, or
    with the last tile peeled off the loop."""
    b, t = Index.of("b"), Index.of("t")
    if nesting == "peeled":
        full = (length - 1) // width
        last = iteration(Index.of(full * width), Index.of(length - full * width))
        return loop("t", full, *iteration(t * width, Index.of(width))), *last
    start = t * width + (b * 2 * width if nesting == "blocks" else 0)
    body = iteration(start, least(Index.of(width), -start + length) if length % width else width)
    tiles = -(-length // width)
    if nesting == "flat":
        return (loop("t", tiles, *body),)
    return (loop("b", -(-tiles // 2), loop("t", least(Index.of(2), -b * 2 + tiles), *body)),)


def blocked_scan(length, op="add", nesting="flat", carry="last", fault=None, width=8):
    """A scan along f32[4, length]. The carry is a tile's `last` element, or a running `total`."""
    x, out = buffer("x", "hbm", 4, length), buffer("out", "hbm", 4, length)
    tile, neutral, scanned = (buffer(n, "sbuf", 4, width) for n in ("tile", "neutral", "scanned"))
    start = number(1) if fault == "starts at 1" else IDENTITIES[op]
    kept, setup = column("kept", 4, None if fault == "never set" else start)
    part, allocation = column("part", 4)
    row = {"p": 4, "f": None}

    def iteration(start, count):
        extents, data = {"p": 4, "f": count}, at(tile, P, F)
        operands = {"dst": at(scanned, P, F), "data0": data, "data1": at(neutral, P, F)}
        scan = call("tensor_tensor_scan", extents, {"op": op}, initial=kept, **operands)
        if carry == "last":
            last = Index.of(count) - (2 if fault == "one short" else 1)
            update = [copied(row, kept, at(scanned, P, last))]
        else:
            reduction = call(
                "tensor_reduce", extents | {"g": None}, {"op": op}, dst=part, data=data
            )
            update = [reduction, binary(op, row, kept, kept, part)]
        steps = {"lost carry": [scan], "early carry": [*update, scan]}.get(fault, [scan, *update])
        load = call("load", extents, dst=data, src=at(x, P, start + F))
        store = call("store", extents, dst=at(out, P, start + F), src=at(scanned, P, F))
        return load, *steps, store

    fill = call("memset", {"p": 4, "f": width}, dst=at(neutral, P, F), value=IDENTITIES[op])
    body = (
        tile,
        neutral,
        scanned,
        *setup,
        *allocation,
        fill,
        *tiled(length, width, iteration, nesting),
    )
    return Kernel((x,), (out,), body)


def online(length, nesting="flat", weighted=False, fault=None, width=8):
    """One-pass log-sum-exp of f32[4, length]; if `weighted`, its softmax times f32[length, 6]."""
    x, v = buffer("x", "hbm", 4, length), buffer("v", "hbm", length, 6)
    out = buffer("out", "hbm", 4, 6 if weighted else 1)
    tile, turned, values = (
        buffer("tile", "sbuf", 4, width),
        buffer("turned", "sbuf", width, 4),
        buffer("values", "sbuf", width, 6),
    )
    mixed, product = buffer("mixed", "sbuf", 4, 6), buffer("product", "psum", 4, 6)
    lowest = number(0) if fault == "starts at 0" else IDENTITIES["maximum"]
    columns = [column("top", 4, lowest), column("total", 4, number(0))]
    columns += [column(name, 4) for name in ("peak", "shift", "factor", "part")]
    top, total, peak, shift, factor, part = (access for access, _ in columns)
    row, block, mix = {"p": 4, "f": None}, {"p": 4, "f": 6}, at(mixed, P, F)

    def activation(op, dst, data, **more):
        return call("activation", row, {"op": op}, dst=dst, data=data, **more)

    def scaled(by):
        flags, options = {"reverse0": FALSE}, {"op0": "multiply"}
        return call("tensor_scalar", block, options, flags, dst=mix, data=mix, operand0=by)

    def iteration(start, count):
        extents, data = {"p": 4, "f": count}, at(tile, P, F)
        exponentials = {"total": part, "dst": data, "data": data, "bias": shift}
        steps = {
            "load": call("load", extents, dst=data, src=at(x, P, start + F)),
            "peak": call(
                "tensor_reduce", extents | {"g": None}, {"op": "maximum"}, dst=peak, data=data
            ),
            "running maximum": binary("maximum", row, peak, top, peak),
            "shift": activation("copy", shift, peak, scale=number(-1)),
            "factor": activation("exp", factor, top, bias=shift),
            "new maximum": copied(row, top, peak),
            "exp": call("activation_reduce", extents, {"op": "exp"}, **exponentials),
            "rescaled sum": binary("multiply", row, total, total, factor),
            "sum": binary("add", row, total, total, part),
        }
        factors = {"stationary": at(turned, K, M), "moving": at(values, K, N)}
        weighting = {
            "turn": call("nc_transpose_vector", extents, dst=at(turned, F, P), data=data),
            "values": call(
                "load", {"p": count, "f": 6}, dst=at(values, P, F), src=at(v, start + P, F)
            ),
            "product": call(
                "nc_matmul",
                {"m": 4, "n": 6, "k": count},
                flags={"accumulate": FALSE},
                dst=at(product, M, N),
                **factors,
            ),
            "rescaled product": scaled(factor),
            "mix": binary("add", block, mix, mix, at(product, P, F)),
        }
        steps |= weighting if weighted else {}
        return [step for name, step in steps.items() if fault != f"no {name}"]

    body = [tile, turned, values, mixed, product, *(s for _, setup in columns for s in setup)]
    body += [
        call("memset", block, dst=mix, value=number(0)),
        *tiled(length, width, iteration, nesting),
    ]
    if weighted:
        body += [call("reciprocal", row, dst=part, data=total), scaled(part)]
        return Kernel((x, v), (out,), (*body, call("store", block, dst=at(out, P, F), src=mix)))
    body += [activation("log", part, total), binary("add", row, part, part, top)]
    return Kernel((x,), (out,), (*body, call("store", row, dst=at(out, P, 0), src=part)))


def online_source(length, weighted=False):
    top = "x.max(1, keepdims=True)"
    total = f"np.exp(x - {top}).sum(1, keepdims=True)"
    if weighted:
        arguments = f"x: f32[4, {length}], v: f32[{length}, 6]"
        return source_of(arguments, f"(np.exp(x - {top}) / {total}) @ v")
    return source_of(f"x: f32[4, {length}]", f"{top} + np.log({total})")
