"""What a kernel cannot hold is computed on the host, and what it can stays in one kernel."""

import numpy as np
import pytest
from support.kernels import source_of

import tilewright
from tilewright.hardware.backend import load_target
from tilewright.program.frontends.numpy import read_source
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.index import ZERO, Index
from tilewright.program.ir.terms import NOUGHT, Read, Reduction, apply
from tilewright.synthesis.legalize.support import needs_host
from tilewright.synthesis.plans.execution import run_plan
from tilewright.synthesis.plans.storage import PLAN, load_plan
from tilewright.verifier.kernels.precision import Precision

RANDOM = np.random.default_rng(0)
ARGUMENTS = {
    "x": ("f32[4, 8]", (RANDOM.standard_normal((4, 8)) + 5000).astype(np.float32)),
    "t": ("i32[4, 8]", (1_700_000_000 + RANDOM.integers(0, 99, (4, 8))).astype(np.int32)),
    "n": ("i32[4, 1]", np.array([[3], [2**24 + 1], [-(2**31)], [8]], np.int32)),
    "b": ("i8[4, 8]", RANDOM.integers(-128, 128, (4, 8)).astype(np.int8)),
    "u": ("i64[8]", RANDOM.integers(2**61, 2**62, 8)),
}
EVERYWHERE = [
    ("x", "(x.astype(np.float64) ** 2).mean(1) - x.mean(1, dtype=float) ** 2"),
    ("x", "(np.float64(x) ** 2 - 25e6).astype(np.float32)"),
    ("x", "x - np.float64(5000.0001)"),
    ("x", "np.floor(x.astype(np.float64) * 1e6) % 10, x.astype(float) + 1e-9 > x"),
    ("x", "(x + np.zeros(8, dtype=float)) * x - 25e6"),
    ("t", "t - t.mean()"),
    ("t", "t / 1000 - t[:, :1] / 1000"),
    ("t", "t - np.full(8, 1.7e9, np.float32)"),
    ("t", "t.astype(np.int64) * t % 1000000007"),
    ("u", "u // 3, u % -1001, u - u[0]"),
    ("b", "b + (np.arange(8) * 3000001 + 1 - np.arange(8) * 3000001) * 1.0"),
]
ON_TRAINIUM = [
    ("t", "t.sum(1), t.cumsum(1), t[:, :2].prod(1)"),
    ("t", "t[1:] - t[:-1], t.T, t.max(1), t == t[:, :1]"),
    ("b", "b * b, np.abs(b)"),
]
IN_ONE_KERNEL = [
    ("x n", "np.where(np.arange(8) < n, x, 0) / n"),
    ("x n", "x * (np.arange(8) == n) + (1.0 - n) * 1e-4"),
    ("x t", "x * np.clip(t, 0, 9) + t.astype(np.float32)"),
    ("x b", "x * b.sum(0) + b.mean()"),
    ("x", "x * np.zeros(8) + np.arange(8) * 3000001 * 0.5"),
]


def assert_gives_numpys_results(names, body, target, folder):
    source = source_of(", ".join(f'{n}: "{ARGUMENTS[n][0]}"' for n in names.split()), body)
    (path := folder / "case.py").write_text(source)
    scope, arrays = {}, [ARGUMENTS[name][1] for name in names.split()]
    exec(source, scope)
    result = tilewright.optimize(path, target=target, strategy="heuristic")
    found, wanted = result(*arrays), scope[read_source(source).name](*arrays)
    pairs = zip(found, wanted, strict=True) if isinstance(wanted, tuple) else [(found, wanted)]
    for ours, theirs in pairs:
        if theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=1e-6)
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)
    return result


@pytest.mark.parametrize("target", ["cpu", "trn1"])
@pytest.mark.parametrize(("names", "body"), EVERYWHERE)
def test_digits_that_no_kernel_holds_are_kept_on_the_host(names, body, target, tmp_path):
    assert assert_gives_numpys_results(names, body, target, tmp_path).report["host_ops"]


@pytest.mark.parametrize(("names", "body"), ON_TRAINIUM)
def test_only_trainium_needs_the_host_for_int32_and_wrap_around(names, body, tmp_path):
    assert assert_gives_numpys_results(names, body, "trn1", tmp_path).report["host_ops"]
    assert not needs_host(read_source((tmp_path / "case.py").read_text()).graph, load_target("cpu"))


@pytest.mark.parametrize(("names", "body"), IN_ONE_KERNEL)
def test_integers_that_lose_nothing_in_float32_stay_on_the_chip(names, body, tmp_path):
    report = assert_gives_numpys_results(names, body, "trn1", tmp_path).report
    assert "host_ops" not in report
    assert not any("stay within" in text for text in report["preconditions"])


@pytest.mark.parametrize("target", ["cpu", "trn1"])
@pytest.mark.parametrize("body", ["(x > 0).sum().astype(np.int32)", "x.argmax().astype(np.int32)"])
def test_counts_and_positions_past_float32_need_the_host(body, target):
    graph = read_source(source_of(f'x: "f32[{2**24 + 2}]"', body)).graph
    assert needs_host(graph, load_target(target))


def test_a_float64_table_is_made_once_and_rounded_once(tmp_path):
    body = "x * np.cos(np.arange(8, dtype=np.float64) * 123456.789).astype(np.float32)"
    assert assert_gives_numpys_results("x", body, "trn1", tmp_path).report["host_ops"] == []


def test_a_saved_plan_passes_float64_between_its_steps(tmp_path, trn1):
    result = assert_gives_numpys_results("x", "x.var(1, dtype=np.float64)", "trn1", tmp_path)
    result.save(tmp_path / "out")
    plan, x = load_plan((tmp_path / "out" / PLAN).read_bytes()).plan, ARGUMENTS["x"][1]
    (found,) = run_plan(plan, trn1, [x]).arrays
    np.testing.assert_allclose(found, x.var(1, dtype=np.float64), rtol=1e-12, strict=True)


def flagged(t: "i32[2]", keep: "bool[2]"):
    return t.astype(np.float32) * keep


@pytest.mark.parametrize(
    ("t", "keep"),
    [([1, 2**32 + 5], [1, 0]), ([1.5, 2], [1, 0]), ([np.nan, 2], [1, 0]), ([1, 2], [2, 0])],
)
def test_an_argument_that_its_dtype_cannot_hold_is_refused(t, keep):
    result = tilewright.optimize(flagged, strategy="heuristic")
    np.testing.assert_array_equal(result([3.0, -(2**31)], [1, 0]), [3, 0])
    with pytest.raises(tilewright.InputError, match="cannot hold"):
        result(t, keep)
    with pytest.raises(tilewright.InputError, match="cannot hold"):
        result.bind(t=t, keep=keep)


def test_a_half_width_program_keeps_no_label_or_count_in_its_own_dtype():
    precision = Precision(DType.BF16, {"label": DType.I32, "x": DType.BF16})
    label, x = (Read(name, (Index.of("k"),)) for name in ("label", "x"))
    count = Reduction("add", "k", ZERO, Index.of(999), apply("less", x, NOUGHT))
    kept = [precision.keeps(term, DType.BF16) for term in (label, count, label * x)]
    assert kept == [False, False, True]
