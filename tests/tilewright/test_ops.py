"""`tilewright.ops` works on real arrays."""

import mpmath
import numpy as np
import pytest

from tilewright import ops


@pytest.mark.parametrize(("given", "returned"), [("f4", "f4"), ("f8", "f8"), ("i4", "f8")])
def test_erf_agrees_with_mpmath(given, returned):
    values = np.array([[-3, -0.5], [0, 1.25]]).astype(given)
    wanted = [[float(mpmath.erf(value)) for value in row] for row in values.tolist()]
    assert ops.erf(values).dtype == returned
    np.testing.assert_allclose(ops.erf(values), wanted, rtol=1e-6)


def stepped(a, b):
    state = 0
    return [state := decay * state + drive for decay, drive in zip(a, b, strict=True)]


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_a_linear_scan_is_a_loop_over_its_broadcast_operands(axis):
    random = np.random.default_rng(0)
    a, b = random.normal(size=(4, 1, 6)), random.normal(size=(5, 1))
    wanted = stepped(*(np.moveaxis(x, axis, 0) for x in np.broadcast_arrays(a, b)))
    np.testing.assert_allclose(ops.linear_scan(a, b, axis), np.moveaxis(wanted, 0, axis))


@pytest.mark.parametrize(("given", "returned"), [("f2", "f2"), ("f4", "f4"), ("i4", "f8")])
def test_a_linear_scan_keeps_a_wide_state_and_its_operands_dtype(given, returned):
    counts = ops.linear_scan(1, np.ones(3000, given))
    assert (counts.dtype, counts[-1]) == (returned, 3000)


def test_a_linear_scan_takes_lists_and_refuses_an_axis_that_it_lacks():
    assert ops.linear_scan(0.5, [4, 0, 1]).tolist() == [4, 2, 2]
    with pytest.raises(np.exceptions.AxisError):
        ops.linear_scan(0.5, [4, 0, 1], axis=1)
