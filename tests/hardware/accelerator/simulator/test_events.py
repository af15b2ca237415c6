import itertools
import json

import ml_dtypes
import numpy as np
import pytest
from support.kernels import (
    F,
    P,
    at,
    buffer,
    call,
    graph_of,
    quickly_lowered,
    transposed_product,
    vector_sum,
)

from tilewright.hardware.accelerator.simulator.estimate import estimate
from tilewright.hardware.accelerator.simulator.events import profile
from tilewright.hardware.ir.interpreter import execute
from tilewright.hardware.ir.kernel import Kernel
from tilewright.hardware.profile import perfetto_trace
from tilewright.program.ir.dtypes import DType

RANDOM = np.random.default_rng(0)
A, B = RANDOM.standard_normal((300, 64), np.float32), RANDOM.standard_normal((300, 96), np.float32)


def test_accumulated_product_with_a_tail_matches_numpy(trn1):
    (result,) = execute(transposed_product(), trn1, [A, B]).outputs
    np.testing.assert_allclose(result, A.T @ B, atol=1e-4)


def test_values_are_rounded_to_each_buffer(trn1):
    (result,) = execute(transposed_product(dtype=DType.BF16), trn1, [A, B]).outputs
    a, b = (x.astype(ml_dtypes.bfloat16).astype(np.float32) for x in (A, B))
    np.testing.assert_allclose(result, a.T @ b, atol=1e-4)
    assert np.abs(result - A.T @ B).max() > 1e-2


def test_unwritten_memory_reads_as_nan(trn1):
    out, tile = buffer("out", "hbm", 2, 2), buffer("tile", "sbuf", 2, 2)
    store = call("store", {"p": 2, "f": 2}, dst=at(out, P, F), src=at(tile, P, F))
    assert np.isnan(execute(Kernel((), (out,), (tile, store)), trn1, []).outputs[0]).all()


def test_an_argument_outside_its_valid_range_is_reported(trn1, solver):
    kernel = quickly_lowered(graph_of("x: f32[4, 4]", "np.sin(x)"), trn1, solver).kernel
    assert not execute(kernel, trn1, [np.full((4, 4), 3.0)]).out_of_range
    assert execute(kernel, trn1, [np.full((4, 4), 9.0)]).out_of_range == {"sin"}


@pytest.mark.parametrize(
    ("rounds", "width", "published_us"), [(200, 1, 206), (1, 200, 19), (2, 1000, 29)]
)
def test_vector_sums_take_about_their_published_time(trn1, rounds, width, published_us):
    """Measured on trn1 by students of Stanford's CS149."""
    assert profile(vector_sum(rounds, width).body, trn1).time_us == pytest.approx(
        published_us, rel=0.15
    )


def test_a_lone_round_pays_the_launch_and_two_dma_delays(trn1):
    assert profile(vector_sum(1, 1).body, trn1).time_us > trn1.launch_us + 2 * 1.3


def test_engines_overlap_while_memory_is_free(trn1):
    timed = profile(vector_sum(64, 2048).body, trn1)
    assert timed.busy_us["dma"] == pytest.approx(3 * 64 * 128 * 2048 * 4 / 272e3)
    assert timed.busy_us["vector"] == pytest.approx(64 * (2 * 2048 + 100) / 1.12e3)
    assert timed.time_us - trn1.launch_us < 1.02 * timed.busy_us["dma"]


def test_full_memory_stops_the_overlap(trn1):
    timed = profile(vector_sum(8, 15_000).body, trn1)
    assert timed.time_us - trn1.launch_us > timed.busy_us["dma"] + timed.busy_us["vector"] / 2


def test_long_loops_are_extrapolated_closely(trn1):
    body = vector_sum(1500, 512).body
    whole, brief = profile(body, trn1), profile(body, trn1, detail=600)
    assert len(brief.events) < len(whole.events) / 5
    assert brief.instructions == whole.instructions == 6000
    assert brief.time_us == pytest.approx(whole.time_us, rel=0.02)


@pytest.mark.parametrize(
    "kernel", [vector_sum(200, 1), vector_sum(8, 15_000), transposed_product(5000)]
)
def test_the_lower_bound_is_one(trn1, kernel):
    assert trn1.launch_us + estimate(kernel.body, trn1).bound <= profile(kernel.body, trn1).time_us


def test_no_engine_does_two_things_at_once(trn1):
    events = json.loads(perfetto_trace(profile(transposed_product(3000).body, trn1), trn1))[
        "traceEvents"
    ]
    spans = sorted((e["tid"], e["ts"], e["ts"] + e["dur"]) for e in events if e["ph"] == "X")
    assert len(spans) >= 24 * 3
    for (benchmarker, _, end), (next_track, start, _) in itertools.pairwise(spans):
        assert benchmarker != next_track or end <= start + 1e-3
