"""The float formats, against `ml_dtypes`."""

import ml_dtypes
import numpy as np
import pytest

from tilewright.program.ir.dtypes import DType


@pytest.mark.parametrize("dtype", [dtype for dtype in DType if dtype.is_float])
def test_a_float_has_its_formats_limits(dtype):
    info = ml_dtypes.finfo(dtype.numpy)
    expected = float(info.max), float(info.tiny), float(info.eps), info.bits
    assert (dtype.largest, dtype.smallest, dtype.epsilon, dtype.bytes * 8) == expected


@pytest.mark.parametrize("working", [np.float32, np.float64])
def test_every_bf16_and_every_tie_between_two_rounds_to_even(working):
    halves = np.arange(2**16, dtype=np.uint32)[:, None] << 16
    bits = halves | np.uint32([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF])
    with np.errstate(all="ignore"):
        values = bits.view(np.float32).astype(working)
        expected = values.astype(ml_dtypes.bfloat16).astype(working)
    np.testing.assert_array_equal(DType.BF16.round(values), expected, strict=True)
    assert DType.BF16.round(np.asarray(1.001, working)) == 1
