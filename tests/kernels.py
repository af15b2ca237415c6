"""Short ways to write programs and kernel IR by hand, and to hold kernels against NumPy."""

import re
from pathlib import Path

import numpy as np

from tilewright.hardware.execution import execute
from tilewright.hardware.kernel import Access, Buffer, Call, Kernel, Loop
from tilewright.program.dtypes import DType
from tilewright.program.index import Index, least
from tilewright.program.reader import read_source
from tilewright.synthesis.candidates import assemble
from tilewright.synthesis.fusion import fused
from tilewright.synthesis.rewrites import Variant
from tilewright.synthesis.workshop import Workshop

EXAMPLES = Path(__file__).parents[1] / "examples"
P, F, K, M, N = (Index.of(f"{axis}.0") for axis in "pfkmn")


def source_of(arguments, result):
    """From 'x: f32[3, 4]' and 'x + 1'."""
    annotated = re.sub(r": *(\w+\[[\d, ]*\])", r': "\1"', arguments)
    return f"import numpy as np\ndef f({annotated}):\n    return {result}\n"


def graph_of(arguments, result):
    return read_source(source_of(arguments, result)).graph


def example(name, **dims):
    """Its source at these sizes."""
    overrides = "".join(f"{dim} = {size}\n" for dim, size in dims.items())
    return (EXAMPLES / f"{name}.py").read_text().replace("\ndef ", f"\n{overrides}def ", 1)


def quickly_lowered(graph, target, solver):
    """The whole graph fused and tiled, without a search."""
    workshop = Workshop(target, solver, budget=1e9)
    (design,) = fused(Variant(graph), workshop, thorough=False)
    schedules = [workshop.tuner(stage).first().schedule for stage, _ in design.staging.stages]
    return assemble(design.staging, schedules)


def random_inputs(graph, seed=0):
    random = np.random.default_rng(seed)
    return [
        node.dtype.round(
            np.asarray(random.standard_normal(node.shape), np.float32)
            * (1 if node.dtype.is_float else 3)
        )
        for node in graph.inputs
    ]


def assert_matches_numpy(source, kernel, target):
    program, scope = read_source(source), {}
    exec(source, scope)
    inputs = random_inputs(program.graph)
    dtypes = [np.float64 if n.dtype.is_float else n.dtype.numpy for n in program.graph.inputs]
    wanted = scope[program.name](*map(np.asarray, inputs, dtypes))
    results = zip(
        execute(kernel, target, inputs).outputs,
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
