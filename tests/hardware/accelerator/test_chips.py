"""trn2, the example chip, and the instructions that only hand-written kernels use."""

import ast
import sys
from dataclasses import replace

import numpy as np
import pytest
from support.kernels import (
    EXAMPLES,
    F,
    P,
    assert_matches_numpy,
    at,
    buffer,
    call,
    example,
    source_of,
)
from support.pipeline import faults, printed

from tilewright.hardware.accelerator.rules import violations
from tilewright.hardware.accelerator.simulator.cost import duration
from tilewright.hardware.accelerator.simulator.events import profile
from tilewright.hardware.backend import load_target
from tilewright.hardware.ir.interpreter import execute
from tilewright.hardware.ir.kernel import Kernel, calls
from tilewright.hardware.isa.semantics import FALSE, TRUE
from tilewright.program.frontends.numpy import read_source
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.terms import ONE, number
from tilewright.synthesis.policy import Policy
from tilewright.synthesis.search import search

HERON = str(EXAMPLES / "targets/heron.toml")
TILE = {"p": 4, "f": 9}
A, B = np.random.default_rng(0).standard_normal((2, 4, 9), np.float32)
X, Y, Z = (buffer(name, "sbuf", 4, 9) for name in "xyz")


@pytest.mark.parametrize(
    ("chip", "source", "instruction"),
    [
        (HERON, source_of("x: f32[70, 50], y: f32[70, 50], z: f32[70, 50]", "x * y + z"), "fma"),
        (HERON, example("matmul", M=70, K=100, N=130), "mma"),
        (HERON, example("softmax", M=70, N=130), "collect"),
        ("trn2", example("softmax", M=130, N=70), "activation_reduce"),
    ],
    ids=["heron-fma", "heron-matmul", "heron-softmax", "trn2-softmax"],
)
def test_another_chip_gets_a_proved_kernel_with_numpys_values(chip, source, instruction):
    target, program = load_target(chip), read_source(source)
    winner = search(program.graph, target, Policy(budget=600))
    assert winner.report["verdict"] == "proved"
    assert winner.report["time_us"] >= winner.report["floor_us"]
    assert not list(violations(winner.kernel, target))
    assert_matches_numpy(source, winner.kernel, target)
    assert instruction in {used.instruction for used in calls(winner.kernel.body)}
    text = printed(winner.kernel, target, program)
    assert ast.parse(text) and f".{instruction}(" in text


def on_tiles(target, middle):
    """Z, after A and B are loaded into X and Y and `middle` has run."""
    a, b, out = (buffer(name, "hbm", 4, 9) for name in ("a", "b", "out"))
    loads = [call("load", TILE, dst=at(t, P, F), src=at(s, P, F)) for t, s in ((X, a), (Y, b))]
    store = call("store", TILE, dst=at(out, P, F), src=at(Z, P, F))
    kernel = Kernel((a, b), (out,), (X, Y, Z, *loads, middle, store))
    assert not faults(kernel, target)
    return execute(kernel, target, [A, B]).outputs[0]


@pytest.mark.parametrize(
    ("ops", "reverse", "step"),
    [
        (("multiply", "add"), (FALSE, FALSE), lambda a, b, h: a * h + b),
        (("subtract", "maximum"), (TRUE, FALSE), lambda a, b, h: np.maximum(h - a, b)),
        (("minimum", "subtract"), (FALSE, TRUE), lambda a, b, h: b - np.minimum(a, h)),
    ],
)
def test_a_scan_with_two_operators_matches_a_loop(trn1, ops, reverse, step):
    options, flags = (
        {"op0": ops[0], "op1": ops[1]},
        {"reverse0": reverse[0], "reverse1": reverse[1]},
    )
    tiles = {"dst": at(Z, P, F), "data0": at(X, P, F), "data1": at(Y, P, F)}
    scan = call("tensor_tensor_recurrence", TILE, options, flags, initial=ONE, **tiles)
    states = [np.ones(4)]
    for a, b in zip(A.T, B.T, strict=True):
        states.append(step(a, b, states[-1]))
    np.testing.assert_allclose(on_tiles(trn1, scan), np.transpose(states[1:]), atol=1e-5)


def test_affine_select_keeps_a_triangle(trn1):
    operands = {"dst": at(Z, P, F), "on_true_tile": at(X, P, F), "on_false_value": number(0)}
    select = call("affine_select", TILE, {"cmp_op": "greater_equal"}, index=P - F, **operands)
    np.testing.assert_array_equal(on_tiles(trn1, select), np.tril(A))


@pytest.mark.parametrize(
    ("op", "function"),
    [
        ("softplus", lambda x: np.logaddexp(x, 0)),
        ("mish", lambda x: x * np.tanh(np.logaddexp(x, 0))),
    ],
)
def test_smooth_rectifiers_take_any_input(trn1, op, function):
    tiles = {"dst": at(Z, P, F), "data": at(X, P, F)}
    found = on_tiles(trn1, call("activation", TILE, {"op": op}, scale=number(90), **tiles))
    np.testing.assert_allclose(found, function(90 * A), rtol=1e-5, atol=1e-5)


def copy(source, dtype=DType.F32, step=1, name="to"):
    to = buffer(name, "sbuf", 128, 512, dtype=dtype)
    return call("tensor_copy", {"p": 128, "f": 512}, dst=at(to, P, F), src=at(source, P, F * step))


@pytest.mark.parametrize(
    ("chip", "memory", "dtype", "step", "cycles"),
    [
        ("trn1", "sbuf", DType.BF16, 1, 512),
        ("trn1", "sbuf", DType.F32, 8, 1024),
        ("trn2", "sbuf", DType.BF16, 1, 128),
        ("trn2", "psum", DType.BF16, 1, 256),
        ("trn2", "sbuf", DType.BF16, 2, 512),
        ("trn2", "sbuf", DType.F32, 1, 512),
    ],
)
def test_a_copy_takes_its_documented_cycles(chip, memory, dtype, step, cycles):
    copied = copy(buffer("from", memory, 128, 512 * step, dtype=dtype), dtype, step)
    ghz = {"trn1": 1.12, "trn2": 0.96}[chip]
    assert duration(copied, load_target(chip), {}) == pytest.approx((cycles + 100) / ghz)


@pytest.mark.parametrize(
    ("chip", "banks", "overlap"),
    [("trn1", "ab", False), ("trn2", "ab", True), ("trn2", "aa", False)],
)
def test_two_engines_share_psum_only_on_different_banks_of_trn2(chip, banks, overlap):
    first, second = (buffer(name, "psum", 128, 512) for name in banks)
    on_scalar = copy(second, name="other")
    operands = {"dst": on_scalar.operands["dst"], "data": on_scalar.operands["src"]}
    on_scalar = replace(
        on_scalar, instruction="activation", operands=operands, options={"op": "copy"}
    )
    early, late = profile((copy(first), on_scalar), load_target(chip)).events
    assert (late.start_us < early.start_us + early.length_us - 1e-6) == overlap


def test_published_timings_are_met_within_their_bounds(monkeypatch):
    monkeypatch.setattr(sys, "path", [str(EXAMPLES.parent / "benchmarks/trainium"), *sys.path])
    from calibration import FITTED

    errors = [abs(row.simulated_us(detail=2000) / row.measured_us - 1) for row in FITTED]
    assert len(errors) == 12
    assert np.mean(errors) <= 0.12 and max(errors) <= 0.30


def test_the_calibration_kernels_compute_what_they_say(trn1, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(EXAMPLES.parent / "benchmarks/trainium"), *sys.path])
    from published_kernels import blocked_matmul, selective_scan, tiled_matmul

    random = np.random.default_rng(0)
    for kernel in (
        tiled_matmul(DType.F32, 256, 256, 1024),
        blocked_matmul(DType.F32, 128, 256, 2048, 1024),
    ):
        lhs, rhs = (random.standard_normal(a.shape, np.float32) for a in kernel.arguments)
        np.testing.assert_allclose(
            execute(kernel, trn1, [lhs, rhs]).outputs[0], lhs.T @ rhs, atol=1e-3
        )
    kernel = selective_scan(1024, channels=128)
    delta, u, rate, b, c = (random.uniform(0, 1, a.shape) for a in kernel.arguments)
    state, wanted = np.zeros((128, 16)), []
    for t in range(1024):
        state = np.exp(-rate * delta[:, [t]]) * state + (delta * u)[:, [t]] * b[:, t]
        wanted.append(state @ c[:, t])
    (found,) = execute(kernel, trn1, [delta, u, -rate, b, c]).outputs
    np.testing.assert_allclose(found, np.transpose(wanted), rtol=1e-3)
