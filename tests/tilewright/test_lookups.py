"""Lookups, updates in place and narrow dtypes from end to end, against NumPy."""

import numpy as np
import pytest
from support.lookup_programs import CASES, Case

import tilewright
from tilewright import InputError

ON_A_CHIP = ["embedding", "paged", "labels", "experts", "write_then_read", "shift", "fp8_product"]


@pytest.mark.parametrize(
    ("name", "target"), [*((n, "cpu") for n in CASES), *((n, "trn2") for n in ON_A_CHIP)]
)
def test_proved_kernels_give_numpys_results(tmp_path, name, target):
    result = CASES[name].optimized(tmp_path, target)
    assert not result.report.get("host_ops")
    CASES[name].check(result)


@pytest.mark.parametrize("target", ["cpu", "trn1"])
@pytest.mark.parametrize(("name", "rows"), [("embedding", 300), ("row_in_place", 50)])
def test_an_index_outside_its_table_is_an_error_and_changes_nothing(tmp_path, name, rows, target):
    result = CASES[name].optimized(tmp_path, target)
    for stray in (rows, -rows - 1, 2**31 - 1, -(2**31)):
        *others, index = arrays = CASES[name].arrays()
        index.flat[-1], before = stray, [array.copy() for array in others]
        with pytest.raises(InputError, match="index"):
            result(*arrays)
        np.testing.assert_equal(others, before)


def test_a_long_index_is_not_cut_to_32_bits(tmp_path):
    table, index = CASES["long_ids"].arrays()
    index[5] = 2**32 + 1
    with pytest.raises(InputError, match="index"):
        CASES["long_ids"].optimized(tmp_path, "cpu")(table, index)


def test_an_updated_argument_may_be_strided_or_overlap_another_but_must_be_writable(tmp_path):
    case = CASES["row_in_place"]
    result, (cache, _, position) = case.optimized(tmp_path, "cpu"), case.arrays()
    for given in (cache.copy(), np.asfortranarray(cache)):
        (wanted,) = case.by_numpy([given, given[:, 7], position])
        assert result(given, given[:, 7], position) is given
        np.testing.assert_array_equal(given, wanted)
    cache.flags.writeable = False
    with pytest.raises(InputError, match="c is updated in place, but its array is read-only"):
        result(cache, cache[:, 7], position)


def test_the_floor_counts_only_the_rows_that_are_read(tmp_path):
    def floor(rows):
        case = Case({"t": f"f32[{rows}, 64]", "i": "i32[128]"}, "return t[i]")
        return case.optimized(tmp_path, "trn2").report["floor_us"]

    assert floor(1000) == floor(50_000)


def test_one_kernel_looks_up_and_writes_at_every_length(tmp_path):
    case = Case(
        {"c": "f32[S, 24]", "t": "f32[300, 24]", "i": "i32[N]", "p": "i32[N]"},
        "c[p] = t[i]; return c",
        ("c",),
    )
    result = case.optimized(tmp_path, "cpu", dims={"S": "1:200", "N": "1:40"})
    for rows, count in ((1, 1), (200, 40), (17, 33)):
        sized = {"c": f"f32[{rows}, 24]", "i": f"i32[{count}] -300:300"}
        sized["p"] = f"i32[{count}] -{rows}:{rows}"
        case._replace(arguments=case.arguments | sized).check(result)


@pytest.mark.parametrize("target", ["cpu", "trn1"])
def test_a_kernel_that_reads_what_it_updated_is_cached_and_checked(tmp_path, home, target):
    first, second = (CASES["write_then_sum"].optimized(tmp_path, target, cache=True) for _ in "12")
    first.save(tmp_path / "saved")
    assert second.report["cached"] and tilewright.check(tmp_path / "saved")
