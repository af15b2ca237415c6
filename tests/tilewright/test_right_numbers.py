"""Kernels return what NumPy returns, on data where the reals and floats part."""

import ml_dtypes
import numpy as np
import pytest
from support.hard_programs import judged
from support.kernels import source_of
from support.rounding_bounds import MULTIPLE, excesses

import tilewright
from tilewright.synthesis.schedulers.accelerator.ranges import Checked, RangeCheck
from tilewright.verifier.floats.differential import Failed

RANDOM = np.random.default_rng(0)
F32, F16, BF16 = np.float32, np.float16, ml_dtypes.bfloat16
NAMES = {F32: "f32", F16: "f16", BF16: "bf16"}
BOTH = pytest.mark.parametrize("target", ["cpu", "trn1"])


@pytest.fixture
def run(tmp_path):
    """The kernel's results, NumPy's, and the report."""

    def both(expression, target, const=(), **arrays):
        types = (f"{name}: {NAMES[a.dtype.type]}{list(a.shape)}" for name, a in arrays.items())
        source, scope = source_of(", ".join(types), expression), {}
        (path := tmp_path / "f.py").write_text(source)
        exec(source, scope)
        options = {"const": const} if const else {}
        result = tilewright.optimize(path, target=target, strategy="heuristic", **options)
        with np.errstate(all="ignore"):
            return result(**arrays), scope["f"](**arrays), result.report

    return both


def assert_same(found, wanted):
    for one, other in zip(found, wanted, strict=True):
        np.testing.assert_array_equal(np.float64(one), np.float64(other))


@BOTH
def test_an_offset_is_subtracted_before_a_product_and_the_report_names_the_rule(run, target):
    p = (101325 + 0.1 * RANDOM.standard_normal((256, 256))).astype(F32)
    w = RANDOM.standard_normal((256, 8), F32)
    found, wanted, report = run("(p - 101325) @ w", target, p=p, w=w)
    np.testing.assert_allclose(found, wanted, atol=1e-5)
    assert any('"no worse a bound"' in reason for reason in report["search"]["dropped"])


def test_one_instruction_does_not_regroup_or_distribute_a_sum(run):
    p = (101325 + 0.1 * RANDOM.standard_normal((128, 64))).astype(F32)
    y, s = RANDOM.standard_normal((128, 64), F32) / 1000, RANDOM.random((128, 1), F32)
    near = (RANDOM.standard_normal((128, 64)) * 1e-6 - 1).astype(F32)
    results = "(p + y * 0) - 101325 + s, (p - 101325) + y, (near + 1) * s, (y + p) - 101325"
    assert_same(*run(results, "trn1", p=p, y=y, s=s, near=near)[:2])


@BOTH
@pytest.mark.parametrize("const", [(), ("x",)])
def test_a_sum_that_moves_before_a_product_is_not_held_in_f16(run, target, const):
    x = RANDOM.integers(0, 256, (1024, 64)).astype(F16)
    w = (RANDOM.standard_normal((64, 64)) * 0.005).astype(F16)
    found, _, report = run("(x @ w).sum(0)", target, const, x=x, w=w)
    np.testing.assert_allclose(found, (F32(x) @ F32(w)).sum(0), rtol=0.02, atol=30)
    assert const or "hold a new value in float32" in report["rewrites"]


@BOTH
def test_a_mean_in_f16_does_not_overflow_in_its_sum(run, target):
    x = np.full((8, 2000), 100, F16)
    assert_same(*run("x.mean(1), x.mean(1) >= 100", target, x=x)[:2])


@BOTH
def test_work_before_a_rounding_divides(run, target):
    x = np.concatenate([np.arange(-60, 60) * n for n in (60, 41, 0.1)]).astype(F32)
    results = "np.ceil(x / 60), np.floor(x / 41), x % 41.0, x // 41.0, x % 0.1, x // -0.1"
    assert_same(*run(results, target, x=x)[:2])


def test_remainders_of_large_and_special_numbers_are_numpys(run):
    values = F32([0, 1, -1, 0.3, 7, -3e9, 1e30, 1e-40, 16777216, np.inf, -np.inf, np.nan])
    x, y = (np.ravel(axis) for axis in np.meshgrid(values, values))
    assert_same(*run("x % y, x // y", "cpu", x=x, y=y)[:2])


def test_a_sign_behind_products_that_may_overflow_f16_gets_a_kernel(run):
    shapes = {"x": (130, 41), "v": (41, 41), "w": (41, 8)}
    arrays = {name: RANDOM.integers(-1, 2, shape).astype(F16) for name, shape in shapes.items()}
    assert_same(*run("np.sign(np.maximum(x @ v, 0) @ w)", "trn1", **arrays)[:2])


def test_the_remainder_of_a_sum_gets_a_kernel_though_huge_sums_blur_it(run):
    x = np.rint(RANDOM.standard_normal((130, 8), F32) * 50)
    assert_same(*run("(x - 1325).sum(axis=0) % 10, x.cumsum(0) % 41", "cpu", x=x)[:2])


@BOTH
def test_a_quotient_that_is_compared_has_numpys_bits(run, target):
    x = RANDOM.standard_normal((64, 50), F32) * F32(10) ** RANDOM.integers(-6, 6, (64, 50)).astype(
        F32
    )
    y = RANDOM.standard_normal((64, 50), F32)
    x[0, :3], y[0, :3] = (1, 0, 3e33), (0, 5, 1.5)
    with np.errstate(all="ignore"):
        given = {"x": x, "y": y, "q": x / y, "r": x / F32(0.3), "s": x / F32(-4097 * 41)}
    found, *_ = run("x / y == q, x / 0.3 == r, x / (-4097 * 41) == s", target, **given)
    assert np.all(found)


@BOTH
def test_a_row_over_its_maximum_reaches_one_and_no_more(run, target):
    x = RANDOM.random((64, 50), F32) * 100
    assert_same(*run("np.sqrt(1 - x / x.max(1, keepdims=True)),", target, x=x)[:2])


@BOTH
@pytest.mark.parametrize("dtype", [F16, BF16])
def test_half_width_work_before_a_jump_is_rounded_at_each_step(run, target, dtype):
    x = np.concatenate([[0.1, 0.3], np.arange(-300, 300) / 10]).astype(dtype)
    results = "x >= 0.1, x == 0.3, x * 0.1 + 0.3 <= 1, np.floor(x / 0.7), np.rint(x * 3 - 0.1)"
    assert_same(*run(results, target, x=x)[:2])


@BOTH
def test_a_float32_number_is_not_rounded_to_the_half_width_that_it_meets(run, target):
    x = np.concatenate([[0.1, 0.3], np.arange(-300, 300) / 10]).astype(F16)
    assert_same(*run("x >= np.float32(0.1), x / np.float32(0.7) < 3", target, x=x)[:2])


@pytest.mark.filterwarnings("error")
def test_a_sine_of_a_wide_angle_stays_in_the_chips_valid_range(run):
    x = F32(RANDOM.standard_normal((4, 200)) * [[1e-3], [3], [100], [3e4]])
    x[0, :3] = np.pi, -2 * np.pi, 0
    np.testing.assert_allclose(run("np.sin(x)", "trn1", x=x)[0], np.sin(np.float64(x)), 2e-6, 1e-10)


@BOTH
def test_logarithms_before_a_jump_are_exact_at_powers(run, target):
    x, y = F32(2) ** np.arange(-20, 40, dtype=F32), F32(10) ** np.arange(10, dtype=F32)
    results = "np.floor(np.log2(x)), np.ceil(np.log2(x)), np.floor(np.log10(y))"
    found, *_ = run(results, target, x=x, y=y)
    assert_same(found, [np.arange(-20, 40), np.arange(-20, 40), np.arange(10)])


@BOTH
def test_a_product_equals_its_own_maximum(run, target):
    x, w = (RANDOM.standard_normal(shape).astype(BF16) for shape in ((40, 300), (300, 70)))
    found, *_ = run("x @ w == (x @ w).max(1, keepdims=True)", target, x=x, w=w)
    assert found[np.arange(40), (F32(x) @ F32(w)).argmax(1)].all()


@BOTH
def test_a_nan_is_cleared_and_kept_where_numpy_does(run, target):
    x = F32([[np.nan, -2, 0, 3, np.inf, -np.inf]] * 4)
    results = "np.where(x > 0, x, 0), np.where(x < 0, 0, x), np.sign(x), np.where(x < 1, x, 1)"
    assert_same(*run(results, target, x=x)[:2])


@BOTH
def test_a_constant_row_less_its_mean_is_zero(run, target):
    x = np.repeat(np.arange(1, 65, dtype=F32)[:, None], 41, axis=1)
    assert not np.any(run("x - x.mean(1, keepdims=True)", target, x=x)[0])


@BOTH
def test_whole_quotients_stay_whole_through_a_sum_before_a_jump(run, target):
    x, w = F32(RANDOM.integers(-9, 9, (32, 16)) * 60), F32(RANDOM.integers(-3, 3, (16, 8)))
    assert_same(*run("np.ceil((x / 60).sum(1)), (x / 60) @ w > 0", target, x=x, w=w)[:2])


def test_a_reciprocal_is_not_rounded_to_f16_for_the_tensor_engine(run):
    x, w = F16(RANDOM.integers(-30, 30, (8, 130)) * 41), F16(RANDOM.standard_normal((130, 64)))
    found, wanted, _ = run("np.ceil(x / 41), np.tanh(np.ceil(x / 41)) @ w", "trn1", x=x, w=w)
    assert_same(found[:1], wanted[:1])


def test_a_denormal_divisor_divides_on_cpu(run):
    x = RANDOM.random((4, 16), F32) - F32([[1], [40], [93], [95]])
    found, wanted, _ = run("np.exp(x) / np.exp(x).sum(1, keepdims=True) * 100", "cpu", x=x)
    np.testing.assert_allclose(found, wanted, rtol=0.01)


def test_a_kernel_that_fails_the_gate_is_never_returned(monkeypatch, scaled_file):
    failing = Checked(Failed(1, "on anything"), frozenset())
    monkeypatch.setattr(RangeCheck, "_run", lambda *_: failing)
    with pytest.raises(tilewright.NoProvedKernel, match="failed the float gate on anything"):
        tilewright.optimize(scaled_file, strategy="heuristic", cache=False)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", range(10))
def test_a_random_program_is_within_its_own_bound_on_hard_data(seed):
    outcome = judged(seed, ("cpu", "trn1")[seed % 2], strategy="heuristic")
    assert outcome.worst <= MULTIPLE


def test_the_bound_of_the_random_programs_tells_a_distributed_offset_from_the_source():
    p = (101325 + 0.1 * RANDOM.standard_normal((8, 64))).astype(F32)
    w = RANDOM.standard_normal((64, 8), F32)

    def worst(result):
        return excesses(lambda p, w: (p - 101325) @ w, (p, w), result).max()

    assert worst((p - 101325) @ w) < 1 and worst(p @ w - 101325 * w.sum(0)) > MULTIPLE
